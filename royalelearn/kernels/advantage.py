"""Generalised advantage estimation over folded rows."""

from typing import Protocol

import numpy as np

from royalelearn.batch import GOES_ON, Rows
from royalelearn.config.experiment import PPOConfig
from royalelearn.tree import Array

__all__ = ["Estimator", "accumulate", "estimate", "gae", "standardise"]


class Estimator(Protocol):
    """What `parts.advantage` names. Its own arguments come as keywords."""

    def __call__(self, rows: Rows, config: PPOConfig) -> Array:
        """[rows]: advantages, in the unit of `rows.reward`, which is already scaled and clipped."""


def estimate(rows: Rows, config: PPOConfig) -> Array:
    """The default `Estimator`: `gae`."""
    ends = rows.end != GOES_ON
    return gae(rows.reward, rows.discount, rows.value, rows.next_value, ends, config.gae_lambda)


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
