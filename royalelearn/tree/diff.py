"""What differs between two trees, by dotted path."""

from collections.abc import Iterator
from html import escape
from itertools import groupby
from typing import Any, Literal

import numpy as np

from royalelearn.tree import Array, Node, canonical, children, display

__all__ = ["Change", "Diff", "diff"]


class Change(Node, frozen=True, kw_only=True):
    """One difference. An array stands as its dtype and shape, a whole branch as a summary."""

    path: str
    kind: Literal["changed", "added", "removed"]
    old: Any = None
    new: Any = None
    share_changed: float | None = None
    largest_change: float | None = None

    def __str__(self) -> str:
        if self.kind != "changed":
            return f"{self.path}: {self.kind} {self.new if self.kind == 'added' else self.old}"
        if self.share_changed is None:
            return f"{self.path}: {self.old!r} -> {self.new!r}"
        amount = f"{100 * self.share_changed:.3g}% changed, largest {self.largest_change:.3g}"
        return f"{self.path}: {self.new}, {amount}"


class Diff(tuple[Change, ...]):
    """The changes in tree order. Empty exactly when the two digests are equal."""

    def __repr__(self) -> str:
        lines = []
        for part, changes in groupby(self, lambda change: change.path.split(".")[0]):
            lines += [part, *(f"  {change}" for change in changes)]
        return "\n".join(lines) or "no differences"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def diff(a: Any, b: Any) -> Diff:
    """Everything that differs between the trees `a` and `b`."""
    return Diff(_changes(a, b, ""))


def _changes(a: Any, b: Any, path: str) -> Iterator[Change]:
    if a is b:
        return
    old, new = children(a), children(b)
    if old is None or new is None or isinstance(a, tuple) != isinstance(b, tuple):
        if canonical(a)[0] != canonical(b)[0]:
            yield Change(path=path, kind="changed", old=_shown(a), new=_shown(b), **_amount(a, b))
        return
    for name in old | new:
        inner = f"{path}.{name}" if path else name
        if name not in new:
            yield Change(path=inner, kind="removed", old=_shown(old[name]))
        elif name not in old:
            yield Change(path=inner, kind="added", new=_shown(new[name]))
        else:
            yield from _changes(old[name], new[name], inner)


def _shown(value: Any) -> Any:
    return display.text(value) if isinstance(value, Array) or children(value) is not None else value


def _amount(a: Any, b: Any) -> dict[str, float]:
    comparable = isinstance(a, Array) and isinstance(b, Array)
    if not comparable or (a.dtype, a.shape) != (b.dtype, b.shape):
        return {}
    changed = a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")
    with np.errstate(all="ignore"):
        largest = np.abs(a[changed].astype(float) - b[changed]).max()
    return {"share_changed": float(changed.mean()), "largest_change": float(largest)}
