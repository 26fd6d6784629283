"""`bench`: how fast training runs here, and where the time goes."""

import pickle
import time
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from royalelearn.config import Config, geometry
from royalelearn.kernels.plan import plan
from royalelearn.kernels.step import step
from royalelearn.rollout.collect import by_table, collect, executor
from royalelearn.rollout.env import checks
from royalelearn.run.loop import Limits, train
from royalelearn.run.opened import Run
from royalelearn.run.start import start
from royalelearn.state import State
from royalelearn.storage import logs
from royalelearn.tools.diagnostics import own_folder

__all__ = ["Costs", "bench"]

_ROUNDS = 2
"""Few and long, because workers idle while each one starts and ends."""


class Costs(NamedTuple):
    """Of one env step."""

    play: float
    """Seconds of one worker."""
    learn: float
    """Seconds of `step`, on the run's threads and device."""
    drive: float
    """Seconds of the training process to plan, send, receive and log."""
    wire: float
    """Bytes, there and back."""
    row_bytes: float
    """Not of a step: the size of a row as it travels."""


def _costs(run: Run, workers: int) -> Costs:
    """From one iteration, taken part by part."""
    marks = [time.perf_counter()]

    def timed[T](result: T) -> T:
        marks.append(time.perf_counter())
        return result

    battles = timed(plan(run.state))
    batch = timed(collect(battles, replace(run.runtime, device=run.device)))
    timed(step(run.state, batch, run.device))
    sent = [pickle.dumps(each) for each in (*by_table(battles), batch)]
    timed(pickle.loads(sent[-1]))
    steps = sum(episode.steps for episode in batch.episodes)
    planning, playing, learning, sending = (np.diff(marks) / steps).tolist()
    row_bytes = len(pickle.dumps(batch.rows)) / max(1, len(batch.rows))
    playing *= min(workers, len(battles.tables))
    return Costs(playing, learning, planning + sending, sum(map(len, sent)) / steps, row_bytes)


def bench(config: Config, state: State | None, seconds: float) -> dict[str, Any]:
    """Whole training against stock stepping on the same workers, in turns, so noise hits both."""
    folder = own_folder(config.runtime.runs_dir, "bench")
    with start(config, path=folder, state=state) as run:
        shape = geometry(replace(config, experiment=run.state.config))
        stock = partial(checks.step_stock, config=run.state.config.env)
        workers = executor(run.runtime)
        # Both sides build their envs, and torch loads, before any clock starts.
        train(run, Limits(iterations=run.state.counters.iteration + 1))
        list(workers.map(stock, [1.0] * shape.workers))
        first, elapsed = run.state.counters, 0.0
        spans: list[tuple[int, float, float]] = []
        for _ in range(_ROUNDS):
            spans += workers.map(stock, [seconds / _ROUNDS / 4] * shape.workers)
            began = time.perf_counter()
            train(run, Limits(seconds=seconds / _ROUNDS))
            elapsed += time.perf_counter() - began
        spans += workers.map(stock, [seconds / _ROUNDS / 4] * shape.workers)
        last = run.state.counters
        costs = _costs(run, shape.workers)
    rows = [
        row
        for _, row in islice(
            logs.backwards(folder / logs.METRICS), last.iteration - first.iteration
        )
    ]
    steps, stock_seconds, engine_seconds = np.sum(spans, axis=0).tolist()
    speed, stock_speed = (
        (last.env_steps - first.env_steps) / elapsed,
        shape.workers * steps / stock_seconds,
    )
    phases = {
        f"{phase}_share": sum(row[f"time/{phase}"] for row in rows) / elapsed
        for phase in ("collect", "step")
    }
    other = 1 - sum(phases.values())
    costs = costs._replace(drive=costs.drive + other / speed)
    return {
        "workers": shape.workers,
        "training": speed,
        "stock": stock_speed,
        "engine": shape.workers * steps / engine_seconds,
        "ratio": speed / stock_speed,
        "forced_share": float(np.mean([row["policy/forced_share@decision"] for row in rows])),
        **phases,
        "other_share": other,
        "costs": costs._asdict(),
    }
