"""`init`: read the env and any saved bots that a config names, and make the first state."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import signature
from typing import Any
from warnings import warn

from msgspec.structs import asdict, replace

from royalelearn import introspect, names
from royalelearn.batch import Actor
from royalelearn.config import decks, keys, sizing
from royalelearn.config.experiment import UNNAMED, BotFile, EnvConfig, Experiment
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.kernels import init as kernel
from royalelearn.kernels import ladder
from royalelearn.kernels.alarms import ALARMS
from royalelearn.layout import Layout
from royalelearn.nets.blas import one_thread
from royalelearn.rollout.env import building, dealing, fingerprint, recipe
from royalelearn.rollout.opponents import scripts
from royalelearn.rollout.user_code import Parcel
from royalelearn.run import devices, seeds
from royalelearn.state import SavedBot, State
from royalelearn.storage import bots, formats, trust
from royalelearn.storage.trust import Imports
from royalelearn.tree import FrozenMap, with_value
from royalelearn.tree.diff import diff

__all__ = ["init", "refuse_env_keys", "settle", "stored_digest", "with_scripts"]

_NO_BUTTONS = (
    "This env deals champions, and its action parser has no ability buttons. To let them use their "
    "abilities, give it action_parser=royalegym.TileActionParser(ability_buttons=True)."
)


@one_thread()
def settle(
    experiment: Experiment, runtime: Runtime, like: Layout | None = None, adds_buttons: bool = False
) -> tuple[Experiment, Layout]:
    """The experiment checked, sized for this machine and in the engine's spelling, and its env.

    `like` is the layout that the weights were learned on, if there are any yet.
    """
    code = runtime.code
    if runtime.rollout.executor != "inline" and code.executor is None:
        Parcel([code.build_env, *code.opponents.values()], []).check_travels()
    if code.build_env is not None:
        experiment = replace(experiment, env=replace(experiment.env, factory=UNNAMED))
    experiment = sizing.resolved(keys.check(experiment))
    refuse_if(
        (
            f"no alarm is called {name!r}{nearest(name, ALARMS)}"
            for name in experiment.alarms.ignore
            if name not in ALARMS
        ),
        "Cannot use alarms.ignore",
    )
    _refuse_wrong_arguments(experiment)
    build = partial(
        building.make_env, experiment.env, code.build_env, like, adds_buttons=adds_buttons
    )
    is_called = bool(code.build_env) or experiment.env.factory not in ("", UNNAMED)
    env, layout = _described(partial(build, engine=building.spare_engine()), is_called)
    if like and like.cards == layout.cards:
        layout = replace(layout, card_facts=like.card_facts)
    if layout.engine.startswith("MockEngine"):
        warn("This env runs on MockEngine, which is not the game. Use RustEngine.", stacklevel=3)
    for name in _scripts(experiment):
        scripts.refuse_unless_repeatable(name, env, code.opponents)
    lacks_buttons = experiment.env.factory and layout.actions.is_grid and not layout.actions.buttons
    cards = env.engine.cards()
    if lacks_buttons and dealing.deals_buttons(env.state_mutator, cards):
        warn(_NO_BUTTONS, stacklevel=4)
    spelled = dealing.spelled(experiment.env, cards)
    if code.build_env is not None:
        spelled = recipe.write_down(build, layout, spelled)
    elif experiment.env.factory and not experiment.env.replaces_deck:
        spelled = replace(experiment.env, opponent_decks=spelled.opponent_decks)
    experiment = replace(experiment, env=spelled)
    return devices.fitted(experiment, layout, runtime), layout


def _scripts(experiment: Experiment) -> list[str]:
    config = experiment.ladder
    return sorted({*config.scripted_opponents, *config.anchors, *config.probe_opponents})


def with_scripts(state: State, runtime: Runtime) -> State:
    """The state with today's scripts as its players."""
    versions = {
        name: scripts.version(name, runtime.code.opponents) for name in _scripts(state.config)
    }
    return replace(state, ladder=ladder.with_scripts(state.ladder, versions))


def _refuse_wrong_arguments(experiment: Experiment) -> None:
    net, counts = (
        experiment.net,
        {"loss": 2, "advantage": 2, "update": 3, "matchmaker": 2, "rater": 4},
    )
    calls: dict[str, Any] = {
        f"parts.{slot}": partial(names.part(named, print), *range(counts[slot]))
        for slot, named in asdict(experiment.parts).items()
        if named
    }
    if ":" in net.kind:
        calls["net.kind"] = partial(names.resolve(net.kind, object), *range(3), **net.args)
    for key, call in calls.items():
        try:
            signature(call.func).bind(*call.args, **call.keywords)
        except TypeError as error:
            raise Refusal(f"{key} cannot be called with its arguments: {error}") from None


def _described(build: Callable[[], Any], is_users: bool) -> tuple[Any, Layout]:
    """An env and its layout. An attribute that differs between two builds is not part of it."""
    first = build()
    parts, layout, env = (
        introspect.describe(building.parts_of(first)),
        fingerprint.describe(first),
        build(),
    )
    for name in ("engine", "obs_builder", "action_parser") if is_users else ():
        if getattr(env, name) is getattr(first, name):
            raise Refusal(
                f"Two envs from your function share one {name}, so their battles would mix. Make "
                "it inside the function."
            )
    lasting = parts.items() & introspect.describe(building.parts_of(env)).items()
    return env, replace(layout, components=FrozenMap(lasting))


@one_thread()
def init(config: Config | Experiment | None = None, imports: Imports = ()) -> State:
    """The state before any battle. `imports` names the modules that its saved bots may use."""
    config = Config(experiment=config) if isinstance(config, Experiment) else config or Config()
    if config.runtime.code.build_env and config.experiment.env.factory != UNNAMED:
        changed = diff(EnvConfig(), config.experiment.env)
        given = dict.fromkeys(f"env.{change.path.split('.')[0]}" for change in changed)
        refuse_env_keys(given)
        if given.keys() & decks.DECK_KEYS:
            config = with_value(config, "experiment.env.replaces_deck", True)
    # As in a file, a key that is not at its default must have an effect.
    usual = Config(runtime=Runtime(code=config.runtime.code))
    keys.override(usual, keys.settings(Config(experiment=config.experiment)))
    experiment, start, like = config.experiment, None, None

    def read(file: BotFile) -> tuple[BotFile, SavedBot]:
        found = stored_digest(file.path)
        if file.digest not in ("", found):
            raise Refusal(f"{file.path} has changed: its digest is {found}, not {file.digest}")
        saved = bots.read_bot(file.path, [*imports, *trust.own_code(experiment)])
        return replace(file, digest=found), saved

    if experiment.warm_start.bot:
        file, saved = read(experiment.warm_start.bot)
        experiment = _shaped_as(with_value(experiment, "warm_start.bot", file), saved.actor)
        start = replace(saved.actor, layout=saved.layout)
        like = saved.layout if saved.layout.lacks_details else None
    experiment, layout = settle(experiment, config.runtime, like, adds_buttons=True)
    if start:
        bots.refuse_other_layout(saved.layout, layout, f"{file.path} cannot start this run")
        layout = replace(layout, card_facts=saved.layout.card_facts)
    seed_bots = [read(file) for file in experiment.ladder.seed_bots]
    experiment = with_value(experiment, "ladder.seed_bots", [file for file, _ in seed_bots])
    by_path = [(file.path, saved) for file, saved in seed_bots]
    members = seeds.members(by_path, experiment.env, layout, config.runtime.code.build_env)
    return with_scripts(kernel.init(experiment, layout, members, start), config.runtime)


def _shaped_as(experiment: Experiment, actor: Actor) -> Experiment:
    """With the actor's sizes and longest wait, in place of those that were left at the default."""
    usual, net = Experiment(), experiment.net
    if actor.net.kind == net.kind == "lanes":
        sizes = "token_width", "hidden", "move_blocks"
        unset = [name for name in sizes if getattr(net, name) == getattr(usual.net, name)]
        net = replace(net, **{name: getattr(actor.net, name) for name in unset})
    if experiment.rollout.max_wait == usual.rollout.max_wait:
        experiment = with_value(experiment, "rollout.max_wait", actor.max_wait)
    return replace(experiment, net=net)


def refuse_env_keys(given: Iterable[str]) -> None:
    """Refuse the `env.` keys, but for decks, among settings that were given beside `build_env`."""
    refuse_if(
        (key for key in given if key.startswith("env.") and key not in decks.DEALING_KEYS),
        "build_env makes the whole env, so these would have no effect",
        "Make the change in that function, as with royalegym.make_env(decision_ms=...).",
    )


def stored_digest(path: str) -> str:
    """The digest of the bot or checkpoint at `path`, once its files are verified."""
    return str(formats.verify(bots.locate(path))[0]["state_digest"])
