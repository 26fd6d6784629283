"""Shared by `properties/` and `tests/`."""

import shutil
import sys

import pytest
from hypothesis import HealthCheck, settings

from royalelearn.cli import main
from royalelearn.rollout.collect import close_workers
from tests.support import run_new

_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=50, derandomize=True, **_COMMON)
settings.register_profile("deep", max_examples=1000, derandomize=False, **_COMMON)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_live_viewer(monkeypatch):
    monkeypatch.delenv("ROYALEVISER", raising=False)
    monkeypatch.delenv("ROYALELEARN_COMMAND", raising=False)


@pytest.fixture(autouse=True, scope="module")
def no_workers_left():
    yield
    close_workers()


@pytest.fixture
def invoke(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in an empty folder, and return all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def invoke(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["royalelearn", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = "".join(capsys.readouterr())
        assert stopped.value.code == code, printed
        return printed

    return invoke


@pytest.fixture(scope="session")
def pristine_run(tmp_path_factory):
    """Twelve smoke iterations, with a checkpoint after every third."""
    path = tmp_path_factory.mktemp("pristine") / "run"
    run_new(path, 12, {"checkpoint.every_env_steps": 720})
    return path


@pytest.fixture
def run(pristine_run, tmp_path):
    """A copy of it to do anything with."""
    return shutil.copytree(pristine_run, tmp_path / "copy")
