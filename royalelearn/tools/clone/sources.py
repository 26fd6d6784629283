"""What a clone learns from. Each source gives the student's rows, some battles at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

from msgspec.structs import replace

from royalelearn.batch import LIVE, Rows
from royalelearn.config import Config, Runtime, decks, keys, settings
from royalelearn.config.experiment import EnvConfig
from royalelearn.errors import Refusal
from royalelearn.rollout import demonstrations
from royalelearn.rollout.collect import by_table, executor, parcels
from royalelearn.rollout.demonstrations import Demonstration, Student
from royalelearn.rollout.players import Player
from royalelearn.rollout.table import play_table
from royalelearn.storage import checkpoint, logs
from royalelearn.storage.trust import Imports
from royalelearn.tools import matches, past
from royalelearn.tools.matches import Match
from royalelearn.tree import with_value

__all__ = ["Logs", "Play", "Source", "Traces"]

PORTION = 16
"""Battles whose rows are learned from together."""
_AT_ONCE = 4
_KEPT = (
    *decks.DECK_KEYS,
    "env.opponent_decks",
    "env.client",
    "env.decision_ms",
    "env.command_delay_ticks",
)


class Source(Protocol):
    """Battles to imitate."""

    def settings(self) -> dict[str, Any]:
        """The decks and rules that they were played with, which the student takes by default."""

    def portions(self, student: Student, runtime: Runtime, battles: int) -> Iterator[Rows]:
        """The rows of about that many battles, or of all that there are. No portion is empty."""


def _kept(env: EnvConfig | None) -> dict[str, Any]:
    values = settings(with_value(Config(), "experiment.env", env or EnvConfig()))
    return {key: values[key] for key in _KEPT}


def _replayed(shown: Sequence[Demonstration], student: Student, runtime: Runtime) -> Iterable[Rows]:
    # However few there are, some must be left to hold out.
    groups = list(batched(shown, max(1, min(PORTION, len(shown) // 10))))
    for some in batched(groups, 4 * _AT_ONCE):
        yield from executor(runtime).map(partial(demonstrations.rows, student=student), some)


class Traces:
    """royalegym's trace files, or folders of them."""

    def __init__(self, paths: Sequence[Path], seats: tuple[int, ...] = (0, 1)) -> None:
        self.seats = seats
        self.paths = [
            str(each)
            for path in paths
            for each in (sorted(path.glob("*.msgpack")) if path.is_dir() else [path])
        ]
        if not self.paths:
            raise Refusal(f"There is no .msgpack trace in {', '.join(map(str, paths))}.")

    def settings(self) -> dict[str, Any]:
        dealt = [demonstrations.trace_decks(path) for path in self.paths[:PORTION]]
        own = {frozenset(both[seat]): both[seat] for both in dealt if both for seat in self.seats}
        return {"env.deck": list(*own.values()) if len(own) == 1 else "random"}

    def portions(self, student: Student, runtime: Runtime, battles: int) -> Iterator[Rows]:
        shown = [Demonstration(path, self.seats, *student) for path in self.paths[:battles]]
        return filter(len, _replayed(shown, student, runtime))


class Logs:
    """The learning seats of a run's latest battles."""

    def __init__(self, run: Path, imports: Imports = ()) -> None:
        self.run, self.imports, self.state = run, imports, checkpoint.load(run, imports)

    def settings(self) -> dict[str, Any]:
        return _kept(self.state.config.env)

    def portions(self, student: Student, runtime: Runtime, battles: int) -> Iterator[Rows]:
        source, state, shown = self.run / logs.EPISODES, self.state, []
        envs: dict[int, EnvConfig] = {}
        guests = state.ladder.guests.keys()
        for _, row in logs.backwards(source):
            episode, at = logs.episode(row, source), row["iteration"]
            if episode.battle.purpose == "train" and guests.isdisjoint(episode.battle.players):
                if at not in envs:
                    envs[at] = past.config_at(self.run, state, at, self.imports).experiment.env
                seats = tuple(filter(episode.battle.learns, (0, 1)))
                shown.append(Demonstration(episode, seats, envs[at], state.layout))
            if len(shown) == battles:
                break
        return filter(len, _replayed(shown, student, runtime))


class Play:
    """New battles of a bot or a script against itself."""

    def __init__(self, teacher: Player, seed: int = 0) -> None:
        self.teacher, self.seed = teacher, seed

    def settings(self) -> dict[str, Any]:
        teacher = self.teacher
        if not (teacher.actor and teacher.env and teacher.rules):
            return {}
        found = _kept(teacher.env) | {f"env.{key}": value for key, value in teacher.rules.items()}
        if (teacher.env.factory or teacher.env.state_mutator) and len(teacher.decks) == 1:
            found |= {"env.deck": teacher.decks[0].cards, "env.evolved": (), "env.heroes": ()}
        return found

    def portions(self, student: Student, runtime: Runtime, battles: int) -> Iterator[Rows]:
        match = self._match(student, runtime)
        # Against itself a pair is one game twice, so only the first of each is played.
        games = matches.schedule(match, battles, self.seed)[::2]
        learned_on, size = self.teacher.layout, max(1, min(PORTION, battles // 10))
        for some in batched(games, size * _AT_ONCE):
            if learned_on and (learned_on.form, learned_on.actions) == (
                student.layout.form,
                student.layout.actions,
            ):
                # It sees as the student does, so its own rows will do, and nothing is replayed.
                plan = matches.plan(match, [replace(game, purpose="train") for game in some], size)
                plan = with_value(plan, "layout.usual", student.layout.usual)
                code = parcels(plan, match.config.runtime)
                tables = executor(runtime).map(partial(play_table, code=code), list(by_table(plan)))
                yield from filter(len, (table.rows for table in tables))
            else:
                env, played = match.config.experiment.env, matches.play(match, some)
                shown = [Demonstration(each, (0, 1), env, match.layout) for each in played]
                yield from filter(len, _replayed(shown, student, runtime))

    def _match(self, student: Student, runtime: Runtime) -> Match:
        """The teacher on both sides, with the student's decks and rules."""
        teacher, ours = self.teacher, _kept(student.env)
        teacher = teacher._replace(name=LIVE) if teacher.actor else teacher
        theirs = _kept(EnvConfig()) | self.settings()
        changes = {key: value for key, value in ours.items() if keys.plain(theirs[key]) != value}
        if student.env.opponent_decks != "same":
            changes["env.opponent_decks"] = ours["env.opponent_decks"]
        if not teacher.actor:
            changes["env.deck"] = ours["env.deck"]
        match = matches.arrange([teacher, teacher], changes)
        return match._replace(config=with_value(match.config, "runtime.rollout", runtime.rollout))
