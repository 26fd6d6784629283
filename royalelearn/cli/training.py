"""Commands that train."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from royalelearn.cli import options as o
from royalelearn.errors import Refusal, needs_extra

if TYPE_CHECKING:
    from royalelearn.run.opened import Observer, Run

app = Typer()


def _drive(
    opening: Callable[["Observer"], AbstractContextManager["Run"]],
    began: float,
    timesteps: int | None,
    iterations: int | None,
    minutes: float | None,
) -> None:
    from royalelearn.run import commands
    from royalelearn.run.console import Screen

    with Screen() as screen, opening(screen) as run:
        from royalelearn.run import loop  # torch loads only once nothing is left to refuse

        seconds = None if minutes is None else 60 * minutes - (time.monotonic() - began)
        try:
            loop.train(run, loop.Limits(timesteps, iterations, seconds))
        finally:
            command = commands.go_on(run)
            screen.say(f"Saved at iteration {run.saved_iteration}. Go on with\n  {command}")


@app.command()
def train(
    deck: o.OwnDeck = None,
    against: o.Against = None,
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    sets: o.Sets = None,
    run_name: o.RunName = None,
    runs_dir: o.RunsDir = None,
    device: o.Device = None,
    workers: o.Workers = None,
    until_timesteps: o.UntilTimesteps = None,
    until_iterations: o.UntilIterations = None,
    minutes: o.Minutes = None,
    imports: o.Imports = None,
) -> None:
    """Start a run. Ctrl-C saves and stops it."""
    began = time.monotonic()
    from royalelearn.run.start import start

    o.find_user_code()
    changes = o.changes(sets, workers, run_name=run_name, runs_dir=runs_dir, device=device)
    settings = o.config(config, profile, changes, imports, deck, against)
    _drive(
        lambda screen: start(settings, screen, imports or ()),
        began,
        until_timesteps,
        until_iterations,
        minutes,
    )


@app.command()
def resume(
    run: Annotated[
        Path | None, Option(**o.AS_PATH, help="A run folder, to go on from its newest checkpoint.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(**o.AS_PATH, help="One checkpoint, in a run or on its own.")
    ] = None,
    sets: o.Sets = None,
    run_name: o.RunName = None,
    runs_dir: o.RunsDir = None,
    device: o.Device = None,
    workers: o.Workers = None,
    until_timesteps: o.UntilTimesteps = None,
    until_iterations: o.UntilIterations = None,
    minutes: o.Minutes = None,
    imports: o.Imports = None,
    files: Annotated[
        list[str] | None,
        Option("--file", help="Check that this bot, named in the config, is unchanged."),
    ] = None,
    allow_dirty: o.AllowDirty = False,
    allow_identity_drift: Annotated[
        bool,
        Option("--allow-identity-drift", help="Go on although the env, engine or seed changed."),
    ] = False,
) -> None:
    """Go on with a run, exactly where it stopped."""
    began = time.monotonic()
    from royalelearn.run.resume import Consent, resume

    where = checkpoint or run
    if where is None:
        raise Refusal("Say what to resume, with --run DIR or --checkpoint DIR.")
    if run and checkpoint and not checkpoint.exists():
        where = run / "checkpoints" / checkpoint
    elif run and not where.resolve().is_relative_to(run.resolve()):
        raise Refusal(f"{checkpoint} is not in {run}. Give --run or --checkpoint alone.")
    o.find_user_code(where)
    changes = o.changes(sets, workers, run_name=run_name, runs_dir=runs_dir, device=device)
    consent = Consent(imports or (), files or (), allow_dirty, allow_identity_drift)
    _drive(
        lambda screen: resume(where, changes, screen, consent),
        began,
        until_timesteps,
        until_iterations,
        minutes,
    )


@app.command("verify-resume")
def verify_resume(
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    sets: o.Sets = None,
    iterations: Annotated[int, Option(min=2, help="The length of both runs.")] = 6,
    split: Annotated[int, Option(help="Where one of them stops and is resumed.")] = 3,
    runs_dir: o.RunsDir = None,
    imports: o.Imports = None,
    allow_dirty: o.AllowDirty = False,
) -> None:
    """Prove that a config resumes exactly, across real processes."""
    from royalelearn.storage import trust
    from royalelearn.tools import diagnostics

    settings = o.config(config, profile, o.changes(sets, runs_dir=runs_dir), imports)
    named = [
        f"--import={module}" for module in (*(imports or ()), *trust.modules(settings.experiment))
    ]
    source = f"--config={config}" if config else f"--profile={profile or 'default'}"
    arguments = [source, *named, *(f"--set={each}" for each in sets or ())]
    folder = diagnostics.own_folder(settings.runtime.runs_dir, "verify-resume")
    resuming = named + ["--allow-dirty"] * allow_dirty
    digest = diagnostics.verify_resume(arguments, resuming, iterations, split, folder)
    o.show(
        f"{iterations} iterations straight, and {split} + {iterations - split} resumed, "
        f"are identical: {digest}"
    )


@app.command()
def bench(
    deck: o.OwnDeck = None,
    against: o.Against = None,
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    checkpoint: Annotated[
        Path | None,
        Option(
            "--checkpoint", "--run", **o.AS_PATH, help="Start from this state, not a fresh one."
        ),
    ] = None,
    sets: o.Sets = None,
    workers: o.Workers = None,
    runs_dir: o.RunsDir = None,
    seconds: Annotated[float, Option(min=0.1, help="How long to train for.")] = 60,
    imports: o.Imports = None,
    as_json: o.AsJson = False,
) -> None:
    """Time whole training against merely stepping stock royalegym."""
    from royalelearn.storage.checkpoint import load
    from royalelearn.tools.bench import bench

    o.find_user_code(checkpoint)
    settings = o.config(
        config, profile, o.changes(sets, workers, runs_dir=runs_dir), imports, deck, against
    )
    if checkpoint and settings.experiment != o.config(None, None, {}, None).experiment:
        raise Refusal("--checkpoint brings its own settings. Only runtime keys can go with it.")
    found = bench(settings, load(checkpoint, imports or ()) if checkpoint else None, seconds)
    if as_json:
        return o.show_json(found)
    costs = found["costs"]
    return o.show(
        f"env steps a second on {found['workers']} workers\n"
        f"  training, update included  {found['training']:8,.0f}  {found['ratio']:.2f}x stock\n"
        f"  stock stepping, no learner {found['stock']:8,.0f}\n"
        f"  the engine alone           {found['engine']:8,.0f}\n"
        f"forced decisions {found['forced_share']:.0%}\n"
        f"time: collect {found['collect_share']:.0%}, step {found['step_share']:.0%}, "
        f"logs and saves {found['other_share']:.0%}\n"
        f"an env step: playing {1e6 * costs['play']:.0f} us, update {1e6 * costs['learn']:.0f} us, "
        f"planning and logs {1e6 * costs['drive']:.1f} us, {costs['wire']:.0f} bytes sent\n"
        f"a row: {costs['row_bytes']:.0f} bytes"
    )


@app.command()
def node(
    ip: Annotated[str, Option(help="This machine's address on the cluster's network.")],
    join: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The head, unless this is it.")
    ] = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="The head's port, if not 6379.")
    ] = None,
    workers: o.Workers = None,
) -> None:
    """Make this machine a node of a Ray cluster, until Ctrl-C."""
    if join and port:
        raise Refusal("--port is the head's own. Give it in --join, as HOST:PORT.")
    with needs_extra("ray"):
        from royalelearn.rollout.executors import nodes
    with nodes.started(ip, join, port or 6379, workers) as started:
        o.show(f"This node is up. Train with --set rollout.ray_address={started.gcs_address}")
        with suppress(KeyboardInterrupt):
            while not started.dead_processes():
                time.sleep(1)
            raise Refusal(f"Ray has stopped here. Its logs are in {started.get_logs_dir_path()}")


@app.command()
def doctor(
    deck: o.OwnDeck = None,
    against: o.Against = None,
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    sets: o.Sets = None,
    device: o.Device = None,
    workers: o.Workers = None,
    imports: o.Imports = None,
) -> None:
    """Check the env, its masks, the device and memory before a long run."""
    from royalelearn.tools import diagnostics

    o.find_user_code()
    settings = o.config(
        config, profile, o.changes(sets, workers, device=device), imports, deck, against
    )
    for line in diagnostics.doctor(settings, imports or ()):
        o.show(line)
