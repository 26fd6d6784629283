"""The sequential test on pair scores: the generalised SPRT on their five-valued distribution."""

from collections.abc import Sequence
from math import copysign, log

import numpy as np
from scipy.optimize import brentq

from royalelearn.config.experiment import GateConfig
from royalelearn.tree import Array

__all__ = [
    "SCORES",
    "Z",
    "decide",
    "excess",
    "expected_score",
    "interval",
    "log_likelihood_ratio",
    "tally",
]

SCORES = np.linspace(0, 1, 5)
"""The mean score of a pair of games can be one of five."""

Z = 1.959964
"""Standard errors in half a 95% interval."""
_PAIR_DEVIATION = 8**-0.5
"""Of the mean score of two even games."""


def expected_score(elo: float) -> float:
    """Of a player who is this far above its opponent."""
    return float(1 / (1 + 10 ** (-elo / 400)))


def tally(scores: Sequence[float]) -> Array:
    """How many pairs had each of the five mean scores."""
    return np.bincount([round(4 * score) for score in scores], minlength=5)


def _log_likelihood(counts: Array, mean: float) -> float:
    """Of the likeliest distribution with this mean, less a constant.

    It is p_i = f_i / (1 + t (s_i - mean)) for the frequencies f, with t set by the mean.
    """
    gaps = SCORES - mean
    inside = 1 - 1e-12
    tilt = brentq(lambda t: counts @ (gaps / (1 + t * gaps)), -inside / gaps[-1], -inside / gaps[0])
    return float(-counts @ np.log1p(tilt * gaps))


def log_likelihood_ratio(counts: Sequence[int] | Array, elo_low: float, elo_high: float) -> float:
    """How much likelier the pair counts are at a strength of `elo_high` than at `elo_low`."""
    # A trace of every score keeps each mean within reach of some distribution.
    padded = np.maximum(counts, 1e-6)
    low, high = (_log_likelihood(padded, expected_score(elo)) for elo in (elo_low, elo_high))
    return high - low


def decide(scores: Sequence[float], config: GateConfig) -> tuple[bool | None, float]:
    """Pass, fail or None to play on, and the log-likelihood ratio. At the cap its sign decides."""
    ratio = log_likelihood_ratio(tally(scores), config.elo_low, config.elo_high) if scores else 0.0
    # The ratio jumps past a bound, so Wald's give fewer errors than were asked for, at a cost in
    # games. A quarter of one pair's step is taken back, which leaves room for errors at the cap.
    gap = expected_score(config.elo_high) - expected_score(config.elo_low)
    overshoot = gap / _PAIR_DEVIATION / 4
    if ratio > max(0, log((1 - config.false_fail) / config.false_pass) - overshoot):
        return True, ratio
    if ratio < min(0, log(config.false_fail / (1 - config.false_pass)) + overshoot):
        return False, ratio
    return (ratio > 0 if len(scores) >= config.max_pairs else None), ratio


def excess(ratio: float, config: GateConfig) -> float:
    """How far the mean score of a test that ended at this log-likelihood ratio is too high.

    A random walk that is stopped as it reaches a bound overstates its drift, by the gap between the
    two hypotheses over the bound. A test that fails understates it as much.
    """
    gap = expected_score(config.elo_high) - expected_score(config.elo_low)
    bound = max(1.0, abs(ratio), log((1 - config.false_fail) / config.false_pass))
    return copysign(gap / bound, ratio)


def interval(scores: Sequence[float]) -> tuple[float, float, float]:
    """The mean of pair scores and its 95% interval.

    About two imagined pairs at each extreme keep it honest for few pairs and for a clean sweep.
    """
    values = np.array([*scores, 0, 1], float)
    weights = np.array([1.0] * len(scores) + [Z**2 / 2] * 2)
    centre = np.average(values, weights=weights)
    half = Z * np.sqrt(np.average((values - centre) ** 2, weights=weights) / weights.sum())
    mean = float(np.mean(scores))
    return (
        mean,
        max(0.0, min(mean, float(centre - half))),
        min(1.0, max(mean, float(centre + half))),
    )
