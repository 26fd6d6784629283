"""Users' code by name: `module:name`, or `given:name_hash` for an object that was passed in."""

import importlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from royalelearn import introspect
from royalelearn.errors import Refusal, nearest
from royalelearn.tree import digest

__all__ = ["GIVEN", "is_code", "known", "module_of", "name_of", "part", "resolve"]

GIVEN = "given:"

known: dict[str, Any] = {}
"""Objects by name: those given to this process, and on a worker all that it has been sent."""

_NOT_MODULES = "snap", "seed", "scripted", "given"
"""Other names have a colon too, so no module of these names is ever imported."""


def module_of(text: str) -> str | None:
    """The module that `resolve` would import for this text, or None if it names none."""
    match = re.fullmatch(r"((?!\d)\w+(?:\.\w+)*):(?!\d)\w+", text)
    return match[1] if match and match[1] not in _NOT_MODULES else None


def is_code(text: str) -> bool:
    """Whether a text is a name for `resolve`."""
    return text.startswith(GIVEN) or module_of(text) is not None


def name_of(code: Any) -> str:
    """A name for a function or class. It changes with its code and the variables that it reads."""
    module, name = getattr(code, "__module__", ""), getattr(code, "__qualname__", "")
    if module not in introspect.SCRIPT_MODULES and module_of(f"{module}:{name}"):
        return f"{module}:{name}"
    label = getattr(code, "__name__", type(code).__name__)
    name = f"{GIVEN}{label}_{digest(list(introspect.describe({'': code}).values()))[:8]}"
    known[name] = code
    return name


def part[F: Callable[..., Any]](named: Any, default: F) -> F:
    """The function that a `parts.` setting names, with its arguments, or else `default`."""
    if not named:
        return default
    name, args = (named, {}) if isinstance(named, str) else (named.name, named.args)
    return cast(F, partial(resolve(name), **args))


def resolve(name: str, kind: Any = None) -> Any:
    """What a name stands for: a subclass of `kind`, a function by default, or either for `Any`."""
    found = known[name] if name in known else _imported(name)
    if kind is None and isinstance(found, type):
        raise Refusal(f"{name} must be a function, and it is a class")
    if kind not in (None, Any) and not (isinstance(found, type) and issubclass(found, kind)):
        raise Refusal(f"{name} must be a subclass of {kind.__name__}")
    return found


def _imported(name: str) -> Any:
    """It must be defined in that module or package, so that naming one vouches for no other."""
    module_name, attribute = module_of(name), name.partition(":")[2]
    if name.startswith(GIVEN):
        label = attribute.rpartition("_")[0]
        raise Refusal(
            f"{label} was given as a Python object, which no file can hold. In Python, define it "
            f"again and open this with imports=[{label}]."
        )
    if module_name is None:
        raise Refusal(f"{name!r} is not of the form module:name")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise Refusal(f"{name!r} cannot be imported: {error}") from error
    own = {
        key: value
        for key, value in vars(module).items()
        if callable(value) and f"{getattr(value, '__module__', '')}.".startswith(f"{module_name}.")
    }
    if attribute not in own:
        raise Refusal(f"{module_name} does not define {attribute!r}{nearest(attribute, own)}")
    return own[attribute]
