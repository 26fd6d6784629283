"""`bench`, `doctor` and `verify-resume`: measuring and proving a setup before relying on it."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from msgspec.structs import replace

from royalelearn.config import Config, geometry
from royalelearn.difference import diff
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels.plan import plan
from royalelearn.kernels.step import step
from royalelearn.rollout import checks, envs
from royalelearn.rollout.collect import collect, executor
from royalelearn.run import create, devices, logs
from royalelearn.run.loop import Limits, train
from royalelearn.run.start import start
from royalelearn.state import State

__all__ = ["bench", "doctor", "own_folder", "verify_resume"]

_ROUNDS = 4


def own_folder(runs_dir: str, name: str) -> Path:
    folder = Path(runs_dir).expanduser() / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    if folder.exists():
        time.sleep(1)
        return own_folder(runs_dir, name)
    return folder


def bench(config: Config, state: State | None, seconds: float) -> dict[str, float]:
    """Whole training against stock stepping on the same workers, in turns, so noise hits both."""
    folder = own_folder(config.runtime.runs_dir, "bench")
    with start(config, path=folder, state=state) as run:
        shape = geometry(replace(config, experiment=run.state.config))
        deck = run.state.config.env.deck
        stock = partial(checks.step_stock, deck=deck)
        workers = executor(run.runtime, shape.tables)
        # Both sides build their envs, and torch loads, before any clock starts.
        train(run, Limits(iterations=run.state.counters.iteration + 1))
        workers.map(stock, [1.0] * shape.workers)
        first, spans, elapsed = run.state.counters, [], 0.0
        for _ in range(_ROUNDS):
            spans += workers.map(stock, [seconds / _ROUNDS / 2] * shape.workers)
            began = time.perf_counter()
            train(run, Limits(seconds=seconds / _ROUNDS))
            elapsed += time.perf_counter() - began
        last = run.state.counters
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
    return {
        "workers": shape.workers,
        "training": speed,
        "stock": stock_speed,
        "engine": shape.workers * steps / engine_seconds,
        "ratio": speed / stock_speed,
        "forced_share": float(np.mean([row["policy/forced_share@decision"] for row in rows])),
        **phases,
        "other_share": 1 - sum(phases.values()),
    }


def doctor(config: Config, imports: Sequence[str]) -> Iterator[str]:
    """A line for each thing that is in order. Refuses at the first that is not."""
    state, runtime = create.init(config, imports), config.runtime
    layout, shape = state.layout, geometry(replace(config, experiment=state.config))
    yield f"env: {layout.engine}, {layout.actions.size} actions, and battles are repeatable"
    env = envs.make_env(state.config.env, runtime.code.build_env)
    refuse_if(islice(checks.mask_problems(env), 10), "The masks do not agree with the engine")
    yield "masks: they agree with the engine along one battle"
    device, why_not = devices.choose(runtime)
    yield f"device: {why_not or device}"

    available, me = psutil.virtual_memory().available, psutil.Process()
    batch = collect(plan(state), runtime)
    with ThreadPoolExecutor(1) as thread:
        stepping, peak = thread.submit(step, state, batch, device), 0
        while not wait([stepping], timeout=0.05).done or not peak:
            peak = max(peak, _footprint(me))
    report = stepping.result().report
    refuse_if(report.alarms, "One iteration tripped alarms")
    yield f"iteration: {shape.n_battles} battles on {shape.workers} workers, and no alarm"
    needed = peak + sum(_footprint(worker) for worker in me.children(recursive=True))
    yield f"memory: about {needed / 2**30:.2f} GB, with {available / 2**30:.1f} GB available"


def _footprint(process: psutil.Process) -> int:
    memory = process.memory_full_info()
    return int(getattr(memory, "pss", memory.uss))


def verify_resume(
    arguments: Sequence[str], resuming: Sequence[str], iterations: int, split: int, folder: Path
) -> str:
    """Train straight, and again with a stop and a resume, each in a process of its own."""
    if not 0 < split < iterations:
        raise Refusal(f"--split must be between 0 and --iterations, and {split} is not")

    def command(*words: object) -> None:
        done = subprocess.run(
            [sys.executable, "-m", "royalelearn", *map(str, words)],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise Refusal(f"`royalelearn {words[0]}` failed:\n{done.stderr}")

    for name, until in (("straight", iterations), ("split", split)):
        command(
            "train",
            *arguments,
            "--runs-dir",
            folder,
            "--run-name",
            name,
            "--until-iterations",
            until,
        )
    straight, resumed = (next(folder.glob(f"{name}-*")) for name in ("straight", "split"))
    command("resume", "--run", resumed, *resuming, "--until-iterations", iterations)
    ours, theirs = (logs.comparable(run) for run in (straight, resumed))
    refuse_if(
        islice(map(str, diff(ours, theirs)), 20),
        f"The resumed run in {folder} is not the straight one",
    )
    return str(ours[logs.METRICS][-1]["run/state_digest"])
