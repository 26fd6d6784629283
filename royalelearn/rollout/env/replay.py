"""Playing a recorded battle again from its seed and actions, to keep it or to watch it."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

from royalegym import ClashParallelEnv, ReplayRecorder, save_trace, verify_trace
from royalegym.protocol import BattleState
from royalegym.render import write_html
from royalegym.replay import Trace
from royalegym.viser import ViserPublisher

from royalelearn.batch import Episode
from royalelearn.config.experiment import EnvConfig
from royalelearn.errors import Refusal, refuse_if
from royalelearn.rollout.env import guests
from royalelearn.rollout.env.wrapper import SEATS, BattleEnv

__all__ = ["Viewer", "page_and_trace", "record", "rewards", "steps", "trace_bytes"]


type Guests = Mapping[str, EnvConfig] | None


def _replay(
    env: ClashParallelEnv, episode: Episode, gamma: float = 1.0, envs: Guests = None
) -> Iterator[Any]:
    """Each decision's rewards. A recorder or viewer can change observations, so none is built."""
    battle_env = BattleEnv(env, skips_builds=True)
    try:
        battle_env.seat(guests.replaying(battle_env, episode.battle.players, envs or {}))
        battle_env.reset(episode.battle.seed, gamma, episode.battle.decks)
        yield from steps(battle_env, episode)
    finally:
        battle_env.set_skipping(False)


def steps(battle_env: BattleEnv, episode: Episode) -> Iterator[Any]:
    """Take an episode's actions on an env that has been reset for it, and give the rewards."""
    logs = [dict(side.plays[:, :2].tolist()) for side in episode.sides]
    for decision in range(episode.steps):
        if battle_env.env.agents:
            yield battle_env.step(*(log.get(decision, 0) for log in logs))[0]


def rewards(env: ClashParallelEnv, episode: Episode, gamma: float) -> list[float]:
    """What this env pays each seat, in all, for a recorded battle."""
    paid = list(_replay(env, episode, gamma))
    return [sum(each[seat] for each in paid) for seat in SEATS]


def record(env: ClashParallelEnv, episode: Episode, envs: Guests = None) -> Trace:
    """The battle tick by tick, checked against its record and by royalegym's `verify_trace`."""
    recorder = env.recorder = ReplayRecorder()
    deque(_replay(env, episode, envs=envs), maxlen=0)
    last = env.battle_state
    if env.agents:
        recorder.end(env.engine)
    env.recorder = None
    assert recorder.trace is not None
    problems = [
        f"{seat}'s {name} is {stats[name]}, and was recorded as {value}"
        for at, (seat, side) in enumerate(zip(SEATS, episode.sides, strict=True))
        for stats in [env.episode_stats(last, at)]
        for name, value in (
            ("episode_ticks", episode.ticks),
            ("own_tower_hp_frac", side.tower_health),
        )
        if stats[name] != value
    ]
    refuse_if(
        problems or verify_trace(recorder.trace, env.engine),
        "The battle does not replay on this env",
    )
    return recorder.trace


def page_and_trace(trace: Trace, title: str) -> tuple[bytes, bytes]:
    """royalegym's replay page, and the `.msgpack` file that royaleviser opens."""
    with TemporaryDirectory() as folder:
        page = write_html(trace, Path(folder, "battle.html"), title=title)
        return page.read_bytes(), trace_bytes(trace)


def trace_bytes(trace: Trace) -> bytes:
    """A trace as its `.msgpack` file."""
    with TemporaryDirectory() as folder:
        return save_trace(trace, Path(folder, "battle.msgpack")).read_bytes()


class _PacedPublisher(ViserPublisher):
    """The env publishes every tick at once, and this spaces them out to game speed."""

    due = 0.0

    def publish(self, state: BattleState, *args: Any, **kwargs: Any) -> Any:
        now = time.monotonic()
        self.due = max(self.due, now - 0.25) + state.tick_ms / 1000
        time.sleep(max(0.0, self.due - now))
        return super().publish(state, *args, **kwargs)


class Viewer:
    """Streams battles to royaleviser, at the address in ROYALEVISER or at its default one."""

    def __init__(self, env: ClashParallelEnv) -> None:
        self.env, self.stop = env, Event()
        try:
            self.publisher = _PacedPublisher.from_env() or _PacedPublisher()
        except (OSError, ValueError) as error:
            raise Refusal(str(error)) from error
        env.viser = self.publisher

    def show(self, episode: Episode, envs: Guests = None) -> None:
        """Play the battle at game speed, holding it while no viewer is attached."""
        for _ in _replay(self.env, episode, envs=envs):
            while not self.publisher.attached and not self.stop.wait(0.2):
                pass
            if self.stop.is_set():
                return
