"""What the user's code is made of, in enough detail to notice an edit."""

import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from royalelearn.tree import sha256

__all__ = ["HASHED", "SCRIPT_MODULES", "describe", "user_modules"]

HASHED = "#"
"""Starts an entry that is only a hash. Bots are shared, and the user's text is private."""
SCRIPT_MODULES = "__main__", "__mp_main__"

_ON_EVERY_WORKER = *SCRIPT_MODULES, "royalelearn", "royalegym", "royalesim"
_CODE = "code in Python {}.{}".format(*sys.version_info)
"""Bytecode differs between versions, and only entries with one path are ever compared."""
_DEEPEST, _MOST_ITEMS = 12, 32
_MADE_OF = "terms", "conditions", "mutators"
"""The attributes in which royalegym's own components hold others."""

type _Entries = Iterator[tuple[str, str]]


def describe(objects: Mapping[str, Any]) -> dict[str, str]:
    """Their classes, attributes and hashes of code, by dotted path."""
    seen: dict[int, Any] = {}
    return dict(entry for name, value in objects.items() for entry in _walk(value, name, seen))


@cache
def _installed() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()


def user_modules() -> dict[str, ModuleType]:
    """The modules that this process has imported from outside its environment."""
    return {name: module for name, module in sys.modules.copy().items() if _is_own(name, module)}


def _is_own(name: str, module: Any) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    is_source = isinstance(file, str) and not file.startswith(_installed()) and file.endswith(".py")
    return is_source and name.partition(".")[0] not in _ON_EVERY_WORKER


def is_users(code: Any) -> bool:
    """Whether a class or function is from the user's script, notebook or own modules."""
    name = getattr(code, "__module__", None) or "__main__"
    return name in SCRIPT_MODULES or name not in sys.modules or _is_own(name, sys.modules[name])


def _hashed(data: str | bytes) -> str:
    return HASHED + sha256(data.encode(errors="replace") if isinstance(data, str) else data)[:12]


def _walk(value: Any, path: str, seen: dict[int, Any]) -> _Entries:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
        value = value.detach().double().cpu().numpy()
    if isinstance(value, bool | None):
        yield path, str(value)
    elif isinstance(value, int | float):
        yield path, str(value + 0).removesuffix(".0")
    elif isinstance(value, str | bytes):
        yield path, _hashed(value)
    elif isinstance(value, np.ndarray):
        yield path, _hashed(b"" if value.dtype.hasobject else value.tobytes())
    elif isinstance(value, set | frozenset):
        yield path, _hashed(str(sorted(map(repr, value))))
    elif id(value) not in seen and path.count(".") < _DEEPEST:
        seen[id(value)] = value
        yield from _walk_inside(value, path, seen)


def _walk_inside(value: Any, path: str, seen: dict[int, Any]) -> _Entries:
    label, branches = _opened(value)
    inner = [e for name, item in branches.items() for e in _walk(item, f"{path}.{name}", seen)]
    if isinstance(value, Mapping | list | tuple) and len(branches) > _MOST_ITEMS:
        label, inner = _hashed(str(inner)), []
    if label:
        yield f"{path} {_CODE}" if isinstance(value, FunctionType) else path, label
    yield from inner


def _opened(value: Any) -> tuple[str, Mapping[Any, Any]]:
    """What to note of a value, and what it holds. Of a library's own objects nothing is noted."""
    if isinstance(value, Mapping):
        return f"{len(value)} items", value
    if isinstance(value, list | tuple):
        return f"{len(value)} items", dict(enumerate(value))
    if isinstance(value, staticmethod | classmethod | property):
        return "", {"function": getattr(value, "fget", None) or getattr(value, "__func__", None)}
    if isinstance(value, FunctionType):
        return (_code_hash(value.__code__), _reads(value)) if is_users(value) else ("", {})
    if isinstance(value, partial):
        return "", {"function": value.func, "args": value.args, **value.keywords}
    if isinstance(value, ModuleType):
        return "", {}
    cls = value if isinstance(value, type) else type(value)
    if is_users(cls):
        members = {
            k: v for each in cls.__mro__[::-1] if is_users(each) for k, v in vars(each).items()
        }
        own = {} if value is cls else getattr(value, "__dict__", {})
        named = {k: v for k, v in members.items() if not k.startswith("__") or callable(v)}
        return cls.__name__, named | own
    if value is not cls and cls.__module__.startswith("royale") and hasattr(value, "config"):
        held = {name: getattr(value, name) for name in _MADE_OF if hasattr(value, name)}
        return cls.__name__, {} if hasattr(value, "state_hash") else value.config() | held
    return "", {}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _code_hash(code: CodeType) -> str:
    """Comments, layout and line numbers are not in it."""
    parts: list[Any] = []
    for each in _codes(code):
        constants = [c for c in each.co_consts if not isinstance(c, CodeType)]
        plain = [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants]
        parts += [each.co_code, each.co_names, plain]
    return _hashed(repr(parts))


def _reads(function: FunctionType) -> dict[str, Any]:
    """The variables from outside itself that a function uses."""
    used = [name for code in _codes(function.__code__) for name in code.co_names]
    found = {name: function.__globals__[name] for name in used if name in function.__globals__}
    for module in [each for each in found.values() if isinstance(each, ModuleType)]:
        if module.__name__ in user_modules():
            found |= {name: vars(module)[name] for name in used if name in vars(module)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            found[name] = cell.cell_contents
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return found | ({"defaults": defaults} if defaults else {})
