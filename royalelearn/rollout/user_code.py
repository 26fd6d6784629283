"""Taking the user's code to workers as it is now, so that a warm worker equals a cold one."""

import importlib
import pickle
import sys
import threading
from contextlib import ExitStack, suppress
from functools import lru_cache
from types import ModuleType
from typing import Any

import cloudpickle

from royalelearn import advice, names
from royalelearn.errors import Refusal
from royalelearn.introspect import user_modules
from royalelearn.tree import sha256

__all__ = ["Parcel"]

_lock = threading.Lock()
_specs: dict[str, Any] = {}
_reloads = {"here": 0, "followed": 0}
"""How many reloads of the user's modules this process has seen, and as a worker caught up with."""


class Parcel:
    """Python objects, and the code that some `module:name`s stand for, ready to travel.

    The user's own modules go by value, with their variables as they are now. Where that cannot be
    done, as for one that holds an open file, the worker imports it, again after each reload here.
    """

    def __init__(self, value: Any, code_names: list[str]) -> None:
        named = {name: names.resolve(name, Any) for name in filter(names.is_code, code_names)}
        self.value, self._forms, self._error = value, [], ""
        if not (value or named):
            self.key, self._reloads, self._forms = "", 0, [pickle.dumps((value, named))]
            return
        with _lock:
            modules = user_modules()
            for name, module in modules.items():
                _reloads["here"] += _specs.get(name, module.__spec__) is not module.__spec__
                _specs[name] = module.__spec__
            self._reloads = _reloads["here"]
            for by_value in (modules, {}):
                try:
                    self._forms.append(_pickled((value, named), by_value))
                except Exception as error:  # pickling runs the objects' own code
                    self._error = f"{type(error).__name__}: {error}"
        self.key = f"{self._reloads} {sha256(self._forms[0]) if self._forms else id(value)}"

    def check_travels(self) -> None:
        """Refuse if this could not be sent to a worker."""
        if not self._forms:
            raise Refusal(
                f"Your code cannot be sent to worker processes ({self._error}). Make "
                "that object inside the function or class that uses it, or train in this process "
                f"with {advice.setting('rollout.executor', 'inline')}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_travels()
        return _arrive, (self.key, self._reloads, tuple(self._forms))


def _pickled(value: Any, by_value: dict[str, ModuleType]) -> bytes:
    with ExitStack() as undo:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in by_value.items():
            if name == module.__name__ and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(value))


def _arrive(key: str, reloads: int, forms: tuple[bytes, ...]) -> Parcel:
    if reloads > _reloads["followed"]:
        _reloads["followed"] = reloads
        for name in user_modules():
            del sys.modules[name]
        importlib.invalidate_caches()
    parcel = Parcel(None, [])
    parcel.key, (parcel.value, named) = key, _unpickled(key, forms)
    names.known.update(named)
    return parcel


@lru_cache(maxsize=4)
def _unpickled(_key: str, forms: tuple[bytes, ...]) -> Any:
    for form in forms[:-1]:
        with suppress(Exception):  # some classes cannot be rebuilt from their parts
            return pickle.loads(form)
    return pickle.loads(forms[-1])
