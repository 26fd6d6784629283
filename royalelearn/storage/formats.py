"""The stored form of any tree: its JSON, its arrays, and a manifest that vouches for both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
import safetensors.numpy

from royalelearn import tree
from royalelearn.errors import Refusal
from royalelearn.storage import files
from royalelearn.storage.migrations import FORMAT, MIGRATIONS

__all__ = ["ARRAYS", "MANIFEST", "TREE", "Damaged", "contents", "manifest", "read", "verify"]

MANIFEST, TREE, ARRAYS = "manifest.json", "tree.json", "arrays.safetensors"
_LIMITS = {TREE: files.MAX_TEXT_BYTES, ARRAYS: 16 * 2**30}
_SIGNATURE = "manifest_sha256"

type Kind = Literal["checkpoint", "bot"]


class Damaged(Refusal):
    """A stored file is not as it was written."""


def _signed(fields: Mapping[str, Any]) -> bytes:
    """The manifest ends with the hash of the rest of itself, so it too cannot change unnoticed."""
    return files.pretty({**fields, _SIGNATURE: tree.sha256(files.pretty(fields))})


def contents(value: Any, kind: Kind, fields: Mapping[str, Any]) -> dict[str, bytes]:
    """The files of a folder that holds `value`, with `fields` added to its manifest."""
    text, arrays = tree.canonical(value)
    stored = {TREE: text, ARRAYS: safetensors.numpy.save(arrays)}
    hashes = {name: tree.sha256(data) for name, data in stored.items()}
    head = {"format_version": FORMAT, "kind": kind, **fields, "state_digest": hashes[TREE]}
    return stored | {MANIFEST: _signed(head | {"files": hashes})}


def manifest(folder: Path) -> dict[str, Any]:
    """A folder's manifest, checked against its own hash."""
    path = folder / MANIFEST
    try:
        data = files.read(path, 4 * 2**20).replace(b"\r\n", b"\n")  # git does that on Windows
        fields = msgspec.json.decode(data, type=dict[str, Any])
        tree.restore(fields, {})  # for its limit on nesting
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{path} cannot be read: {error}") from None
    version = fields.get("format_version")
    if type(version) is not int or version not in [*MIGRATIONS, FORMAT]:
        raise Damaged(
            f"{path} has format_version {str(version)[:20]}, and this royalelearn reads up to "
            f"{FORMAT}. If a newer one wrote it, upgrade."
        )
    fields.pop(_SIGNATURE, None)
    if _signed(fields) != data:
        raise Damaged(f"{path} is not as it was written")
    return fields


def verify(folder: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest and the other files, each checked against it."""
    fields = manifest(folder)
    hashes = fields.get("files")
    # Only these names are ever opened, so no manifest can point outside its folder.
    if not isinstance(hashes, dict) or set(hashes) != set(_LIMITS):
        raise Damaged(f"{folder / MANIFEST} must list {TREE} and {ARRAYS}, and nothing else")
    stored = {}
    for name, limit in _LIMITS.items():
        try:
            stored[name] = files.read(folder / name, limit)
        except Refusal as error:
            raise Damaged(str(error)) from None
        if tree.sha256(stored[name]) != hashes[name]:
            raise Damaged(f"{folder / name} does not match the manifest")
    if fields.get("state_digest") != hashes[TREE]:
        raise Damaged(f"{folder / MANIFEST} gives a state_digest that is not {TREE}'s")
    return fields, stored


def read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest, and the tree as dicts and lists: verified as stored, and then migrated."""
    fields, stored = verify(folder)
    try:
        arrays = safetensors.numpy.load(stored[ARRAYS])
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise Damaged(f"{folder / ARRAYS} cannot be read: {error}") from None
    try:
        plain = tree.restore(msgspec.json.decode(stored[TREE], type=dict[str, Any]), arrays)
        if not isinstance(plain, dict):
            raise ValueError("it holds no tree")
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{folder / TREE} cannot be read: {error}") from None
    try:
        for version in range(fields["format_version"], FORMAT):
            MIGRATIONS[version].apply(plain)
    except (LookupError, TypeError, AttributeError) as error:
        raise Damaged(f"{folder / TREE} is not a tree of format {version}: {error!r}") from None
    return fields, plain
