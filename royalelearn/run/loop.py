"""The training loop: the four-line loop, with logs, saves and ways to stop."""

import time
from collections.abc import Callable
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from royalelearn.batch import Batch
from royalelearn.errors import BattleError
from royalelearn.kernels import alarms
from royalelearn.kernels.plan import plan, plan_ahead
from royalelearn.kernels.step import step
from royalelearn.rollout.collect import begin, executor
from royalelearn.run import devices, halts
from royalelearn.run.control import Abandoned, Control
from royalelearn.run.opened import Run
from royalelearn.run.sinks import Sinks
from royalelearn.state import State
from royalelearn.storage import logs
from royalelearn.tree import FrozenMap, digest

__all__ = ["Limits", "train"]


class Limits(NamedTuple):
    """The first one reached stops the run."""

    timesteps: int | None = None
    iterations: int | None = None
    """Both are totals for the run."""
    seconds: float | None = None
    """From the start of this call."""
    battles: int | None = None
    """A total for the run."""


def train(run: Run, limits: Limits | None = None) -> bool:
    """Train until a limit or a request to stop, and say whether there was such a request.

    However it ends, the last iteration is saved.
    """
    with Control(run.folder.path, run.observer.say, run.save) as control, Sinks(run) as sinks:
        try:
            _Loop(run, limits or Limits(), control, sinks).go()
        except Abandoned:
            run.observer.say("The iteration in progress was abandoned.")
        except BattleError as error:
            raise BattleError(f"{error}\n{halts.way_past(run)}") from error
        finally:
            run.save()
    return control.stop


class _Loop:
    def __init__(self, run: Run, limits: Limits, control: Control, sinks: Sinks) -> None:
        if limits.timesteps is None:
            limits = limits._replace(timesteps=run.runtime.timestep_limit or None)
        self.run, self.limits, self.control, self.sinks = run, limits, control, sinks
        self.began, self.first = time.monotonic(), run.state.counters
        self.streaks: FrozenMap[int] = FrozenMap()
        self.saving = 0.0
        self.runtime = replace(run.runtime, device=run.device)
        self.workers = executor(run.runtime)
        self.failures = self.workers.failures
        self.ahead: Callable[[], Batch] | None = None
        """With overlap, what waits for the next iteration's batch."""

    def go(self) -> None:
        run, control = self.run, self.control
        while not control.stop and (self.done() or 0) < 1:
            before, amended = run.state, bool(run.changes)
            if control.paused:
                time.sleep(0.2)
            else:
                self.iterate()
            began = time.monotonic()
            if control.wants_save() or control.stop or (self.done() or 0) >= 1:
                run.save()
            else:
                self.save_if_due(before, amended)
            self.saving += time.monotonic() - began

    def done(self) -> float | None:
        limits, first, now = self.limits, self.first, self.run.state.counters
        spans = [
            (limits.timesteps, first.timesteps, now.timesteps),
            (limits.iterations, first.iteration, now.iteration),
            (limits.battles, first.battles, now.battles),
            (limits.seconds, 0, time.monotonic() - self.began),
        ]
        shares = [
            1.0 if at >= end else (at - start) / (end - start)
            for end, start, at in spans
            if end is not None
        ]
        return max(shares, default=None)

    def is_last(self) -> bool:
        """Whether this iteration is likely to reach a limit, and so needs no batch after it."""
        taken = self.run.state.counters.iteration - self.first.iteration
        if self.limits.iterations == self.first.iteration + taken + 1:
            return True
        return (self.done() or 0) * (taken + 1) > taken > 0

    def save_if_due(self, before: State, amended: bool) -> None:
        """New settings are saved with their first iteration, so that a kill does not lose them."""
        run, config = self.run, self.run.runtime.checkpoint
        if not (every := config.every_env_steps):
            return
        if run.state.counters.env_steps // every > before.counters.env_steps // every:
            run.save()
        elif amended or 0 < config.every_seconds <= time.monotonic() - run.saved_at:
            run.save(rotates=True)

    def iterate(self) -> None:
        run, began = self.run, time.perf_counter()
        with self.control.abandonable():
            finish = self.ahead or begin(plan(run.state), self.runtime)
            following = None if self.is_last() else plan_ahead(run.state)
            self.ahead = begin(following, self.runtime) if following else None
            batch = finish()
            collected = time.perf_counter()
            state = step(run.state, batch, run.device)
        times = {"time/collect": collected - began, "time/step": time.perf_counter() - collected}

        iteration, health = state.counters.iteration, self.health()
        self.streaks, tripped = alarms.step(self.streaks, health, state.config.alarms)
        halts.announce(
            run, iteration, state.report.alarms + tripped, {**state.report.metrics, **health}
        )
        if any(alarms.ALARMS[name].halts for name in state.report.alarms):
            run.save()
            raise halts.halt(run, state, batch)

        run.folder.record(state, batch)
        if run.changes:
            run.folder.log(logs.CHANGES, [{"iteration": iteration, "changed": run.changes}])
        row = self.row(state, batch, began) | times | health
        run.folder.log(logs.METRICS, [row])
        run.state, run.changes, self.saving = state, {}, 0.0
        self.sinks.write(row, batch)
        run.observer.iteration(row, self.done())

    def health(self) -> dict[str, float]:
        run, before = self.run, self.failures
        self.failures = self.workers.failures
        if getattr(self.workers, "warnings", None):
            run.origin = replace(run.origin, platform_changed=True)
        health: dict[str, float] = {
            "health/worker_failures": self.failures - before,
            "health/housekeeping_failures": run.folder.housekeeping_failures,
            "health/sink_failures": self.sinks.failures,
            "health/memory_mb": psutil.Process().memory_info().rss // 2**20,
        }
        if (share := devices.memory_share(run.device)) is not None:
            health["health/gpu_memory_share"] = share
        return health | ({"health/platform_changed": True} if run.origin.platform_changed else {})

    def row(self, state: State, batch: Batch, began: float) -> logs.Row:
        counters = state.counters
        row = {
            "run/iteration": counters.iteration,
            "run/cumulative_env_steps": counters.env_steps,
            "run/cumulative_timesteps": counters.timesteps,
            "run/cumulative_battles": counters.battles,
            "run/state_digest": digest(state),
            **({"run/resumed_with_drift": True} if self.run.origin.drifted else {}),
            **state.report.metrics,
        }
        seconds = time.perf_counter() - began + self.saving
        return row | {
            "throughput/env_steps_per_second": sum(e.steps for e in batch.episodes) / seconds,
            "throughput/ticks_per_second": sum(e.ticks for e in batch.episodes) / seconds,
            "time/iteration": seconds,
            "time/checkpoint": self.saving,
        }
