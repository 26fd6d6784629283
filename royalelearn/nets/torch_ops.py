"""`Ops` on torch."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from royalelearn.nets.ops import Tensor
from royalelearn.tree import Array

__all__ = ["TorchOps", "deterministic"]


class TorchOps:
    xp: Any = torch

    def __init__(self, device: str = "cpu") -> None:
        self.device = torch.device(device)

    def on_one_thread(self) -> AbstractContextManager[None]:
        return deterministic(1)

    def tensor(self, value: Array | Tensor) -> Tensor:
        if not isinstance(value, Array):
            return value
        # Torch has no read-only tensors, so a leaf of the tree is never shared with one.
        return torch.from_numpy(value if value.flags.writeable else value.copy()).to(self.device)

    def array(self, tensor: Tensor) -> Array:
        return tensor.detach().cpu().numpy()  # type: ignore[no-any-return]

    def floats(self, x: Tensor) -> Tensor:
        return x.float()

    def ints(self, x: Tensor) -> Tensor:
        return x.long()

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), -1)

    def present(self, x: Tensor) -> Array:
        # A graph that is being exported must have one shape for every observation.
        return (
            np.arange(len(x))
            if torch.compiler.is_exporting()
            else np.flatnonzero(self.array(x) != 0)
        )

    def relu(self, x: Tensor) -> Tensor:
        return x.relu()

    def normalise(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], eps=1e-6)

    def take(self, x: Tensor, rows: Array | Tensor) -> Tensor:
        return x.index_select(0, self.tensor(rows).long())

    def sum_into(self, x: Tensor, rows: Array | Tensor, size: int) -> Tensor:
        index = self.tensor(rows).long()
        if torch.compiler.is_exporting():  # ONNX's scatter does not add up repeated rows
            return (torch.arange(size)[:, None] == index).float() @ x
        return x.new_zeros(size, *x.shape[1:]).index_add_(0, index, x)

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(-1)

    def logsumexp(self, x: Tensor) -> Tensor:
        return x.logsumexp(-1)


@contextmanager
def deterministic(threads: int, device: str = "cpu") -> Iterator[None]:
    """Fix what torch's bits depend on, and give the caller's settings back afterwards."""
    before = torch.get_num_threads()
    switch = device != "cpu" and not torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(threads)
    if switch:
        torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        if switch:
            torch.use_deterministic_algorithms(False)
