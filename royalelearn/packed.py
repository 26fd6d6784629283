"""Observations stored compactly and without loss: only what departs from the usual one."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from royalelearn.layout import MASK, Layout, Obs
from royalelearn.tree import Array, FrozenMap, Node, children

__all__ = [
    "Packed",
    "concatenate",
    "entry",
    "observer",
    "openings",
    "pack",
    "stack",
    "taker",
    "unpack",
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
    columns = {}
    for key, usual in layout.usual.items():
        flat = obs[key].reshape(len(obs[key]), usual.size)
        bits = f"u{usual.itemsize}"  # compared as bits, so that -0.0 and NaN survive
        departs = flat.view(bits) != usual.reshape(-1).view(bits)
        where = np.packbits(departs, axis=1)
        counts = np.bitwise_count(where).sum(1, dtype=np.int32)
        columns[key] = Column(where=where, counts=counts, values=flat[departs])
    return Packed(masks=np.packbits(obs[MASK], axis=1), columns=FrozenMap(columns))


def unpack(packed: Packed, layout: Layout) -> Obs:
    obs = {MASK: np.unpackbits(packed.masks, axis=1, count=layout.actions.size).view(np.int8)}
    for key, usual in layout.usual.items():
        column = packed.columns[key]
        flat = np.tile(usual.reshape(1, -1), (len(column.counts), 1))
        flat[np.unpackbits(column.where, axis=1, count=usual.size).view(bool)] = column.values
        obs[key] = flat.reshape(len(flat), *usual.shape)
    return obs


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


def entry(packed: Packed, layout: Layout, key: str, place: int) -> Array:
    """One entry of one key, for every row, without unpacking the rest."""
    column, (byte, bit) = packed.columns[key], divmod(place, 8)
    up_to_it = column.where[:, byte] >> (7 - bit)
    rank = np.bitwise_count(column.where[:, :byte]).sum(1, dtype=int) + np.bitwise_count(up_to_it)
    departs, starts = up_to_it & 1 > 0, np.cumsum(column.counts) - column.counts
    found = np.full(len(departs), layout.usual[key].flat[place])
    found[departs] = column.values[(starts + rank - 1)[departs]]
    return found


def observer(packed: Packed, layout: Layout) -> Callable[[Array], Obs]:
    """A function that gives the observations of any rows."""
    take = taker(packed)
    return lambda rows: unpack(take(rows), layout)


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
