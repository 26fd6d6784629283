"""Rows made ready for an update: scaled rewards become advantages and value targets."""

import numpy as np
from msgspec.structs import replace

from royalelearn.batch import GOES_ON, Rows
from royalelearn.config.experiment import PPOConfig
from royalelearn.errors import Refusal
from royalelearn.kernels import advantage, scaler
from royalelearn.state import Scaler
from royalelearn.tree import Array, Node

__all__ = ["Lesson", "step"]


class Lesson(Node, frozen=True, kw_only=True):
    """What an update learns from."""

    rows: Rows
    advantage: Array
    """float32 [rows], standardised."""
    target: Array
    """float32 [rows]: what the critic should have said."""
    clipped: Array
    """bool [rows]: where the scaled reward was clipped."""
    first: Array
    """int [rows]: the first row of the same seat and battle."""

    def stack(self, at: Array, depth: int) -> list[Array]:
        """The rows in the frame stacks of the rows `at`, the newest first."""
        return [np.maximum(at - age, self.first[at]) for age in range(depth)]


def step(
    moments: Scaler,
    rows: Rows,
    config: PPOConfig,
    estimator: advantage.Estimator = advantage.estimate,
) -> tuple[Scaler, Lesson]:
    """The scaler after these rows' returns, and the rows with their advantages and targets."""
    ends = rows.end != GOES_ON
    starts, carry = np.roll(ends, 1), np.where(ends, 0, rows.discount)
    starts[:1] = True
    if config.scale_returns:
        returns = advantage.accumulate(rows.reward, carry)
        moments = scaler.step(moments, scaler.ordinary(moments, returns, np.flatnonzero(starts)))
    scaled = rows.reward / (scaler.scale(moments) if config.scale_returns else 1.0)
    limit = config.reward_clip if config.scale_returns else np.inf
    paid = replace(rows, reward=scaled.clip(-limit, limit))
    estimate = for_critic = np.asarray(estimator(paid, config))
    if estimate.shape != scaled.shape:
        raise Refusal(f"parts.advantage gave the shape {estimate.shape} for {len(rows)} rows.")
    if config.value_lambda > config.gae_lambda:
        for_critic = np.asarray(estimator(paid, replace(config, gae_lambda=config.value_lambda)))
    among = rows.choice | (config.forced_rows == "all")
    return moments, Lesson(
        rows=rows,
        advantage=advantage.standardise(estimate, among).astype(np.float32),
        target=(for_critic + rows.value).astype(np.float32),
        clipped=abs(scaled) > limit,
        first=np.maximum.accumulate(np.where(starts, np.arange(len(rows)), 0)),
    )
