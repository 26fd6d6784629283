"""Users' code, named as `module:name`."""

import importlib
from typing import Any

from royalelearn.errors import Refusal, nearest

__all__ = ["resolve"]


def resolve(name: str, kind: type | tuple[type, ...] | None = None) -> Any:
    """Import `module:name`: a subclass of `kind`, or else a function.

    It must be defined in that module, so that naming a module does not vouch for all that the
    module imports.
    """
    module_name, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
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
    if kind is None and isinstance(found, type):
        raise Refusal(f"{name} must be a function, and it is a class")
    if kind is not None and not (isinstance(found, type) and issubclass(found, kind)):
        kinds = kind if isinstance(kind, tuple) else (kind,)
        raise Refusal(f"{name} must be a subclass of {' or '.join(k.__name__ for k in kinds)}")
    return found
