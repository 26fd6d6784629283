"""One env, driven so that an observation is built only when someone will read it."""

from typing import Any

import numpy as np
from royalegym import ClashParallelEnv, CombinedReward, EntityListObsBuilder, SpatialObsBuilder
from royalegym.protocol import BattleState

from royalelearn.layout import MASK, Obs
from royalelearn.rollout.observation import UnitObsBuilder
from royalelearn.tree import Array

__all__ = ["SEATS", "Arena", "can_skip"]

SEATS = ("blue", "red")


def can_skip(builder: Any) -> bool:
    """Whether all that this builder remembers is known to us. A subclass may remember more."""
    known = type(builder) in (UnitObsBuilder, SpatialObsBuilder, EntityListObsBuilder)
    return known and getattr(builder, "spell_aim_after_ticks", None) is None


def remember(builder: Any, state: BattleState, team: int) -> None:
    """Move the memory of a stock builder on, as a build would."""
    builder.memory[team].observe(state, team, builder.presses, builder.runs)
    if builder.card_status:
        builder.enemy_forms[team].see(state, team, builder.memory[team])


class _Deferred:
    """Stands in for the env's builder, and hands back only the mask."""

    def __init__(self, builder: Any) -> None:
        self.builder, self.remembers = builder, type(builder) is not UnitObsBuilder
        self.reset, self.load_memory = builder.reset, builder.load_memory
        if self.remembers:
            self.see_presses, self.see_runs = builder.see_presses, builder.see_runs

    def build(self, state: BattleState, team: int, action_mask: Array) -> Obs:
        if self.remembers:
            remember(self.builder, state, team)
        return {MASK: action_mask}


class Arena:
    def __init__(self, env: ClashParallelEnv, skips_builds: bool) -> None:
        self.env, self.builder = env, env.obs_builder
        self.set_skipping(skips_builds)
        self._latest: dict[str, Any] = {}

    def set_skipping(self, skips_builds: bool) -> None:
        self.skips = skips_builds and can_skip(self.builder)
        self.env.obs_builder = _Deferred(self.builder) if self.skips else self.builder  # type: ignore[assignment]

    def reset(self, seed: int, gamma: float) -> None:
        _set_gamma(self.env.reward_fn, gamma)
        self._latest, _ = self.env.reset(seed=seed)

    def step(self, blue: int, red: int) -> tuple[dict[str, float], bool, bool]:
        """The rewards by seat name, and whether the battle terminated or was truncated."""
        self._latest, rewards, terminated, truncated, _ = self.env.step({"blue": blue, "red": red})
        return rewards, terminated["blue"], truncated["blue"]

    def mask(self, seat: int) -> Array:
        return self._latest[SEATS[seat]][MASK]  # type: ignore[no-any-return]

    def for_network(self, seat: int) -> Obs:
        """The observation, which may lack the other shapes of its mask."""
        if type(self.builder) is UnitObsBuilder:
            return self.builder.view(self.env.battle_state, seat) | {MASK: self.mask(seat)}
        return self.observation(seat)

    def observation(self, seat: int) -> Obs:
        if self.skips:
            return self.builder.build(self.env.battle_state, seat, self.mask(seat))
        # A user's builder may fill the same arrays again on its next call.
        return {key: np.array(value) for key, value in self._latest[SEATS[seat]].items()}


def _set_gamma(reward: Any, gamma: float) -> None:
    if hasattr(reward, "set_gamma"):
        reward.set_gamma(gamma)
    if isinstance(reward, CombinedReward):
        for term, _ in reward.terms:
            _set_gamma(term, gamma)
