"""Reward scaling by the running deviation of discounted returns."""

import numpy as np

from royalelearn.state import Scaler
from royalelearn.tree import Array

__all__ = ["scale", "step"]


def step(scaler: Scaler, returns: Array) -> Scaler:
    """Merge a batch of returns into the running mean and variance."""
    if not len(returns):
        return scaler
    count = scaler.count + len(returns)
    new, shift = len(returns) / count, returns.mean() - scaler.mean
    variance = (1 - new) * scaler.variance + new * returns.var() + new * (1 - new) * shift**2
    return Scaler(count=count, mean=scaler.mean + new * shift, variance=variance)


def scale(scaler: Scaler) -> float:
    """What rewards are divided by. Returns that have not varied yet are left as they are."""
    return float(np.sqrt(scaler.variance)) if scaler.variance > 1e-12 else 1.0
