"""One env, driven so that an observation is built only when someone will read it."""

from collections.abc import Sequence
from functools import partial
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

from royalelearn.config.experiment import Deck
from royalelearn.layout import MASK, Obs
from royalelearn.rollout.env import dealing
from royalelearn.rollout.env.building import parts_of
from royalelearn.rollout.env.internals import command_delay, is_capped, remember, tower_hp_frac
from royalelearn.rollout.env.masks import CachedTileParser
from royalelearn.rollout.env.reward import ShapedReward
from royalelearn.rollout.observation import UnitObsBuilder
from royalelearn.tree import Array

__all__ = ["SEATS", "BattleEnv", "View", "can_skip", "leader"]

SEATS = ("blue", "red")


def can_skip(builder: Any) -> bool:
    """Whether all that this builder remembers is known to us. A subclass may remember more."""
    known = type(builder) in (UnitObsBuilder, SpatialObsBuilder, EntityListObsBuilder)
    return known and getattr(builder, "spell_aim_after_ticks", None) is None


class View:
    """How a player sees a battle and acts in it. If it `skips`, a step builds only its mask."""

    def __init__(self, builder: Any, parser: Any, skips: bool) -> None:
        self.builder, self.parser, self.skips = builder, parser, skips and can_skip(builder)
        self.is_ours = type(builder) is UnitObsBuilder


class _BySeat:
    """Stands in for an env's builder and parser, and hands each seat to its own view."""

    ability_buttons = True
    """Or the env would deal no hero. A player without buttons simply never presses one."""

    def __init__(self, views: Sequence[View]) -> None:
        self.views = views
        builders = {id(view.builder): view.builder for view in views}.values()
        for hook in ("reset", "load_memory", "see_presses", "see_runs"):
            calls = [getattr(builder, hook) for builder in builders if hasattr(builder, hook)]
            if calls or not hook.startswith("see"):
                setattr(self, hook, partial(_call_each, calls))

    def build(self, state: BattleState, team: int, action_mask: Array) -> Any:
        view = self.views[team]
        if not view.skips:
            return view.builder.build(state, team, action_mask)
        if view.is_ours:
            view.builder.cycles.see(state)
        else:
            remember(view.builder, state, team)
        return {MASK: action_mask}

    def action_mask(self, state: BattleState, team: int) -> Any:
        return self.views[team].parser.action_mask(state, team)

    def parse(self, action: int, state: BattleState, team: int) -> Any:
        return self.views[team].parser.parse(action, state, team)


def _call_each(calls: Sequence[Any], *arguments: Any) -> None:
    for call in calls:
        call(*arguments)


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
        self.env, self.parts = env, parts_of(env)
        self.guests: dict[Any, View] = {}
        """Other players' views on this env's engine, kept since they are slow to make."""
        if type(env.termination) not in (GameOverCondition, _Ending):
            env.termination = _Ending(env.termination)
            env.reward_fn = _PaidAtEnding(env.reward_fn, env.termination)  # type: ignore[assignment]
        self.set_skipping(skips_builds)
        self._latest: dict[str, Any] = {}
        self._gamma = 1.0

    def set_skipping(self, skips_builds: bool) -> None:
        """Without skipping, the env is as it was given."""
        self.own = View(self.parts["obs_builder"], self.parts["action_parser"], skips_builds)
        self.seat([None, None])

    def seat(self, guests: Sequence[View | None]) -> None:
        """From the next reset, a seat with a view of its own uses that one."""
        self.views = [guest or self.own for guest in guests]
        by_seat: Any = _BySeat(self.views)
        self.env.obs_builder = by_seat if self.own.skips or any(guests) else self.own.builder
        self.env.action_parser = by_seat if any(guests) else self.own.parser

    def reset(self, seed: int, gamma: float, decks: Sequence[Deck | None] = ()) -> None:
        """A seat without a deck of its own holds what the env deals."""
        env, options = self.env, {}
        _set_gamma(env.reward_fn, gamma)
        self._gamma = gamma
        if any(decks):
            options["setup"] = dealing.setup(env.state_mutator, decks, seed, env.engine.cards())
        self._latest, _ = env.reset(seed=seed, options=options or None)

    def restore(self, snapshot: bytes) -> None:
        """Start from a saved state of the engine."""
        self._latest, _ = self.env.reset(seed=0, options={"snapshot": snapshot})

    def step(self, blue: int, red: int) -> tuple[dict[str, float], bool, bool]:
        """The rewards by seat name, and whether the battle terminated or was truncated."""
        self._latest, rewards, terminated, truncated, _ = self.env.step({"blue": blue, "red": red})
        return rewards, terminated["blue"], truncated["blue"]

    @property
    def can_leap(self) -> bool:
        """Whether no part of the env counts its steps, or has to see each of them."""
        env = self.env
        return (
            type(env.reward_fn) is ShapedReward
            and type(env.termination) is GameOverCondition
            and not (env.truncation or is_capped(env))
            and not (env.recorder or env.viser or any(command_delay(env.engine)))
            and all(
                v.skips and v.is_ours and type(v.parser) is CachedTileParser for v in self.views
            )
        )

    def leap(self, blue: int, red: int, decisions: int) -> tuple[dict[str, float], bool, bool]:
        """`step`, and then waits, as one env step. What these decisions pay comes at the first."""
        env, usual = self.env, self.env.decision_ticks
        env.decision_ticks = usual * decisions
        _set_gamma(env.reward_fn, self._gamma**decisions)
        try:
            return self.step(blue, red)
        finally:
            env.decision_ticks = usual
            _set_gamma(env.reward_fn, self._gamma)

    def mask(self, seat: int) -> Array:
        return self._latest[SEATS[seat]][MASK]  # type: ignore[no-any-return]

    def for_network(self, seat: int) -> Obs:
        """The observation, which may lack the other shapes of its mask."""
        view = self.views[seat]
        if not view.is_ours:
            return self.observation(seat)
        return {**view.builder.view(self.env.battle_state, seat), MASK: self.mask(seat)}

    def observation(self, seat: int) -> Obs:
        if (view := self.views[seat]).skips:
            return dict(view.builder.build(self.env.battle_state, seat, self.mask(seat)))
        # A user's builder may fill the same arrays again on its next call.
        return {key: np.array(value) for key, value in self._latest[SEATS[seat]].items()}


def _set_gamma(reward: Any, gamma: float) -> None:
    if isinstance(reward, _PaidAtEnding):
        reward = reward.reward
    if hasattr(reward, "set_gamma"):
        reward.set_gamma(gamma)
    if CombinedReward in type(reward).__mro__:  # `isinstance` is slow on an abstract class
        for term, _ in reward.terms:
            _set_gamma(term, gamma)
