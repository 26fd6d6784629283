"""`init`: read the env and any saved bots that a config names, and make the first state."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import signature
from typing import Any
from warnings import warn

from msgspec.structs import asdict, replace

from royalelearn import introspect, names
from royalelearn.batch import Actor
from royalelearn.config import keys, sizing
from royalelearn.config.experiment import UNNAMED, BotFile, EnvConfig, Experiment
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.kernels import init as kernel
from royalelearn.kernels.alarms import ALARMS
from royalelearn.layout import Layout
from royalelearn.nets.blas import one_thread
from royalelearn.rollout.env import building, fingerprint, recipe
from royalelearn.rollout.opponents import scripts
from royalelearn.rollout.user_code import Parcel
from royalelearn.run import devices
from royalelearn.state import State
from royalelearn.storage import bots, folders, formats, trust
from royalelearn.storage.trust import Imports
from royalelearn.tree import FrozenMap
from royalelearn.tree.diff import diff

__all__ = ["init", "refuse_env_keys", "settle", "stored_digest"]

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
    ladder = experiment.ladder
    if like and like.cards == layout.cards:
        layout = replace(layout, card_facts=like.card_facts)
    if layout.engine.startswith("MockEngine"):
        warn("This env runs on MockEngine, which is not the game. Use RustEngine.", stacklevel=3)
    for name in {*ladder.scripted_opponents, *ladder.anchors, *ladder.probe_opponents}:
        scripts.refuse_unless_repeatable(name, env, code.opponents)
    lacks_buttons = experiment.env.factory and layout.actions.is_grid and not layout.actions.buttons
    if lacks_buttons and building.deals_buttons(env.state_mutator, env.engine.cards()):
        warn(_NO_BUTTONS, stacklevel=4)
    if code.build_env is not None:
        experiment = replace(experiment, env=recipe.write_down(build, layout))
    elif not (experiment.env.factory or experiment.env.state_mutator):
        experiment = replace(experiment, env=building.spelled(experiment.env, env.engine.cards()))
    return devices.fitted(experiment, layout, runtime), layout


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
        refuse_env_keys(dict.fromkeys(f"env.{change.path.split('.')[0]}" for change in changed))
    # As in a file, a key that is not at its default must have an effect.
    keys.override(Config(), keys.settings(Config(experiment=config.experiment)))
    experiment, layout = settle(config.experiment, config.runtime)

    def read(file: BotFile) -> tuple[BotFile, Actor]:
        found = stored_digest(file.path)
        if file.digest not in ("", found):
            raise Refusal(f"{file.path} has changed: its digest is {found}, not {file.digest}")
        saved = bots.read_bot(file.path, [*imports, *trust.own_code(experiment)])
        bots.refuse_other_layout(saved.layout, layout, f"{file.path} cannot play in this run")
        return replace(file, digest=found), replace(saved.actor, layout=saved.layout)

    seeds = [read(file) for file in experiment.ladder.seed_bots]
    file, start = read(experiment.warm_start.bot) if experiment.warm_start.bot else (None, None)
    experiment = replace(
        experiment,
        ladder=replace(experiment.ladder, seed_bots=tuple(file for file, _ in seeds)),
        warm_start=replace(experiment.warm_start, bot=file),
    )
    if start and start.layout:
        layout = replace(layout, card_facts=start.layout.card_facts)
    return kernel.init(experiment, layout, [actor for _, actor in seeds], start)


def refuse_env_keys(given: Iterable[str]) -> None:
    """Refuse the `env.` keys among settings that were given beside `build_env`."""
    refuse_if(
        (key for key in given if key.startswith("env.")),
        "build_env makes the whole env, so these would have no effect",
        "Make the change in that function, as with royalegym.make_env(deck=...).",
    )


def stored_digest(path: str) -> str:
    """The digest of the bot or checkpoint at `path`, once its files are verified."""
    return str(formats.verify(folders.locate(path))[0]["state_digest"])
