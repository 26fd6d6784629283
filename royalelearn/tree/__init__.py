"""Immutable trees, and everything that is written once over them: walk, encode, digest, edit.

A tree is made of `Node` structs, tuples and `FrozenMap`s. Its leaves are read-only numpy arrays,
numbers, strings, booleans and None.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Struct, structs

from royalelearn.errors import Refusal, nearest
from royalelearn.tree import display
from royalelearn.tree.display import children

__all__ = [
    "Array",
    "FrozenMap",
    "Node",
    "build",
    "canonical",
    "children",
    "digest",
    "field_types",
    "flatten",
    "restore",
    "sha256",
    "with_value",
]

Array = np.ndarray

MAX_DEPTH = 32
"""The deepest nesting that is read from a file. A state is about 8 deep."""


class FrozenMap[V](Mapping[str, V]):
    """A read-only mapping. Keys are sorted, so a loaded map iterates as the saved one did."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        given = dict(items)
        self._items: dict[str, V] = {key: _frozen(given[key]) for key in sorted(given)}

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and digest(_frozen(dict(other))) == digest(self)

    def __hash__(self) -> int:
        return hash(digest(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (self._items,)

    def __repr__(self) -> str:
        return display.text(self)


class Node(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """A struct that is immutable all the way down: whatever it is given is frozen on the way in."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if (frozen := _frozen(value)) is not value:
                structs.force_setattr(self, name, frozen)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and digest(other) == digest(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(digest(self))

    def __repr__(self) -> str:
        return display.text(self)

    def _repr_html_(self) -> str:
        return display.html(self)


def _frozen(value: Any) -> Any:
    if isinstance(value, Array):
        if _is_backed_by_bytes(value):
            return value
        return np.frombuffer(value.tobytes(), value.dtype).reshape(value.shape)
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, np.generic):
        return value.item()
    return FrozenMap(value) if isinstance(value, dict) else value


def _is_backed_by_bytes(array: Array) -> bool:
    """A read-only flag can be switched back; memory that a `bytes` owns can never be written."""
    owner: Any = array
    while isinstance(owner, Array):
        owner = owner.base
    return isinstance(owner, bytes) and not array.flags.writeable and array.flags.c_contiguous


def flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Every leaf by its dotted path."""
    if (branches := children(tree)) is None:
        return {prefix[:-1]: tree}
    return {
        path: leaf
        for name, branch in branches.items()
        for path, leaf in flatten(branch, f"{prefix}{name}.").items()
    }


def sha256(data: bytes | Array) -> str:
    """In hexadecimal."""
    return hashlib.sha256(data if isinstance(data, bytes) else data.tobytes()).hexdigest()


def canonical(tree: Any) -> tuple[bytes, dict[str, Array]]:
    """The tree's one JSON text, in which an array stands as its hash, and the arrays by path."""
    arrays: dict[str, Array] = {}

    def plain(node: Any, path: str) -> Any:
        if isinstance(node, Array):
            arrays[path] = node
            return _describe(node, path)
        if isinstance(node, float):
            return _plain_float(node)
        if (branches := children(node)) is None:
            return node
        dot = f"{path}." if path else ""
        encoded = {name: plain(branch, dot + name) for name, branch in branches.items()}
        return list(encoded.values()) if isinstance(node, tuple | list) else encoded

    return msgspec.json.encode(plain(tree, ""), order="sorted"), arrays


def _describe(array: Array, path: str) -> dict[str, Any]:
    return {
        "$array": path,
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "sha256": sha256(array),
    }


def _plain_float(number: float) -> Any:
    if not math.isfinite(number) or str(number) == "-0.0":
        return {"$float": str(number)}
    # 1 and 1.0 are one value: a float field that was given an int must survive a round trip.
    return int(number) if number.is_integer() and abs(number) < 2**53 else float(number)


def digest(tree: Any) -> str:
    """SHA-256 of the canonical form. For a state, that is the hash of its saved `tree.json`."""
    return sha256(canonical(tree)[0])


def restore(plain: Any, arrays: dict[str, Array], depth: int = 0) -> Any:
    """Undo `canonical` on its parsed JSON, giving dicts and lists for `build`.

    Each array is taken out of `arrays`, so that no file can have one hashed over and over.
    """
    if depth > MAX_DEPTH:
        raise Refusal(f"it nests deeper than the limit of {MAX_DEPTH}")
    if isinstance(plain, list):
        return [restore(item, arrays, depth + 1) for item in plain]
    if not isinstance(plain, dict):
        return plain
    if "$float" in plain:
        return float(str(plain["$float"]))
    if "$array" in plain:
        path = str(plain["$array"])
        if path not in arrays or _describe(arrays[path], path) != plain:
            raise Refusal(f"the array {path!r} is not the one that was saved")
        return arrays.pop(path)
    return {name: restore(item, arrays, depth + 1) for name, item in plain.items()}


def build[T](plain: Any, kind: type[T]) -> T:
    """Dicts, lists and leaves as a checked tree of type `kind`, or `msgspec.ValidationError`."""
    return msgspec.convert(plain, kind, dec_hook=_build_custom)


def _build_custom(kind: Any, value: Any) -> Any:
    if get_origin(kind) is FrozenMap and isinstance(value, Mapping):
        return FrozenMap({key: build(item, get_args(kind)[0]) for key, item in value.items()})
    return value


@cache
def field_types(kind: type[Struct]) -> dict[str, Any]:
    """The type of each of a struct's fields, by name."""
    return {field.name: field.type for field in structs.fields(kind)}


def with_value[T](tree: T, path: str, value: Any) -> T:
    """A copy of `tree` with `value` at the dotted `path`. All else is shared, not copied."""
    branches = children(tree) or {}
    name = max((key for key in branches if f"{path}.".startswith(f"{key}.")), key=len, default=None)
    if name is None:
        raise Refusal(f"{type(tree).__name__} has nothing at {path!r}{nearest(path, branches)}")
    if rest := path[len(name) + 1 :]:
        value = with_value(branches[name], rest, value)
    if isinstance(tree, Struct):
        kind = field_types(type(tree)).get(name)
        if kind is None:
            raise Refusal(f"{name} says what kind of value this is. Replace the whole value.")
        try:
            value = build(_frozen(value) if isinstance(value, np.generic) else value, kind)
        except msgspec.ValidationError as error:
            raise Refusal(f"{name} cannot be {display.text(value)}: {error}") from None
    changed: Any = branches | {name: value}
    if isinstance(tree, Struct):
        return type(tree)(**{field: changed[field] for field in tree.__struct_fields__})
    return _frozen(list(changed.values()) if isinstance(tree, tuple) else changed)  # type: ignore[no-any-return]
