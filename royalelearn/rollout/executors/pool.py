"""Workers that stay warm, and are replaced when they die or hang."""

import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from itertools import count
from queue import PriorityQueue
from typing import Any, Protocol
from warnings import warn
from weakref import WeakSet

from royalelearn.errors import BattleError, Refusal

__all__ = ["Lost", "Worker", "WorkerPool", "outcome"]

_ATTEMPTS = 5
"""Workers lost to one table, or in a row as they start, that mean more than bad luck."""
_CLOSING_SECONDS = 10


class Lost(Exception):
    """A worker died, or was killed."""


class Worker(Protocol):
    """One place where a function can be called."""

    def call(self, function: Callable[[Any], Any], item: Any) -> tuple[Any, BaseException | None]:
        """`outcome(function, item)`, worked out there. Raises `Lost`."""

    def check_ready(self) -> str | None:
        """Wait until it is ready, and say what is odd about it. Raises `Refusal` if it is unfit."""

    def kill(self) -> None:
        """From any thread. A call in progress raises `Lost`."""


def outcome(function: Callable[[Any], Any], item: Any) -> tuple[Any, BaseException | None]:
    """A result or an error, either of which can travel."""
    try:
        return function(item), None
    except Refusal as refusal:
        return None, refusal
    except Exception:
        return None, BattleError(f"A worker failed:\n\n{traceback.format_exc()}")


@dataclass(order=True)
class _Job:
    turn: int
    function: Any = field(default=None, compare=False)
    item: Any = field(default=None, compare=False)
    future: Future[Any] = field(default_factory=Future, compare=False)
    losses: int = field(default=0, compare=False)


class WorkerPool:
    """Workers that stay warm, each tended by a thread here. Work lost with one is done again.

    `room` says how many there may be just now. No more are started than have had work at once.
    """

    def __init__(
        self, start_worker: Callable[[], Worker], room: Callable[[], int], hang_seconds: int
    ) -> None:
        self.hang_seconds, self.failures, self.is_closed = hang_seconds, 0, False
        self.warnings: set[str] = set()
        self._start_worker, self._room, self._turns = start_worker, room, count()
        self._jobs: PriorityQueue[_Job] = PriorityQueue()
        self._lock = threading.Lock()
        self._workers: set[Worker] = set()
        self._busy: set[Worker] = set()
        self._refusals: list[Refusal] = []
        self._told: set[str] = set()
        self._threads: list[threading.Thread] = []
        self._futures: WeakSet[Future[Any]] = WeakSet()
        self._finished = self._wanted = 0
        self._owner = os.getpid()

    @property
    def is_usable(self) -> bool:
        """A forked process inherits this object, but neither its threads nor its workers."""
        return not self.is_closed and self._owner == os.getpid()

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        jobs = [_Job(next(self._turns), function, item) for item in items]
        self._futures.update(job.future for job in jobs)
        self._wanted = max(self._wanted, sum(not future.done() for future in self._futures))
        for job in jobs:
            self._jobs.put(job)
        self._add_workers()
        return (self._result(job.future) for job in jobs)

    def close(self) -> None:
        if not self.is_usable:
            return
        with self._lock:
            self.is_closed = True
        for _ in self._threads:
            self._jobs.put(_Job(-1))
        for worker in list(self._workers):
            worker.kill()
        # A thread that is still inside Ray as Ray shuts down takes the whole process with it.
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def _add_workers(self) -> None:
        while len(self._threads) < min(self._room(), self._wanted + len(self._refusals)):
            thread = threading.Thread(target=self._supervise, daemon=True)
            thread.start()
            self._threads.append(thread)

    def _result(self, future: Future[Any]) -> Any:
        # Seconds are counted, not read from a clock, so a laptop's sleep is one second at most.
        silent, finished = 0, self._finished
        try:
            while not wait([future], timeout=1).done:
                silent, finished = (silent + 1) * (finished == self._finished), self._finished
                self._add_workers()
                if self.is_closed:
                    raise BattleError("The workers were closed before this batch was played.")
                if self._refusals and len(self._refusals) == len(self._threads):
                    raise self._refusals[0]
                if silent > self.hang_seconds:
                    silent = 0
                    self._end_hang()
            for note in sorted({*self.warnings, *map(str, self._refusals)} - self._told):
                self._told.add(note)
                warn(note, stacklevel=1)
            return future.result()
        except BaseException:
            self.close()
            raise

    def _end_hang(self) -> None:
        if not self._busy:
            raise BattleError(f"No worker came in rollout.hang_seconds = {self.hang_seconds}.")
        for worker in list(self._busy):
            worker.kill()

    def _supervise(self) -> None:
        """Keep one worker at work, replacing it for as long as it can be replaced."""
        false_starts = 0
        while false_starts < _ATTEMPTS:
            with self._lock:
                if self.is_closed:
                    return
                try:
                    self._workers.add(worker := self._start_worker())
                except OSError as error:
                    self._refusals.append(BattleError(f"A worker could not be started: {error}"))
                    return
            try:
                false_starts += 1
                if warning := worker.check_ready():
                    self.warnings.add(warning)
                false_starts = 0
                while (job := self._jobs.get()).function:
                    self._work(worker, job)
            except Lost:
                self.failures += 1
            except Refusal as refusal:
                # It stays, idle, so that its place does not go to another like it.
                self._refusals.append(refusal)
                return
            worker.kill()
            self._workers.discard(worker)
        self._refusals.append(BattleError(f"Workers died as they started, {_ATTEMPTS} in a row."))

    def _work(self, worker: Worker, job: _Job) -> None:
        self._busy.add(worker)
        try:
            worker.call(bool, None)  # one that died while idle is no fault of this job's
            job.losses += 1
            result, error = worker.call(job.function, job.item)
        except Lost as lost:
            if job.losses < _ATTEMPTS:
                self._jobs.put(job)
            else:
                job.future.set_exception(
                    BattleError(
                        f"Workers were lost {job.losses} times in a row. {lost} One is killed "
                        f"if no table ends in rollout.hang_seconds = {self.hang_seconds}."
                    )
                )
            raise
        except Exception as unsendable:
            result, error = None, unsendable
        finally:
            self._busy.discard(worker)
        self._finished += 1
        job.future.set_exception(error) if error else job.future.set_result(result)
