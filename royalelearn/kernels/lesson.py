"""Rows made ready for an update: scaled rewards become advantages and value targets."""

from collections.abc import Callable

import numpy as np

from royalelearn.batch import GOES_ON, Rows
from royalelearn.config.experiment import PPOConfig
from royalelearn.kernels import advantage, scaler
from royalelearn.layout import Obs
from royalelearn.state import Scaler
from royalelearn.tree import Array, Node

__all__ = ["Lesson", "framer", "step"]


class Lesson(Node, frozen=True, kw_only=True):
    rows: Rows
    advantage: Array
    """float32 [rows], standardised."""
    target: Array
    """float32 [rows]: what the critic should have said."""
    clipped: Array
    """bool [rows]: where the scaled reward was clipped."""
    first: Array
    """int [rows]: the first row of the same seat and battle."""


def step(moments: Scaler, rows: Rows, config: PPOConfig) -> tuple[Scaler, Lesson]:
    ends = rows.end != GOES_ON
    starts, carry = np.roll(ends, 1), np.where(ends, 0, rows.discount)
    starts[:1] = True
    if config.scale_returns:
        returns = advantage.accumulate(rows.reward, carry)
        moments = scaler.step(moments, scaler.ordinary(moments, returns, np.flatnonzero(starts)))
    scaled = rows.reward / (scaler.scale(moments) if config.scale_returns else 1.0)
    limit = config.reward_clip if config.scale_returns else np.inf
    estimate = advantage.gae(
        scaled.clip(-limit, limit),
        rows.discount,
        rows.value,
        rows.next_value,
        ends,
        config.gae_lambda,
    )
    among = rows.choice | (config.forced_rows == "all")
    return moments, Lesson(
        rows=rows,
        advantage=advantage.standardise(estimate, among).astype(np.float32),
        target=(estimate + rows.value).astype(np.float32),
        clipped=abs(scaled) > limit,
        first=np.maximum.accumulate(np.where(starts, np.arange(len(rows)), 0)),
    )


def framer(
    lesson: Lesson, observe: Callable[[Array], Obs], frame_stack: int
) -> Callable[[Array], list[Obs]]:
    """A function from rows to their frames, the newest first. A battle's first row repeats."""
    return lambda at: [
        observe(np.maximum(at - age, lesson.first[at])) for age in range(frame_stack)
    ]
