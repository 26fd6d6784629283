"""Choosing actions on the training process's GPU, so that no worker needs a CUDA context."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np

from royalelearn.batch import Plan
from royalelearn.layout import Obs
from royalelearn.nets.policy import Policy
from royalelearn.rollout.executors.process import call_in_trainer
from royalelearn.tree import Array

__all__ = ["RemotePolicy"]

type _Chosen = tuple[Array, Array, Array]

_trainer = threading.local()
"""In the trainer, the policies of the table that this thread's worker is playing."""


class RemotePolicy:
    """A `Policy` in the trainer. A pass holds one table's rows, padded to all its seats."""

    def __init__(self, name: str, plan: Plan, device: str) -> None:
        self.name, self.seats = name, 2 * len(plan.tables[0])
        call_in_trainer(partial(_load, name, plan, device))

    def choose(self, frames: Sequence[Obs], uniforms: Array, temperature: float = 1.0) -> _Chosen:
        return call_in_trainer(
            partial(_choose, self.name, self.seats, frames, uniforms, temperature)
        )

    def close(self) -> None:
        call_in_trainer(partial(_unload, self.name))


def _load(name: str, plan: Plan, device: str) -> None:
    from royalelearn.nets.torch_ops import TorchOps  # its worker never loads torch

    vars(_trainer)[name] = Policy(plan.actors[name], plan.layout, TorchOps(device), plan.long_waits)


def _unload(name: str) -> None:
    del vars(_trainer)[name]


def _choose(
    name: str, seats: int, frames: Sequence[Obs], uniforms: Array, temperature: float
) -> _Chosen:
    from royalelearn.nets.torch_ops import exact_gpu

    rows = len(uniforms)
    padded = np.arange(seats).clip(max=rows - 1)
    frames = [{key: value[padded] for key, value in obs.items()} for obs in frames]
    with exact_gpu:
        action, log_prob, value = vars(_trainer)[name].choose(frames, uniforms[padded], temperature)
    return action[:rows], log_prob[:rows], value[:rows]
