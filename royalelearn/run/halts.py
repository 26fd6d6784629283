"""Alarms in the shell: saying them, and what a halt leaves behind."""

from collections.abc import Iterable, Mapping
from itertools import islice
from math import isfinite
from pathlib import Path

from royalelearn import advice
from royalelearn.batch import Batch
from royalelearn.errors import Refusal
from royalelearn.kernels.alarms import ALARMS, NON_FINITE
from royalelearn.rollout.env import building, replay
from royalelearn.run import commands
from royalelearn.run.opened import Run
from royalelearn.state import State
from royalelearn.storage import files, logs, outputs

__all__ = ["announce", "halt", "way_past"]


def announce(run: Run, iteration: int, names: Iterable[str], metrics: Mapping[str, float]) -> None:
    """Log and say each alarm that has tripped."""
    for name in names:
        alarm = ALARMS[name]
        watched = {k: v for k, v in metrics.items() if alarm.metric in ("", k) and alarm.is_bad(v)}
        entry = {
            "alarm": name,
            "halts": alarm.halts,
            "meaning": alarm.meaning,
            "advice": alarm.advice,
        }
        run.folder.log(logs.ALARMS, [{"iteration": iteration, **entry, "metrics": watched}])
        values = ", ".join(f"{key} = {value:.3g}" for key, value in islice(watched.items(), 3))
        run.observer.say(f"Alarm {name}: {alarm.meaning} ({values}). {alarm.advice}")


def way_past(run: Run) -> str:
    """What fails once fails on every resume, unless that iteration is dealt other battles."""
    reseeded = [*run.state.config.rollout.reseed_iterations, run.state.counters.iteration + 1]
    changes = {"rollout.reseed_iterations": reseeded}
    way_on = advice.option(commands.go_on(run, changes), advice.setting(*changes.popitem()))
    return f"A resume would play the same battles. To deal others, on record:\n  {way_on}"


def halt(run: Run, failed: State, batch: Batch) -> Refusal:
    """Write a bundle about the iteration that `failed`, which the run does not keep."""
    halting = [name for name in failed.report.alarms if ALARMS[name].halts]
    bundle = run.folder.path / "halts" / f"{failed.counters.iteration:08d}"
    recent = [row for _, row in islice(logs.backwards(run.folder.path / logs.METRICS), 50)][::-1]
    row = {"run/iteration": failed.counters.iteration, **failed.report.metrics}
    with files.writing(bundle):
        bundle.mkdir(parents=True, exist_ok=True)
        files.replace(bundle / logs.METRICS, logs.lines([*recent, row]))
        files.replace(bundle / logs.EPISODES, logs.lines(batch.episodes))
        _replay_likeliest_culprit(run, batch, bundle / "replay.html")
    message = f"Halted on {', '.join(halting)}. The evidence is in {bundle}\n{way_past(run)}"
    if NON_FINITE not in halting:
        ignored = advice.setting("alarms.ignore", [*failed.config.alarms.ignore, *halting])
        message += f"\nOr go on regardless, with {ignored}"
    return Refusal(message)


def _replay_likeliest_culprit(run: Run, batch: Batch, page: Path) -> None:
    episode = max(
        batch.episodes,
        key=lambda e: [
            any(not isfinite(s.reward) for s in e.sides),
            sum(s.illegal for s in e.sides),
        ],
    )
    env = building.make_env(run.state.config.env, run.runtime.code.build_env, run.state.layout)
    try:
        title = f"Battle {episode.battle.ordinal}"
        outputs.write_page(page, *replay.page_and_trace(replay.record(env, episode), title))
    except Refusal as error:
        run.observer.say(str(error))
