"""Where tables are played. An executor changes when a result arrives, and never what it is."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

__all__ = ["Executor", "Inline"]


class Executor(Protocol):
    """What `Code(executor=...)` takes."""

    failures: int
    """How often workers have been lost."""

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        """`function` of every item, in the items' order. Overlap needs it to return at once."""


class Inline:
    """In this process, one table after another, as their results are asked for."""

    failures = 0

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
        return map(function, items)
