"""Requests from outside a run: letters in its `control` file, Ctrl-C and SIGTERM."""

import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

__all__ = ["Abandoned", "Control"]


class Abandoned(KeyboardInterrupt):
    """A second Ctrl-C: give up the iteration in progress."""


class Control(AbstractContextManager["Control"]):
    """Holds the signal handlers while it is entered, if this is the thread that may."""

    def __init__(self, run: Path, say: Callable[[str], None]) -> None:
        self.path, self.say = run / "control", say
        self.stop = self.paused = self._may_abandon = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Control":
        self._empty()  # a letter from before this process was not meant for it
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _on_signal(self, number: int, _frame: object) -> None:
        again, self.stop = self.stop and number == signal.SIGINT, True
        if again and self._may_abandon:
            self._may_abandon = False
            raise Abandoned
        if self._may_abandon:  # so nothing else is printing
            self.say("Stopping after this iteration. Ctrl-C again abandons it.")

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        """Only pure work is given up. Writing files is always finished."""
        self._may_abandon = True
        try:
            yield
        finally:
            self._may_abandon = False

    def _empty(self) -> None:
        with suppress(OSError):  # on Windows a shell may still have it open
            self.path.write_bytes(b"")

    def wants_save(self) -> bool:
        """Take the letters in the file. Shells add quotes, marks and zero bytes around them."""
        try:
            with self.path.open("r+b") as file:
                letters = re.sub(rb"[^a-z]", b"", file.read(100).lower()).decode()
                if letters:
                    file.truncate(0)
        except OSError:
            return False
        if set(letters) - set("cqp"):
            self.say(
                f"{self.path} takes c (save), q (save and stop) or p (pause), not {letters!r}."
            )
            return False
        self.stop |= "q" in letters
        if letters.count("p") % 2:
            self.paused = not self.paused
            self.say(
                f"Paused. Write p to {self.path} again to go on." if self.paused else "Going on."
            )
        return bool(letters)
