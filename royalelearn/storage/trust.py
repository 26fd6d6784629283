"""Nothing stored can run code, or choose what a run may use beyond its own folder."""

from collections.abc import Collection, Iterator
from typing import Any

from royalelearn import advice, names
from royalelearn.batch import SCRIPTED
from royalelearn.config import Config, Runtime, keys, settings
from royalelearn.config.experiment import BotFile
from royalelearn.errors import refuse_if
from royalelearn.tree import children, flatten

type Imports = Collection[Any]
"""What stored files may use: modules by name, and functions or classes of the user's."""

__all__ = ["Imports", "confined", "modules", "outward", "own_code", "refuse_unnamed"]

_HARMLESS = (
    *("run_name", "timestep_limit", "device", "vram_fraction", "rollout.hang_seconds"),
    *("checkpoint.every_env_steps", "checkpoint.every_seconds", "checkpoint.keep"),
    "sinks.tensorboard",
)
"""The runtime keys that a stored file may choose. One that is not listed, it may not."""


def _texts(stored: Any) -> Iterator[str]:
    if isinstance(stored, str):
        yield stored.removeprefix(SCRIPTED)
    elif not isinstance(stored, BotFile):  # C:bot is a path
        for name, branch in (children(stored) or {}).items():
            yield name.removeprefix(SCRIPTED)
            yield from _texts(branch)


def _code_names(stored: Any) -> dict[str, str]:
    """Every text in a tree that has the form of a name of code, wherever it stands."""
    return {
        text: module for text in _texts(stored) if ":" in text and (module := names.module_of(text))
    }


def modules(stored: Any) -> list[str]:
    """The modules that using this tree could import."""
    return sorted(set(_code_names(stored).values()))


def own_code(config: Any) -> list[Any]:
    """The `Imports` that a config of the user's own vouches for."""
    return [*modules(config), *(names.known[n] for n in _given(config) if n in names.known)]


def _given(stored: Any) -> list[str]:
    return [text for text in _texts(stored) if text.startswith(names.GIVEN)]


def refuse_unnamed(stored: Any, imports: Imports, source: object) -> None:
    """Refuse a tree that names code from any module but `imports`.

    An object among `imports` stands for any earlier form of itself that the tree names.
    """
    imports = [imports] if isinstance(imports, str) else imports
    named = {each if isinstance(each, str) else names.name_of(each): each for each in imports}
    for name, code in named.items():
        for old in _given(stored) if name.startswith(names.GIVEN) else ():
            if old.rpartition("_")[0] == name.rpartition("_")[0]:
                names.known.setdefault(old, code)
    allowed = {name.partition(":")[0] for name in named if not name.startswith(names.GIVEN)}
    unnamed = {
        name: module for name, module in _code_names(stored).items() if module not in allowed
    }
    needed = sorted({*allowed, *unnamed.values()})
    way_on = advice.option(" ".join(f"--import {module}" for module in needed), f"imports={needed}")
    refuse_if(
        map(repr, sorted(unnamed)),
        f"{source} asks to run code that you have not named",
        f"If you trust it, add {way_on}",
    )


def outward(config: Config) -> dict[str, Any]:
    """Those of its settings that only the user may choose, where they are not the defaults."""
    usual, of_the_runtime = settings(Config()), flatten(Runtime())
    chosen = {key: value for key, value in settings(config).items() if value != usual[key]}
    if chosen.get("rollout.executor") == "inline":  # that uses less than the default does
        del chosen["rollout.executor"]
    return {key: chosen[key] for key in chosen if key in of_the_runtime and key not in _HARMLESS}


def confined(stored: Config) -> Config:
    """A stored config with those settings back at their defaults."""
    usual = settings(Config())
    return keys.stored(
        settings(stored) | {key: usual[key] for key in outward(stored)}, "its config"
    )
