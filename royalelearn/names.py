"""Users' code, named as `module:name`."""

import importlib
import re
from typing import Any

from royalelearn.errors import Refusal, nearest

__all__ = ["module_of", "resolve", "sent"]

sent: dict[str, Any] = {}
"""On a worker, what each name stands for in the training process."""

_PLAYER_PREFIXES = "snap", "seed", "scripted"
"""Players' names have a colon too, so no module of these names is ever imported."""


def module_of(text: str) -> str | None:
    """The module that `resolve` would import for this text, or None if it names no code."""
    match = re.fullmatch(r"((?!\d)\w+(?:\.\w+)*):(?!\d)\w+", text)
    return match[1] if match and match[1] not in _PLAYER_PREFIXES else None


def resolve(name: str, kind: Any = None) -> Any:
    """Import `module:name`: a subclass of `kind`, a function by default, or either for `Any`.

    It must be defined in that module, so that naming a module does not vouch for all that the
    module imports.
    """
    if name in sent:
        return sent[name]
    module_name, attribute = module_of(name), name.partition(":")[2]
    if module_name is None:
        raise Refusal(f"{name!r} is not of the form module:name")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise Refusal(f"{name!r} cannot be imported: {error}") from error
    own = {
        key: value
        for key, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module_name
    }
    if attribute not in own:
        raise Refusal(f"{module_name} does not define {attribute!r}{nearest(attribute, own)}")
    found = own[attribute]
    if kind is Any:
        return found
    if kind is None and isinstance(found, type):
        raise Refusal(f"{name} must be a function, and it is a class")
    if kind is not None and not (isinstance(found, type) and issubclass(found, kind)):
        raise Refusal(f"{name} must be a subclass of {kind.__name__}")
    return found
