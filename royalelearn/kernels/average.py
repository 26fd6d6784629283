"""The average of recent weights, which is the bot that is saved, gated and rated.

Each update moves the weights by signal and by noise. An average keeps the first and cancels much of
the second, as a low learning rate would, while training goes on at a high one.
"""

from collections.abc import Mapping

import numpy as np

from royalelearn.tree import Array, FrozenMap

__all__ = ["step"]


def step(
    average: Mapping[str, Array], weights: Mapping[str, Array], newest: float, share: float
) -> FrozenMap[Array]:
    """average + (weights - average) * min(1, newest / share), or nothing if `share` is 0.

    `newest` is the share of the run's battles that this iteration played, so the average always
    reaches back over about the last `share` of the run.
    """
    if not share:
        return FrozenMap()
    if not average or newest >= share:
        return FrozenMap(weights)
    rate = np.float32(newest / share)
    return FrozenMap({name: old + (weights[name] - old) * rate for name, old in average.items()})
