"""A run's `config.json`, which people edit. An edit is a change of settings at the next resume."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from royalelearn import advice
from royalelearn.config import Config, keys, reading, settings
from royalelearn.errors import Refusal, refuse_if
from royalelearn.storage import files, folders, formats, trust
from royalelearn.storage.trust import Imports

__all__ = ["NAME", "between", "on_disk", "pending", "write"]

NAME = "config.json"


def on_disk(run: Path) -> dict[str, Any] | None:
    """The file's settings by dotted key, if there is such a file."""
    try:
        return keys.dotted(reading.read(run / NAME)) if (run / NAME).exists() else None
    except Refusal as refusal:
        raise Refusal(
            f"{refusal}\nMend that file, or delete it to keep the run's settings."
        ) from None


def between(before: Mapping[str, Any], after: Mapping[str, Any] | None) -> dict[str, Any]:
    """The new value of each key that differs. A key that is left out has its default."""
    usual = settings(Config())
    old, new = usual | dict(before), usual | dict(before if after is None else after)
    return {key: value for key, value in new.items() if key not in old or old[key] != value}


def pending(run: Path, changes: Mapping[str, Any], imports: Imports) -> dict[str, Any]:
    """How the file differs from the newest checkpoint, where a stored file may choose that."""
    saved: Any = {}
    for checkpoint in reversed(folders.checkpoints(run)):
        with suppress(formats.Damaged):
            saved = formats.manifest(checkpoint).get("config")
            break
    edits = between(keys.dotted(saved), on_disk(run)) if isinstance(saved, dict) else {}
    trust.refuse_unnamed(edits, imports, run / NAME)
    asked = keys.stored(keys.dotted(saved) | edits, run / NAME) if edits else Config()
    problems = [
        f"a stored file cannot choose {key}. Give it as {advice.setting(key, value)}"
        for key, value in trust.outward(asked).items()
        if key in edits and key not in changes
    ]
    problems += [
        f"it has {key} = {value!r}, and you also ask for {changes[key]!r}"
        for key, value in edits.items()
        if changes.get(key, value) != value
    ]
    refuse_if(problems, f"Cannot use the edits to {run / NAME}")
    return edits


def write(run: Path, values: Mapping[str, Any]) -> None:
    """Give the file these settings, unless it has them."""
    if (now := on_disk(run)) is None or between(now, values):
        files.replace(run / NAME, files.pretty(keys.nest(values)))
