"""`init`: read the env and any saved bots that a config names, and make the first state."""

from collections.abc import Collection
from warnings import warn

from msgspec.structs import astuple, replace

from royalelearn import names
from royalelearn.batch import Actor
from royalelearn.config import keys, sizing
from royalelearn.config.experiment import UNNAMED, BotFile, Experiment
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.kernels import init as kernel
from royalelearn.kernels.alarms import ALARMS
from royalelearn.layout import Layout
from royalelearn.rollout import envs, probe, recipe, scripts
from royalelearn.run import bots, devices, folders, sealed, trust
from royalelearn.state import State

__all__ = ["init", "settle", "stored_digest"]


def settle(
    experiment: Experiment, runtime: Runtime, cards: tuple[str, ...] = ()
) -> tuple[Experiment, Layout]:
    """The experiment checked, sized for this machine and in the engine's spelling, and its env."""
    code = runtime.code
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
    for name in filter(None, astuple(experiment.parts)):
        names.resolve(name)
    env = envs.make_env(experiment.env, code.build_env, cards)
    layout, ladder = probe.describe(env), experiment.ladder
    if layout.engine.startswith("MockEngine"):
        warn("This env runs on MockEngine, which is not the game. Use RustEngine.", stacklevel=3)
    for name in {*ladder.scripted_opponents, *ladder.anchors, *ladder.probe_opponents}:
        scripts.refuse_unless_repeatable(name, env, code.opponents)
    if code.build_env is not None:
        experiment = replace(experiment, env=recipe.write_down(env, layout))
    elif not experiment.env.factory:
        experiment = replace(experiment, env=envs.spelled(experiment.env, env.engine.cards()))
    return devices.fitted(experiment, layout, runtime), layout


def init(config: Config | Experiment | None = None, imports: Collection[str] = ()) -> State:
    """The state before any battle. `imports` names the modules that its saved bots may use."""
    config = Config(experiment=config) if isinstance(config, Experiment) else config or Config()
    experiment, layout = settle(config.experiment, config.runtime)

    def read(file: BotFile) -> tuple[BotFile, Actor]:
        found = stored_digest(file.path)
        if file.digest not in ("", found):
            raise Refusal(f"{file.path} has changed: its digest is {found}, not {file.digest}")
        saved = bots.read_bot(file.path, [*imports, *trust.modules(experiment)])
        bots.refuse_other_layout(saved.layout, layout, f"{file.path} cannot play in this run")
        return replace(file, digest=found), saved.actor

    seeds = [read(file) for file in experiment.ladder.seed_bots]
    file, start = read(experiment.warm_start.bot) if experiment.warm_start.bot else (None, None)
    experiment = replace(
        experiment,
        ladder=replace(experiment.ladder, seed_bots=tuple(file for file, _ in seeds)),
        warm_start=replace(experiment.warm_start, bot=file),
    )
    return kernel.init(experiment, layout, [actor for _, actor in seeds], start)


def stored_digest(path: str) -> str:
    return str(sealed.verify(folders.locate(path))[0]["state_digest"])
