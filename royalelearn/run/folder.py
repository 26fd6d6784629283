"""A run folder, held by one process: what is written into it, and in what order."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from msgspec import structs

from royalelearn.batch import Batch
from royalelearn.config import keys
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import Refusal
from royalelearn.run import edits
from royalelearn.run.store import FolderStore
from royalelearn.state import State
from royalelearn.storage import bots, checkpoint, files, folders, formats, identity, logs
from royalelearn.storage.provenance import Origin

__all__ = ["RunFolder"]


class RunFolder(AbstractContextManager["RunFolder"]):
    """Entering it takes the folder's lock."""

    def __init__(self, path: Path) -> None:
        self.path, self.housekeeping_failures = path, 0
        self._lock = FileLock(path / "lock", timeout=0)
        self._archived: set[str] = set()
        self.shown: dict[str, Any] = {}
        """The settings of `config.json`, apart from edits made since this process read it."""

    def __enter__(self) -> "RunFolder":
        folders.refuse_foreign(self.path)
        folders.refuse_others_files(self.path)
        folders.refuse_links(self.path)
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise Refusal(f"Another process is training in {self.path}.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @property
    def holds_a_run(self) -> bool:
        return bool(folders.checkpoints(self.path)) or (self.path / logs.METRICS).exists()

    def log(self, name: str, rows: list[Any]) -> None:
        with files.writing(self.path):
            logs.append(self.path / name, rows)

    def record(self, state: State, batch: Batch) -> None:
        """Write what an iteration did, apart from its metrics row, which must come last."""
        mark, decision = {"iteration": state.counters.iteration}, state.ladder.decision
        self.log(logs.EPISODES, [mark | structs.asdict(episode) for episode in batch.episodes])
        games = [e for e in batch.episodes if e.battle.purpose in ("gate", "rating")]
        context = {"context": identity.context(state)}
        self.log(
            logs.GAMES,
            [
                mark | context | structs.asdict(e.battle) | {"blue_score": e.sides[0].score}
                for e in games
            ],
        )
        if decision and decision.iteration == state.counters.iteration:
            self.log(logs.DECISIONS, [decision])
        self.archive(state)

    def archive(self, state: State) -> None:
        """Give every snapshot of this state its folder, if it has none yet."""
        members = state.ladder.snapshots
        for member in members:
            folder = self.path / folders.SNAPSHOTS / member.digest
            if member.digest not in self._archived and not folder.exists():
                saved = bots.bot_of(state, member)
                with files.writing(self.path):
                    files.write_folder(
                        folder, formats.contents(saved, "bot", {"name": member.name})
                    )
        self._archived = {member.digest for member in members}

    def save(self, state: State, runtime: Runtime, origin: Origin, rotates: bool = False) -> None:
        """All that the checkpoint relies on is on the disk before the checkpoint is."""
        self.note("identity.json", {"run_id": identity.run_id(state), **identity.identity(state)})
        self.archive(state)
        with files.writing(self.path):
            for log in filter(Path.exists, (self.path / name for name in (*logs.ALL, "ladder"))):
                files.sync(log)
            self.show(keys.settings(Config(experiment=state.config, runtime=runtime)))
            files.sync(self.path)
            store, name = runtime.code.store or FolderStore(), f"{state.counters.env_steps:012d}"
            contents = checkpoint.contents(state, runtime, origin, rotates)
            self.housekeeping_failures += store.put(
                self.path, name, contents, runtime.checkpoint.keep
            )

    def show(self, values: dict[str, Any]) -> None:
        """Bring `config.json` up to date. Edits made to it meanwhile stay, for the next resume."""
        with suppress(Refusal):  # it is half way through an edit
            edited = edits.between(self.shown, edits.on_disk(self.path)) if self.shown else {}
            edits.write(self.path, values | edited)
            self.shown = values

    def keep_for_good(self, start: Path) -> Path:
        """Copy a checkpoint to where nothing prunes it."""
        fields, stored = formats.verify(start)
        name = f"{fields['cumulative_env_steps']:012d}-{fields['state_digest'][:8]}"
        folder = self.path / folders.BEFORE_CHANGE / name
        with files.writing(self.path):
            if not folder.exists():
                manifest = files.read(start / formats.MANIFEST)
                files.write_folder(folder, stored | {formats.MANIFEST: manifest})
        return folder

    def note(self, name: str, value: Mapping[str, Any]) -> None:
        """Keep a JSON file that is for people to read."""
        path, data = self.path / name, files.pretty(value)
        with files.writing(self.path):
            if not path.is_file() or path.stat().st_size != len(data) or path.read_bytes() != data:
                files.replace(path, data)

    def wind_back(self, start: Path, iteration: int, values: dict[str, Any]) -> Path | None:
        """Set aside all that came after the checkpoint `start`, and say where if there was any.

        `values` are its settings, with any edits to `config.json`.
        """
        asides = (self.path / "set-aside" / f"{n:04d}" for n in count(1))
        aside = next(path for path in asides if not path.exists())
        with files.writing(self.path):
            if edits.between(values, edits.on_disk(self.path)):  # or they would pass for edits
                files.move(self.path / edits.NAME, aside / edits.NAME)
            # The newest first and the logs last, so that a kill leaves a checkpoint with its rows.
            for later in reversed(folders.checkpoints(self.path)):
                if later.name > start.name:
                    files.move(later, aside / folders.CHECKPOINTS / later.name)
            for name in logs.ALL:
                logs.wind_back(self.path / name, iteration, aside / name)
            self.show(values)
            self.housekeeping_failures += FolderStore().tidy(self.path)
        return aside if aside.exists() else None
