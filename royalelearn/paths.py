"""Paths as people type them."""

import os
from pathlib import Path

__all__ = ["Where", "expanded"]

type Where = str | os.PathLike[str]


def expanded(where: Where) -> Path:
    """With a leading `~` as the home folder. Windows' shells and Python leave that to us."""
    return Path(os.path.expanduser(where))  # noqa: PTH111 (pathlib's raises on "~draft")
