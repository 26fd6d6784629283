"""Whether a long history costs anything: python -m benchmarks.long_runs"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import psutil

import royalelearn as rl
from benchmarks.ladder_simulation import climb
from royalelearn.kernels.plan import live_actor
from royalelearn.nets.blas import one_thread
from royalelearn.run.loop import Limits, train
from royalelearn.run.start import start
from royalelearn.storage import logs


def with_history(state, snapshots):
    """A default state whose ladder has been through that many gates, on simulated games."""

    def strength(name):
        return 100.0 * int(name.removeprefix("snap:v")) ** 0.9 if "snap" in name else 0.0

    rng = np.random.default_rng(0)
    config = rl.with_value(state.config, "ladder.floor_admit_every_env_steps", 1)
    ladder = climb(state.ladder, config, live_actor(state), snapshots, strength, rng)
    return rl.with_value(state, "ladder", ladder)


def measure(folder):
    """In a process of its own: the resident memory, and the quickest of several steps."""
    state, times = rl.load(folder), []
    batch = rl.collect(rl.plan(state))
    for _ in range(8):
        began = time.perf_counter()
        rl.step(state, batch)
        times.append(1e3 * (time.perf_counter() - began) / len(batch.rows))
    size = sum(path.stat().st_size for path in Path(folder).iterdir())
    memory = psutil.Process().memory_info().rss
    print(
        json.dumps(
            {"memory MB": memory / 1e6, "checkpoint MB": size / 1e6, "step ms a row": min(times)}
        )
    )


def main(home):
    fresh = rl.init()
    size = fresh.config.ladder.pool_size
    just_filled = next(n for n in count(size) if len(with_history(fresh, n).ladder.pool) == size)
    for snapshots in (just_filled, 200):
        state = with_history(fresh, snapshots)
        rl.save(state, home / "state")
        print(f"{snapshots} snapshots: ", end="", flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.long_runs", home / "state"], check=True)
    with one_thread():  # as in `step`
        began, ladder = time.perf_counter(), state.ladder
        rl.kernels.rating.fit(ladder.results, "scripted:tactician", ladder.champion, 1000)
    print(f"refitting {len(ladder.results.players)} players: {time.perf_counter() - began:.3f} s")

    with start(rl.config.profile("smoke"), path=home / "smoke") as run:
        train(run, Limits(iterations=1000))
    memory = {
        row["run/iteration"]: row["health/memory_mb"]
        for _, row in logs.backwards(home / "smoke" / logs.METRICS)
    }
    print("smoke run, MB by iteration:", {at: memory[at] for at in (100, 250, 500, 750, 1000)})


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as home:
            main(Path(home))
