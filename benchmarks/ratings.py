"""The ratings' predictions against fresh games between all members of a run's pool.

python -m benchmarks.ratings RUN [RUN ...] [--pairs 10]
"""

import argparse
from itertools import combinations

import numpy as np
from msgspec.structs import replace

import royalelearn as rl
from royalelearn.kernels import ladder, matchups, seating, sprt
from royalelearn.kernels.rng import battle_seed
from royalelearn.tree import FrozenMap


def errors(state, pairs):
    """For each two members, what the fit expects of the stronger, and what it then scores."""
    ratings, actors = state.ladder.ratings, {m.name: m.actor for m in state.ladder.pool}
    elo = dict(zip(ratings.players, ratings.elo, strict=True))
    links = list(combinations(sorted(actors.keys() & elo, key=elo.get, reverse=True), 2))
    entries = [
        entry
        for number, link in enumerate(links)
        for at in range(pairs)
        for entry in seating.both_seats("rating", battle_seed(0, "fresh", number, at), *link)
    ]
    battles = matchups.deal(state, seating.numbered(entries))
    plan = replace(
        rl.plan(state), actors=FrozenMap(actors), tables=seating.tables(battles, 2 * pairs)
    )
    scores = np.array([pair.scores for pair in ladder.pairs(rl.collect(plan).episodes)])
    expected = [sprt.expected_score(elo[one] - elo[other]) for one, other in links]
    return np.array(expected), scores.reshape(len(links), -1).mean(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--pairs", type=int, default=10)
    options = parser.parse_args()
    for run in options.runs:
        expected, found = errors(rl.load(run), options.pairs)
        print(
            f"{run}: {len(found)} links, expected {expected.mean():.3f}, got {found.mean():.3f}, "
            f"off by {np.mean(expected - found):+.3f}",
            flush=True,
        )
