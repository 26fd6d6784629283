"""A run that is open for training."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from royalelearn.config.runtime import Runtime
from royalelearn.run.folder import RunFolder
from royalelearn.state import State
from royalelearn.storage import logs
from royalelearn.storage.provenance import Origin

__all__ = ["Observer", "Run", "Silent", "Unsaved"]


class Observer(Protocol):
    """How a run speaks to whoever started it."""

    def say(self, text: str) -> None: ...

    def iteration(self, row: logs.Row, done: float | None) -> None:
        """`done` is the share of the way to the nearest limit, if there is one."""


class Silent:
    """An `Observer` that says nothing."""

    def say(self, text: str) -> None:
        pass

    def iteration(self, row: logs.Row, done: float | None) -> None:
        pass


class Unsaved(NamedTuple):
    """What a resume was given that no checkpoint holds yet."""

    settings: Mapping[str, Any] = {}
    flags: tuple[str, ...] = ()


@dataclass
class Run:
    """What `start` and `resume` yield, and `loop.train` takes."""

    folder: RunFolder
    state: State
    """The last finished iteration, with any settings changed since."""
    runtime: Runtime
    origin: Origin
    device: str
    observer: Observer
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Changed settings that no iteration has used yet."""
    unsaved: Unsaved = field(default_factory=Unsaved)

    def __post_init__(self) -> None:
        self._saving = threading.Lock()
        self.saved_iteration, self.saved_at = self.state.counters.iteration, time.monotonic()

    def save(self, rotates: bool = False) -> None:
        """Only an iteration is ever saved, so an amended state is not until it has a row."""
        with self._saving:  # a console that is closing saves from a thread of its own
            state = self.state
            if state.counters.iteration > self.saved_iteration:
                self.folder.save(state, self.runtime, self.origin, rotates)
                self.saved_iteration, self.saved_at = state.counters.iteration, time.monotonic()
                self.unsaved = Unsaved()
