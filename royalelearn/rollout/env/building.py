"""Building an env from its config."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import royalegym
from msgspec import structs
from royalegym import ClashParallelEnv, DefaultStateMutator, RustEngine
from royalegym.action import GridActionParser
from royalegym.protocol import MatchSetup, SpawnSpec

from royalelearn import names
from royalelearn.config.experiment import UNNAMED, Component, EnvConfig
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.layout import Layout
from royalelearn.rollout.env.cards import engine_names, form_problems
from royalelearn.rollout.env.masks import CachedTileParser
from royalelearn.rollout.env.reward import ShapedReward
from royalelearn.rollout.observation import UnitObsBuilder

__all__ = ["KINDS", "deals_buttons", "make_env", "parts_of", "spare_engine", "spelled", "stock"]

KINDS: dict[str, type] = {
    "obs_builder": royalegym.ObsBuilder,
    "action_parser": royalegym.ActionParser,
    "reward_fn": royalegym.RewardFunction,
    "termination_cond": royalegym.DoneCondition,
    "truncation_cond": royalegym.DoneCondition,
    "state_mutator": royalegym.StateMutator,
}

_ATTRIBUTES = {"termination_cond": "termination", "truncation_cond": "truncation"}
_MOST_ROWS = 10_000
"""Of `EntityListObsBuilder`'s tables, whose sizes a stored file can name."""
_TRIAL_DEALS = 1000
HERO = 2
"""A card's form in a `MatchSetup`. 0 is the plain one and 1 the evolved."""

_spares = threading.local()


def spare_engine(place: int = -1) -> Callable[[], RustEngine]:
    """An engine takes 0.2 s to make and is as good as new after a reset, so each thread keeps some.

    The one at a `place` serves one env at a time.
    """

    def engine() -> RustEngine:
        if str(place) not in vars(_spares):
            vars(_spares)[str(place)] = RustEngine()
        return vars(_spares)[str(place)]  # type: ignore[no-any-return]

    return engine


def parts_of(env: ClashParallelEnv) -> dict[str, Any]:
    """Its components, by their keys under `env.`."""
    return {slot: getattr(env, _ATTRIBUTES.get(slot, slot)) for slot in KINDS}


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
    config: EnvConfig,
    build_env: Callable[[], Any] | None = None,
    layout: Layout | None = None,
    *,
    adds_buttons: bool = False,
    engine: Callable[[], RustEngine] = RustEngine,
) -> ClashParallelEnv:
    """The env of `config`, with the ability buttons and the numbering of cards that `layout` has.

    Without a layout, or with `adds_buttons`, it has buttons if a champion or hero can be dealt.
    """
    function = (
        build_env if config.factory == UNNAMED else config.factory and names.resolve(config.factory)
    )
    if config.factory and not function and (config.unnamed_parts or not config.obs_builder):
        raise Refusal(
            f"{', '.join(config.unnamed_parts) or 'This env'} came from Python code, which "
            "no file can hold. In Python, pass its function again as build_env, to Learner, "
            "load_bot or config.Code."
        )
    if function:
        return _called(function)
    simulator = engine()
    cards = simulator.cards()

    def dealer() -> Any:
        if config.state_mutator:
            return _build(config.state_mutator, "state_mutator")
        return _dealer(spelled(config, cards))

    buttons = bool(layout and layout.actions.buttons)
    if not buttons and (layout is None or (adds_buttons and not config.factory)):
        buttons = deals_buttons(dealer(), cards)
    parser = config.action_parser or Component(name="CachedTileParser")
    if issubclass(stock(KINDS["action_parser"]).get(parser.name, object), GridActionParser):
        parser = structs.replace(parser, args={"ability_buttons": buttons, **parser.args})
    parts: dict[str, Any] = {
        "obs_builder": UnitObsBuilder(),
        "reward_fn": ShapedReward(**structs.asdict(config.reward)),
        "action_parser": _build(parser, "action_parser"),
        "state_mutator": dealer(),
    }
    for slot in ("obs_builder", "reward_fn", "termination_cond", "truncation_cond"):
        if component := getattr(config, slot):
            parts[slot] = _build(component, slot)
    if type(builder := parts["obs_builder"]) is UnitObsBuilder and layout:
        builder.vocabulary = builder.vocabulary or layout.cards
    try:
        return ClashParallelEnv(
            simulator,
            decision_ms=config.decision_ms,
            command_delay_ticks=config.command_delay_ticks,
            **parts,
        )
    except (TypeError, ValueError) as error:
        raise Refusal(f"Cannot build the env: {error}") from error


def _called(function: Callable[[], Any]) -> ClashParallelEnv:
    env = function()
    if not isinstance(env, ClashParallelEnv):
        name = getattr(function, "__name__", "build_env")
        raise Refusal(f"{name}() must return a ClashParallelEnv, not a {type(env).__name__}")
    return env


def deals_buttons(mutator: royalegym.StateMutator, cards: Sequence[Any]) -> bool:
    """Whether a champion or a hero turns up in many deals."""
    rng = np.random.default_rng(0)
    for _ in range(_TRIAL_DEALS):
        try:
            setup = mutator.build(rng, cards)
        except ValueError as error:
            raise Refusal(f"{type(mutator).__name__} cannot deal a battle: {error}") from error
        if isinstance(setup, MatchSetup):
            champions = {card.card_id for card in cards if card.champion}
            if any(HERO in forms for forms in setup.forms or ()):
                return True
            if any(champions.intersection(deck) for deck in setup.decks):
                return True
        if type(mutator) is DefaultStateMutator and mutator.decks:
            break  # every deal is this one
    return False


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
    problems += form_problems(decks, evolved, heroes, cards)
    refuse_if(dict.fromkeys(problems), "Cannot deal env.deck")
    deck = config.deck if not decks else decks[0] if decks[0] == decks[1] else tuple(decks)
    return structs.replace(config, deck=deck, evolved=evolved, heroes=heroes)


def _dealer(config: EnvConfig) -> DefaultStateMutator:
    if config.deck == "random":
        return DefaultStateMutator()
    form = dict.fromkeys(config.evolved, 1) | dict.fromkeys(config.heroes, HERO)
    forms = [[form.get(name, 0) for name in deck] for deck in config.decks]
    return DefaultStateMutator(decks=config.decks, forms=forms if form else None)


def _build(component: Component, slot: str) -> Any:
    kind, key = KINDS[slot], f"env.{slot}"

    def argument(value: Any) -> Any:
        if inner := Component.within(value):
            return _build(inner, slot)
        if isinstance(value, Mapping):
            return {name: argument(item) for name, item in value.items()}
        return [argument(item) for item in value] if isinstance(value, tuple) else value

    name, known = component.name, stock(kind)
    if ":" not in name and name not in known:
        raise Refusal(f"{key}: royalegym has no {kind.__name__} {name!r}{nearest(name, known)}")
    cls = known.get(name) or names.resolve(name, kind)
    arguments = {name: argument(value) for name, value in component.args.items()}
    try:
        if cls is royalegym.ScriptedBoardStateMutator:
            arguments["spawns"] = msgspec.convert(arguments.get("spawns"), list[SpawnSpec])
        if max(arguments.get("max_entities", 0), arguments.get("max_spells", 0)) > _MOST_ROWS:
            raise ValueError(f"its tables are longer than the limit of {_MOST_ROWS:,}")
        return cls(**arguments)
    except (TypeError, ValueError) as error:
        raise Refusal(f"{key}: cannot make {name}: {error}") from error
