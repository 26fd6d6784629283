"""A torch module as a network: the residual one, or a user's."""

import threading
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from royalelearn import names, packed
from royalelearn.config.experiment import NetConfig
from royalelearn.errors import Refusal, refuse_if
from royalelearn.layout import Layout, Obs
from royalelearn.nets.network import Output
from royalelearn.nets.ops import Ops, Tensor
from royalelearn.nets.residual import Residual
from royalelearn.nets.torch_ops import TorchOps, deterministic
from royalelearn.tree import Array

__all__ = ["ModuleNetwork"]

_MAKING = threading.Lock()


class ModuleNetwork:
    """The module is made as `cls(config, layout, frame_stack, **args)`, and called on frames.

    It returns option logits [rows, 1 + slots + buttons], tile logits [rows, slots, cells], values
    [rows] and, if it likes, a dict of other outputs for a loss. All its state must be parameters,
    since only those are in the tree.
    """

    matrices: tuple[str, ...] = ()

    def __init__(self, config: NetConfig, layout: Layout, frame_stack: int) -> None:
        cls: Any = Residual if config.kind == "residual" else names.resolve(config.kind, nn.Module)
        self._make: Callable[[], nn.Module] = lambda: cls(
            config, layout, frame_stack, **config.args
        )
        self.kind, self.layout, self.frame_stack = config.kind, layout, frame_stack

    @cached_property
    def module(self) -> nn.Module:
        return self._seeded(0).eval()

    @property
    def frozen(self) -> Collection[str]:
        return {name for name, value in self.module.named_parameters() if not value.requires_grad}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        # A user's module may need real values to build itself, and its code is trusted.
        module = self._seeded(0, "meta") if self.kind == "residual" else self.module
        return {name: tuple(value.shape) for name, value in module.named_parameters()}

    def _seeded(self, seed: int, device: str = "cpu") -> nn.Module:
        # Modules draw their first weights from torch's global generator, so it is put back.
        with _MAKING, torch.random.fork_rng(devices=[]), deterministic(1):
            torch.default_generator.manual_seed(seed)
            with torch.device(device):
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
        self._try_out()
        return {name: value.detach().numpy() for name, value in weights.items()}

    def _try_out(self, rows: int = 3) -> None:
        actions, frame = self.layout.actions, packed.openings(self.layout, rows)
        frames = self._inputs(TorchOps(), [frame] * self.frame_stack)
        try:
            with deterministic(1):
                outputs = self.module(frames)
        except Exception as error:
            trace = traceback.format_exc()
            raise Refusal(f"{self.kind} fails on an observation:\n\n{trace}") from error
        wanted = {
            "option logits": [rows, 1 + actions.slots + actions.buttons],
            "tile logits": [rows, actions.slots, actions.cells],
            "values": [rows],
        }
        if not isinstance(outputs, tuple | list) or len(outputs) not in (3, 4):
            raise Refusal(f"{self.kind} must return {', '.join(wanted)}, in that order.")
        found = (list(getattr(output, "shape", ())) for output in outputs[:3])
        refuse_if(
            (
                f"its {name} are {shape}, and should be {right}"
                for (name, right), shape in zip(wanted.items(), found, strict=True)
                if shape != right
            ),
            f"For {rows} rows, {self.kind} returns the wrong shapes",
        )

    def _inputs(self, ops: Ops, frames: Sequence[Obs]) -> Sequence[Obs]:
        if self.kind == "residual":
            return frames
        return [{key: ops.tensor(value) for key, value in obs.items()} for obs in frames]

    def playing_ops(self) -> Ops:
        return TorchOps()

    def forward(self, ops: Ops, weights: Mapping[str, Tensor], frames: Sequence[Obs]) -> Output:
        module = self.module.to(next(iter(weights.values())).device)
        if isinstance(module, Residual) and isinstance(ops, TorchOps):
            module.use_bfloat16(ops.bfloat16)
        options, tiles, value, *extra = torch.func.functional_call(
            module, dict(weights), (self._inputs(ops, frames),)
        )

        def place(rows: Array, slots: Array) -> Tensor:
            return ops.take(tiles.flatten(0, 1), rows * tiles.shape[1] + slots)

        return Output(options, value, place, lambda: dict(*extra))
