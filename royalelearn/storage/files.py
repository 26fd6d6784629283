"""File operations that survive a kill or a power cut at any point."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from royalelearn.errors import Refusal

__all__ = [
    "PARTIAL",
    "move",
    "partial",
    "pretty",
    "read",
    "replace",
    "sync",
    "write_folder",
    "writing",
]

PARTIAL = ".partial"
MAX_TEXT_BYTES = 64 * 2**20
_RETRY_SECONDS = 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2


def partial(path: Path) -> Path:
    """The name that a file or folder has until it is whole."""
    return path.with_name(path.name + PARTIAL)


def pretty(value: Any) -> bytes:
    """JSON for people to read."""
    return json.dumps(value, indent=2).encode() + b"\n"


def read(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """A stored file's bytes. A link could lead out of its folder, so none is followed."""
    try:
        if path.is_symlink() or not path.is_file():
            raise Refusal(f"{path} is missing, or is not a plain file")
        if path.stat().st_size > limit:
            raise Refusal(f"{path} is larger than the limit of {limit:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}") from error


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk. Windows cannot sync a folder."""
    if path.is_dir() and sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move(source: Path, target: Path) -> None:
    """Rename. Windows denies that for as long as a virus scanner has the file open."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for pause in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            break
        time.sleep(pause)
    else:
        source.replace(target)
    sync(target.parent)


def replace(path: Path, data: bytes) -> None:
    """Give `path` new contents, all at once."""
    try:
        partial(path).write_bytes(data)
        sync(partial(path))
        move(partial(path), path)
    except OSError:
        partial(path).unlink(missing_ok=True)
        raise


def write_folder(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Make `folder` appear whole or not at all. It must not exist yet."""
    draft = partial(folder)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir(parents=True, exist_ok=True)
        for name, data in contents.items():
            (draft / name).write_bytes(data)
            sync(draft / name)
        sync(draft)
        move(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Turn a full disk, or any other failure to write, into a message."""
    try:
        yield
    except OSError as error:
        raise Refusal(
            f"Cannot write to {place}: {error.strerror or error}. What was saved before is intact."
        ) from error
