"""Ways on, in the words of whoever called: a flag for a command, and a keyword in Python."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

__all__ = ["caller", "command", "install", "option", "setting", "setting_words", "speaking_to"]

type Caller = Literal["command", "learner", "python"]

caller: ContextVar[Caller] = ContextVar("caller", default="python")

_LAUNCHER = "ROYALELEARN_COMMAND"
"""`run.py` puts the words that started it in this variable."""


@contextmanager
def speaking_to(who: Caller) -> Iterator[None]:
    """Word all advice in this block for `who`."""
    token = caller.set(who)
    try:
        yield
    finally:
        caller.reset(token)


def _quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./\\:=-]+", word):
        return word
    # Double quotes suit both shells, but PowerShell expands these inside them, and cmd does "%".
    return "'" + word.replace("'", "''") + "'" if re.search('[$`"%]', word) else f'"{word}"'


def _joined(*words: object) -> str:
    return " ".join(_quoted(str(word)) for word in words)


def command(*words: object) -> str:
    """A command of ours, in a form that starts it the way that this process was started."""
    if _LAUNCHER in os.environ:
        return _joined(*json.loads(os.environ[_LAUNCHER]), *words)
    if caller.get() == "command" and Path(sys.argv[0]).stem == "royalelearn":
        return _joined("royalelearn", *words)
    return _joined(sys.executable, "-m", "royalelearn", *words)


def install(extra: str) -> str:
    """The command that installs an optional extra."""
    if _LAUNCHER in os.environ:
        return f"`{command('install', extra)}`"
    return f'`pip install ".[{extra}]"` in the royalelearn folder'


def setting_words(key: str, value: Any) -> tuple[str, str]:
    """The command-line words that give a config key this value."""
    is_word = isinstance(value, str) and re.fullmatch("[a-z_]+", value)
    return "--set", f"{key}={value if is_word else json.dumps(value, separators=(',', ':'))}"


def setting(key: str, value: Any) -> str:
    """How to give a config key this value."""
    if caller.get() == "command":
        return _joined(*setting_words(key, value))
    return f"settings={ {key: value} }" if caller.get() == "learner" else f"{key} = {value!r}"


def option(flag: str, keyword: str) -> str:
    """An option that is `flag` on the command line, and `keyword` in Python."""
    return flag if caller.get() == "command" else keyword
