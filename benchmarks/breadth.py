"""Time each way in, on inputs that nothing was tuned to: python -m benchmarks.breadth [RUN]

With a run, its commands are timed instead, and a report of its rows repeated to 100,000.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from inspect import signature
from pathlib import Path

import numpy as np
import royalegym as rg

import royalelearn as rl
from royalelearn.storage import folders, logs
from royalelearn.tree import flatten

SWARM = [
    "SkeletonArmy",
    "GoblinGang",
    "MinionHorde",
    "Bats",
    "Graveyard",
    "Witch",
    "Tombstone",
    "Clone",
]
OPTIONS = {
    n: True for n, p in signature(rg.SpatialObsBuilder).parameters.items() if p.default is False
}
EVERY_OPTION = {
    "name": "SpatialObsBuilder",
    "args": OPTIONS | {"button_index": False, "spell_aim_after_ticks": 5},
}
CASES = {
    "default": {},
    "swarm deck": {"env.deck": SWARM},
    "random decks": {"env.deck": "random"},
    "4 frames": {"obs.frame_stack": 4},
    "stock planes": {"env.obs_builder": {"name": "SpatialObsBuilder"}},
    "every option": {"env.obs_builder": EVERY_OPTION},
    "entity list": {"env.obs_builder": {"name": "EntityListObsBuilder"}},
    "residual 64x4": {"net.kind": "residual", "rollout": {"battles": 8, "table_size": 4}},
}


def timed(function, *arguments, **keywords):
    began = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - began


def case(name, changes, home):
    state = rl.init(rl.config.override(rl.config.profile(), changes))
    brief = rl.with_value(state, "config.rollout.max_decisions", 40)
    rl.step(brief, rl.collect(rl.plan(brief)))  # builds the envs
    batch, collecting = timed(rl.collect, rl.plan(state))
    state, stepping = timed(rl.step, state, batch)
    (_, saving), (_, loading) = (
        timed(rl.save, state, home / "state"),
        timed(rl.load, home / "state"),
    )
    bot, rng = rl.load_bot(home / "state"), np.random.default_rng(0)
    env = bot.make_env()
    obs, _ = env.reset(seed=0)
    for _ in range(40):
        obs, *_ = env.step({seat: bot(each) for seat, each in obs.items()})
    while not obs["blue"]["action_mask"][1:].any():
        obs, *_ = env.step({})
    move = np.median(
        [timed(bot.act, obs["blue"], obs["blue"]["action_mask"], rng)[1] for _ in range(50)]
    )
    size = sum(leaf.nbytes for leaf in flatten(batch.rows).values()) / len(batch.rows)
    speed, share = (
        state.counters.env_steps / (collecting + stepping),
        stepping / (collecting + stepping),
    )
    print(
        f"| {name} | {speed:,.0f} | {share:.0%} | {size:,.0f} | "
        f"{1e3 * move:.2f} | {1e3 * saving:.0f} | {1e3 * loading:.0f} |"
    )


def learner(home):
    """On stock royalegym, as its quickstart has it."""
    rl.Learner(rg.make_env, save_dir=home / "learner").learn(40_000)
    speeds = [
        row["throughput/env_steps_per_second"]
        for _, row in logs.backwards(home / "learner" / logs.METRICS)
    ]
    print(f"Learner on make_env(): {np.mean(speeds[:-1]):,.0f} env steps a second")


def commands(run, home):
    long = shutil.copytree(run, home / "long")
    rows = [row for _, row in logs.backwards(run / logs.METRICS)][::-1]
    many = (rows[at % len(rows)] | {"run/cumulative_env_steps": 9000 * at} for at in range(100_000))
    (long / logs.METRICS).write_bytes(logs.lines(many))
    for name, *words in [
        ("--help", "--help"),
        ("diff-state", "diff-state", folders.checkpoints(run)[0], run),
        ("rate", "rate", "--run", run),
        ("export", "export", "--run", run),
        ("play", "play", "--checkpoint", run),
        ("eval, 200 games", "eval", run, "scripted:tactician"),
        ("report", "report", "--run", run),
        ("report, 100,000 iterations", "report", "--run", long),
    ]:
        done, seconds = timed(
            subprocess.run,
            [sys.executable, "-m", "royalelearn", *words],
            cwd=home,
            capture_output=True,
        )
        assert done.returncode < 2 and not done.stderr, done.stderr
        print(f"| {name} | {seconds:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:]:
            commands(Path(sys.argv[1]).resolve(), Path(folder))
        else:
            print(
                "| Input | Env steps/s | In `step` | Bytes a row | Move, ms | Save, ms | Load, ms |"
            )
            for name, changes in CASES.items():
                case(name, changes, Path(folder))
            learner(Path(folder))
