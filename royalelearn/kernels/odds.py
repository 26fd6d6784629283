"""The chance of winning, fitted to real results.

The critic's value is a shaped reward over a short horizon, and so is no chance. This is a logistic
regression on it and on the scoreboard, which follows the run's latest battles.
"""

import numpy as np
from scipy.special import expit

from royalelearn import packed
from royalelearn.batch import Batch
from royalelearn.layout import Layout
from royalelearn.packed import Packed
from royalelearn.state import Odds
from royalelearn.tree import Array

__all__ = ["FEATURES", "chance", "step"]

FEATURES = 20
_SCOREBOARD = "own_tower_hp", "enemy_tower_hp", "crowns", "clock"
_MEMORY = 0.999
"""What the weight of a battle is multiplied by, for each battle since."""
_STRIDE, _ROW_WEIGHT = 8, 0.1
"""Rows of one battle say much the same, so every eighth is taken, for a tenth of a battle."""
_NEWTON_STEPS = 4


def chance(weights: Array, obs: Packed, value: Array, layout: Layout) -> Array:
    """[rows]: the expected score from these observations and their values, against an equal."""
    return expit(_features(obs, value, layout) @ weights)  # type: ignore[no-any-return]


def step(odds: Odds | None, batch: Batch, layout: Layout) -> Odds | None:
    """The fit after this batch's self-play battles, or all its battles if it has none of those.

    What earlier battles said is kept as a normal prior, which fades.
    """
    rows, played = batch.rows, {episode.battle.ordinal: episode for episode in batch.episodes}
    even = [
        at
        for at, episode in played.items()
        if episode.battle.learns(0) and episode.battle.learns(1)
    ]
    at = np.flatnonzero(np.isin(rows.battle, even or list(played)) & rows.choice)[::_STRIDE]
    if not len(at):
        return odds
    x = _features(packed.taker(rows.obs)(at), rows.value[at], layout)
    seats = zip(rows.battle[at].tolist(), rows.seat[at].tolist(), strict=True)
    score = np.array([played[battle].sides[seat].score for battle, seat in seats])

    before = odds or Odds(weights=np.zeros(FEATURES), precision=np.eye(FEATURES))
    kept = _MEMORY ** len(even or played)
    prior, weights = kept * before.precision + (1 - kept) * np.eye(FEATURES), before.weights
    for _ in range(_NEWTON_STEPS):
        p = expit(x @ weights)
        precision = prior + _ROW_WEIGHT * (x.T * p * (1 - p)) @ x
        gradient = _ROW_WEIGHT * x.T @ (p - score) + prior @ (weights - before.weights)
        weights = weights - np.linalg.solve(precision, gradient)
    return Odds(weights=weights, precision=precision)


def _features(obs: Packed, value: Array, layout: Layout) -> Array:
    """Five measures of the lead, each at four scales of how late it is."""
    own, enemy, crowns, clock = np.ones((4, len(value), 3))
    if layout.fields.keys() >= set(_SCOREBOARD):
        places = [at for name in _SCOREBOARD for at in range(*layout.fields[name])]
        own, enemy, crowns, clock = np.split(
            packed.vector_entries(obs, layout, places), [3, 6, 8], 1
        )
    weakest = np.where(own > 0, own, 1).min(1) - np.where(enemy > 0, enemy, 1).min(1)
    towers, crown_lead = (own - enemy).sum(1), 3 * (crowns[:, 0] - crowns[:, 1])
    leads = np.stack([np.ones(len(value)), value.clip(-5, 5), towers, crown_lead, weakest], 1)
    late = 1 - clock[:, 0]
    scales = np.stack([np.ones(len(value)), late, 2 * late**6, clock[:, 1]], 1)
    return np.reshape(leads[:, :, None] * scales[:, None], (len(value), FEATURES))
