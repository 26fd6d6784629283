"""Numpy as we need it, whatever the machine's size and the caller's own settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from sys import modules
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

__all__ = ["one_thread"]


@cache
def _libraries(with_scipy: bool) -> Any:
    """Finding them takes milliseconds. Scipy brings one of its own."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """Matrix products on one thread, since their bits depend on it, and no floating-point traps."""
    with _libraries("scipy.linalg" in modules).limit(limits=1), np.errstate(all="ignore"):
        yield
