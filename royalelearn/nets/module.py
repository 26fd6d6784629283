"""A torch module as a network: the residual one, or a user's."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from royalelearn import names
from royalelearn.config.experiment import NetConfig
from royalelearn.errors import refuse_if
from royalelearn.layout import Layout, Obs
from royalelearn.nets.network import Output
from royalelearn.nets.ops import Ops, Tensor
from royalelearn.nets.residual import Residual
from royalelearn.nets.torch_ops import TorchOps, deterministic
from royalelearn.tree import Array

__all__ = ["ModuleNetwork"]

_MAKING = threading.Lock()


class ModuleNetwork:
    """The module is made as `cls(config, layout, frame_stack)` and called on a list of frames.

    It returns option logits [rows, 1 + slots + buttons], tile logits [rows, slots, cells] and
    values [rows]. All its state must be parameters, since only those are in the tree.
    """

    matrices: tuple[str, ...] = ()

    def __init__(self, config: NetConfig, layout: Layout, frame_stack: int) -> None:
        cls: Any = Residual if config.kind == "residual" else names.resolve(config.kind, nn.Module)
        self._make: Callable[[], nn.Module] = lambda: cls(config, layout, frame_stack)
        self.module = self._seeded(0).eval()

    def _seeded(self, seed: int) -> nn.Module:
        # Modules draw their first weights from torch's global generator, so it is put back.
        with _MAKING, torch.random.fork_rng(devices=[]), deterministic(1):
            torch.default_generator.manual_seed(seed)
            return self._make()

    def init(self, rng: np.random.Generator) -> dict[str, Array]:
        weights = dict(self._seeded(int(rng.integers(2**63))).named_parameters())
        refuse_if(
            (
                f"{name} is {value.dtype}"
                for name, value in weights.items()
                if value.dtype != torch.float32
            ),
            "A network's parameters must be float32",
        )
        return {name: value.detach().numpy() for name, value in weights.items()}

    def playing_ops(self) -> Ops:
        return TorchOps()

    def forward(self, ops: Ops, weights: Mapping[str, Tensor], frames: Sequence[Obs]) -> Output:
        tensors = [{key: ops.tensor(value) for key, value in obs.items()} for obs in frames]
        module = self.module.to(next(iter(weights.values())).device).requires_grad_(False)
        if isinstance(module, Residual) and isinstance(ops, TorchOps):
            module.use_bfloat16(ops.bfloat16)
        options, tiles, value = torch.func.functional_call(module, dict(weights), (tensors,))

        def place(rows: Array, slots: Array) -> Tensor:
            return ops.take(tiles.flatten(0, 1), rows * tiles.shape[1] + slots)

        return Output(options, value, place)
