"""A worker that is a process on this machine."""

import gc
import multiprocessing
import operator
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import psutil
from loky.backend import get_context

from royalelearn.rollout.executors.pool import Lost, outcome

__all__ = ["ONE_THREAD", "ProcessWorker", "call_in_trainer", "tune_gc"]

ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)

_LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)
"""Windows has classes, and other systems a niceness."""
_STARTING = threading.Lock()
_trainer: list[Any] = []
"""In a worker, its pipe to the training process."""


class ProcessWorker:
    """A `Worker` that is a child process."""

    def __init__(self) -> None:
        context = get_context("loky")  # unlike spawn, it does not run the user's script again
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, os.getpid()), daemon=True, env=ONE_THREAD
        )
        with _STARTING:
            # A Pool's process is a daemon, which may have no children lest they be orphaned. Ours
            # end with their parent.
            me = multiprocessing.current_process()
            was_daemon, me.daemon = me.daemon, False
            try:
                self._process.start()
            finally:
                me.daemon = was_daemon
        self._handle = psutil.Process(self._process.pid)
        with suppress(psutil.Error):  # so that the user can go on working on this machine
            self._handle.nice(_LOW_PRIORITY)
        theirs.close()

    def check_ready(self) -> None:
        self.call(bool, None)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        message = cloudpickle.dumps((function, item))
        surroundings = os.getcwd(), sys.path, dict(os.environ) | ONE_THREAD  # noqa: PTH109
        try:
            self._pipe.send_bytes(pickle.dumps((surroundings, message)))
            while isinstance(answer := pickle.loads(self._pipe.recv_bytes()), partial):
                self._pipe.send_bytes(pickle.dumps(outcome(operator.call, answer)))
            return answer
        except (EOFError, OSError) as error:
            raise Lost("A worker process died.") from error

    def kill(self) -> None:
        with suppress(psutil.Error):
            self._handle.kill()
        self._process.join()


def call_in_trainer[R](request: partial[R]) -> R:
    """Have the training process call this. One thread there runs all of a worker's requests."""
    if not _trainer:
        return request()
    _trainer[0].send_bytes(pickle.dumps(request))
    result, error = pickle.loads(_trainer[0].recv_bytes())
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def tune_gc() -> None:
    """Collect garbage seldom."""
    gc.set_threshold(50_000)  # every env step makes hundreds of objects, and no cycle


def _serve(pipe: Any, parent: int) -> None:
    for name in ("SIGINT", "SIGHUP", "SIGBREAK"):  # a terminal sends these to workers too
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    tune_gc()
    _trainer.append(pipe)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(pickle.dumps(outcome(_run_job, pipe.recv_bytes())))


def _run_job(sent: bytes) -> Any:
    """Take on what a worker that was started just now would inherit, and do the job."""
    (folder, sys.path[:], variables), message = pickle.loads(sent)
    os.chdir(folder)
    if variables != os.environ:
        os.environ.clear()
        os.environ.update(variables)
    function, item = pickle.loads(message)
    return function(item)


def _exit_with(parent: int) -> None:
    # A killed parent lingers as a zombie until its own parent looks, so waiting is not enough.
    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
