"""Workers that are actors on a Ray cluster."""

import logging
import pickle
import signal
import socket
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cloudpickle
import ray
from msgspec.structs import replace
from ray.exceptions import RayError, RayTaskError

from royalelearn.batch import Actor, Plan
from royalelearn.errors import Refusal, refuse_if
from royalelearn.introspect import user_modules
from royalelearn.rollout import machine
from royalelearn.rollout.executors.nodes import PRIVATE_NODE, is_loopback, private
from royalelearn.rollout.executors.pool import Lost, WorkerPool, outcome
from royalelearn.rollout.executors.process import tune_gc
from royalelearn.tree import FrozenMap

__all__ = ["pool"]


def pool(address: str, workers: int | None, cores: int, hang_seconds: int) -> WorkerPool:
    """On the cluster that this process has joined, or that at `address`, or a new local one."""
    if not ray.is_initialized():
        _join(address, workers or cores)
    stored = _Store()

    def room() -> int:
        cpus = int(ray.cluster_resources().get("CPU", 0))
        return min(cpus, workers or cpus)

    return WorkerPool(lambda: _RayWorker(stored), room, hang_seconds)


def _join(address: str, cpus: int) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address:
            # Code travels by value with each table. Ray uploads files for what that cannot carry.
            own = [module for name, module in user_modules().items() if "." not in name]
            uploads = {"py_modules": own} if own else None
            with private(is_loopback(address)):
                ray.init(address, runtime_env=uploads, logging_level=logging.ERROR)
        else:
            with private():
                ray.init("local", num_cpus=cpus, logging_level=logging.ERROR, **PRIVATE_NODE)
    except (OSError, ValueError, RayError) as error:
        where = f"join the Ray cluster at {address}" if address else "start Ray"
        raise Refusal(f"Cannot {where}: {error}") from error
    finally:  # Ray's own handler would end the process without a save
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


class _Store:
    """Puts a set of weights into Ray's object store once."""

    def __init__(self) -> None:
        self._lock, self._put = threading.Lock(), lru_cache(maxsize=32)(ray.put)

    def __call__(self, value: Actor) -> Any:
        with self._lock:
            return self._put(value)


def _introduction() -> tuple[dict[str, str], str]:
    return machine.versions() | {"engine build": machine.engine_build()}, machine.arithmetic()


class _Player:
    """The far end of a `_RayWorker`."""

    def __init__(self) -> None:
        tune_gc()

    def introduce(self) -> tuple[str, dict[str, str], str]:
        name = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]})"
        return name, *_introduction()

    def call(self, message: bytes, /, **actors: Actor) -> Any:
        def run_job(_: None) -> Any:
            function, item = pickle.loads(message)
            return function(replace(item, actors=FrozenMap(actors)) if actors else item)

        return outcome(run_job, None)


class _RayWorker:
    def __init__(self, stored: _Store) -> None:
        self._stored = stored
        self._actor: Any = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_Player).remote()

    def check_ready(self) -> str | None:
        name, software, arithmetic = _fetch(self._actor.introduce.remote())
        ours, our_arithmetic = _introduction()
        refuse_if(
            (
                f"its {n} is {software.get(n)}, not {v}"
                for n, v in ours.items()
                if software.get(n) != v
            ),
            f"The node {name} is given no tables",
        )
        if arithmetic == our_arithmetic:
            return None
        return f"The node {name} gives other bits than this processor, so a rerun may differ."

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        actors = {}
        if isinstance(item, Plan):
            actors = {name: self._stored(actor) for name, actor in item.actors.items()}
            item = replace(item, actors=FrozenMap())
        message = cloudpickle.dumps((function, item))
        return _fetch(self._actor.call.remote(message, **actors))

    def kill(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)


def _fetch(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        raise Refusal(f"A Ray worker cannot run royalelearn: {error}") from error
    except RayError as error:
        raise Lost(f"A Ray worker was lost: {str(error).splitlines()[0]}") from error
