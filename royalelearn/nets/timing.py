"""How long a gradient step takes on a device."""

import time

import numpy as np
import torch

from royalelearn import packed
from royalelearn.config.experiment import Experiment
from royalelearn.layout import Layout
from royalelearn.nets.policy import network
from royalelearn.nets.torch_ops import TorchOps, deterministic

__all__ = ["pass_seconds"]

_MOST_ROWS = 512


def pass_seconds(config: Experiment, layout: Layout, device: str) -> float:
    """Of a pass there and back over opening positions. A first pass warms up, and is not timed."""
    ops, net = TorchOps(device), network(config.net, layout, config.obs.frame_stack)
    fresh = net.init(np.random.default_rng(0))
    weights = {name: ops.tensor(value).requires_grad_() for name, value in fresh.items()}
    rows = np.arange(min(int(config.ppo.minibatch_size), _MOST_ROWS))
    frames, plays = [packed.openings(layout, len(rows))] * config.obs.frame_stack, rows[::4]

    def timed() -> float:
        began = time.perf_counter()
        output = net.forward(ops, weights, frames)
        total = output.options.sum() + output.value.sum() + output.place(plays, 0 * plays).sum()
        total.backward()
        ops.array(total)  # waits for a GPU to finish
        return time.perf_counter() - began

    with deterministic(int(config.ppo.threads), device), torch.enable_grad():
        timed()
        return min(timed(), timed())
