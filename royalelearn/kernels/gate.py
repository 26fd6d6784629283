"""The gate that a candidate must pass: a duel with the champion, then checks against the others.

A gate is its terms and the pairs played so far. What to play next and how it ended both follow
from those, so a run can stop at any point of one.
"""

from collections.abc import Mapping
from itertools import cycle, islice
from math import sqrt
from typing import Literal

import numpy as np

from royalelearn.kernels import sprt
from royalelearn.state import Gate, GateResult

__all__ = ["result", "wanted"]

_ONE_SIDED_Z = 1.645


def _scores(gate: Gate, opponent: str | None) -> list[float]:
    return [sum(pair.scores) / 2 for pair in gate.pairs if pair.opponent == opponent]


def _duel(gate: Gate) -> tuple[bool | None, float | None]:
    if gate.terms.champion is None:
        return True, None
    return sprt.decide(_scores(gate, gate.terms.champion), gate.terms.config)


def wanted(gate: Gate, room: int) -> list[tuple[str, int]]:
    """At most `room` pairs to play next, as an opponent and a place in the frozen seed set."""
    terms, config = gate.terms, gate.terms.config
    passed, _ = _duel(gate)
    if passed is None and terms.champion:
        played = len(_scores(gate, terms.champion))
        return [(terms.champion, at) for at in range(played, min(config.max_pairs, played + room))]
    if not passed and not terms.sure_of_a_place:
        return []
    opponents = [anchor for anchor in terms.anchors for _ in range(config.anchor_pairs)]
    if passed:
        opponents += sorted(islice(cycle(terms.rivals), config.pool_pairs))
    pairs = [(name, opponents[:at].count(name)) for at, name in enumerate(opponents)]
    return [(name, at) for name, at in pairs if at >= len(_scores(gate, name))][:room]


def _falls_short(gate: Gate, champion_scores: Mapping[str, float]) -> bool:
    """Whether the candidate did worse against these players than the champion, beyond chance."""
    pairs = [pair for pair in gate.pairs if pair.opponent in champion_scores]
    if not pairs:
        return False
    score = float(np.mean([pair.scores for pair in pairs]))
    expected = float(np.mean([champion_scores[pair.opponent] for pair in pairs]))
    # Both are means of about as many games, so the gap has twice the variance of either.
    middle = (score + expected) / 2
    return expected - score > _ONE_SIDED_Z * sqrt(middle * (1 - middle) / len(pairs))


def _verdict(gate: Gate, passed: bool) -> tuple[Literal["promoted", "admitted", "rejected"], str]:
    terms = gate.terms
    if terms.champion is None:
        return "admitted", "the champion is only rated"
    regressed = [name for name, score in terms.anchors.items() if _falls_short(gate, {name: score})]
    if not passed or regressed:
        reason = (
            f"regressed against {', '.join(regressed)}" if passed else "did not beat the champion"
        )
        return (
            ("admitted", f"{reason}, but was due a place")
            if terms.sure_of_a_place
            else ("rejected", reason)
        )
    if _falls_short(gate, terms.rivals):
        return "admitted", "beat the champion, but did worse across the pool"
    return "promoted", "beat the champion"


def result(gate: Gate, iteration: int) -> GateResult | None:
    """How the gate ended, or None while it wants more pairs."""
    if wanted(gate, 1):
        return None
    passed, ratio = _duel(gate)
    verdict, reason = _verdict(gate, bool(passed))
    duel = _scores(gate, gate.terms.champion)
    return GateResult(
        iteration=iteration,
        candidate=gate.candidate.name,
        digest=gate.candidate.digest,
        verdict=verdict,
        reason=reason,
        log_likelihood_ratio=ratio,
        score=sprt.interval(duel) if duel else None,
        terms=gate.terms,
        pairs=gate.pairs,
    )
