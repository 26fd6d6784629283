"""`collect`: play a plan."""

import threading
from functools import partial

from msgspec.structs import replace

from royalelearn import packed
from royalelearn.batch import LIVE, Batch, Plan
from royalelearn.config import sizing
from royalelearn.config.runtime import Config, Runtime
from royalelearn.rollout.executors import Executor, Inline, Pool
from royalelearn.rollout.table import EnvCode, play_table
from royalelearn.tree import FrozenMap, digest

__all__ = ["close_workers", "collect", "executor"]

_shared = threading.local()
"""This thread's pool, which stays warm from one `collect` to the next."""


def executor(runtime: Runtime, tables: int) -> Executor:
    """The executor that a runtime asks for, with no more workers than tables have needed."""
    if runtime.code.executor is not None:
        return runtime.code.executor  # type: ignore[no-any-return]
    if runtime.rollout.executor == "inline":
        return Inline()
    asked = sizing.workers(runtime)
    pool: Pool | None = getattr(_shared, "pool", None)
    if pool is None or not min(asked, tables) <= pool.workers <= asked:
        close_workers()
        pool = _shared.pool = Pool(min(asked, tables), runtime.rollout.hang_seconds)
    pool.hang_seconds = runtime.rollout.hang_seconds
    return pool


def close_workers() -> None:
    """End this thread's workers. The next `collect` starts new ones."""
    if pool := vars(_shared).pop("pool", None):
        pool.close()


def collect(plan: Plan, runtime: Runtime | Config | None = None) -> Batch:
    """Play every battle of `plan`. The runtime says where, which changes nothing in the batch."""
    runtime = runtime.runtime if isinstance(runtime, Config) else runtime or Runtime()
    code = EnvCode(runtime.code.build_env, runtime.code.opponents, id(runtime.code.build_env))
    singles = []
    for table in plan.tables:
        seated = {
            name: plan.actors[name] for b in table for name in b.players if name in plan.actors
        }
        singles.append(replace(plan, tables=(table,), actors=FrozenMap(seated)))
    played = executor(runtime, len(singles)).map(partial(play_table, code=code), singles)
    episodes = [episode for table in played for episode in table.episodes]
    return Batch(
        iteration=plan.iteration,
        weights_digest=digest(plan.actors[LIVE].weights) if LIVE in plan.actors else "",
        gamma=plan.gamma,
        rows=packed.concatenate([table.rows for table in played]),
        episodes=tuple(sorted(episodes, key=lambda episode: episode.battle.ordinal)),
    )
