"""Opening a new run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from royalelearn import advice
from royalelearn.config import geometry, sizing
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import Refusal
from royalelearn.paths import Where, expanded
from royalelearn.rollout.collect import own_workers
from royalelearn.run import commands, create, devices
from royalelearn.run.folder import RunFolder
from royalelearn.run.opened import Observer, Run, Silent
from royalelearn.state import State
from royalelearn.storage import identity, provenance, trust
from royalelearn.storage.trust import Imports

__all__ = ["default_folder", "introduce", "refuse_held", "start"]


@contextmanager
def start(
    config: Config,
    observer: Observer | None = None,
    imports: Imports = (),
    path: Where | None = None,
    state: State | None = None,
) -> Iterator[Run]:
    """Create a run and hold it. `path` replaces its usual folder, and `state` a fresh state."""
    runtime, observer = config.runtime, observer or Silent()
    state = state or create.init(config, imports)
    device, origin = introduce(state, runtime, observer)
    home = expanded(path) if path else default_folder(state, runtime)
    with RunFolder(home) as folder, own_workers():
        refuse_held(folder, state, runtime)
        folder.save(state, runtime, origin)
        observer.say(f"Training in {folder.path}")
        yield Run(folder, state, runtime, origin, device, observer)


def default_folder(state: State, runtime: Runtime) -> Path:
    """Where a run goes unless it is told otherwise."""
    return expanded(runtime.runs_dir) / f"{runtime.run_name}-{identity.run_id(state)}"


def refuse_held(folder: RunFolder, state: State, runtime: Runtime) -> None:
    """Refuse to start a run in a folder that has one."""
    if folder.holds_a_run:
        name = advice.option("--run-name NAME", "a new run_name or save_dir")
        command = commands.resume(folder.path, state, runtime, {})
        raise Refusal(
            f"{folder.path} already holds a run. Start another with {name}, or go on with\n"
            f"  {command}"
        )


def introduce(
    state: State, runtime: Runtime, observer: Observer, last_device: str | None = None
) -> tuple[str, provenance.Origin]:
    """Settle the device, and say whatever is unusual about how this run will go."""
    device, why_not = devices.choose(runtime, state, last_device)
    shape, layout = geometry(Config(experiment=state.config, runtime=runtime)), state.layout
    if why_not:
        observer.say(why_not)
    if not layout.skips_builds:
        observer.say("This env's observation is built at forced decisions too, which is slower.")
    if (idle := sizing.workers(runtime) - shape.workers) > 0:
        observer.say(f"{idle} workers would have no table. Raise rollout.battles to use them.")
    uncommitted = provenance.uncommitted(trust.modules(state))
    return device, provenance.Origin(
        platform=provenance.this_platform(device), uncommitted=uncommitted
    )
