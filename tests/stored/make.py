"""Make one release's fixtures. Run it with that release first on the path, in an empty folder:

PYTHONPATH=CHECKOUT python make.py format-1.zip
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import royalegym as rg

import royalelearn as rl
from royalelearn.run.loop import Limits, train
from royalelearn.run.start import start

TINY = {
    "net": {"token_width": 2, "hidden": 4, "critic_hidden": 2},
    "rollout": {"battles": 4, "table_size": 2, "max_decisions": 60, "executor": "inline"},
    "ppo": {"batch_size": 128, "threads": 1, "learning_rate": 0.02},
    "ladder": {"candidate_every_env_steps": 500, "pool_size": 3, "evaluation_share": 0.5},
    "ladder.gate": {"max_pairs": 2, "anchor_pairs": 1, "pool_pairs": 1},
    "checkpoint.keep": 1,
}
HEROIC = ["Knight", "Archer", "Skeletons", "GoldenKnight", "Fireball", "Zap", "Cannon", "Musketeer"]
RUNS = {
    "overlap": {},
    "random-decks": {"env.deck": "random"},
    "heroes": {"env": {"deck": HEROIC, "evolved": ["Skeletons"], "heroes": ["Musketeer"]}},
    "first-crown": {
        "env.termination_cond": {"name": "FirstCrownCondition"},
        "obs.frame_stack": 2,
        "ppo.forced_rows": "critic_only",
    },
    "spatial-residual": {
        "env.obs_builder": {"name": "SpatialObsBuilder", "args": {"card_identity": True}},
        "env.deck": HEROIC,
        "net": {"kind": "residual", "trunk_channels": 2, "trunk_blocks": 1, "critic_hidden": 2},
    },
    "entities": {"env.obs_builder": {"name": "EntityListObsBuilder"}},
    "warm-start": {
        "warm_start": {"bot": {"path": "bots/overlap"}, "frozen_iterations": 8, "kl_weight": 0.1},
        "ladder.seed_bots": [{"path": "bots/overlap"}],
    },
    "ignored-keys": {
        "env.state_mutator": {"name": "DefaultStateMutator", "args": {"decks": [HEROIC] * 2}},
        "env.evolved": ["Knight"],
        "net.trunk_blocks": 9,
    },
}


def build_env():
    return rg.make_env(reward=rg.TowerHPReward())


def learner(folder):
    return rl.Learner(build_env, save_dir=folder, opponent="random", settings=TINY)


def probabilities(bot):
    """At four moments of one battle, in which both seats play whatever they can afford."""
    env, player, found = bot.make_env(), rg.RandomLegalOpponent(0.8), []
    obs, rng = env.reset(seed=0)[0], np.random.default_rng(0)
    for decision in range(80):
        if decision % 20 == 12:
            found += [bot.probabilities(each) for each in obs.values()]
        actions = {seat: player.act(o, o["action_mask"], rng) for seat, o in obs.items()}
        obs, *_ = env.step(actions)
    return np.array(found)


def main(archive):
    from royalelearn.storage import bots

    for name, changes in RUNS.items():
        config = rl.config.override(rl.config.Config(), TINY | changes)
        with start(config, path=Path("runs", name)) as run:
            train(run, Limits(iterations=6))
            while not (run.state.ladder.gate and run.state.ladder.gate.pairs):
                train(run, Limits(iterations=run.state.counters.iteration + 1))
        bots.export(bots.bot_of(run.state), Path("bots", name))
    learner("runs/learner").learn(900).save("bots/learner")
    Path("probabilities").mkdir()
    for bot in Path("bots").iterdir():
        np.save(f"probabilities/{bot.name}", probabilities(rl.load_bot(bot)))
    shutil.make_archive(archive.removesuffix(".zip"), "zip")


if __name__ == "__main__":
    main(sys.argv[1])
