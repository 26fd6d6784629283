"""How many rows a network can learn from at once in a given memory."""

import numpy as np
import torch

from royalelearn import packed
from royalelearn.config.experiment import NetConfig
from royalelearn.layout import Layout
from royalelearn.nets.policy import network
from royalelearn.nets.torch_ops import TorchOps

__all__ = ["rows_within"]

_HEADROOM = 4
"""Gradients of activations, workspaces and the allocator's slack come on top of what is kept."""


def rows_within(memory: float, config: NetConfig, layout: Layout, frame_stack: int) -> int:
    """A power of two, from what autograd keeps of a pass that has shapes and no data."""
    ops, net = TorchOps("meta"), network(config, layout, frame_stack)
    fresh = net.init(np.random.default_rng(0))
    weights = {name: ops.tensor(value).requires_grad_() for name, value in fresh.items()}

    def kept(rows: int) -> int:
        saved: list[torch.Tensor] = []
        frames, every = [packed.openings(layout, rows)] * frame_stack, np.arange(rows)
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: saved[0]):
            net.forward(ops, weights, frames).place(every, 0 * every)
        return sum(tensor.nbytes for tensor in saved)

    rows = int(memory / _HEADROOM / (kept(3) - kept(2)))
    return 1 << max(0, rows.bit_length() - 1)
