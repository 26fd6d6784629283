"""One env, driven so that an observation is built only when someone will read it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from royalegym import (
    ClashParallelEnv,
    CombinedReward,
    DoneCondition,
    EntityListObsBuilder,
    GameOverCondition,
    RewardFunction,
    SpatialObsBuilder,
    Winner,
)
from royalegym.protocol import BattleState, DeployResult

from royalelearn.layout import MASK, Obs
from royalelearn.rollout.env.building import parts_of
from royalelearn.rollout.env.internals import remember, tower_hp_frac
from royalelearn.rollout.observation import UnitObsBuilder
from royalelearn.tree import Array

__all__ = ["SEATS", "BattleEnv", "can_skip", "leader"]

SEATS = ("blue", "red")


def can_skip(builder: Any) -> bool:
    """Whether all that this builder remembers is known to us. A subclass may remember more."""
    known = type(builder) in (UnitObsBuilder, SpatialObsBuilder, EntityListObsBuilder)
    return known and getattr(builder, "spell_aim_after_ticks", None) is None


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


def leader(state: BattleState) -> int:
    """The `Winner`. A battle that the engine has not ended goes by crowns, then tower health."""
    if state.game_over:
        return state.winner
    blue, red = ((state.players[team].crowns, tower_hp_frac(state, team)) for team in (0, 1))
    return Winner.DRAW if blue == red else Winner.BLUE if blue > red else Winner.RED


class _Ending(DoneCondition):
    """The user's termination, or the engine's if that comes first."""

    def __init__(self, condition: DoneCondition) -> None:
        self.condition = condition
        self.final: BattleState | None = None
        """Once the battle has ended, its last state as a game that is over and has a winner."""

    def reset(self, state: BattleState) -> None:
        self.condition.reset(state)

    def is_done(self, state: BattleState) -> bool:
        done = self.condition.is_done(state) or state.game_over
        self.final = replace(state, game_over=True, winner=leader(state)) if done else None
        return done


class _PaidAtEnding:
    """Rewards look at `game_over` to pay for a win and to cancel potentials, so it must be set."""

    def __init__(self, reward: RewardFunction, ending: _Ending) -> None:
        self.reward, self.ending = reward, ending

    def __getattr__(self, name: str) -> Any:
        return getattr(self.reward, name)

    def get_reward(
        self, team: int, prev: BattleState, state: BattleState, results: Sequence[DeployResult]
    ) -> float:
        return self.reward.get_reward(team, prev, self.ending.final or state, results)


class BattleEnv:
    """Drives a `ClashParallelEnv` by seat numbers."""

    def __init__(self, env: ClashParallelEnv, skips_builds: bool) -> None:
        self.env, self.builder, self.parts = env, env.obs_builder, parts_of(env)
        if type(env.termination) not in (GameOverCondition, _Ending):
            env.termination = _Ending(env.termination)
            env.reward_fn = _PaidAtEnding(env.reward_fn, env.termination)  # type: ignore[assignment]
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
    if isinstance(reward, _PaidAtEnding):
        reward = reward.reward
    if hasattr(reward, "set_gamma"):
        reward.set_gamma(gamma)
    if isinstance(reward, CombinedReward):
        for term, _ in reward.terms:
            _set_gamma(term, gamma)
