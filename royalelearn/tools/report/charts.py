"""The pictures of a report."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter

from royalelearn.kernels.sprt import SCORES
from royalelearn.nets.scene import HEIGHT, WIDTH
from royalelearn.tools.evaluation import scores_by
from royalelearn.tools.report.history import X_AXIS, History
from royalelearn.tools.report.standings import leaderboard

__all__ = [
    "METRICS",
    "bands",
    "card_use",
    "curves",
    "deck_scores",
    "head_to_head",
    "matchup_matrix",
    "placements",
    "rating",
    "time_spent",
]

_CURVES = {
    "env/score/tactician@seat": "score against tactician",
    "env/score/patient@seat": "score against patient",
    "env/score/pool@seat": "score against the pool",
    "env/reward@seat": "reward in a battle",
    "env/episode_steps@battle": "decisions in a battle",
    "policy/forced_share@decision": "forced decisions",
    "policy/entropy_card@play": "card entropy",
    "policy/entropy_tile@play": "tile entropy",
    "ppo/kl@choice": "KL",
    "ppo/explained_variance@row": "explained variance",
    "ppo/value_loss@row": "value loss",
    "throughput/env_steps_per_second": "env steps a second",
}
_PHASES = {"time/collect": "playing", "time/step": "learning", "time/checkpoint": "saving"}
_ELO = [f"ladder/live_elo{end}" for end in ("", "_low", "_high")]
METRICS = [*_CURVES, *_PHASES, *_ELO, "ladder/champion_elo"]

_MOST_PLAYERS, _MOST_CARDS, _MOST_DECKS = 14, 16, 30
_TOWERS = ((7, 1, 4), (2, 5, 3), (13, 5, 3))


def _figure(
    height: float, rows: int = 1, columns: int = 1, width: float = 11
) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def _line(axes: Any, run: History, metric: str, **style: Any) -> None:
    measured = ~np.isnan(run.curves[metric])
    axes.plot(run.curves[X_AXIS][measured], run.curves[metric][measured], **style)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25, visible=True)


def rating(runs: Sequence[History]) -> Figure:
    """The live rating with its interval, and the champion's."""
    figure, (axes,) = _figure(3.6)
    for at, run in enumerate(runs):
        _line(axes, run, _ELO[0], color=f"C{at}", label=f" {run.name}")
        _line(
            axes, run, "ladder/champion_elo", color=f"C{at}", linestyle=":", drawstyle="steps-post"
        )
        low, high = (run.curves[name] for name in _ELO[1:])
        axes.fill_between(run.curves[X_AXIS], low, high, color=f"C{at}", alpha=0.15, linewidth=0)
    axes.set(xlabel="env steps", ylabel="Elo")
    axes.legend(loc="lower right")
    return figure


def _panels(runs: Sequence[History]) -> tuple[Figure, dict[str, Any]]:
    """A panel for each metric that was measured, the user's own among them."""
    measured = {
        name for run in runs for name, curve in run.curves.items() if np.isfinite(curve).any()
    }
    shown = [name for name in _CURVES if name in measured] + sorted(measured - {X_AXIS, *METRICS})
    rows = max(1, ceil(len(shown) / 4))
    figure, panels = _figure(2.1 * rows, rows, 4)
    for axes, metric in zip(panels, shown, strict=False):
        axes.set_title(_CURVES.get(metric, metric), fontsize=10)
    for axes in panels[len(shown) :]:
        axes.remove()
    return figure, dict(zip(shown, panels, strict=False))


def curves(runs: Sequence[History]) -> Figure:
    """Each run's learning curves."""
    figure, panels = _panels(runs)
    for metric, axes in panels.items():
        for at, run in enumerate(runs):
            if metric in run.curves:
                _line(axes, run, metric, color=f"C{at}", linewidth=1)
    return figure


def bands(groups: Mapping[str, Sequence[History]]) -> Figure:
    """Each group's mean curves, with a band from its lowest run to its highest."""
    figure, panels = _panels([run for runs in groups.values() for run in runs])
    for metric, axes in panels.items():
        for at, runs in enumerate(groups.values()):
            known = [(run, ~np.isnan(run.curves.get(metric, np.nan))) for run in runs]
            points = [(r.curves[X_AXIS][k], r.curves[metric][k]) for r, k in known if k.any()]
            if points:
                steps = np.linspace(max(x[0] for x, _ in points), min(x[-1] for x, _ in points))
                values = np.array([np.interp(steps, x, y) for x, y in points])
                axes.plot(steps, values.mean(0), color=f"C{at}", linewidth=1)
                axes.fill_between(
                    steps, values.min(0), values.max(0), color=f"C{at}", alpha=0.2, lw=0
                )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    keys = [Rectangle((0, 0), 1, 1, color=f"C{at}") for at in range(len(groups))]
    figure.legend(
        keys, [f" {label}" for label in groups], loc="outside upper center", frameon=False
    )
    return figure


def time_spent(runs: Sequence[History]) -> Figure:
    """Minutes of playing, learning and saving."""
    figure, (axes,) = _figure(1.1 + 0.4 * len(runs))
    left = np.zeros(len(runs))
    for metric, label in _PHASES.items():
        minutes = np.array([run.totals[metric] / 60 for run in runs])
        axes.barh(range(len(runs)), minutes, left=left, label=label)
        left += minutes
    axes.set_yticks(range(len(runs)), [run.name for run in runs])
    axes.set_xlabel("minutes")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def head_to_head(run: History) -> Figure:
    """Scores between rated players."""
    results = run.state.ladder.results
    board = [each for each in leaderboard(run.state) if each.player in results.players]
    kept = {
        each.player for each in sorted(board, key=lambda e: e.role == "archived")[:_MOST_PLAYERS]
    }
    names = [each.player for each in board if each.player in kept]
    scores = np.full((max(1, len(names)),) * 2, np.nan)
    for pairing, counts in zip(results.pairings, results.counts, strict=True):
        if all(results.players[at] in kept for at in pairing):
            one, other = (names.index(results.players[at]) for at in pairing)
            scores[one, other] = counts @ SCORES / counts.sum()
            scores[other, one] = 1 - scores[one, other]
    return _matrix(scores, names, names)


def deck_scores(run: History) -> Figure:
    """The score against each deck, with its 95% interval, the worst first."""
    found = scores_by((opposing, score) for _, opposing, score in run.matchups)
    shown = sorted(found.items(), key=lambda item: item[1])[:_MOST_DECKS]
    score, low, high, _ = np.array([each for _, each in shown]).T
    figure, (axes,) = _figure(1 + 0.25 * len(shown), width=7)
    labels = [f"{name} ({each.games})" for name, each in shown]
    axes.errorbar(score, labels, xerr=[score - low, high - score], fmt="o", capsize=3)
    axes.axvline(0.5, color="grey", linewidth=0.8)
    axes.set(xlim=(0, 1), xlabel="score")
    axes.invert_yaxis()
    return figure


def matchup_matrix(run: History) -> Figure:
    """The score of each own deck against each opposing one."""
    found = scores_by(((own, opposing), score) for own, opposing, score in run.matchups)
    rows, columns = (sorted(set(names))[:_MOST_DECKS] for names in zip(*found, strict=True))
    scores = [[found[r, c].score if (r, c) in found else np.nan for c in columns] for r in rows]
    return _matrix(np.array(scores), rows, columns)


def _matrix(scores: Any, rows: Sequence[str], columns: Sequence[str]) -> Figure:
    figure, (axes,) = _figure(6, width=7)
    axes.imshow(scores, cmap="RdBu", vmin=-0.3, vmax=1.3)
    for row, column in np.argwhere(~np.isnan(scores)):
        axes.text(column, row, f"{scores[row, column]:.2f}", ha="center", va="center", fontsize=8)
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right")
    axes.set_yticks(range(len(rows)), rows)
    return figure


def card_use(run: History) -> Figure:
    """Each card's share of the plays."""
    plays = {card: counts.sum() for card, counts in run.placements.items()}
    shown = list(plays)[: 2 * _MOST_CARDS]
    figure, (axes,) = _figure(2.6)
    axes.bar_label(
        axes.bar(shown, [100 * plays[c] / sum(plays.values()) for c in shown]), fmt="%.1f"
    )
    axes.tick_params(axis="x", labelrotation=90 * (len(shown) > 8))
    axes.margins(y=0.15)
    axes.set_ylabel("% of plays")
    return figure


def placements(run: History) -> Figure:
    """A map for each card of where it goes."""
    shown = list(run.placements.items())[:_MOST_CARDS]
    rows = max(1, ceil(len(shown) / 8))
    figure, panels = _figure(2.7 * rows, rows, 8)
    for axes, (card, counts) in zip(panels, shown, strict=False):
        axes.imshow(np.sqrt(counts), cmap="magma", origin="lower", extent=(0, WIDTH, 0, HEIGHT))
        axes.axhspan(15, 17, color="deepskyblue", alpha=0.3, linewidth=0)
        for x, y, size in _TOWERS:
            for corner in ((x, y), (x, HEIGHT - y - size)):
                axes.add_patch(Rectangle(corner, size, size, fill=False, color="white", lw=0.6))
        axes.set_title(card, fontsize=10)
    for axes in panels:
        axes.set_axis_off()
    return figure
