"""A config as dotted keys: how files, `--set` and profiles all reach the two structs."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct, structs

from royalelearn import display
from royalelearn.config.experiment import (
    SCRIPTS,
    UNNAMED,
    Constant,
    EnvConfig,
    Experiment,
    Piecewise,
    Schedule,
)
from royalelearn.config.runtime import Config
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.tree import MAX_DEPTH, build, children, with_value

__all__ = ["check", "nested", "override", "settings"]

_NOT_IN_NAMES = '/\\:*?"<>|'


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
        values[key] = _plain(value)
    return values


def _plain(value: Any) -> Any:
    if (branches := children(value)) is None:
        return value
    plain = {name: _plain(branch) for name, branch in branches.items()}
    return list(plain.values()) if isinstance(value, tuple) else plain


def nested(config: Config) -> dict[str, Any]:
    """The settings as a file holds them. Unset ones are left out."""
    tables: dict[str, Any] = {}
    for key, value in settings(config).items():
        *sections, name = key.split(".")
        table = tables
        for section in sections:
            table = table.setdefault(section, {})
        if value is not None:
            table[name] = value
    return tables


def override(config: Config, values: Mapping[str, Any], source: str = "the settings") -> Config:
    """`config` with other values, given as dotted keys, as nested tables or as both."""
    problems = []
    for key, value in _dotted(values, ""):
        if key not in _keys():
            problems.append(f"unknown key {key[:100]!r}{nearest(key, _keys())}")
            continue
        path, kind = _keys()[key]
        try:
            config = with_value(config, path, build(_whole_numbers(value, 0), kind))
        except (msgspec.ValidationError, Refusal, OverflowError) as error:
            problems.append(f"{key} cannot be {display.text(value)}: {error}")
    refuse_if([*problems, *_conflicts(config)], f"Cannot use {source}")
    return config


def check(experiment: Experiment) -> Experiment:
    """Validate an experiment that was put together in Python."""
    return override(Config(), settings(Config(experiment=experiment))).experiment


def _dotted(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and any(known.startswith(f"{key}.") for known in _keys()):
            yield from _dotted(value, f"{key}.")
        else:
            yield key, value


def _whole_numbers(value: Any, depth: int) -> Any:
    """People write 1e6 for a count. An integer still serves where a float is wanted."""
    if depth > MAX_DEPTH // 2:
        raise Refusal(f"it nests deeper than the limit of {MAX_DEPTH // 2}")
    if isinstance(value, list | tuple):
        return [_whole_numbers(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {name: _whole_numbers(item, depth + 1) for name, item in value.items()}
    if not isinstance(value, str | int | float | Struct | None):
        raise Refusal(f"a setting cannot hold a {type(value).__name__}")
    if isinstance(value, float) and not math.isfinite(value):
        raise Refusal("it must be a finite number")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _conflicts(config: Config) -> Iterator[str]:
    """What is wrong although each value has the right type."""
    experiment, name = config.experiment, config.runtime.run_name
    ladder, env = experiment.ladder, experiment.env
    if not 0 < len(name) <= 60 or set(name) & set(_NOT_IN_NAMES) or min(name) < " ":
        yield f"run_name cannot be {name[:99]!r}: it takes up to 60 letters, and no {_NOT_IN_NAMES}"
    if ladder.mix.mirror + ladder.mix.pool + ladder.mix.scripted == 0:
        yield "ladder.mix needs a weight above 0"
    if ladder.mix.scripted and not ladder.scripted_opponents:
        yield "ladder.scripted_opponents is empty: name a script, or set ladder.mix.scripted = 0"
    if ladder.gate.elo_high <= ladder.gate.elo_low:
        yield "ladder.gate.elo_high must be above ladder.gate.elo_low"
    if len(ladder.seed_bots) >= ladder.pool_size:
        yield f"ladder.pool_size = {ladder.pool_size} has no room for all of ladder.seed_bots"
    for key in ("scripted_opponents", "anchors", "probe_opponents"):
        for name in getattr(ladder, key):
            if name not in SCRIPTS and ":" not in name and not name.startswith("<"):
                yield f"ladder.{key} has no script {name!r}{nearest(name, SCRIPTS)}"
    if experiment.net.kind not in ("lanes", "residual") and ":" not in experiment.net.kind:
        yield f'net.kind is "lanes", "residual" or module:Class, not {experiment.net.kind!r}'
    if experiment.net.trunk_channels**2 * experiment.net.trunk_blocks > 10**7:
        yield "net.trunk_channels and net.trunk_blocks give more than the limit of 180M weights"
    if env.factory not in ("", UNNAMED) and env != EnvConfig(factory=env.factory):
        yield "env.factory builds the whole env, so no other env key can be set with it"
    if env.deck != "random" and [len(deck) for deck in env.decks] != [8, 8]:
        yield 'env.deck takes 8 card names, two lists of 8, or "random"'
    if max(_extremes(experiment.ppo.gamma)) > 1:
        yield "ppo.gamma cannot be above 1"
    for section in ("ppo", "warm_start"):
        for name, value in structs.asdict(getattr(experiment, section)).items():
            if isinstance(value, Piecewise) and any(
                a[0] >= b[0] for a, b in pairwise(value.points)
            ):
                yield f"{section}.{name} needs its points in rising order of {value.counter}"


def _extremes(schedule: Schedule) -> list[float]:
    if isinstance(schedule, float | int):
        return [schedule]
    if isinstance(schedule, Piecewise):
        return [value for _, value in schedule.points]
    return [schedule.value] if isinstance(schedule, Constant) else [schedule.start, schedule.end]
