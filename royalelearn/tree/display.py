"""Short text and expandable HTML for any tree."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
from msgspec import Struct, structs

__all__ = ["html", "text"]

_SHOWN = 50


def _branches(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Struct):
        return structs.asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    return dict(enumerate(value)) if isinstance(value, tuple | list) else None


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if (branches := _branches(value)) is None:
        shown = f"{value:.6g}" if isinstance(value, float) else repr(value)
        return shown if len(shown) <= 70 else f"{shown[:67]}..."
    if len(branches) <= 8 and all(_branches(item) is None for item in branches.values()):
        shown = text(value)
        if len(shown) <= 100:
            return shown
    return f"{type(value).__name__}(...)" if isinstance(value, Struct) else f"<{len(value)} items>"


def text(value: Any) -> str:
    """One level of a tree; deeper ones are summed up."""
    if (branches := _branches(value)) is None:
        return _brief(value)
    if isinstance(value, Struct):
        fields = ", ".join(f"{name}={_brief(item)}" for name, item in branches.items())
        return f"{type(value).__name__}({fields})"
    keyed = isinstance(value, Mapping)
    shown = list(branches.items())[:_SHOWN]
    items = [f"{key!r}: {_brief(item)}" if keyed else _brief(item) for key, item in shown]
    listed = ", ".join(items + ["..."] * (len(branches) > _SHOWN))
    return f"{{{listed}}}" if keyed else f"[{listed}]"


def html(value: Any, label: str = "") -> str:
    """The whole tree as nested `<details>`, open at the top."""
    title = f"<b>{escape(label)}</b> <code>{escape(_brief(value))}</code>"
    if not (branches := _branches(value)):
        return f"<div>{title}</div>"
    inner = [html(item, str(name)) for name, item in list(branches.items())[:_SHOWN]]
    if len(branches) > _SHOWN:
        inner.append(f"<div>and {len(branches) - _SHOWN} more</div>")
    body = f'<div style="margin-left:1.5em">{"".join(inner)}</div>'
    return f"<details{'' if label else ' open'}><summary>{title}</summary>{body}</details>"
