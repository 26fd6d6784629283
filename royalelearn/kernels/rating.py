"""Ratings: a Bradley-Terry fit in which a draw is half a win and a pair of games is the unit."""

from collections.abc import Iterable, Sequence
from math import log
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_expit

from royalelearn.kernels.sprt import SCORES
from royalelearn.state import Pair, Ratings, Results
from royalelearn.tree import Array

__all__ = ["Live", "Rater", "fit", "live", "record", "score"]

ELO = 400 / log(10)
"""Elo points in one unit of log-odds."""
_STOPPING = 1.15
"""A gate stops on a streak, so its results vary by about this much more than their number says."""


class Rater(Protocol):
    def __call__(self, results: Results, pinned: str, champion: str, prior_elo: float) -> Ratings:
        """A rating for each player of `results`, with `pinned` at 0."""


def record(results: Results, player: str, pairs: Iterable[Pair]) -> Results:
    """The totals with the pairs that `player` played."""
    places = {name: at for at, name in enumerate(results.players)}
    totals = dict(zip(map(tuple, results.pairings.tolist()), results.counts.tolist(), strict=True))
    for pair in pairs:
        one, other = (places.setdefault(name, len(places)) for name in (player, pair.opponent))
        halves = round(2 * sum(pair.scores))
        counts = totals.setdefault((min(one, other), max(one, other)), [0] * 5)
        counts[halves if one < other else 4 - halves] += 1
    pairings = sorted(totals)
    return Results(
        players=tuple(places),
        pairings=np.array(pairings, np.int32).reshape(-1, 2),
        counts=np.array([totals[pairing] for pairing in pairings], np.int32).reshape(-1, 5),
    )


def score(results: Results, ratings: Ratings, player: str, opponent: str) -> float | None:
    """What `player` scored against `opponent`, or else what the ratings expect, if they can say."""
    if not {player, opponent} <= set(ratings.players) & set(results.players):
        return None
    one, other = results.players.index(player), results.players.index(opponent)
    for counts in results.counts[(results.pairings == sorted([one, other])).all(1)]:
        return float(counts @ (SCORES if one < other else 1 - SCORES) / counts.sum())
    elo = dict(zip(ratings.players, ratings.elo, strict=True))
    return float(expit((elo[player] - elo[opponent]) / ELO))


def fit(results: Results, pinned: str, champion: str, prior_elo: float) -> Ratings:
    """The default `Rater`: the likeliest ratings under a normal prior about their own mean."""
    size, (first, second) = len(results.players), results.pairings.T
    if not size:
        return Ratings()
    pairs, won = results.counts.sum(1), results.counts @ SCORES
    prior = (np.eye(size) - 1 / size) * (ELO / prior_elo) ** 2
    pin = results.players.index(pinned) if pinned in results.players else 0
    prior[pin, pin] += 1  # nothing else holds the level, so this puts the pinned player at 0

    def loss(strength: Array) -> tuple[float, Array]:
        """The negative log posterior, and its gradient."""
        gap = strength[first] - strength[second]
        surprise = 2 * (pairs * expit(gap) - won)
        slope = np.bincount(first, surprise, size) - np.bincount(second, surprise, size)
        misfit = -2 * (won @ log_expit(gap) + (pairs - won) @ log_expit(-gap))
        return misfit + strength @ prior @ strength / 2, slope + prior @ strength

    def curvature(strength: Array) -> Array:
        gap, links = strength[first] - strength[second], np.zeros((size, size))
        links[first, second] = links[second, first] = 2 * pairs * expit(gap) * expit(-gap)
        return np.diag(links.sum(1)) - links + prior

    strength = minimize(
        loss, np.zeros(size), jac=True, hess=curvature, method="trust-exact", tol=1e-7
    ).x
    expected = expit(strength[first] - strength[second])
    dispersion = _dispersion(results.counts)
    covariance = np.linalg.inv(curvature(strength)) * dispersion * _STOPPING

    def error(against: int) -> Array:
        variance = covariance.diagonal() + covariance[against, against] - 2 * covariance[against]
        return ELO * np.sqrt(variance.clip(0))  # type: ignore[no-any-return]

    return Ratings(
        players=results.players,
        elo=ELO * (strength - strength[pin]),
        error=error(pin),
        error_to_champion=error(
            results.players.index(champion) if champion in results.players else pin
        ),
        non_transitivity=_non_transitivity(pairs, won, expected, dispersion, len(pairs) - size + 1),
    )


def _dispersion(counts: Array) -> float:
    """The variance of a pair's score over that of two independent games that cannot be drawn.

    Draws and a seed that favours one seat lower it. A few imagined pairs hold it near 1 at first.
    """
    pairs = counts.sum(1)
    mean = counts @ SCORES / pairs
    squares = (counts * (SCORES - mean[:, None]) ** 2).sum()
    independent = ((pairs - 1) * mean * (1 - mean) / 2 * 2 * pairs / (2 * pairs - 1)).sum()
    return float((squares + 1) / (independent + 1))


def _non_transitivity(
    pairs: Array, won: Array, expected: Array, dispersion: float, cycles: int
) -> float | None:
    """Only a cycle of pairings can disagree with a fit, so without one nothing is measured."""
    if cycles < 1:
        return None
    misfit = (pairs * (won / pairs - expected) ** 2).sum()
    by_chance = (dispersion * expected * (1 - expected) / 2).mean() * cycles
    return float(np.sqrt(max(0, misfit - by_chance) / pairs.sum()))


class Live(NamedTuple):
    elo: float
    error: float
    error_to_champion: float
    games: int


def live(recent: Sequence[tuple[str, float]], ratings: Ratings, prior_elo: float) -> Live | None:
    """The live policy's rating from its games against rated players, whose ratings stay fixed."""
    places = {name: at for at, name in enumerate(ratings.players)}
    games = [(places[name], points) for name, points in recent if name in places]
    if not games:
        return None
    met, scores = (np.array(column) for column in zip(*games, strict=True))
    theirs, precision = ratings.elo[met] / ELO, (ELO / prior_elo) ** 2

    def slope(strength: float) -> float:
        return float(
            (scores - expit(strength - theirs)).sum() - precision * (strength - theirs.mean())
        )

    reach = len(games) / precision + 1
    strength = brentq(slope, theirs.mean() - reach, theirs.mean() + reach, maxiter=500)
    weight = expit(strength - theirs) * expit(theirs - strength) + 1e-12
    own = ELO / np.sqrt(weight.sum() + precision)
    # The opponents' errors are taken to move together, which they mostly do.
    to_pin, to_champion = (
        float(np.hypot(own, np.average(errors[met], weights=weight)))
        for errors in (ratings.error, ratings.error_to_champion)
    )
    return Live(ELO * strength, to_pin, to_champion, len(games))
