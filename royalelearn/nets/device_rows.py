"""Packed observations that go to a device once, and are unpacked there."""

from collections.abc import Callable

import numpy as np
import torch

from royalelearn.layout import MASK, Layout, Obs
from royalelearn.nets.ops import Tensor
from royalelearn.nets.torch_ops import TorchOps
from royalelearn.packed import Packed
from royalelearn.tree import Array

__all__ = ["observer"]


def observer(ops: TorchOps, packed: Packed, layout: Layout) -> Callable[[Array], Obs]:
    """`packed.observer` in tensors. No shape depends on a value, so the host never waits."""
    shifts = ops.tensor(np.arange(8, dtype=np.uint8)[::-1].copy())

    def bits(table: Tensor, rows: Tensor, size: int) -> Tensor:
        return (table[rows][:, :, None] >> shifts & 1).flatten(1)[:, :size]

    def uploaded(key: str) -> Callable[[Tensor], Tensor]:
        column, usual = packed.columns[key], layout.usual[key]
        # The usual entries come first, so that one gather finds an entry of either kind. Values
        # travel as signed integers of their size, which every device can index.
        values = np.concatenate([usual.ravel(), column.values]).view(f"i{usual.itemsize}")
        before = usual.size - 1 + np.cumsum(column.counts) - column.counts
        parts = column.where, values, before, np.arange(usual.size)
        where, pool, start, own_place = map(ops.tensor, parts)
        dtype = torch.from_numpy(usual.ravel()[:1].copy()).dtype

        def expand(rows: Tensor) -> Tensor:
            departs = bits(where, rows, usual.size)
            places = torch.where(departs > 0, start[rows][:, None] + departs.cumsum(1), own_place)
            return pool[places].view(dtype).reshape(-1, *usual.shape)

        return expand

    masks, columns = ops.tensor(packed.masks), {key: uploaded(key) for key in layout.usual}

    def observe(at: Array) -> Obs:
        rows = ops.tensor(at)
        mask = bits(masks, rows, layout.actions.size).to(torch.int8)
        return {key: expand(rows) for key, expand in columns.items()} | {MASK: mask}

    return observe
