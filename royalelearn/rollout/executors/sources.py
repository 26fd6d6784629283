"""Carrying the user's own modules to a machine that does not have their files."""

import sys
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile, ZipInfo

from royalelearn.rollout.user_code import user_modules

__all__ = ["archive", "install"]


def archive() -> bytes:
    """A zip of the user's modules, for what a `Parcel` leaves to be imported."""
    return _zipped(tuple((name, id(module.__spec__)) for name, module in user_modules().items()))


@lru_cache(maxsize=1)
def _zipped(modules: tuple[tuple[str, int], ...]) -> bytes:
    buffer = BytesIO()
    with ZipFile(buffer, "w") as zipped:
        for name, _ in modules:
            path, parts = Path(str(sys.modules[name].__file__)), name.split(".")
            if path.is_file():
                inside = [*parts, "__init__"] if path.stem == "__init__" else parts
                zipped.writestr(ZipInfo("/".join(inside) + ".py"), path.read_bytes())
    return buffer.getvalue()


@cache
def install(zipped: bytes) -> TemporaryDirectory[str]:
    """Make an archive's modules importable, for as long as this process lives."""
    folder = TemporaryDirectory(prefix="royalelearn-")
    ZipFile(BytesIO(zipped)).extractall(folder.name)
    sys.path.insert(0, folder.name)
    return folder
