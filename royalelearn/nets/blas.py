"""Numpy's matrix products on one thread, so that their bits do not depend on the machine's size."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from sys import modules
from typing import Any

from threadpoolctl import ThreadpoolController

__all__ = ["one_thread"]


@cache
def _libraries(with_scipy: bool) -> Any:
    """Finding them takes milliseconds. Scipy brings one of its own."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    with _libraries("scipy.optimize" in modules).limit(limits=1):
        yield
