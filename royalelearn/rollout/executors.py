"""Where tables are played. An executor changes when a result arrives, and never what it is."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, Protocol

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from royalelearn.errors import BattleError

__all__ = ["Executor", "Inline", "Pool"]

_ATTEMPTS = 5
"""Losses in a row, with no table finished between them, that mean the table itself is to blame."""

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Executor(Protocol):
    failures: int
    """How often workers have been lost."""

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`function` of every item, in the items' order."""


class Inline:
    """In this process, one table after another."""

    failures = 0

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return [function(item) for item in items]


class Pool:
    """On worker processes, which stay warm. Work lost with a worker is done again."""

    def __init__(self, workers: int, hang_seconds: int) -> None:
        self.workers, self.hang_seconds, self.failures = workers, hang_seconds, 0
        self._pool: Any = None

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results: dict[int, R] = {}
        losses = 0
        while (done := len(results)) < len(items):
            try:
                self._attempt(function, items, results)
            except (BrokenProcessPool, TimeoutError) as error:
                self.close()
                self.failures += 1
                losses = losses + 1 if len(results) == done else 1
                if losses == _ATTEMPTS:
                    raise BattleError(
                        f"Workers were lost {losses} times in a row. {error}"
                    ) from error
            except BaseException:
                self.close()
                raise
        return [results[at] for at in range(len(items))]

    def _attempt[T, R](
        self, function: Callable[[T], R], items: Sequence[T], results: dict[int, R]
    ) -> None:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                self.workers, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD
            )
        running: dict[Future[R], int] = {
            self._pool.submit(function, item): at
            for at, item in enumerate(items)
            if at not in results
        }
        # Seconds are counted, not read from a clock, so a laptop's sleep is one second at most.
        silent = 0
        while running:
            finished, _ = wait(running, timeout=1, return_when=FIRST_COMPLETED)
            silent = 0 if finished else silent + 1
            if silent and any(worker.exitcode for worker in self._processes()):
                raise BrokenProcessPool("A worker died.")
            if silent > self.hang_seconds:
                raise TimeoutError(f"No table ended in rollout.hang_seconds = {self.hang_seconds}.")
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                results[running.pop(future)] = future.result()

    def _processes(self) -> list[Any]:
        return list(self._pool._processes.values())

    def close(self) -> None:
        if self._pool is not None:
            # If a worker dies half way through sending, loky waits for the rest for ever. Its
            # read ends only when every end of that pipe is closed, for which it has no public way.
            for worker in self._processes():
                with suppress(psutil.Error):
                    if worker.exitcode is None:
                        psutil.Process(worker.pid).kill()
            self._pool._result_queue._writer.close()
            self._pool.shutdown(kill_workers=True)
            self._pool = None


def _serve(parent: int) -> None:
    """A terminal sends Ctrl-C to workers too, but stopping is for the parent to do."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(50_000)  # every env step makes hundreds of objects, and no cycle

    def leave_with_parent() -> None:
        # A killed parent lingers as a zombie until its own parent looks, so waiting is not enough.
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
