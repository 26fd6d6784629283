"""Train settings for equal battles, on each seed, and score every bot against the tactician.

python -m benchmarks.compare --battles 1200 --seeds 0 1 -- "" "ppo.epochs=3 ppo.gamma=0.98"
"""

import argparse
import tempfile
import time

import royalelearn as rl
from royalelearn.config.reading import assignments
from royalelearn.tools import evaluation

RIVAL = "scripted:tactician"


def trial(settings, seed, battles, games):
    changes = assignments(settings.split()) | {"master_seed": seed}
    config = rl.config.override(rl.config.profile(), changes)
    state, began = rl.init(config), time.monotonic()
    while state.counters.battles < battles:
        state = rl.step(state, rl.collect(rl.plan(state), config))
    seconds = time.monotonic() - began
    with tempfile.TemporaryDirectory() as folder:
        rl.save(state, folder)
        result = evaluation.evaluate(
            evaluation.match([folder, RIVAL], {}), folder, RIVAL, games, seed=0
        )
    print(
        f"{settings or 'default'}, seed {seed}: {result.score:.2f} "
        f"[{result.low:.2f}, {result.high:.2f}] after {seconds:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--battles", type=int, default=1200)
    parser.add_argument("--games", type=int, default=200)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    for seed in options.seeds:
        for variant in options.variants:
            trial(variant, seed, options.battles, options.games)
