"""Commands that we print for users to run."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

from royalelearn.config import settings
from royalelearn.config.runtime import Config, Runtime
from royalelearn.run import trust
from royalelearn.state import State

__all__ = ["line", "resume"]


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./\\:=-]+", word):
        return word
    # Double quotes suit both shells, but PowerShell expands these inside them, and cmd does "%".
    return "'" + word.replace("'", "''") + "'" if re.search('[$`"%]', word) else f'"{word}"'


def line(*words: object) -> str:
    """A command of ours, in the form that this process was started by."""
    program = os.environ.get("ROYALELEARN_COMMAND", "royalelearn")
    return " ".join([program, *(_quoted(str(word)) for word in words)])


def resume(run: Path, state: State, runtime: Runtime, *more: str) -> str:
    """The command that continues a run, with all that the run's files cannot vouch for."""
    words = ["resume", "--run", str(run)]
    words += [word for module in trust.modules(state) for word in ("--import", module)]
    words += [word for file in state.config.named_files for word in ("--file", file.path)]
    now, usual = settings(Config(runtime=runtime)), settings(Config())
    for key in trust.OUTWARD_KEYS:
        if now[key] != usual[key]:
            words += ["--set", f"{key}={json.dumps(now[key])}"]
    if 0 < runtime.timestep_limit <= state.counters.timesteps:
        words += ["--set", "timestep_limit=0"]
    return line(*words, *more)
