"""Opening a run again. Every refusal comes before any file is touched."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from royalelearn.config import Code, Config, override, settings
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels import init, ladder
from royalelearn.nets.policy import misfits
from royalelearn.run import (
    bots,
    commands,
    create,
    folders,
    identity,
    logs,
    provenance,
    sealed,
    trust,
)
from royalelearn.run.checkpoint import Manifest, open_checkpoint
from royalelearn.run.folder import RunFolder
from royalelearn.run.opened import Observer, Run, Silent
from royalelearn.run.start import default_folder, introduce, refuse_held
from royalelearn.state import OBJECTIVE, State

__all__ = ["Consent", "resume"]


class Consent(NamedTuple):
    """What the user allows that a stored file cannot."""

    imports: Collection[str] = ()
    files: Collection[str] = ()
    """Paths named in the stored config that may be read, to see that they have not changed."""
    dirty: bool = False
    drift: bool = False


@contextmanager
def resume(
    where: folders.Where,
    changes: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    consent: Consent | None = None,
    code: Code | None = None,
) -> Iterator[Run]:
    """Hold the run of a checkpoint, or a run at its newest one, with `changes` to its settings."""
    observer, consent, changes = observer or Silent(), consent or Consent(), changes or {}
    with ExitStack() as held:
        home = folders.run_of(folders.locate(where))
        folder = held.enter_context(RunFolder(home)) if home else None
        start = folders.locate(where)
        observer.say(f"Resuming from {start}")
        stored, manifest, before = _open(start, home, changes, consent, observer)
        config = override(before, changes)
        runtime = replace(config.runtime, code=code or Code())
        if home:
            _refuse_without_row(home, manifest, observer)
        _refuse_changed_files(stored, consent, observer)
        state, moved = _amended(stored, replace(config, runtime=runtime), consent)
        device, origin = introduce(state, runtime, observer)
        origin = _carried_over(origin, manifest.origin, bool(moved), consent, observer)

        if folder is None:
            folder = held.enter_context(RunFolder(default_folder(stored, runtime)))
            refuse_held(folder, stored, runtime)
            folder.save(stored, before.runtime, manifest.origin)
            observer.say(f"It belongs to no run, so it goes on in {folder.path}")
        elif aside := folder.wind_back(start, stored.counters.iteration):
            observer.say(f"What came after it is set aside in {aside}")
        folder.archive(state)
        counters, drift = state.counters, {f"identity.{name}": pair for name, pair in moved.items()}
        if moved:
            folder.note("drift.json", {"iteration": counters.iteration + 1, "moved": moved})
        old, new = settings(before), settings(Config(experiment=state.config, runtime=runtime))
        changed = {key: [old[key], new[key]] for key in old if old[key] != new[key]} | drift
        for key, (was, now) in changed.items():
            observer.say(f"  {key}: {was} -> {now}")
        observer.say(
            f"Iteration {counters.iteration}, {counters.env_steps:,} env steps, "
            f"digest {manifest.state_digest}"
        )
        yield Run(folder, state, runtime, origin, device, observer, changed)


def _open(
    start: Path, home: Path | None, changes: Mapping[str, Any], consent: Consent, observer: Observer
) -> tuple[State, Manifest, Config]:
    try:
        written = sealed.manifest(start).get("config", {})
        if not isinstance(written, dict):
            raise sealed.Damaged(f"{start / sealed.MANIFEST} holds no config")
        stored = trust.confined(override(Config(), written, str(start / sealed.MANIFEST)))
        strict = override(stored, changes).runtime.checkpoint.strict_load
        state, manifest, afresh = open_checkpoint(start, consent.imports, strict)
    except sealed.Damaged as error:
        sound = next(filter(_is_sound, reversed(folders.checkpoints(home) if home else [])), None)
        if sound is None:
            raise
        imports = [word for module in consent.imports for word in ("--import", module)]
        command = commands.line("resume", "--checkpoint", sound, *imports)
        raise sealed.Damaged(
            f"{error}\nGo on from the newest sound checkpoint with\n  {command}"
        ) from None
    for part in afresh:
        observer.say(f"The checkpoint lacks all or some of `{part}`, which starts afresh.")
    return state, manifest, replace(stored, experiment=state.config)


def _is_sound(checkpoint: Path) -> bool:
    try:
        return bool(sealed.verify(checkpoint))
    except sealed.Damaged:
        return False


def _refuse_without_row(home: Path, manifest: Manifest, observer: Observer) -> None:
    _, row = logs.end_of(home / logs.METRICS, manifest.iteration)
    if row is None:
        observer.say("There is no metrics row to compare its digest with.")
    elif (logs.iteration(row), row.get("run/state_digest")) != (
        manifest.iteration,
        manifest.state_digest,
    ):
        raise Refusal(
            f"No row of {home / logs.METRICS} for iteration {manifest.iteration} carries this "
            "checkpoint's digest, so the two are not of one history. Copy the checkpoint out of "
            "the run, and resume the copy into a new folder."
        )


def _refuse_changed_files(state: State, consent: Consent, observer: Observer) -> None:
    for file in state.config.named_files:
        if file.path not in consent.files:
            observer.say(
                f"{file.path!r} is not named with --file, so it is not read. "
                "The checkpoint has its weights."
            )
        elif (found := create.stored_digest(file.path)) != file.digest:
            raise Refusal(
                f"{file.path} has changed: its digest is {found}, not {file.digest}. To go on with "
                "the weights that the checkpoint holds, leave out its --file."
            )


def _amended(stored: State, config: Config, consent: Consent) -> tuple[State, dict[str, list[Any]]]:
    """The state under the new settings on the env as it is now, and how its identity moved."""
    if config.experiment.named_files != stored.config.named_files:
        raise Refusal("ladder.seed_bots and warm_start.bot are read only when a run is created.")
    experiment, layout = create.settle(config.experiment, config.runtime, stored.layout.cards)
    state = replace(stored, config=experiment, layout=layout, objective=OBJECTIVE)
    moved = identity.moved(stored, state)
    if not moved:
        return state, moved
    listed = [f"{name}: {old} -> {new}" for name, (old, new) in moved.items()]
    if not consent.drift:
        refuse_if(
            listed,
            "The run's identity has moved",
            "To go on all the same, add --allow-identity-drift.",
        )
    heading = "The identity has moved so far that the weights no longer fit"
    bots.refuse_other_layout(stored.layout, layout, heading)
    refuse_if(
        misfits(stored.learner.weights, init.init(experiment, layout).learner.weights), heading
    )
    if identity.context(state) != identity.context(stored):
        state = replace(state, ladder=ladder.rate_afresh(state.ladder))
    return state, moved


def _carried_over(
    now: provenance.Origin,
    then: provenance.Origin,
    drifted: bool,
    consent: Consent,
    observer: Observer,
) -> provenance.Origin:
    if then.platform and not consent.dirty:  # `save` in a notebook records no origin
        refuse_if(
            provenance.newly_dirty(now, then),
            "Code that this run executes has uncommitted changes that it did not have when saved",
            "Commit or undo them, or add --allow-dirty.",
        )
    differences = [
        f"{name} {old} -> {now.platform.get(name)}"
        for name, old in then.platform.items()
        if old != now.platform.get(name)
    ]
    if differences:
        observer.say(
            "From here on it will not be bit-identical to a run that never stopped: "
            + "; ".join(differences)
        )
    return replace(
        now,
        platform_changed=then.platform_changed or bool(differences),
        drifted=then.drifted or drifted,
    )
