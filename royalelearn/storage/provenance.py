"""What a run was computed with: the platform, and any code that is not committed."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib import util
from pathlib import Path

from msgspec import Struct

from royalelearn.rollout import machine
from royalelearn.tree import sha256

__all__ = ["Origin", "newly_dirty", "this_platform", "uncommitted"]


class Origin(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Goes into each manifest, so that a checkpoint on its own still knows it."""

    platform: dict[str, str] = {}
    uncommitted: dict[str, dict[str, str]] = {}
    """For each module, the hash of each of its files that differs from git's last commit."""
    platform_changed: bool = False
    drifted: bool = False


def this_platform(device: str) -> dict[str, str]:
    """All that may change the bits of a result, though not its meaning."""
    return {
        **machine.versions(),
        "system": platform.system(),
        "processor": machine.processor(),
        "device": device.partition(":")[0],
    }


def _home(module: str) -> tuple[Path, bool] | None:
    """The folder of a module that is not installed for good, and whether it is a package's own."""
    top = module.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__file__", None)
    spec = None if top in sys.modules else util.find_spec(top)
    origin = loaded or (spec and spec.has_location and spec.origin)
    if not origin or {"site-packages", "dist-packages"} & set(Path(origin).parts):
        return None
    return Path(origin).resolve().parent, Path(origin).name == "__init__.py"


def _git(folder: Path, *arguments: str) -> list[str]:
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments, "--", "*.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return [] if done.returncode else list(filter(None, map(os.fsdecode, done.stdout.split(b"\0"))))


def uncommitted(modules: Iterable[str]) -> dict[str, dict[str, str]]:
    """`Origin.uncommitted` for our code, royalegym's and these. Without git it is empty."""
    found = {}
    for module in ("royalelearn", "royalegym", *modules):
        if shutil.which("git") and (home := _home(module)):
            folder, _ = home
            names = _git(folder, "diff", "HEAD", "--no-ext-diff", "--name-only", "--relative", "-z")
            names += _git(folder, "ls-files", "--others", "--exclude-standard", "-z")
            found[module] = {
                n: sha256((folder / n).read_bytes()) for n in names if (folder / n).is_file()
            }
    return {module: hashes for module, hashes in found.items() if hashes}


def newly_dirty(now: Origin, then: Origin) -> list[str]:
    """Files that the run executes, with uncommitted changes that they did not have then."""
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    loaded = (
        {Path(file).resolve() for file in files if isinstance(file, str)}
        if now.uncommitted
        else set()
    )
    return [
        str(home[0] / name)
        for module, hashes in now.uncommitted.items()
        if (home := _home(module))
        for name, hashed in hashes.items()
        if then.uncommitted.get(module, {}).get(name) != hashed
        and (home[1] or home[0] / name in loaded or name == f"{module}.py")
    ]
