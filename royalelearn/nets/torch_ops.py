"""`Ops` on torch."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from royalelearn.nets.ops import Tensor
from royalelearn.tree import Array

__all__ = ["TorchOps", "deterministic", "exact_card", "has_bfloat16"]


class TorchOps:
    xp: Any = torch

    def __init__(self, device: str = "cpu", bfloat16: bool = False) -> None:
        self.device, self.bfloat16 = torch.device(device), bfloat16

    def on_one_thread(self) -> AbstractContextManager[None]:
        return deterministic(1)

    def tensor(self, value: Array | Tensor) -> Tensor:
        if not isinstance(value, Array):
            return value
        # Torch has no read-only tensors, so a leaf of the tree is never shared with one.
        host = torch.from_numpy(value if value.flags.writeable else value.copy())
        return host.to(self.device, non_blocking=True)

    def array(self, tensor: Tensor) -> Array:
        return tensor.detach().cpu().numpy()  # type: ignore[no-any-return]

    def floats(self, x: Tensor) -> Tensor:
        return x.float()

    def ints(self, x: Tensor) -> Tensor:
        return x.long()

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), -1)

    def present(self, x: Tensor) -> Array:
        # An exported graph has one shape for every observation, and a card is not waited for.
        if torch.compiler.is_exporting() or self.device.type != "cpu":
            return np.arange(len(x))
        return np.flatnonzero(self.array(x) != 0)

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


class _ExactCard:
    """Repeatable kernels, and float32 that is float32, for as long as any thread is inside."""

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.Lock(), 0, (False, False)

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                self._before = self._switch(deterministic=True, tf32=False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._switch(*self._before)

    @staticmethod
    def _switch(deterministic: bool, tf32: bool) -> tuple[bool, bool]:
        before = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.allow_tf32
        torch.use_deterministic_algorithms(deterministic)
        torch.backends.cudnn.allow_tf32 = tf32  # its rounding alone would trip `first_ratio`
        return before


exact_card = _ExactCard()


@contextmanager
def deterministic(threads: int, device: str = "cpu") -> Iterator[None]:
    """Fix what torch's bits depend on, and give the caller's settings back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with nullcontext() if device == "cpu" else exact_card:
            yield
    finally:
        torch.set_num_threads(before)


def has_bfloat16(device: str) -> bool:
    """Whether this is a card that computes in it. Older ones only emulate it, slowly."""
    return device.startswith("cuda") and torch.cuda.get_device_capability(device) >= (8, 0)
