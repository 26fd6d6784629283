"""`report`: one HTML page that needs no other file, no network and no script."""

import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from royalelearn.tools.report import charts, history, losses
from royalelearn.tools.report.standings import HEADS, leaderboard

__all__ = ["HEAD", "drawing", "picture", "report", "table"]

HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><title>royalelearn report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
img { max-width: 100% } p { color: #555; margin: 0 0 .5em } h2, h3 { margin: 1.4em 0 .2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em 1.5em .15em 0; text-align: left; border-bottom: 1px solid #ddd }
</style>"""
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def report(runs: Sequence[Path]) -> str:
    """The page about these runs."""
    histories = [history.read(run, charts.METRICS) for run in runs]
    with drawing():
        return "\n".join([HEAD, *_together(histories), *(p for h in histories for p in _alone(h))])


@contextmanager
def drawing() -> Iterator[None]:
    """Our style, and no warning about a letter that the font lacks. The page's text has it."""
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield


def _together(runs: Sequence[history.History]) -> Iterator[str]:
    yield f"<h1>{escape(', '.join(run.name for run in runs))}</h1>"
    caption = "The live policy with its 95% interval, and the champion dotted."
    if any(np.isfinite(run.curves["ladder/live_elo"]).any() for run in runs):
        yield picture("Rating", caption, charts.rating(runs))
    if any(len(run.curves[history.X_AXIS]) for run in runs):
        yield picture("Learning curves", "Against env steps.", charts.curves(runs))
        yield picture("Where the time went", "", charts.time_spent(runs))


def _alone(run: history.History) -> Iterator[str]:
    counters = run.state.counters
    yield f"<h2>{escape(run.name)}</h2>"
    yield f"<p>Saved at {counters.iteration:,} iterations and {counters.battles:,} battles.</p>"
    if run.state.ladder.results.players:
        yield table("Leaderboard", HEADS, (each.cells() for each in leaderboard(run.state)))
        caption = "The row's score against the column, in gate and rating games."
        yield picture("Head to head", caption, charts.head_to_head(run))
    if run.matchups:
        caption = f"In the last {history.RECENT_BATTLES:,} battles, against itself and its pool."
        yield picture("Score against each deck", caption, charts.deck_scores(run))
    if len({own for own, _, _ in run.matchups}) > 1:
        yield picture(
            "Matchups", "The row's deck against the column's.", charts.matchup_matrix(run)
        )
    caption = f"Of your deck, in the last {history.RECENT_BATTLES:,} battles."
    if run.placements:
        yield picture("Card use", caption, charts.card_use(run))
    if run.placements and run.state.layout.actions.is_grid:
        yield picture("Placement", "The own side is at the bottom.", charts.placements(run))
    for title, head, rows in losses.tables(
        run.seats, run.state.layout, run.state.config.env.decision_ms
    ):
        if rows:
            yield table(title, (head, *losses.HEADS), rows)
    columns = "iteration", "alarm", "meaning", "advice"
    yield table("Alarms", columns, ([row.get(name) for name in columns] for row in run.alarms))


def picture(title: str, caption: str, figure: Figure) -> str:
    """A figure under its heading, as HTML. The title and caption are ours, and not escaped."""
    png = BytesIO()
    figure.savefig(png, format="png", dpi=150)
    source, width = b64encode(png.getvalue()).decode(), round(100 * figure.get_figwidth())
    image = f'<img alt="{title}" width="{width}" src="data:image/png;base64,{source}">'
    return f"<h3>{title}</h3><p>{caption}</p>{image}"


def table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Rows of any text under their heading, as HTML."""

    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<h3>{title}</h3>" + (
        f"<table>{line('th', heads)}{body}</table>" if body else "<p>None.</p>"
    )
