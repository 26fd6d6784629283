"""Where metrics go besides `metrics.jsonl`. No sink can stop or change a run."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from statistics import fmean
from typing import Any, Protocol
from uuid import UUID, uuid4

from royalelearn.batch import LIVE, Batch, Episode, script_of
from royalelearn.config import Config, settings
from royalelearn.errors import needs_extra
from royalelearn.rollout.env import building
from royalelearn.rollout.env.replay import Viewer
from royalelearn.run.opened import Run
from royalelearn.storage import files, logs

__all__ = ["Sink", "Sinks"]

_X_AXIS = "run/cumulative_env_steps"
_MS_AN_ELIXIR = 2800
"""At the opening rate, so waste in double elixir counts for half of what it is."""


class Sink(Protocol):
    """What `Code(sinks=[...])` takes."""

    def write(self, row: logs.Row, batch: Batch) -> None:
        """Take one iteration's metrics row, and the batch that it describes."""

    def close(self) -> None: ...


class Sinks(AbstractContextManager["Sinks"]):
    """A run's sinks. Their failures are counted, and the first of each is told."""

    def __init__(self, run: Run) -> None:
        self.say, self.failures = run.observer.say, 0
        self._told: set[str] = set()
        self._sinks: list[Sink] = list(run.runtime.code.sinks)
        config = run.runtime.sinks
        watched = config.viser or bool(os.environ.get("ROYALEVISER", "").strip())
        wanted: dict[Callable[[Run], Sink], bool] = {
            TensorBoard: config.tensorboard,
            WeightsAndBiases: config.wandb,
            Viser: watched,
        }
        for kind in filter(wanted.get, wanted):
            with self._guard(kind):
                self._sinks.append(kind(run))

    @contextmanager
    def _guard(self, kind: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures += 1
            if kind.__name__ not in self._told:
                self._told.add(kind.__name__)
                self.say(f"The sink {kind.__name__} failed, and the run goes on: {error}")

    def write(self, row: logs.Row, batch: Batch) -> None:
        for sink in self._sinks:
            with self._guard(type(sink)):
                sink.write(dict(row), batch)

    def __exit__(self, *_: object) -> None:
        for sink in self._sinks:
            with self._guard(type(sink)):
                sink.close()


def _numbers(row: logs.Row) -> dict[str, float]:
    return {name: value for name, value in row.items() if not isinstance(value, str)}


class TensorBoard:
    """A `Sink` that writes events into the run folder."""

    def __init__(self, run: Run) -> None:
        with needs_extra("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

        # Points beyond the checkpoint are hidden, so that a resume continues one curve.
        later = run.state.counters.env_steps + 1
        self.writer: Any = SummaryWriter(str(run.folder.path / "tensorboard"), purge_step=later)

    def write(self, row: logs.Row, batch: Batch) -> None:
        for name, value in _numbers(row).items():
            self.writer.add_scalar(name, value, row[_X_AXIS])

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases:
    """A `Sink` that logs to one W&B run, across resumes."""

    def __init__(self, run: Run) -> None:
        with needs_extra("wandb"):
            import wandb

        config, id_file = run.runtime.sinks, run.folder.path / "wandb-id"
        if not id_file.exists():
            files.replace(id_file, uuid4().hex.encode())
        self.run = wandb.init(
            id=UUID(files.read(id_file, 100).decode()).hex,
            resume="allow",
            project=config.wandb_project,
            group=config.wandb_group or None,
            name=config.wandb_name or run.folder.path.name,
            dir=run.folder.path,
            config=settings(Config(experiment=run.state.config)),
        )
        self.run.define_metric("*", step_metric=_X_AXIS)

    def write(self, row: logs.Row, batch: Batch) -> None:
        # W&B drops a step that it already has, as after a kill.
        self.run.log(_numbers(row), step=row["run/iteration"], commit=True)

    def close(self) -> None:
        self.run.finish()


class Viser:
    """royaleviser's learning panel, and the newest battle replayed on a thread and env apart."""

    _ROWS = (
        ("iteration", "run/iteration"),
        ("policy_loss", "ppo/policy_loss@choice"),
        ("value_loss", "ppo/value_loss@row"),
        ("entropy", "policy/entropy_tile@play"),
        ("kl", "ppo/kl@choice"),
        ("clip_frac", "ppo/clip_fraction@choice"),
        ("explained_var", "ppo/explained_variance@row"),
        ("grad_norm", "ppo/grad_norm"),
        ("learning_rate", "ppo/learning_rate"),
        ("env_steps_per_s", "throughput/env_steps_per_second"),
        ("engine_ticks_per_s", "throughput/ticks_per_second"),
        ("episode_ticks", "env/episode_ticks@battle"),
        ("elo", "ladder/live_elo"),
    )

    def __init__(self, run: Run) -> None:
        with needs_extra("viser"):
            from royaleviser import model, sources

        state, self.name, self.status = run.state, run.folder.path.name, model.Learning
        self.viewer = Viewer(
            building.make_env(state.config.env, run.runtime.code.build_env, state.layout)
        )
        host, port = self.viewer.publisher.address
        self.panel = sources.LearningPublisher(host, port + 1)
        self.newest: Episode | None = None
        self.sides: dict[str, str] = {}
        self.fields: dict[str, Any] = {}
        self.run = run
        self.thread = threading.Thread(target=self._stream, daemon=True)
        self.thread.start()

    def _stream(self) -> None:
        while not self.viewer.stop.wait(0.2):
            if self.newest and self.viewer.publisher.attached:
                shown = self.newest
                names = ("the bot" if name == LIVE else name for name in shown.battle.players)
                self.sides = dict(zip(("blue", "red"), names, strict=True))
                self.panel.publish(self.status(run=self.name, extra=self.sides, **self.fields))
                self.viewer.show(shown)

    def write(self, row: logs.Row, batch: Batch) -> None:
        state, training = self.run.state, [e for e in batch.episodes if e.battle.purpose == "train"]
        seats = [(e, at) for e in training for at in (0, 1) if e.battle.learns(at)]
        met = [e.battle.players[1 - at] for e, at in seats]
        result, decision_ms = state.ladder.decision, state.config.env.decision_ms
        self.fields = {field: row.get(metric) for field, metric in self._ROWS} | {
            "crowns_per_episode": row.get("env/crowns@seat", 0)
            - row.get("env/crowns_lost@seat", 0),
            "towers_per_episode": row.get("env/crowns@seat"),
            "illegal_rate": row["env/illegal_actions"] / max(1, row["ppo/rows"]),
            "elixir_wasted": row.get("env/elixir_leak_steps@seat", 0) * decision_ms / _MS_AN_ELIXIR,
            "win_rate": fmean(s for p in result.pairs for s in p.scores)
            if result and result.pairs
            else None,
            "pool_size": int(row["ladder/pool_size"]),
            "games_vs_pool": sum(name != LIVE and not script_of(name) for name in met),
        }
        guests = state.ladder.guests.keys()
        self.newest = next(
            (e for e in training if guests.isdisjoint(e.battle.players)), self.newest
        )
        self.panel.publish(self.status(run=self.name, extra=self.sides, **self.fields))

    def close(self) -> None:
        self.viewer.stop.set()
        self.thread.join()
        self.viewer.publisher.close()
        self.panel.close()
