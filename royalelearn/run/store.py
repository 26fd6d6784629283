"""Keeping a run's checkpoints."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from royalelearn.errors import Refusal
from royalelearn.storage import files, folders, formats

__all__ = ["FolderStore", "Store"]

_ROTATING = 2
_DRAFT = rf"([0-9]{{12}}|[0-9a-f]{{64}}){re.escape(files.PARTIAL)}"


class Store(Protocol):
    """What `Code(store=...)` takes."""

    def put(self, run: Path, name: str, contents: Mapping[str, bytes], keep: int) -> int:
        """Keep one checkpoint's files for good, and return how many deletes failed."""


class FolderStore:
    """The default `Store`: folders under `checkpoints/`."""

    def put(self, run: Path, name: str, contents: Mapping[str, bytes], keep: int) -> int:
        folder = run / folders.CHECKPOINTS / name
        if not folder.exists():  # it does if this save failed only in tidying, and is tried again
            files.write_folder(folder, contents)
        return self.tidy(run, keep)

    def tidy(self, run: Path, keep: int | None = None) -> int:
        """Write the index, and only then delete what it leaves out and what earlier kills left."""
        entries = []
        for folder in folders.checkpoints(run):
            try:
                manifest = formats.manifest(folder)
            except Refusal:
                continue  # not known to be ours to delete
            listed = ("iteration", "cumulative_env_steps", "state_digest", "rotates")
            entries.append({"name": folder.name} | {key: manifest.get(key) for key in listed})
        old = [] if keep is None else [entry for entry in entries if entry["rotates"]][:-_ROTATING]
        old += [] if keep is None else [entry for entry in entries if not entry["rotates"]][:-keep]
        home, failures = run / folders.CHECKPOINTS, 0
        files.replace(
            home / "index.json", files.pretty({"checkpoints": [e for e in entries if e not in old]})
        )
        drafts = [
            path for path in run.glob(f"*/*{files.PARTIAL}") if re.fullmatch(_DRAFT, path.name)
        ]
        for folder in drafts + [home / str(entry["name"]) for entry in old]:
            try:
                # Renamed first, so that a half-deleted folder is never taken for a checkpoint.
                if folder not in drafts:
                    files.move(folder, files.partial(folder))
                shutil.rmtree(folder if folder in drafts else files.partial(folder))
            except OSError:
                failures += 1
        return failures
