"""How long the rating fit takes after very many candidates: python -m benchmarks.rating_fit"""

import timeit
from functools import partial

import numpy as np

from royalelearn.kernels import rating
from royalelearn.nets.blas import one_thread
from royalelearn.state import Results


def history(players, rng):
    """Each candidate meets two anchors, the first snapshot, and four of the latest twelve."""
    pairings = sorted(
        {
            (int(other), player)
            for player in range(3, players)
            for other in (0, 1, 2, player - 1, *rng.integers(max(0, player - 12), player, 3))
        }
    )
    counts = rng.multinomial(6, [0.3, 0.05, 0.4, 0.05, 0.2], len(pairings))
    names = tuple(map(str, range(players)))
    return Results(players=names, pairings=np.int32(pairings), counts=np.int32(counts))


if __name__ == "__main__":
    for players in (1000, 10_000):
        results = history(players, np.random.default_rng(0))
        fit = one_thread()(partial(rating.fit, results, "0", results.players[-1], 1000))
        print(f"{players:,} players: {min(timeit.repeat(fit, number=1, repeat=5)):.3f} s")
