"""Folding forced decisions into the row before them."""

import numpy as np

from royalelearn.tree import Array

__all__ = ["fold"]


def fold(
    rewards: Array, starts: Array, gamma: float, terminated: bool
) -> tuple[Array, Array, Array]:
    """One seat's rewards for each decision as (reward, undiscounted, discount) for each row.

    Rows start at the decisions `starts`. One that spans k decisions has the reward
    sum(gamma**i * r_i) and the discount gamma**k, or 0 where the battle terminates. What is paid
    before the first row belongs to none.
    """
    if not len(starts):
        return np.zeros(0), np.zeros(0), np.zeros(0)
    spans = np.diff(starts, append=len(rewards))
    paid, firsts = rewards[starts[0] :], starts - starts[0]
    age = np.arange(len(paid)) - np.repeat(firsts, spans)
    discount = np.float64(gamma) ** spans
    if terminated:
        discount[-1] = 0
    return np.add.reduceat(paid * gamma**age, firsts), np.add.reduceat(paid, firsts), discount
