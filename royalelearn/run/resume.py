"""Opening a run again. Every refusal comes before any file is touched."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from royalelearn import advice
from royalelearn.batch import Episode
from royalelearn.config import Code, Config, keys, override, settings
from royalelearn.errors import Refusal, refuse_if
from royalelearn.paths import Where, expanded
from royalelearn.rollout.collect import own_workers
from royalelearn.run import amend, create, edits
from royalelearn.run.folder import RunFolder
from royalelearn.run.opened import Observer, Run, Silent, Unsaved
from royalelearn.run.start import default_folder, introduce, refuse_held
from royalelearn.state import State
from royalelearn.storage import folders, formats, identity, logs, provenance, trust
from royalelearn.storage.checkpoint import Manifest, Opened, open_checkpoint
from royalelearn.storage.migrations import FORMAT, MIGRATIONS
from royalelearn.storage.trust import Imports

__all__ = ["Consent", "resume"]


class Consent(NamedTuple):
    """What the user allows that a stored file cannot."""

    imports: Imports = ()
    files: Collection[str] = ()
    """Paths named in the stored config that may be read, to see that they have not changed."""
    dirty: bool = False
    drift: bool = False
    new_env: bool = False
    """Drift of the env alone, such as another deck or reward."""


@contextmanager
def resume(
    where: Where,
    changes: Mapping[str, Any] | None = None,
    observer: Observer | None = None,
    consent: Consent | None = None,
    code: Code | None = None,
) -> Iterator[Run]:
    """Hold the run of a checkpoint, or a run at its newest one, with `changes` to its settings.

    With another `run_name` or `runs_dir` it goes on in a new folder, and the old one is left alone.
    """
    observer, consent, code = observer or Silent(), consent or Consent(), code or Code()
    changes = keys.dotted(changes or {})
    with ExitStack() as held:
        held.enter_context(own_workers())
        home = folders.run_of(folders.locate(where))
        if home and _forks(home, changes):
            changes, home = {"runs_dir": str(home.parent)} | changes, None
        folder = held.enter_context(RunFolder(home)) if home else None
        start = folders.locate(where)
        observer.say(f"Resuming from {start}")
        opened, before = _open(start, home, changes, consent, observer)
        stored, manifest = opened.state, opened.manifest
        edited = edits.pending(home, changes, consent.imports) if home else {}
        if code.build_env:
            create.refuse_env_keys(edited | changes)
        config = amend.overridden(trust.confined(before), edited | changes)
        runtime = replace(config.runtime, code=code)
        logged = _last_battles(home, start, manifest, observer) if home else []
        _refuse_changed_files(stored, consent, observer)
        state, moved = amend.amended(stored, replace(config, runtime=runtime), logged)
        if not consent.drift:
            amend.refuse_drift(moved, consent.new_env)
        is_same = runtime.device == before.runtime.device
        last_device = manifest.origin.platform.get("device") if is_same else None
        device, origin = introduce(state, runtime, observer, last_device)
        origin = _carried_over(origin, manifest.origin, bool(moved), consent, observer)

        if folder is None:
            folder = held.enter_context(RunFolder(default_folder(stored, runtime)))
            refuse_held(folder, stored, runtime)
            folder.save(stored, before.runtime, manifest.origin)
            observer.say(f"It goes on in a new folder, {folder.path}")
        elif aside := folder.wind_back(
            start, manifest.iteration, keys.dotted(manifest.config) | edited
        ):
            observer.say(f"What came after it is set aside in {aside}")
        folder.archive(state)
        if moved:
            folder.note("drift.json", {"iteration": manifest.iteration + 1, "moved": moved})
            observer.say(f"The run goes on although {'; '.join(identity.in_words(moved))}.")
            observer.say(f"The checkpoint from before is kept in {folder.keep_for_good(start)}")
        old, new = settings(before), settings(Config(experiment=state.config, runtime=runtime))
        changed = {key: [old[key], new[key]] for key in old if old[key] != new[key]}
        changed.pop("runs_dir", None)
        unsaved = Unsaved(
            {key: new[key] for key in changed if key in changes},
            ("--allow-identity-drift",) * consent.drift + ("--allow-dirty",) * consent.dirty,
        )
        changed |= _upgrades(opened, state, new)
        for key, (was, now) in changed.items():
            observer.say(f"  {key}: {now}" if was is None else f"  {key}: {was} -> {now}")
        changed |= {f"identity.{name}": pair for name, pair in moved.items()}
        observer.say(
            f"Iteration {manifest.iteration}, {state.counters.env_steps:,} env steps, "
            f"digest {manifest.state_digest}"
        )
        yield Run(folder, state, runtime, origin, device, observer, changed, unsaved)


def _forks(home: Path, changes: Mapping[str, Any]) -> bool:
    name = home.resolve().name.rpartition("-")[0]
    runs_dir = expanded(str(changes.get("runs_dir", home.resolve().parent)))
    return str(changes.get("run_name", name)) != name or runs_dir.resolve() != home.resolve().parent


def _upgrades(opened: Opened, state: State, values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """What differs because this royalelearn is newer than the checkpoint, or the deck needs it."""
    found = {key: [None, values[key]] for key in values if key.startswith(opened.new_keys)}
    for version in range(opened.manifest.format_version, FORMAT):
        found[f"since format {version}"] = [None, " ".join(MIGRATIONS[version].notes)]
    for name, before in opened.state.ladder.scripts.items():
        if (now := state.ladder.scripts[name]) != before:
            found[f"script {name}"] = [before, now]
    buttons = [each.layout.actions.buttons for each in (opened.state, state)]
    return found | ({"ability buttons": buttons} if buttons[0] != buttons[1] else {})


def _open(
    start: Path, home: Path | None, changes: Mapping[str, Any], consent: Consent, observer: Observer
) -> tuple[Opened, Config]:
    """A checkpoint, and the config that it was saved with."""
    lenient = {key: value for key, value in changes.items() if key == "checkpoint.strict_load"}
    try:
        strict = override(Config(), lenient).runtime.checkpoint.strict_load
        opened = open_checkpoint(start, consent.imports, strict)
    except formats.Damaged as error:
        sound = next(filter(_is_sound, reversed(folders.checkpoints(home) if home else [])), None)
        if sound is None:
            raise
        imports = [word for module in consent.imports for word in ("--import", module)]
        way_on = advice.option(
            f"with\n  {advice.command('resume', '--checkpoint', sound, *imports)}",
            f"by moving {start} out of the run, and running this again.",
        )
        raise formats.Damaged(f"{error}\nGo on from the newest sound checkpoint {way_on}") from None
    for part in opened.afresh:
        observer.say(f"The checkpoint lacks all or some of `{part}`, which starts afresh.")
    runtime = keys.stored(opened.manifest.config, start / formats.MANIFEST).runtime
    return opened, Config(experiment=opened.state.config, runtime=runtime)


def _is_sound(checkpoint: Path) -> bool:
    try:
        return bool(formats.verify(checkpoint))
    except formats.Damaged:
        return False


def _last_battles(home: Path, start: Path, manifest: Manifest, observer: Observer) -> list[Episode]:
    """One battle for each result of the checkpoint's last iteration, if the logs are of its run."""
    _, row = logs.end_of(home / logs.METRICS, manifest.iteration)
    if row is None or logs.iteration(row) < manifest.iteration:
        observer.say("There is no metrics row to compare its digest with.")
        return []
    if row.get("run/state_digest") != manifest.state_digest:
        fork = advice.command("resume", "--checkpoint", start, "--run-name", "recovered")
        raise Refusal(
            f"The row of {home / logs.METRICS} for iteration {manifest.iteration} has another "
            "digest than this checkpoint, so the two are not of one history. "
            + advice.option(
                f"Go on in a new folder with\n  {fork}", "Move that file, and run this again."
            )
        )
    rows = (row for _, row in logs.backwards(home / logs.EPISODES))
    recent = takewhile(lambda row: row["iteration"] >= manifest.iteration, rows)
    last = [
        logs.episode(r, home / logs.EPISODES)
        for r in recent
        if r["iteration"] == manifest.iteration
    ]
    return list({(each.sides[0].score, each.truncated): each for each in last}.values())


def _refuse_changed_files(state: State, consent: Consent, observer: Observer) -> None:
    for file in state.config.named_files:
        if file.path not in consent.files:
            observer.say(f"{file.path!r} is not read again. The checkpoint has its weights.")
        elif (found := create.stored_digest(file.path)) != file.digest:
            raise Refusal(
                f"{file.path} has changed: its digest is {found}, not {file.digest}. To go on with "
                "the weights that the checkpoint holds, leave out its --file."
            )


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
            f"Commit or undo them, or add {advice.option('--allow-dirty', 'Consent(dirty=True)')}",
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
