"""`collect`: play a plan."""

import atexit
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from royalelearn import packed
from royalelearn.batch import Batch, Plan, script_of
from royalelearn.config import sizing
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import needs_extra
from royalelearn.rollout.executors import Executor, Inline
from royalelearn.rollout.executors.pool import WorkerPool
from royalelearn.rollout.executors.process import ProcessWorker
from royalelearn.rollout.table import EnvCode, play_table
from royalelearn.rollout.user_code import Parcel
from royalelearn.tree import FrozenMap, digest

__all__ = ["begin", "by_table", "close_workers", "collect", "executor", "own_workers", "parcels"]

_shared = threading.local()
"""This thread's pool, which stays warm from one `collect` to the next."""


class _Lease:
    """Ends a pool when the thread that holds this does, or else the process."""

    def __init__(self, runtime: Runtime) -> None:
        self.pool, self.config = _new_pool(runtime), runtime.rollout
        self.end = weakref.finalize(self, self.pool.close)
        atexit.register(self.end)  # registered last, so it runs before Ray shuts down


def executor(runtime: Runtime) -> Executor:
    """The executor that a runtime asks for."""
    if runtime.code.executor is not None:
        return runtime.code.executor  # type: ignore[no-any-return]
    if runtime.rollout.executor == "inline":
        return Inline()
    lease: _Lease | None = getattr(_shared, "lease", None)
    if lease is None or not lease.pool.is_usable or lease.config != runtime.rollout:
        close_workers()
        lease = _shared.lease = _Lease(runtime)
    return lease.pool


def _new_pool(runtime: Runtime) -> WorkerPool:
    config, workers = runtime.rollout, sizing.workers(runtime)
    if config.executor == "process":
        return WorkerPool(ProcessWorker, lambda: workers, config.hang_seconds)
    with needs_extra("ray"):
        from royalelearn.rollout.executors import ray
    most = None if config.workers == "auto" else workers
    return ray.pool(config.ray_address, most, workers, config.hang_seconds)


def close_workers() -> None:
    """End this thread's workers. The next `collect` starts new ones."""
    if lease := vars(_shared).pop("lease", None):
        atexit.unregister(lease.end)
        lease.end()


@contextmanager
def own_workers() -> Iterator[None]:
    """Workers that are started in this block end with it."""
    before = getattr(_shared, "lease", None)
    try:
        yield
    finally:
        if getattr(_shared, "lease", None) is not before:
            close_workers()


def parcels(plan: Plan, runtime: Runtime) -> EnvCode:
    """The user's code that playing `plan` needs."""
    players = {name for table in plan.tables for battle in table for name in battle.players}
    scripts = filter(None, map(script_of, players))
    networks = [actor.net.kind for actor in plan.actors.values()]
    theirs = [name for env in plan.guests.values() for name in env.code_names]
    return EnvCode(
        Parcel(runtime.code.build_env, plan.env.code_names),
        Parcel(dict(runtime.code.opponents), sorted({*scripts, *networks, *theirs})),
    )


def collect(plan: Plan, runtime: Runtime | Config | None = None) -> Batch:
    """Play every battle of `plan`. The runtime says where, which changes nothing in the batch."""
    return begin(plan, runtime)()


def by_table(plan: Plan) -> Iterator[Plan]:
    """A plan for each table, with only the weights that play there."""
    for table in plan.tables:
        seated = {name for battle in table for name in battle.players} & plan.actors.keys()
        yield replace(plan, tables=(table,), actors=FrozenMap({n: plan.actors[n] for n in seated}))


def begin(plan: Plan, runtime: Runtime | Config | None = None) -> Callable[[], Batch]:
    """Hand a plan to the workers, and return the function that waits for its batch."""
    runtime = runtime.runtime if isinstance(runtime, Config) else runtime or Runtime()
    code = parcels(plan, runtime)
    is_here = runtime.rollout.executor != "ray" and runtime.code.executor is None
    gpu = runtime.device if is_here and runtime.device.startswith("cuda") else ""
    results = executor(runtime).map(partial(play_table, code=code, gpu=gpu), list(by_table(plan)))

    def finish() -> Batch:
        played = list(results)
        episodes = [episode for table in played for episode in table.episodes]
        return Batch(
            iteration=plan.iteration,
            plan_digest=digest(plan),
            gamma=plan.gamma,
            rows=packed.concatenate([table.rows for table in played]),
            episodes=tuple(sorted(episodes, key=lambda episode: episode.battle.ordinal)),
        )

    return finish
