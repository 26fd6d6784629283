"""A run's logs: JSON lines, each marked with its iteration, that can be wound back to any one."""

import mmap
import shutil
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from royalelearn.batch import Episode
from royalelearn.errors import Refusal
from royalelearn.storage import files
from royalelearn.storage.checkpoint import typed
from royalelearn.tree import Array

__all__ = [
    "ALL",
    "Row",
    "append",
    "backwards",
    "battle",
    "comparable",
    "end_of",
    "episode",
    "iteration",
    "lines",
    "wind_back",
]

type Row = dict[str, Any]

METRICS, EPISODES, ALARMS = "metrics.jsonl", "episodes.jsonl", "alarms.jsonl"
CHANGES, GAMES, DECISIONS = "changes.jsonl", "ladder/games.jsonl", "ladder/decisions.jsonl"
ALL = (EPISODES, GAMES, DECISIONS, ALARMS, CHANGES, METRICS)

_MAX_LINE_BYTES = 16 * 2**20

_encoder = msgspec.json.Encoder(enc_hook=lambda v: v.tolist() if isinstance(v, Array) else dict(v))


def lines(rows: Iterable[Any]) -> bytes:
    """Rows as JSON lines."""
    return _encoder.encode_lines(rows)


def append(path: Path, rows: Iterable[Any]) -> None:
    """Add rows to a log."""
    if data := lines(rows):
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(data)


def iteration(row: Mapping[str, Any]) -> Any:
    """The iteration that wrote a row."""
    return row.get("run/iteration", row.get("iteration"))


def backwards(path: Path) -> Iterator[tuple[int, Row]]:
    """Each whole row with the offset of its end, the last first. Torn lines are passed over."""
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = data.rfind(b"\n") + 1
        while end:
            start = data.rfind(b"\n", 0, end - 1) + 1
            row = _decoded(data, start, end)
            if isinstance(iteration(row), int):
                yield end, row
            end = start


def _decoded(data: mmap.mmap, start: int, end: int) -> Row:
    try:
        return msgspec.json.decode(data[start : min(end, start + _MAX_LINE_BYTES)], type=dict)
    except (ValueError, RecursionError):
        return {}


def battle(path: Path, ordinal: int) -> Row | None:
    """One row of `episodes.jsonl`, by a binary search, since ordinals only rise."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def row_at(offset: int) -> tuple[int, Row | None]:
            """The ordinal and row of the line that holds `offset`, or of the next whole one."""
            start = data.rfind(b"\n", 0, offset) + 1
            while end := data.find(b"\n", start) + 1:
                match row := _decoded(data, start, end):
                    case {"iteration": int(), "battle": {"ordinal": int(found)}}:
                        return found, row
                start = end
            return ordinal + 1, None

        found, row = row_at(bisect_left(range(len(data)), ordinal, key=lambda at: row_at(at)[0]))
    return row if found == ordinal else None


def end_of(path: Path, last: int) -> tuple[int, Row | None]:
    """Where the rows up to iteration `last` end, and the last of them."""
    return next(((end, row) for end, row in backwards(path) if iteration(row) <= last), (0, None))


def wind_back(path: Path, last: int, aside: Path) -> None:
    """Move all that follows iteration `last` to the file `aside`. The copy is made safe first."""
    end, _ = end_of(path, last)
    if not path.is_file() or path.stat().st_size == end:
        return
    aside.parent.mkdir(parents=True, exist_ok=True)
    with path.open("r+b") as log:
        log.seek(end)
        with aside.open("wb") as copy:
            shutil.copyfileobj(log, copy)
        files.sync(aside)
        log.truncate(end)


def comparable(run: Path) -> dict[str, tuple[Row, ...]]:
    """All of a run's logs that two runs of one config must agree on."""
    noisy = ("time/", "throughput/", "health/")
    return {
        name: tuple(
            {k: v for k, v in row.items() if not k.startswith(noisy)}
            for _, row in backwards(run / name)
        )[::-1]
        for name in (METRICS, EPISODES, GAMES, DECISIONS)
    }


def episode(row: Row, source: Path) -> Episode:
    """A row of `episodes.jsonl` as the episode that it was written from."""
    try:
        sides = [
            side | {"plays": np.array(side["plays"], np.int32).reshape(-1, 3)}
            for side in row["sides"]
        ]
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise Refusal(f"{source} holds a battle that cannot be read: {error!r}") from None
    fields = {name: value for name, value in row.items() if name != "iteration"}
    return typed(fields | {"sides": sides}, Episode, source)
