"""The few array operations that numpy and torch spell differently.

The default network is written once against `Ops`. Workers and bots run it on numpy, which starts
at once and is quicker on small batches; the update runs it on torch for the gradient.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from royalelearn.nets.blas import one_thread
from royalelearn.tree import Array

__all__ = ["NumpyOps", "Ops", "Tensor"]

type Tensor = Any
"""A numpy array or a torch tensor, whichever the `Ops` in use works on."""


class Ops(Protocol):
    """Where an axis matters, it is the first for picking rows and otherwise the last."""

    xp: Any
    """numpy or torch, for the functions that both spell alike."""

    @property
    def reading(self) -> "Ops":
        """What observations are read into a scene with. That needs no weights and no gradient."""

    def on_one_thread(self) -> AbstractContextManager[None]:
        """Bits depend on the thread count, and battles are played on one."""

    def tensor(self, value: Array | Tensor) -> Tensor: ...

    def constant(self, value: Array) -> Tensor:
        """`tensor` of an array that never changes, which goes to a GPU only once."""

    def array(self, tensor: Tensor) -> Array: ...

    def floats(self, x: Tensor) -> Tensor: ...

    def ints(self, x: Tensor) -> Tensor: ...

    def join(self, parts: Sequence[Tensor]) -> Tensor: ...

    def present(self, x: Tensor) -> Array:
        """The places of a vector that may be other than 0."""

    def take(self, x: Tensor, rows: Array | Tensor) -> Tensor: ...

    def sum_into(self, x: Tensor, rows: Array | Tensor, size: int) -> Tensor:
        """`out[rows[i]] += x[i]`, starting from `size` rows of zeros."""

    def relu(self, x: Tensor) -> Tensor: ...

    def normalise(self, x: Tensor) -> Tensor:
        """Scale to a root mean square of 1."""

    def log_softmax(self, x: Tensor) -> Tensor: ...

    def logsumexp(self, x: Tensor) -> Tensor: ...


class NumpyOps:
    """`Ops` on numpy."""

    xp: Any = np

    @property
    def reading(self) -> "NumpyOps":
        return self

    def on_one_thread(self) -> AbstractContextManager[None]:
        return one_thread()

    def tensor(self, value: Array | Tensor) -> Tensor:
        return value

    def constant(self, value: Array) -> Tensor:
        return value

    def array(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def floats(self, x: Tensor) -> Tensor:
        return x.astype(np.float32)

    def ints(self, x: Tensor) -> Tensor:
        return x.astype(np.int64)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return np.concatenate(parts, axis=-1)

    def present(self, x: Tensor) -> Array:
        return np.flatnonzero(x != 0)

    def take(self, x: Tensor, rows: Array | Tensor) -> Tensor:
        return x.take(rows, axis=0)

    def sum_into(self, x: Tensor, rows: Array | Tensor, size: int) -> Tensor:
        # Quadratic, but a table is small, and there one product beats `np.add.at` many times over.
        sorter = np.zeros((size, len(x)), x.dtype)
        sorter[rows, np.arange(len(x))] = 1
        return sorter @ x

    def relu(self, x: Tensor) -> Tensor:
        return np.maximum(x, np.zeros(x.shape, x.dtype))  # against a scalar it is not vectorised

    def normalise(self, x: Tensor) -> Tensor:
        return x / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + 1e-6)

    def log_softmax(self, x: Tensor) -> Tensor:
        shifted = x - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def logsumexp(self, x: Tensor) -> Tensor:
        return np.logaddexp.reduce(x, axis=-1)
