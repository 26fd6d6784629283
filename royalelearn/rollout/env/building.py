"""Building an env from its config."""

import threading
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

import msgspec
import royalegym
from msgspec import structs
from royalegym import ClashParallelEnv, RustEngine
from royalegym.action import GridActionParser
from royalegym.protocol import SpawnSpec

from royalelearn import names
from royalelearn.config import decks
from royalelearn.config.experiment import UNNAMED, Component, EnvConfig
from royalelearn.errors import Refusal, nearest
from royalelearn.layout import Layout
from royalelearn.rollout.env import dealing
from royalelearn.rollout.env.internals import client_overrides
from royalelearn.rollout.env.masks import CachedTileParser
from royalelearn.rollout.env.reward import ShapedReward
from royalelearn.rollout.observation import UnitObsBuilder

__all__ = ["KINDS", "arguments_of", "make_env", "parts_of", "spare_engine", "stock"]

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

_spares = threading.local()


def _new_engine(client: str) -> RustEngine:
    try:
        return RustEngine(calibration_overrides=client_overrides(client) if client else None)
    except ValueError as error:
        raise Refusal(f"env.client cannot be {client!r}: {error}") from error


def spare_engine(place: int = -1) -> Callable[[str], RustEngine]:
    """An engine takes 0.2 s to make and is as good as new after a reset, so each thread keeps some.

    The one at a `place` serves one env at a time.
    """

    def engine(client: str) -> RustEngine:
        engines: dict[tuple[int, str], RustEngine] = vars(_spares).setdefault("engines", {})
        if (place, client) not in engines:
            engines[place, client] = _new_engine(client)
        return engines[place, client]

    return engine


def parts_of(env: ClashParallelEnv) -> dict[str, Any]:
    """Its components, by their keys under `env.`."""
    return {slot: getattr(env, _ATTRIBUTES.get(slot, slot)) for slot in KINDS}


def arguments_of(part: Any) -> dict[str, Any]:
    """What of a stock component's `config()` its class takes as arguments."""
    return {k: v for k, v in part.config().items() if k in signature(type(part)).parameters}


def stock(kind: type) -> dict[str, type]:
    """The classes of a kind that go by a bare name. None of them touches a file or an address."""
    ours = {
        cls.__name__: cls
        for cls in (UnitObsBuilder, CachedTileParser, ShapedReward, dealing.FieldDealer)
    }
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
    engine: Callable[[str], Any] = _new_engine,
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
        env = _with_builder_as_in(layout, _called(function))
        is_dealt = config.replaces_deck or config.opponent_decks != "same"
        return _dealt_by_config(env, config, layout, adds_buttons) if is_dealt else env
    simulator = engine(config.client)
    cards = simulator.cards()

    def dealer() -> Any:
        if config.state_mutator:
            return _build(config.state_mutator, "state_mutator")
        return dealing.dealer(config, cards)

    buttons = _has_buttons(config, dealer(), cards, layout, adds_buttons)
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
        builder.details &= not layout.lacks_details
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


def _with_builder_as_in(layout: Layout | None, env: ClashParallelEnv) -> ClashParallelEnv:
    """A function's env without the default observation's details, if `layout` has none."""
    builder = env.obs_builder
    if not (layout and layout.lacks_details and type(builder) is UnitObsBuilder):
        return env
    return _rebuilt(env, obs_builder=UnitObsBuilder(builder.vocabulary, details=False))


def _rebuilt(env: ClashParallelEnv, **parts: Any) -> ClashParallelEnv:
    return ClashParallelEnv(env.engine, decision_ms=env.decision_ms, **parts_of(env) | parts)


def _has_buttons(
    config: EnvConfig, mutator: Any, cards: Sequence[Any], layout: Layout | None, adds: bool
) -> bool:
    if layout and (layout.actions.buttons or not adds):
        return bool(layout.actions.buttons)
    against = decks.opponents(config)
    return dealing.needs_buttons(against, cards) or dealing.deals_buttons(mutator, cards)


def _dealt_by_config(
    env: ClashParallelEnv, config: EnvConfig, layout: Layout | None, adds_buttons: bool
) -> ClashParallelEnv:
    """A function's env with the config's decks, and with ability buttons if those need them."""
    cards, parser = env.engine.cards(), env.action_parser
    if config.replaces_deck:
        env.state_mutator = dealing.dealer(config, cards)
    is_plain = type(parser) in stock(GridActionParser).values() and not vars(parser)["n_buttons"]
    if not (is_plain and _has_buttons(config, env.state_mutator, cards, layout, adds_buttons)):
        return env
    arguments = arguments_of(parser) | {"ability_buttons": True}
    return _rebuilt(env, action_parser=type(parser)(**arguments))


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
