"""A comparison's page."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from royalelearn.tools.compare.verdicts import HEADS, Difference
from royalelearn.tools.report import charts, history
from royalelearn.tools.report.page import HEAD, drawing, picture, table

__all__ = ["page"]


def page(runs: Mapping[str, Sequence[Path]], found: Sequence[Difference]) -> str:
    """The differences, and each variant's mean curves."""
    histories = {
        label: [history.read(run, charts.METRICS) for run in folders]
        for label, folders in runs.items()
    }
    caption = "The mean over seeds against env steps. A band runs from the lowest to the highest."
    folders = [(label, ", ".join(run.name for run in each)) for label, each in histories.items()]
    with drawing():
        return "\n".join(
            [
                HEAD,
                f"<h1>{escape(' against '.join(runs))}</h1>",
                table("Differences", HEADS, (each.cells() for each in found)),
                picture("Learning curves", caption, charts.bands(histories)),
                table("Runs", ("variant", "folders"), folders),
            ]
        )
