"""`doctor` and `verify-resume`: proving a setup before relying on it."""

import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path

import psutil
from msgspec.structs import replace

from royalelearn.config import Config, geometry
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels.plan import plan
from royalelearn.kernels.step import step
from royalelearn.paths import expanded
from royalelearn.rollout.collect import collect
from royalelearn.rollout.env import building, checks
from royalelearn.run import create, devices
from royalelearn.storage import logs
from royalelearn.tree import with_value
from royalelearn.tree.diff import diff

__all__ = ["doctor", "own_folder", "verify_resume"]

_TRIAL_DECISIONS = 100
_ROW_COPIES = 4
"""At once: this batch as tables and as a whole, its arrays frozen, and the next batch."""


def own_folder(runs_dir: str, name: str) -> Path:
    """A new folder name, with the time in it."""
    folder = expanded(runs_dir) / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    if folder.exists():
        time.sleep(1)
        return own_folder(runs_dir, name)
    return folder


def doctor(config: Config, imports: Sequence[str]) -> Iterator[str]:
    """A line for each thing that is in order. Refuses at the first that is not."""
    state, runtime = create.init(config, imports), config.runtime
    layout, shape = state.layout, geometry(replace(config, experiment=state.config))
    yield f"env: {layout.engine}, {layout.actions.size} actions, and battles are repeatable"
    env = building.make_env(state.config.env, runtime.code.build_env, layout)
    refuse_if(islice(checks.mask_problems(env), 10), "The masks do not agree with the engine")
    yield "masks: they agree with the engine along one battle"
    device, why_not = devices.choose(runtime, state)
    yield f"device: {why_not or device}"

    # Short battles, a table for each worker, build and load all that a run does.
    rollout, available = state.config.rollout, psutil.virtual_memory().available
    table_size = min(int(rollout.table_size), shape.n_battles)
    short = replace(
        rollout,
        battles=shape.workers * table_size,
        table_size=table_size,
        max_decisions=min(rollout.max_decisions, _TRIAL_DECISIONS),
    )
    trial, me = with_value(state, "config.rollout", short), psutil.Process()
    batch = collect(plan(trial), replace(runtime, device=device))
    with ThreadPoolExecutor(1) as thread:
        stepping, peak = thread.submit(step, trial, batch, device), 0
        while not wait([stepping], timeout=0.05).done or not peak:
            peak = max(peak, _footprint(me))
    refuse_if(stepping.result().report.alarms, "One iteration tripped alarms")
    yield f"iteration: {short.battles} short battles on {shape.workers} workers, and no alarm"
    scale = shape.n_battles * shape.cycles / sum(episode.steps for episode in batch.episodes)
    rows = _ROW_COPIES * max(0, scale - 1) * len(pickle.dumps(batch.rows))
    needed = peak + rows + sum(_footprint(worker) for worker in me.children(recursive=True))
    yield f"memory: about {needed / 2**30:.2f} GB, with {available / 2**30:.1f} GB available"


def _footprint(process: psutil.Process) -> int:
    try:
        memory = process.memory_full_info()
    except psutil.AccessDenied:  # macOS tells only the resident size of another process
        return int(process.memory_info().rss)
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
