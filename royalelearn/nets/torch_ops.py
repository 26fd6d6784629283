"""`Ops` on torch."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from royalelearn.nets.blas import one_thread
from royalelearn.nets.ops import NumpyOps, Ops, Tensor
from royalelearn.tree import Array

__all__ = ["TorchOps", "deterministic", "exact_gpu", "has_bfloat16"]


class TorchOps:
    """`Ops` on one torch device."""

    xp: Any = torch

    def __init__(self, device: str = "cpu", bfloat16: bool = False) -> None:
        self.device, self.bfloat16 = torch.device(device), bfloat16
        self._constants: dict[int, tuple[Array, Tensor]] = {}

    @property
    def reading(self) -> Ops:
        """Numpy on the host, so that only the entities that there are travel to a GPU."""
        return self if torch.compiler.is_exporting() else NumpyOps()

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        with one_thread(), deterministic(1):
            yield

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        """Without bfloat16, as battles are played."""
        before, self.bfloat16 = self.bfloat16, False
        try:
            yield
        finally:
            self.bfloat16 = before

    def tensor(self, value: Array | Tensor) -> Tensor:
        if not isinstance(value, Array):
            return value
        # Torch has no read-only tensors, so a leaf of the tree is never shared with one.
        host = torch.from_numpy(value if value.flags.writeable else value.copy())
        return host.to(self.device, non_blocking=True)

    def constant(self, value: Array) -> Tensor:
        if id(value) not in self._constants:  # the array is kept too, or its id could be reused
            self._constants[id(value)] = value, self.tensor(value)
        return self._constants[id(value)][1]

    def array(self, tensor: Tensor) -> Array:
        return tensor.detach().cpu().numpy()  # type: ignore[no-any-return]

    def floats(self, x: Tensor) -> Tensor:
        return x.float()

    def ints(self, x: Tensor) -> Tensor:
        return x.long()

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), -1)

    def present(self, x: Tensor) -> Array:
        return np.arange(len(x))  # listing every place gives an exported graph one shape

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


class _Pinned:
    """Holds settings of the whole process at our values, for as long as any thread is inside."""

    def __init__(self, pin: Callable[[ExitStack], None]) -> None:
        self._pin, self._lock, self._inside, self._undo = pin, threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._pin(self._undo)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


def _pin_attribute(undo: ExitStack, owner: object, name: str, value: object) -> None:
    if (before := getattr(owner, name)) != value:
        setattr(owner, name, value)
        undo.callback(setattr, owner, name, before)


@_Pinned
def _plain_cpu(undo: ExitStack) -> None:
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    undo.enter_context(torch.autograd.set_detect_anomaly(False))
    mkldnn: Any = torch.backends.mkldnn
    _pin_attribute(undo, mkldnn, "enabled", True)
    for operation in (mkldnn.matmul, mkldnn.conv):
        _pin_attribute(undo, operation, "fp32_precision", "ieee")


@_Pinned
def exact_gpu(undo: ExitStack) -> None:
    """Repeatable kernels, and float32 that is float32: TF32's rounding would trip `first_ratio`."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True)
    cudnn: Any = torch.backends.cudnn
    _pin_attribute(undo, cudnn, "benchmark", False)
    for operation in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
        _pin_attribute(undo, operation, "fp32_precision", "ieee")


@contextmanager
def deterministic(threads: int, device: str = "cpu") -> Iterator[None]:
    """Fix what torch's results depend on, and give the caller's settings back afterwards."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        undo.enter_context(_plain_cpu)
        undo.enter_context(torch.inference_mode(False))
        if device != "cpu":
            undo.enter_context(exact_gpu)
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            undo.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        if sys.float_info.min / 2 == 0:  # torch cannot be asked whether it flushes denormals
            undo.callback(torch.set_flush_denormal, True)
            torch.set_flush_denormal(False)
        yield


def has_bfloat16(device: str) -> bool:
    """Whether this is a GPU that computes in it. Older ones only emulate it, slowly."""
    return device.startswith("cuda") and torch.cuda.get_device_capability(device) >= (8, 0)
