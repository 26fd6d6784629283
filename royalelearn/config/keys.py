"""A config as dotted keys: how files, `--set` and profiles all reach the two structs."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, structs

from royalelearn import names
from royalelearn.config import decks
from royalelearn.config.experiment import (
    Experiment,
)
from royalelearn.config.rules import conflicts, idle
from royalelearn.config.runtime import Config
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.tree import MAX_DEPTH, build, children, display, with_value

__all__ = ["check", "dotted", "nest", "nested", "override", "plain", "settings", "stored"]

_SHORTHANDS = {"env.deck": decks.one, "env.opponent_decks": decks.many}
"""Only the user's own words go through these, since one can name a file to read."""


@cache
def _keys() -> dict[str, tuple[str, Any]]:
    """For each dotted key, its path in a `Config` and its type."""

    def walk(kind: type[Struct], prefix: str) -> Iterator[tuple[str, Any]]:
        for field in structs.fields(kind):
            if isinstance(field.type, type) and issubclass(field.type, Struct):
                yield from walk(field.type, f"{prefix}{field.name}.")
            else:
                yield prefix + field.name, field.type

    found = [(path, kind) for path, kind in walk(Config, "") if ".code." not in path]
    return {path.partition(".")[2]: (path, kind) for path, kind in found}


def settings(config: Config) -> dict[str, Any]:
    """Every key with its value, as plain lists, dicts and scalars."""
    values = {}
    for key, (path, _) in _keys().items():
        value: Any = config
        for name in path.split("."):
            value = getattr(value, name)
        values[key] = plain(value)
    return values


def plain(value: Any) -> Any:
    """A tree without arrays, as lists, dicts and scalars."""
    if (branches := children(value)) is None:
        return value
    items = {name: plain(branch) for name, branch in branches.items()}
    return list(items.values()) if isinstance(value, tuple) else items


def nested(config: Config) -> dict[str, Any]:
    """The settings as a file holds them. Unset ones are left out."""
    return nest(settings(config))


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as tables."""
    tables: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        table = tables
        for section in sections:
            table = table.setdefault(section, {})
        if value is not None:
            table[name] = value
    return tables


def override(config: Config, values: Mapping[str, Any], source: str = "the settings") -> Config:
    """`config` with other values, given as dotted keys, as nested tables or as both."""
    given = dotted(values)
    changed, problems = _applied(config, given, _SHORTHANDS)
    given = {_whole(key) or key: value for key, value in given.items()}
    old, new = settings(config), settings(changed)
    # A config file repeats every default, so only a value that is new has to have an effect.
    meant = [
        k for k in given if old.get(k) != new.get(k) or (k.startswith("env.") and idle(config, k))
    ]
    is_built = changed.experiment.env.factory or changed.runtime.code.build_env
    if is_built and any(old[key] != new[key] for key in decks.DECK_KEYS):
        changed = with_value(changed, "experiment.env.replaces_deck", True)
    problems += [f"{key} has no effect {why}" for key in meant if (why := idle(changed, key))]
    refuse_if([*problems, *conflicts(changed)], f"Cannot use {source}")
    return changed


def stored(values: Mapping[str, Any], source: object) -> Config:
    """A config that a run was saved with. It may hold keys that an older release let idle."""
    config, problems = _applied(Config(), dotted(values), {})
    refuse_if([*problems, *conflicts(config)], f"Cannot use {source}")
    return config


def check(experiment: Experiment, source: object = "the settings") -> Experiment:
    """Validate an experiment that did not come from `override`."""
    return stored(settings(Config(experiment=experiment)), source).experiment


def dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Settings by their dotted keys, however they were nested."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and any(known.startswith(f"{key}.") for known in _keys()):
            found |= dotted(value, f"{key}.")
        else:
            found[key] = value
    return found


def _applied(
    config: Config, values: Mapping[str, Any], shorthands: Mapping[str, Any]
) -> tuple[Config, list[str]]:
    problems = []
    for key, value in values.items():
        if (whole := _whole(key)) and ".args." in key:
            key, value = whole, _with_argument(settings(config)[whole], key[len(whole) :], value)
        if key not in _keys():
            hint = f"; give the whole of {whole}" if whole else nearest(key, _keys())
            problems.append(f"unknown key {key[:100]!r}{hint}")
            continue
        path, kind = _keys()[key]
        try:
            meaning = _as_builtins(value, 0)
            meaning = shorthands[key](meaning) if key in shorthands else meaning
            config = with_value(config, path, _converted(meaning, kind))
        except (msgspec.ValidationError, ValueError, OverflowError) as error:
            problems.append(f"{key} cannot be {display.text(value)}: {error}")
    return config, problems


def _whole(key: str) -> str | None:
    """The setting that `key` reaches into, as `parts.loss.args.beta` does."""
    prefixes = accumulate(key.split(".")[:-1][:MAX_DEPTH], "{}.{}".format)
    return next(filter(_keys().__contains__, prefixes), None)


def _with_argument(setting: Any, path: str, value: Any) -> Any:
    if not path.startswith(".args."):  # `net.args` is itself the table of arguments
        return {**setting, path[1:]: value} if isinstance(setting, dict) else setting
    named: dict[str, Any] = setting if isinstance(setting, dict) else {"name": setting or None}
    return named | {"args": {**named.get("args", {}), path.removeprefix(".args."): value}}


def _converted(value: Any, kind: Any) -> Any:
    for meaning in _meanings(value):
        with suppress(msgspec.ValidationError):
            return build(meaning, kind)
    return build(value, kind)  # for the error about what was typed


def _meanings(value: Any) -> Iterator[Any]:
    """The value itself, and then what it is short for where another type is wanted."""
    yield value
    if isinstance(value, str):
        yield from ({"path": value}, {"name": value})
        value = [item.strip() for item in value.split(",") if item.strip()]
        yield value
    elif type(value) is int:
        yield from (str(value), [value])
    if isinstance(value, list):
        yield [{"path": item} if isinstance(item, str) else item for item in value]


def _as_builtins(value: Any, depth: int) -> Any:
    """People write 1e6 for a count, take numbers from numpy, and give paths as `Path`s."""
    if depth > MAX_DEPTH // 2:
        raise Refusal(f"it nests deeper than the limit of {MAX_DEPTH // 2}")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if callable(value):
        value = names.name_of(value)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, list | tuple | range):
        return [_as_builtins(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {name: _as_builtins(item, depth + 1) for name, item in value.items()}
    if not isinstance(value, str | int | float | Struct | None):
        raise Refusal(f"a setting cannot hold a {type(value).__name__}")
    if isinstance(value, float) and not math.isfinite(value):
        raise Refusal("it must be a finite number")
    return int(value) if isinstance(value, float) and value.is_integer() else value
