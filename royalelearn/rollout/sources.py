"""Carrying the user's own modules to a machine that does not have their files."""

import importlib
import site
import sys
import sysconfig
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile, ZipInfo

from royalelearn.batch import SCRIPTED, Plan

__all__ = ["archive", "install"]

_INSTALLED_THERE = ("__main__", "__mp_main__", "royalelearn", "royalegym", "royalesim")


def archive(plan: Plan) -> bytes:
    """A zip of each module that this process has imported from outside its environment."""
    players = {name for table in plan.tables for battle in table for name in battle.players}
    scripts = [name.removeprefix(SCRIPTED) for name in players if name.startswith(SCRIPTED)]
    kinds = [actor.net.kind for actor in plan.actors.values()]
    for name in (*plan.env.code_names, *scripts, *kinds):
        if ":" in name and not name.startswith("<"):
            importlib.import_module(name.partition(":")[0])
    return _zipped(len(sys.modules))


@lru_cache(maxsize=1)
def _zipped(_modules: int) -> bytes:
    environment = (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
    buffer = BytesIO()
    with ZipFile(buffer, "w") as zipped:
        for name, module in sorted(sys.modules.copy().items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or file.startswith(environment):
                continue
            path, parts = Path(file), name.split(".")
            if path.suffix == ".py" and path.is_file() and parts[0] not in _INSTALLED_THERE:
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
