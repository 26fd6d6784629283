"""`collect`: play a plan."""

import atexit
import threading
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from royalelearn import packed
from royalelearn.batch import LIVE, Batch, Plan
from royalelearn.config import sizing
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import needs_extra
from royalelearn.rollout.executors import Crew, Executor, Inline
from royalelearn.rollout.processes import ProcessWorker
from royalelearn.rollout.table import EnvCode, play_table
from royalelearn.tree import FrozenMap, digest

__all__ = ["begin", "by_table", "close_workers", "collect", "executor"]

_shared = threading.local()
"""This thread's crew, which stays warm from one `collect` to the next."""


def executor(runtime: Runtime) -> Executor:
    """The executor that a runtime asks for."""
    if runtime.code.executor is not None:
        return runtime.code.executor  # type: ignore[no-any-return]
    if runtime.rollout.executor == "inline":
        return Inline()
    crew: Crew | None = getattr(_shared, "crew", None)
    if crew is None or crew.is_closed or _shared.config != runtime.rollout:
        close_workers()
        crew = _crew(runtime)
        _shared.crew, _shared.config = crew, runtime.rollout
        atexit.register(crew.close)
    return crew


def _crew(runtime: Runtime) -> Crew:
    config, workers = runtime.rollout, sizing.workers(runtime)
    if config.executor == "process":
        return Crew(ProcessWorker, lambda: workers, config.hang_seconds)
    with needs_extra("ray"):
        from royalelearn.rollout import cluster
    most = None if config.workers == "auto" else workers
    return cluster.crew(config.ray_address, most, workers, config.hang_seconds)


def close_workers() -> None:
    """End this thread's workers. The next `collect` starts new ones."""
    if crew := vars(_shared).pop("crew", None):
        atexit.unregister(crew.close)
        crew.close()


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
    code = EnvCode(runtime.code.build_env, runtime.code.opponents, id(runtime.code.build_env))
    is_here = runtime.rollout.executor != "ray" and runtime.code.executor is None
    card = runtime.device if is_here and runtime.device.startswith("cuda") else ""
    results = executor(runtime).map(partial(play_table, code=code, card=card), list(by_table(plan)))

    def finish() -> Batch:
        played = list(results)
        episodes = [episode for table in played for episode in table.episodes]
        return Batch(
            iteration=plan.iteration,
            weights_digest=digest(plan.actors[LIVE].weights) if LIVE in plan.actors else "",
            gamma=plan.gamma,
            rows=packed.concatenate([table.rows for table in played]),
            episodes=tuple(sorted(episodes, key=lambda episode: episode.battle.ordinal)),
        )

    return finish
