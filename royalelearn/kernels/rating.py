"""Ratings: a Bradley-Terry fit in which a draw is half a win and a pair of games is the unit."""

from collections.abc import Iterable, Mapping, Sequence
from math import log
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logit

from royalelearn.kernels import laplacian
from royalelearn.kernels.sprt import SCORES
from royalelearn.state import Pair, Ratings, Results
from royalelearn.tree import Array, FrozenMap

__all__ = ["Live", "Rater", "fit", "least_known", "live", "record", "score"]

ELO = 400 / log(10)
"""Elo points in one unit of log-odds."""
_STOPPING = 1.15
"""A gate stops on a streak, so its results vary by about this much more than their number says."""

_VAGUE = 0.01
"""A precision that says next to nothing."""
_NEWTON_STEPS, _PRECISION = 100, 1e-4
"""The fit ends at a step this small, in log-odds. The error left is about its square."""


class Rater(Protocol):
    """What `parts.rater` names. Its own arguments come as keywords."""

    def __call__(self, results: Results, pinned: str, champion: str, prior_elo: float) -> Ratings:
        """A rating for each player of `results`, with `pinned` at 0."""


def record(
    results: Results, player: str, pairs: Iterable[Pair], excess: Mapping[str, float] = FrozenMap()
) -> Results:
    """The totals with the pairs that `player` played.

    `excess` is how far the mean score of its pairs against an opponent is known to be too high.
    """
    places = {name: at for at, name in enumerate(results.players)}
    games, biases = [], []
    for pair in pairs:
        one, other = (places.setdefault(name, len(places)) for name in (player, pair.opponent))
        halves = round(2 * sum(pair.scores))
        games.append((one, other, halves) if one < other else (other, one, 4 - halves))
        biases.append(excess.get(pair.opponent, 0.0) * (1 if one < other else -1))
    new = np.array(games, np.int32).reshape(-1, 3)
    listed = np.concatenate([results.pairings, new[:, :2]])
    _, firsts, rows = np.unique(listed @ [len(places), 1], return_index=True, return_inverse=True)
    counts, known = np.zeros((len(firsts), 5), np.int32), len(results.pairings)
    counts[rows[:known]] = results.counts
    np.add.at(counts, (rows[known:], new[:, 2]), 1)
    biased = np.bincount(rows, np.concatenate([_excess(results), biases]), len(firsts))
    return Results(players=tuple(places), pairings=listed[firsts], counts=counts, excess=biased)


def _excess(results: Results) -> Array:
    return results.excess if len(results.excess) else np.zeros(len(results.pairings))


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
    if not (size := len(results.players)):
        return Ratings()
    place = laplacian.elimination_order(results.pairings[:, 0], results.pairings[:, 1], size)
    first, second = place[results.pairings.T]
    pairs = results.counts.sum(1)
    won = (results.counts @ SCORES - _excess(results)).clip(0, pairs)
    # Games say nothing of the common level, so a prior about 0 is one about the ratings' mean.
    prior = max((ELO / prior_elo) ** 2, 1e-7)
    factorise = laplacian.factoriser(first, second, size)

    def loss(strength: Array) -> float:
        """The negative log posterior."""
        gap = strength[first] - strength[second]
        misfit = 2 * ((pairs - won) @ gap - pairs @ log_expit(gap))
        return float(misfit + prior * strength @ strength / 2)

    strength = np.zeros(size)
    for _ in range(_NEWTON_STEPS):
        expected = expit(strength[first] - strength[second])
        surprise = 2 * (pairs * expected - won)
        gradient = np.bincount(first, surprise, size) - np.bincount(second, surprise, size)
        curvature = factorise(2 * pairs * expected * (1 - expected), prior)
        move = curvature.solve(gradient + prior * strength)
        while abs(move).max() > 1 and loss(strength - move) > loss(strength):
            move /= 2
        strength -= move
        if abs(move).max() < _PRECISION:
            break
    dispersion, variances = _dispersion(results.counts), laplacian.inverse_diagonal(curvature)

    def error(against: int) -> Array:
        covariances = curvature.solve(np.eye(1, size, against)[0])
        variance = (variances + covariances[against] - 2 * covariances) * dispersion * _STOPPING
        variance[against] = 0
        return ELO * np.sqrt(variance.clip(0))[place]  # type: ignore[no-any-return]

    pin = place[results.players.index(pinned) if pinned in results.players else 0]
    top = place[results.players.index(champion)] if champion in results.players else pin
    return Ratings(
        players=results.players,
        elo=ELO * (strength - strength[pin])[place],
        error=error(pin),
        error_to_champion=error(top),
        non_transitivity=_non_transitivity(pairs, won, expected, dispersion, len(pairs) - size + 1),
    )


def least_known(
    results: Results, ratings: Ratings, players: Sequence[str], pinned: str
) -> tuple[str, str] | None:
    """The two of `players` whose next pair would most shrink the variance of all their ratings.

    With C the ratings' covariance, d the link as +1 and -1, and w a pair's information, that
    variance falls by w |C d|**2 / (1 + w d'C d). Only games among `players` are looked at.
    """
    elo = dict(zip(ratings.players, ratings.elo / ELO, strict=True))
    rated = [name for name in dict.fromkeys(players) if name in elo and name in results.players]
    if len(rated) < 2:
        return None
    strength = np.array([elo[name] for name in rated])
    information = 2 * expit(strength[:, None] - strength) * expit(strength - strength[:, None])
    place = np.full(len(results.players), -1)
    place[[results.players.index(name) for name in rated]] = range(len(rated))
    links, played = place[results.pairings], np.zeros_like(information)
    among = (links >= 0).all(1)
    played[*links[among].T] = results.counts[among].sum(1)
    known = (played + played.T) * information
    precision = np.diag(known.sum(1) + _VAGUE) - known
    precision[(pin := rated.index(pinned) if pinned in rated else 0), pin] += 1 / _VAGUE
    covariance = np.linalg.inv(precision)

    def across(matrix: Array) -> Array:
        return matrix.diagonal()[:, None] + matrix.diagonal() - 2 * matrix  # type: ignore[no-any-return]

    gain = information * across(covariance @ covariance) / (1 + information * across(covariance))
    one, other = sorted(divmod(int(gain.argmax()), len(rated)))
    return rated[one], rated[other]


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
    """The live policy's rating, with standard errors."""

    elo: float
    error: float
    error_to_champion: float
    games: int


def live(
    recent: Sequence[tuple[str, float]], ratings: Ratings, prior_elo: float, edge: float = 0.5
) -> Live | None:
    """The live policy's rating from its games against rated players, whose ratings stay fixed.

    `edge` is what its deck scores between equals, for which the policy gets no credit.
    """
    places = {name: at for at, name in enumerate(ratings.players)}
    games = [(places[name], points) for name, points in recent if name in places]
    if not games:
        return None
    met, scores = (np.array(column) for column in zip(*games, strict=True))
    theirs, precision = (
        ratings.elo[met] / ELO - logit(np.clip(edge, 0.05, 0.95)),
        (ELO / prior_elo) ** 2,
    )

    def gradient(strength: float) -> float:
        return float(
            (scores - expit(strength - theirs)).sum() - precision * (strength - theirs.mean())
        )

    reach = len(games) / precision + 1
    strength = brentq(gradient, theirs.mean() - reach, theirs.mean() + reach, maxiter=500)
    weight = expit(strength - theirs) * expit(theirs - strength) + 1e-12
    own = ELO / np.sqrt(weight.sum() + precision)
    # The opponents' errors are taken to move together, which they mostly do.
    to_pin, to_champion = (
        float(np.hypot(own, np.average(errors[met], weights=weight)))
        for errors in (ratings.error, ratings.error_to_champion)
    )
    return Live(ELO * strength, to_pin, to_champion, len(games))
