"""Writing down an env that came from a Python function, so that its bot can play without it."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from royalegym import (
    ClashParallelEnv,
    CombinedReward,
    DefaultStateMutator,
    ScriptedBoardStateMutator,
    WeightedStateMutator,
)
from royalegym.protocol import ShuffleMode

from royalelearn.config.experiment import UNNAMED, Component, EnvConfig, Experiment
from royalelearn.config.keys import check
from royalelearn.errors import Refusal
from royalelearn.layout import Layout
from royalelearn.rollout.env import building, fingerprint
from royalelearn.rollout.env.internals import rules_of
from royalelearn.rollout.env.wrapper import BattleEnv
from royalelearn.tree import build

__all__ = ["for_playing", "write_down"]


def _described(part: Any, kind: type) -> dict[str, Any]:
    """A user's class gets a name in angle brackets, which nothing will build."""
    name = type(part).__name__
    if type(part) not in building.stock(kind).values():
        return {"name": f"<{name}>"}
    args = building.arguments_of(part)
    if isinstance(part, CombinedReward):
        args["terms"] = [[_described(term, kind), weight] for term, weight in part.terms]
    if "conditions" in args:
        args["conditions"] = [_described(condition, kind) for condition in part.conditions]
    if isinstance(part, WeightedStateMutator):
        shares = zip(part.mutators, part.p.tolist(), strict=True)
        args["mutators"] = [[_described(mutator, kind), share] for mutator, share in shares]
    if isinstance(part, ScriptedBoardStateMutator):
        args["spawns"] = [msgspec.structs.asdict(spawn) for spawn in part.spawns]
    return {"name": name, "args": args}


def _as_deck(mutator: Any, cards: tuple[str, ...]) -> dict[str, Any] | None:
    """The `env.deck` keys that deal as this mutator does, if any do."""
    if type(mutator) is not DefaultStateMutator:
        return None
    plain = {"decks": mutator.decks, "shuffle": int(ShuffleMode.INDEPENDENT), "mirror": False}
    if mutator.config() != plain | ({"forms": mutator.forms} if mutator.forms else {}):
        return None
    if not mutator.decks:
        return None if mutator.forms else {"deck": "random"}
    blue, red = ([c if isinstance(c, str) else cards[c] for c in deck] for deck in mutator.decks)
    forms = list(zip(blue + red, [f for each in mutator.forms or () for f in each], strict=False))
    if len(set(forms)) > len(dict(forms)):  # a card has two forms
        return None
    evolved, heroes = ([name for name, f in dict(forms).items() if f == form] for form in (1, 2))
    return {"deck": blue if blue == red else [blue, red], "evolved": evolved, "heroes": heroes}


def write_down(
    build_env: Callable[[], ClashParallelEnv], layout: Layout, asked: EnvConfig
) -> EnvConfig:
    """Its components by name. If they alone would make another env, only `asked`'s decks are."""
    env = build_env()
    own = ("deck", "evolved", "heroes", "replaces_deck") if asked.replaces_deck else ()
    given = {key: getattr(asked, key) for key in (*own, "opponent_decks")}
    bare = EnvConfig(factory=UNNAMED, **given)
    keys: dict[str, Any] = {
        slot: build(_described(part, building.KINDS[slot]), Component)
        for slot, part in building.parts_of(env).items()
        if part
    }
    cards = tuple(card.name for card in env.engine.cards())
    if deck := given if own else _as_deck(env.state_mutator, cards):
        keys |= deck | {"state_mutator": None}
    recipe = replace(bare, **rules_of(env), **keys)
    playable = for_playing(recipe)
    if playable.unnamed_parts:
        return recipe
    try:
        check(Experiment(env=playable))
        rebuilt = BattleEnv(
            building.make_env(playable, None, layout, engine=building.spare_engine()), False
        )
        differing = layout.differs_in(fingerprint.behaviour(rebuilt))
    except Refusal:
        return bare
    if differing == ["rewards"] and not recipe.unnamed_parts:
        # A weight that was a numpy float32 rounds its products, and is written down as a float.
        paid = fingerprint.rewards(BattleEnv(env, skips_builds=False))
        if not np.allclose(fingerprint.rewards(rebuilt), paid, atol=1e-6 * abs(paid).max()):
            return replace(recipe, reward_fn=Component(name=f"<{type(env.reward_fn).__name__}>"))
    return recipe if differing in ([], ["rewards"]) else bare


def for_playing(config: EnvConfig) -> EnvConfig:
    """Scoring and replaying never read the reward, so one that cannot be rebuilt may go."""
    return replace(config, reward_fn=None) if config.unnamed_parts else config
