"""Configs from files and from `--set`."""

import json
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from royalelearn import advice
from royalelearn.config.keys import override
from royalelearn.config.profiles import profile
from royalelearn.config.runtime import Config
from royalelearn.errors import Refusal
from royalelearn.paths import Where, expanded

__all__ = ["assignments", "load", "read"]

_ONLY_IN_0_5 = {"format_version", "advantage", "determinism", "eval_env", "extra_component_modules"}

MAX_BYTES = 1_000_000


def load(path: Where) -> Config:
    """Read a TOML or JSON file. Its keys go over the profile that its `profile` key names."""
    values = read(expanded(path))
    return override(profile(str(values.pop("profile", "default"))), values, str(path))


def read(path: Path) -> dict[str, Any]:
    """The tables of a config file, as yet unchecked."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        is_json = path.suffix.lower() == ".json"
        values = json.loads(text, object_pairs_hook=_once_each) if is_json else tomllib.loads(text)
    except UnicodeDecodeError:
        raise Refusal(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(f"Cannot read {path}: {error}") from None
    if not isinstance(values, dict):
        raise Refusal(f"Cannot use {path}: it must hold a table of settings")
    if _ONLY_IN_0_5 & values.keys():
        raise Refusal(
            f"{path} is a config of royalelearn 0.5, whose keys are not this version's. Start a "
            f"new one from what this prints:\n  {advice.command('config')}"
        )
    return values


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table


def assignments(items: Iterable[str]) -> dict[str, Any]:
    """Parse `dotted.key=value`. A value is JSON, TOML, a list `[a, b]`, or else plain text."""
    values = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not equals:
            raise Refusal(f"--set takes dotted.key=value, not {item!r}")
        values[key.strip()] = _value(text.strip())
    return values


def _value(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        # Shells eat the quotes in ["a", "b"], and Windows' do so in ways that are hard to stop.
        if text.startswith("["):
            return [item.strip() for item in text.removeprefix("[").removesuffix("]").split(",")]
        return {"None": None, "True": True, "False": False}.get(text, text)
