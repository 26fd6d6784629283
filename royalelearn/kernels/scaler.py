"""Reward scaling by the running deviation of discounted returns."""

import numpy as np

from royalelearn.state import Scaler
from royalelearn.tree import Array

__all__ = ["FREAK", "ordinary", "scale", "step"]

FREAK = 100
"""A return this many times the usual size would set the scale for good, so it does not count."""


def step(scaler: Scaler, returns: Array) -> Scaler:
    """Merge a batch of returns into the running mean and variance."""
    if not len(returns):
        return scaler
    count = scaler.count + len(returns)
    new, shift = len(returns) / count, returns.mean() - scaler.mean
    variance = (1 - new) * scaler.variance + new * returns.var() + new * (1 - new) * shift**2
    return Scaler(count=count, mean=scaler.mean + new * shift, variance=variance)


def scale(scaler: Scaler) -> float:
    """What rewards are divided by: the deviation of returns, or their size if they never vary."""
    deviation, size = float(np.sqrt(scaler.variance)), abs(scaler.mean)
    return deviation if deviation > 1e-6 * size else size or 1.0


def ordinary(scaler: Scaler, returns: Array, starts: Array) -> Array:
    """The returns without those of freak episodes. Episodes begin at the rows `starts`.

    The usual size is the median of the episodes' largest returns, or the scale so far if larger.
    """
    largest = np.maximum.reduceat(abs(returns), starts)
    usual = np.quantile(largest[largest > 0], 0.5, method="lower") if (largest > 0).any() else 0
    is_freak = largest > FREAK * max(
        usual, scale(scaler) if scaler.variance and scaler.count else 0
    )
    return returns[~is_freak.repeat(np.diff(starts, append=len(returns)))]
