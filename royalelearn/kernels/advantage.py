"""Generalised advantage estimation over folded rows."""

import numpy as np

from royalelearn.tree import Array

__all__ = ["accumulate", "gae", "standardise"]


def accumulate(terms: Array, carry: Array) -> Array:
    """x[t] = terms[t] + carry[t] * x[t + 1]. Each round doubles how far ahead a row has summed."""
    totals, carry, reach = terms.astype(float), carry.astype(float), 1
    while reach < len(totals) and carry.any():
        totals[:-reach] += carry[:-reach] * totals[reach:]
        carry[:-reach] *= carry[reach:]
        reach *= 2
    return totals


def gae(
    reward: Array, discount: Array, value: Array, next_value: Array, ends: Array, lam: float
) -> Array:
    """A[t] = delta[t] + discount[t] * lam * A[t + 1], and never across the end of a battle.

    delta[t] = reward[t] + discount[t] * next_value[t] - value[t]. A termination has a discount of
    0, and a truncation keeps its own and so bootstraps from its `next_value`.
    """
    delta = reward + discount * next_value - value
    return accumulate(delta, np.where(ends, 0, discount * lam))


def standardise(advantages: Array, among: Array) -> Array:
    """Shift and scale so that the rows `among` have mean 0 and deviation 1."""
    sample = advantages[among]
    return (advantages - sample.mean()) / (sample.std() + 1e-8) if len(sample) else advantages
