"""Writing where the user says. Only our own file is replaced, and no other run's bot is lost."""

import re
import shutil
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from royalelearn.errors import Refusal
from royalelearn.storage import files, folders, formats
from royalelearn.tree import sha256

__all__ = ["ONNX", "check_page", "check_tree", "write_page", "write_tree"]

ONNX = "bot.onnx"

_MARK = re.compile(rb"\n<!-- royalelearn (\w{64}) ?(\w{64})? -->\n\Z")
"""Ends each page of ours, with the hash of the rest and that of the trace beside it."""
_REPORT_OF_1_0 = b"<title>royalelearn report</title>"
_LARGEST_PAGE = 2**30
_LITTER = re.compile(
    r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory|\.ipynb_checkpoints|Icon\r", re.I
)
"""What file browsers leave in any folder that they show."""


def check_page(page: Path, with_trace: bool = False) -> None:
    """Refuse unless `page`, and the trace beside it, are absent or as we wrote them."""
    if page.is_dir() or page.suffix == ".msgpack":
        raise Refusal(f"{page} cannot be a page. Name a file like battle.html with --out.")
    text = files.read(page, _LARGEST_PAGE) if page.exists() or page.is_symlink() else None
    mark = _MARK.search(text or b"", max(0, len(text or b"") - 200))
    if text is not None:
        is_ours = sha256(text[: mark.start()]) == mark[1].decode() if mark else False
        if not is_ours and (mark or _REPORT_OF_1_0 not in text[:200]):
            raise _not_ours(page)
    trace = page.with_suffix(".msgpack")
    if with_trace and trace.exists():
        known = (mark and mark[2]) or b""
        if sha256(files.read(trace, _LARGEST_PAGE)) != known.decode():
            raise _not_ours(trace)


def _not_ours(path: Path) -> Refusal:
    return Refusal(
        f"{path} would be replaced, and it is not as royalelearn wrote it. Give another --out, or "
        "move that file."
    )


def write_page(page: Path, html: bytes, trace: bytes | None = None) -> None:
    """Write a page, and a battle's trace beside it, each all at once."""
    check_page(page, trace is not None)
    hashes = " ".join(sha256(data) for data in (html, trace) if data is not None)
    with files.writing(page):
        page.parent.mkdir(parents=True, exist_ok=True)
        if trace is not None:
            files.replace(page.with_suffix(".msgpack"), trace)
        files.replace(page, html + f"\n<!-- royalelearn {hashes} -->\n".encode())


def check_tree(folder: Path, kind: str) -> dict[str, Any] | None:
    """Refuse unless `folder` is new, empty or ours of this kind, and give any manifest there."""
    folder = folder.resolve()
    folders.refuse_foreign(folder)
    if folder.parent.name in folders.ARCHIVES and folders.is_run(folder.parent.parent):
        raise Refusal(f"{folder} is inside a run's own {folder.parent.name}. Name another folder.")
    with files.writing(folder):
        names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if not (present := {name for name in names if not _LITTER.fullmatch(name)}):
        return None
    others = present - {formats.MANIFEST, formats.TREE, formats.ARRAYS, ONNX}
    manifest = {} if others or formats.MANIFEST not in present else formats.manifest(folder)
    if manifest.get("kind") != kind:
        example = f", such as {min(others)}" if others else ""
        raise Refusal(f"{folder} holds something other than a {kind}{example}. Name a new folder.")
    return manifest


def write_tree(
    folder: Path, kind: str, stored: Mapping[str, bytes], follows: Callable[[dict[str, Any]], bool]
) -> Path | None:
    """Write a checkpoint or bot, and return where the one that was there has been moved, if it was.

    That one is replaced only if `follows(its manifest)`: the new one is a later one of its run.
    """
    folder, manifest = folder.resolve(), check_tree(folder, kind)
    with files.writing(folder):
        litter = [path.name for path in folder.glob("*") if _LITTER.fullmatch(path.name)]
        keeps = manifest is not None and (
            _has_other_onnx(folder, manifest) or not follows(manifest)
        )
        new, old = (
            files.partial(folder.with_name(f"{folder.name}.{age}")) for age in ("new", "old")
        )
        if keeps:
            asides = (folder.with_name(f"{folder.name}-earlier-{n}") for n in count(1))
            old = next(path for path in asides if not path.exists())
        elif folder.exists():
            shutil.rmtree(old, ignore_errors=True)
        shutil.rmtree(new, ignore_errors=True)
        files.write_folder(new, stored)
        _swap(folder, new, old)
        for name in litter:
            files.move(old / name, folder / name)
        if not keeps:
            shutil.rmtree(old, ignore_errors=True)
    return old if keeps else None


def _has_other_onnx(folder: Path, manifest: Mapping[str, Any]) -> bool:
    return (folder / ONNX).exists() and sha256((folder / ONNX).read_bytes()) != manifest.get("onnx")


def _swap(folder: Path, new: Path, old: Path) -> None:
    if folder.exists():
        files.move(folder, old)
    try:
        files.move(new, folder)
    except OSError:
        if old.exists() and not folder.exists():
            files.move(old, folder)
        raise
