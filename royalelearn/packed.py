"""Observations stored compactly and without loss: only what departs from the usual one."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from royalelearn.layout import MASK, Layout, Obs
from royalelearn.tree import Array, FrozenMap, Node, children

__all__ = [
    "Packed",
    "concatenate",
    "openings",
    "pack",
    "stack",
    "taker",
    "unpack",
    "vector_entries",
]


class Column(Node, frozen=True, kw_only=True):
    """One key of the observation, for every row."""

    where: Array
    """uint8 [rows, size / 8]: a bit for each entry that is not the usual one."""
    counts: Array
    """int32 [rows]: how many there are."""
    values: Array
    """[counts.sum()]: their values, row after row."""


class Packed(Node, frozen=True, kw_only=True):
    """Observations, by key."""

    masks: Array
    """uint8 [rows, actions / 8]: a bit for each legal action."""
    columns: FrozenMap[Column]


def stack(observations: Sequence[Obs], layout: Layout) -> Obs:
    """Single observations as one batch, in the dtypes that the env declares."""
    forms = {key: (usual.dtype, usual.shape) for key, usual in layout.usual.items()}
    forms[MASK] = np.dtype(np.int8), (layout.actions.size,)
    return {
        key: np.array([obs[key] for obs in observations], dtype).reshape(len(observations), *shape)
        for key, (dtype, shape) in forms.items()
    }


def openings(layout: Layout, rows: int) -> Obs:
    """A batch of opening observations in which every action is legal, to try a network on."""
    return stack([{**layout.usual, MASK: np.ones(layout.actions.size)}] * rows, layout)


def pack(obs: Obs, layout: Layout) -> Packed:
    """A batch of observations in its stored form."""
    columns = {}
    for key, usual in layout.usual.items():
        flat = obs[key].reshape(len(obs[key]), usual.size)
        bits = f"u{usual.itemsize}"  # compared as bits, so that -0.0 and NaN survive
        departs = flat.view(bits) != usual.reshape(-1).view(bits)
        where = np.packbits(departs, axis=1)
        counts = np.bitwise_count(where).sum(1, dtype=np.int32)
        columns[key] = Column(where=where, counts=counts, values=flat[departs])
    return Packed(masks=np.packbits(obs[MASK], axis=1), columns=FrozenMap(columns))


def _expand(usual: Array, column: Column) -> Array:
    flat = np.tile(usual.reshape(1, -1), (len(column.where), 1))
    flat[np.unpackbits(column.where, axis=1, count=usual.size).view(bool)] = column.values
    return flat.reshape(len(flat), *usual.shape)


def unpack(packed: Packed, layout: Layout) -> Obs:
    """Undo `pack`."""
    obs = {key: _expand(layout.usual[key], column) for key, column in packed.columns.items()}
    return obs | {
        MASK: np.unpackbits(packed.masks, axis=1, count=layout.actions.size).view(np.int8)
    }


def taker(packed: Packed) -> Callable[[Array], Packed]:
    """A function that gives any rows in any order, in time proportional to how many."""
    stops = {key: np.cumsum(column.counts) for key, column in packed.columns.items()}

    def taken(key: str, rows: Array) -> Column:
        column = packed.columns[key]
        counts = column.counts[rows]
        shift = stops[key][rows] - np.cumsum(counts)
        values = column.values[np.repeat(shift, counts) + np.arange(counts.sum())]
        return Column(where=column.where[rows], counts=counts, values=values)

    return lambda rows: Packed(
        masks=packed.masks[rows], columns=FrozenMap({key: taken(key, rows) for key in stops})
    )


def vector_entries(packed: Packed, layout: Layout, places: Sequence[int]) -> Array:
    """[rows, places] of the observations' `vector`, without unpacking all of it at once."""
    take = taker(replace(packed, columns=FrozenMap({"vector": packed.columns["vector"]})))
    pieces = np.array_split(np.arange(len(packed.masks)), 1 + len(packed.masks) // 1024)
    return np.concatenate([unpack(take(at), layout)["vector"][:, places] for at in pieces])


def concatenate[T](parts: Sequence[T]) -> T:
    """Trees of one shape as one, with every array joined along its first axis."""
    trees: Sequence[Any] = parts
    if (branches := children(trees[0])) is None:
        return cast(T, np.concatenate(trees))
    split = [children(tree) or {} for tree in trees]
    joined = {name: concatenate([each[name] for each in split]) for name in branches}
    return cast(
        T, FrozenMap(joined) if isinstance(trees[0], FrozenMap) else type(trees[0])(**joined)
    )
