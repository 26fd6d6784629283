"""Reading a small file that a person wrote: a config, or a list of decks."""

import json
import tomllib
from pathlib import Path
from typing import Any

__all__ = ["MAX_BYTES", "parsed", "text"]

MAX_BYTES = 1_000_000


def text(path: Path) -> str:
    """The file's text, or a `ValueError` that says why there is none."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ValueError(str(error)) from None


def parsed(path: Path) -> Any:
    """The file as JSON if its name says so, and otherwise as TOML, or a `ValueError`."""
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text(path), object_pairs_hook=_once_each)
        return tomllib.loads(text(path))
    except RecursionError as error:
        raise ValueError(str(error)) from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table
