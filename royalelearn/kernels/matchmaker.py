"""Who the live policy meets in each training battle."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from royalelearn.batch import LIVE, SCRIPTED
from royalelearn.config.experiment import LadderConfig
from royalelearn.kernels.rng import stream
from royalelearn.state import State
from royalelearn.tree import Array

__all__ = ["Matchmaker", "pairing", "pool_weights"]

_BLOCK = 64
"""Battles of an iteration that share a pool opponent, so that a table needs few networks."""


class Matchmaker(Protocol):
    """What `parts.matchmaker` names. Its own arguments come as keywords."""

    def __call__(self, state: State, ordinal: int) -> tuple[str, str]:
        """Blue and red: "live", a name in the pool, or "scripted:" and a script's name."""


def pool_weights(
    names: Sequence[str], recent: Sequence[tuple[str, float]], config: LadderConfig
) -> Array:
    """Prioritised fictitious self-play: the likelier a loss, the likelier the meeting."""
    scores: dict[str, list[float]] = defaultdict(lambda: [0.0, 1.0])
    for name, score in recent:
        scores[name].append(score)
    losing = np.array([1 - np.mean(scores[name]) for name in names])
    priority = (losing / losing.max()) ** config.pfsp_power
    return config.pfsp_floor / len(names) + (1 - config.pfsp_floor) * priority / priority.sum()


def pairing(state: State, ordinal: int) -> tuple[str, str]:
    """The default `Matchmaker`. Neighbouring ordinals meet one opponent from opposite seats."""
    config, seed = state.config.ladder, state.config.master_seed
    couple, seat = divmod(ordinal, 2)
    mix = np.cumsum([config.mix.scripted, config.mix.pool, config.mix.mirror])
    # Multiples of the golden ratio spread evenly, so even a short run of couples has the mix.
    turn = couple * 0.6180339887498949 % 1 * mix[-1]
    if turn < mix[0]:
        scripts = config.scripted_opponents
        opponent = SCRIPTED + scripts[stream(seed, "script", couple).integers(len(scripts))]
    elif turn < mix[1]:
        names = [member.name for member in state.ladder.pool]
        weights = pool_weights(names, state.ladder.recent, config)
        block = state.counters.iteration, abs(ordinal - state.counters.battles) // _BLOCK
        opponent = names[stream(seed, "pool", *block).choice(len(names), p=weights)]
    else:
        opponent = LIVE
    return (opponent, LIVE) if seat else (LIVE, opponent)
