"""Building an env from its config."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import royalegym
from msgspec import structs
from royalegym import ClashParallelEnv, DefaultStateMutator, RustEngine

from royalelearn import names
from royalelearn.config.experiment import UNNAMED, Component, EnvConfig
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.rollout.cards import engine_names
from royalelearn.rollout.masks import CachedTileParser
from royalelearn.rollout.observation import UnitObsBuilder
from royalelearn.rollout.reward import ShapedReward

__all__ = ["KINDS", "make_env", "spelled", "stock"]

KINDS: dict[str, type] = {
    "obs_builder": royalegym.ObsBuilder,
    "action_parser": royalegym.ActionParser,
    "reward_fn": royalegym.RewardFunction,
    "termination_cond": royalegym.DoneCondition,
    "truncation_cond": royalegym.DoneCondition,
    "state_mutator": royalegym.StateMutator,
}


def stock(kind: type) -> dict[str, type]:
    """The classes of a kind that go by a bare name. None of them touches a file or an address."""
    ours = {cls.__name__: cls for cls in (UnitObsBuilder, CachedTileParser, ShapedReward)}
    return {
        name: cls
        for name, cls in (vars(royalegym) | ours).items()
        if isinstance(cls, type)
        and issubclass(cls, kind)
        and cls is not royalegym.SnapshotStateMutator
    }


def make_env(
    config: EnvConfig, build_env: Callable[[], Any] | None = None, cards: Sequence[str] = ()
) -> ClashParallelEnv:
    """`cards` is the numbering that the default observation keeps, if not the engine's own."""
    function = (
        build_env if config.factory == UNNAMED else config.factory and names.resolve(config.factory)
    )
    if config.factory and not function and (config.unnamed_parts or not config.obs_builder):
        raise Refusal(
            f"{', '.join(config.unnamed_parts) or 'This env'} came from Python code, which "
            "no file can hold. Pass its function again, as build_env to Learner, load_bot or "
            "config.Code."
        )
    if function:
        env = function()
        if not isinstance(env, ClashParallelEnv):
            raise Refusal(f"env.factory must return a ClashParallelEnv, not a {type(env).__name__}")
        return env
    parts: dict[str, Any] = {
        "obs_builder": UnitObsBuilder(cards),
        "action_parser": CachedTileParser(ability_buttons=bool(config.heroes)),
        "reward_fn": ShapedReward(**structs.asdict(config.reward)),
    }
    for slot, kind in KINDS.items():
        if component := getattr(config, slot):
            parts[slot] = _build(component, kind, f"env.{slot}")
    engine = RustEngine()
    if "state_mutator" not in parts:
        parts["state_mutator"] = _dealer(spelled(config, engine.cards()))
    try:
        return ClashParallelEnv(
            engine,
            decision_ms=config.decision_ms,
            command_delay_ticks=config.command_delay_ticks,
            **parts,
        )
    except (TypeError, ValueError) as error:
        raise Refusal(f"Cannot build the env: {error}") from error


def spelled(config: EnvConfig, cards: Sequence[Any]) -> EnvConfig:
    """With every card under the engine's own name for it."""
    decks = [] if config.deck == "random" else config.decks
    typed = [name for group in (*decks, config.evolved, config.heroes) for name in group]
    exact = engine_names(typed, cards)
    *decks, evolved, heroes = (
        tuple(exact[name] for name in group) for group in (*decks, config.evolved, config.heroes)
    )
    problems = [f"{n} is in a deck twice" for deck in decks for n in deck if deck.count(n) > 1]
    problems += [
        f"{name} is evolved or a hero, but in no deck"
        for name in evolved + heroes
        if not any(name in deck for deck in decks)
    ]
    refuse_if(dict.fromkeys(problems), "Cannot deal env.deck")
    deck = config.deck if not decks else decks[0] if decks[0] == decks[1] else tuple(decks)
    return structs.replace(config, deck=deck, evolved=evolved, heroes=heroes)


def _dealer(config: EnvConfig) -> DefaultStateMutator:
    if config.deck == "random":
        return DefaultStateMutator()
    form = dict.fromkeys(config.evolved, 1) | dict.fromkeys(config.heroes, 2)
    forms = [[form.get(name, 0) for name in deck] for deck in config.decks]
    return DefaultStateMutator(decks=config.decks, forms=forms if form else None)


def _build(component: Component, kind: type, key: str) -> Any:
    def argument(value: Any) -> Any:
        if inner := Component.within(value):
            return _build(inner, kind, key)
        if isinstance(value, Mapping):
            return {name: argument(item) for name, item in value.items()}
        return [argument(item) for item in value] if isinstance(value, tuple) else value

    name, known = component.name, stock(kind)
    if ":" not in name and name not in known:
        raise Refusal(f"{key}: royalegym has no {kind.__name__} {name!r}{nearest(name, known)}")
    cls = known.get(name) or names.resolve(name, kind)
    arguments = {name: argument(value) for name, value in component.args.items()}
    try:
        return cls(**arguments)
    except (TypeError, ValueError) as error:
        raise Refusal(f"{key}: cannot make {name}: {error}") from error
