"""Requests from outside a run: letters in its `control` file, signals, and a closed terminal."""

import ctypes
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

__all__ = ["Abandoned", "Control"]

_SIGNALS = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"
_CONSOLE_CLOSES = 2, 5, 6
"""Windows' CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT and CTRL_SHUTDOWN_EVENT."""


class Abandoned(KeyboardInterrupt):
    """A second Ctrl-C, or a terminal that has gone: give up the iteration in progress."""


class Control(AbstractContextManager["Control"]):
    """Holds the signal handlers while it is entered, if this is the thread that may."""

    def __init__(self, run: Path, say: Callable[[str], None], save: Callable[[], None]) -> None:
        self.path, self.say, self.save = run / "control", say, save
        self.stop = self.paused = self._may_abandon = False
        self._undo = ExitStack()

    def __enter__(self) -> "Control":
        self._empty()  # a letter from before this process was not meant for it
        if threading.current_thread() is threading.main_thread():
            for name in _SIGNALS:
                number = getattr(signal, name, None)
                # Under nohup the run is meant to outlive its terminal.
                if number and (name, signal.getsignal(number)) != ("SIGHUP", signal.SIG_IGN):
                    before = signal.signal(number, self._on_signal)
                    self._undo.callback(
                        signal.signal, number, signal.SIG_DFL if before is None else before
                    )
        if sys.platform == "win32":
            handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(self.on_console_event)
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
            self._undo.callback(ctypes.windll.kernel32.SetConsoleCtrlHandler, handler, False)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def on_console_event(self, event: int) -> bool:
        """Windows calls this on a new thread, and when a console closes ends the process next."""
        if event in _CONSOLE_CLOSES:
            self.stop = True
            self.save()
        return event in _CONSOLE_CLOSES

    def _on_signal(self, number: int, _frame: object) -> None:
        name = signal.Signals(number).name
        at_once, self.stop = name == "SIGHUP" or (self.stop and name == "SIGINT"), True
        if at_once and self._may_abandon:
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
