"""Configs from files and from `--set`."""

import json
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from royalelearn import advice
from royalelearn.config import parsing
from royalelearn.config.keys import override
from royalelearn.config.profiles import profile
from royalelearn.config.runtime import Config
from royalelearn.errors import Refusal
from royalelearn.paths import Where, expanded

__all__ = ["assignments", "load", "read"]

_ONLY_IN_0_5 = {"format_version", "advantage", "determinism", "eval_env", "extra_component_modules"}


def load(path: Where) -> Config:
    """Read a TOML or JSON file. Its keys go over the profile that its `profile` key names."""
    values = read(expanded(path))
    return override(profile(str(values.pop("profile", "default"))), values, str(path))


def read(path: Path) -> dict[str, Any]:
    """The tables of a config file, as yet unchecked."""
    try:
        values = parsing.parsed(path)
    except ValueError as error:
        raise Refusal(f"Cannot read {path}: {error}") from None
    if not isinstance(values, dict):
        raise Refusal(f"Cannot use {path}: it must hold a table of settings")
    if _ONLY_IN_0_5 & values.keys():
        raise Refusal(
            f"{path} is a config of royalelearn 0.5, whose keys are not this version's. Start a "
            f"new one from what this prints:\n  {advice.command('config')}"
        )
    return values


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
