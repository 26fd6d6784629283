"""How long a wait lasts. The surer the policy is of it, the longer.

In a run's battles a seat that waits is not asked again until its wait is over, which saves most
observations, forward passes and env steps. A bot is asked at every decision, so there the chance of
playing is spread over the decisions that the wait would have lasted.
"""

from typing import Any

from royalelearn.nets.ops import Tensor

__all__ = ["length", "next_look", "spread"]

_FORGONE = 0.4
"""A wait lasts as long as its length, times the chance of playing, stays within this."""


def length(xp: Any, chance: Tensor, max_wait: int) -> Tensor:
    """[rows]: a power of two up to `max_wait`, from the chance that there was of playing."""
    wait = xp.ones_like(chance)
    for power in range(1, max_wait.bit_length()):  # exact, where a logarithm would round
        wait = xp.where(2**power * chance <= _FORGONE, 2.0**power, wait)
    return wait


def next_look(decision: int, wait: int) -> int:
    """The next multiple of `wait`. Both seats then tend to look at once, and share an env step."""
    return (decision // wait + 1) * wait


def spread(xp: Any, head: Tensor, max_wait: int) -> Tensor:
    """The log-probabilities [rows, 2] of waiting and of playing, for a single decision."""
    if max_wait == 1:
        return head
    play = head[:, 1:] - xp.log(length(xp, xp.exp(head[:, 1:]), max_wait))
    wait = xp.where(play < head[:, 1:], xp.log1p(-xp.exp(play).clip(max=0.5)), head[:, :1])
    return xp.concatenate([wait, play], axis=1)
