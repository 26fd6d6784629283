"""Progress for people: a line for each iteration, and on a terminal a bar with an ETA."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from statistics import fmean

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from royalelearn.errors import printable
from royalelearn.storage import logs

__all__ = ["Screen", "summary"]


_SMOOTHED_OVER = 20
_SCORE = "env/score/"


def summary(rows: Sequence[logs.Row]) -> str:
    """The last row, with results against opponents as means of all, since one row has few games."""
    row = rows[-1]
    parts = [
        f"iteration {row['run/iteration']:>4}",
        f"{row['run/cumulative_env_steps']:>10,} steps",
        f"{row['throughput/env_steps_per_second']:>5,.0f}/s",
    ]
    if "ladder/live_elo" in row:
        elo, low, high = (row[f"ladder/live_elo{end}"] for end in ("", "_low", "_high"))
        parts.append(f"elo {elo:.0f} [{low:.0f}, {high:.0f}]")
    parts.append(f"champions {row['ladder/promotions']:.0f}")
    met = sorted({key.split("/", 2)[2] for each in rows for key in each if key.startswith(_SCORE)})
    usual = [key for key in met if key in ("patient@seat", "tactician@seat")]
    for key in usual or met[-2:]:
        score, lead = (
            fmean(each[prefix + key] for each in rows if prefix + key in each)
            for prefix in (_SCORE, "env/crown_lead/")
        )
        parts.append(f"{key.removesuffix('@seat')} {score:.0%} ({lead:+.1f} crowns)")
    return "  ".join(parts)


class _Console(Console):
    """Outlives its reader: Ctrl-C ends the `tee` that we write to, and a terminal can be closed."""

    def on_broken_pipe(self) -> None:
        self.quiet = True
        with suppress(OSError, ValueError):  # or Python's last flush would fail too
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Screen(AbstractContextManager["Screen"]):
    """An `Observer` that prints."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self.rows: deque[logs.Row] = deque(maxlen=_SMOOTHED_OVER)
        self.console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
        self.bar = Progress(*columns, console=self.console, transient=True, refresh_per_second=2)
        self.task = self.bar.add_task("", total=None)

    def __enter__(self) -> "Screen":
        if self.console.is_terminal and not self.console.is_jupyter:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar.live.is_started:
            with suppress(OSError):
                self.bar.stop()

    def say(self, text: str) -> None:
        if self.console.is_jupyter:
            print(printable(text))
            return
        try:
            self.console.print(printable(text))
        except OSError:
            self.console.on_broken_pipe()

    def iteration(self, row: logs.Row, done: float | None) -> None:
        self.rows.append(row)
        self.say(summary(self.rows))
        if self.verbose:
            self.say("\n".join(f"    {name:<40}{value}" for name, value in row.items()))
        if done is not None:
            self.bar.update(self.task, total=1, completed=done)
