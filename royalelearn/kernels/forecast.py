"""The damage that each princess tower is about to take, which the network learns to forecast.

A return is one number, late, for both lanes together. These are twelve, and each belongs to a lane.
"""

import numpy as np

from royalelearn import packed
from royalelearn.batch import GOES_ON, Rows
from royalelearn.kernels.advantage import accumulate
from royalelearn.layout import Layout
from royalelearn.tree import Array

__all__ = ["HORIZONS", "targets"]

HORIZONS = (0.8, 20), (0.95, 8), (0.985, 4)
"""A discount for each decision, and the factor that brings that sum to about unit size."""


def targets(rows: Rows, layout: Layout) -> Array | None:
    """float32 [rows, 2 lanes * (own, enemy) * horizons], if the observation names its towers."""
    if not {"own_tower_hp", "enemy_tower_hp"} <= layout.fields.keys():
        return None
    kings = [layout.fields[side][0] for side in ("own_tower_hp", "enemy_tower_hp")]
    goes_on = rows.end == GOES_ON
    gap = np.where(goes_on, np.roll(rows.decision, -1) - rows.decision, 0)
    places = [king + lane for lane in (1, 2) for king in kings]
    columns = []
    for health in packed.vector_entries(rows.obs, layout, places).T:
        lost = goes_on * (health - np.roll(health, -1))
        columns += [size * accumulate(lost, goes_on * gamma**gap) for gamma, size in HORIZONS]
    return np.stack(columns, 1, dtype=np.float32)
