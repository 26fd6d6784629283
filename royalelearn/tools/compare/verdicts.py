"""Playing the trained bots against each other and the anchors, and what the seeds agree on."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t

from royalelearn.batch import SCRIPTED
from royalelearn.config import Config, keys
from royalelearn.storage import checkpoint
from royalelearn.storage.trust import Imports
from royalelearn.tools.evaluation import evaluate

__all__ = ["HEADS", "Difference", "differences", "over_seeds"]

HEADS = "variant", "compared with", "playing", "scores", "difference", "95% interval", "verdict"
_OF_MATCHES = "rollout.max_decisions", "rollout.workers", "rollout.executor", "rollout.ray_address"


class Difference(NamedTuple):
    """How much more `a` scores than `b`, against each other or against one anchor."""

    a: str
    b: str
    playing: str
    score_a: float
    score_b: float
    difference: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """About `a`."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "no difference found"

    def cells(self) -> tuple[str, ...]:
        """As a table shows it."""
        figures = f"{self.score_a:.2f}, {self.score_b:.2f}", f"{self.difference:+.2f}"
        return *self[:3], *figures, f"{self.low:+.2f} to {self.high:+.2f}", self.verdict


def over_seeds(gaps: Sequence[float], noise: float) -> tuple[float, float, float]:
    """The mean of one gap for each seed, with Student's 95% interval.

    Seeds are the trials. A few can agree by luck, so their variance counts as at least `noise`,
    which is what the games alone would give.
    """
    mean, variance = float(np.mean(gaps)), max(float(np.var(gaps, ddof=1)), noise)
    half = float(t.ppf(0.975, len(gaps) - 1)) * (variance / len(gaps)) ** 0.5
    return mean, max(-1.0, mean - half), min(1.0, mean + half)


def _rules(run: Path) -> tuple[Any, ...]:
    """Bots that differ in these cannot meet fairly, and are compared by the anchors alone."""
    env = checkpoint.peek(run).config.env
    return env.decision_ms, env.command_delay_ticks, env.client


def differences(
    runs: Mapping[str, Sequence[Path]],
    base: Config,
    games: int,
    imports: Imports,
) -> list[Difference]:
    """For every two variants. `runs` has each variant's folders, in the order of their seeds."""
    anchors, values = base.experiment.ladder.anchors, keys.settings(base)
    settings = {key: values[key] for key in _OF_MATCHES}
    # Some settings rule lookahead out, so no variant has it.
    meet = partial(evaluate, games=games, lookahead=False, settings=settings, imports=imports)

    def scores(folders: Sequence[Path], opponents: Sequence[Any]) -> Any:
        both = enumerate(zip(folders, opponents, strict=True))
        return np.array([meet(*pair, seed=at).score for at, pair in both])

    def noise(score: Any) -> float:
        share = (games * score.mean() + 1) / (games + 2)
        return float(share * (1 - share) / games)

    anchored = {
        (label, anchor): scores(folders, [SCRIPTED + anchor] * len(folders))
        for label, folders in runs.items()
        for anchor in anchors
    }
    found = []
    for b, a in combinations(runs, 2):
        if _rules(runs[a][0]) == _rules(runs[b][0]):
            duel = scores(runs[a], runs[b])
            gap, score = over_seeds(2 * duel - 1, 4 * noise(duel)), float(duel.mean())
            found.append(Difference(a, b, "each other", score, 1 - score, *gap))
        for anchor in anchors:
            ours, theirs = anchored[a, anchor], anchored[b, anchor]
            gap = over_seeds(ours - theirs, noise(ours) + noise(theirs))
            found.append(Difference(a, b, anchor, float(ours.mean()), float(theirs.mean()), *gap))
    return found
