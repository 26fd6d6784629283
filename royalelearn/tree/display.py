"""Short text and expandable HTML for any tree."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
from msgspec import Struct, structs

__all__ = ["children", "html", "text"]

_SHOWN = 50


def children(tree: Any) -> dict[str, Any] | None:
    """The branches by name, or None for a leaf."""
    if isinstance(tree, Struct):
        config = tree.__struct_config__
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        return tag | structs.asdict(tree)
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, tuple | list):
        return {str(index): item for index, item in enumerate(tree)}
    return None


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if (branches := children(value)) is None:
        shown = f"{value:.6g}" if isinstance(value, float) else repr(value)
        return shown if len(shown) <= 70 else f"{shown[:67]}..."
    if len(branches) <= 8 and all(children(item) is None for item in branches.values()):
        shown = text(value)
        if len(shown) <= 100:
            return shown
    return f"{type(value).__name__}(...)" if isinstance(value, Struct) else f"<{len(value)} items>"


def text(value: Any) -> str:
    """One level of a tree; deeper ones are summed up."""
    if (branches := children(value)) is None:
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
    if not (branches := children(value)):
        return f"<div>{title}</div>"
    inner = [html(item, str(name)) for name, item in list(branches.items())[:_SHOWN]]
    if len(branches) > _SHOWN:
        inner.append(f"<div>and {len(branches) - _SHOWN} more</div>")
    body = f'<div style="margin-left:1.5em">{"".join(inner)}</div>'
    return f"<details{'' if label else ' open'}><summary>{title}</summary>{body}</details>"
