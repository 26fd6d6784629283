"""`evaluate`: scoring players against each other. It writes to no run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, combinations
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from royalelearn.batch import SCRIPTED, Episode
from royalelearn.errors import Refusal
from royalelearn.kernels import rating, sprt
from royalelearn.rollout.env import dealing
from royalelearn.rollout.players import Player
from royalelearn.state import Pair, Results
from royalelearn.storage.trust import Imports
from royalelearn.tools import entrants, matches
from royalelearn.tools.matches import Match

__all__ = ["Game", "Result", "Score", "Standing", "evaluate", "meet", "round_robin", "scores_by"]

MOST_GAMES = 1_000_000
_MOST_DECKS = 50
"""With more different decks than this, they are taken for random ones."""


class Game(NamedTuple):
    """One game, from the first player's side."""

    score: float
    """1, 0.5 or 0."""
    seat: int
    """0 is blue."""
    deck: str
    opposing_deck: str
    episode: Episode


class Score(NamedTuple):
    """A mean score with its 95% interval."""

    score: float
    low: float
    high: float
    games: int


class Result(NamedTuple):
    """How `a` did against `b`. The interval is 95%, and counts a pair of games as one trial."""

    a: str
    b: str
    score: float
    low: float
    high: float
    games: tuple[Game, ...]
    match: Match

    @property
    def interval(self) -> tuple[float, float]:
        """(low, high)"""
        return self.low, self.high

    @property
    def looked_ahead(self) -> list[str]:
        """The players that did."""
        return [player.name for player in self.match.players if player.valuation]

    @property
    def by_deck(self) -> dict[str, Score]:
        """The score against each of `b`'s decks."""
        return scores_by((game.opposing_deck, game.score) for game in self.games)

    @property
    def by_own_deck(self) -> dict[str, Score]:
        """The score with each of `a`'s decks."""
        return scores_by((game.deck, game.score) for game in self.games)

    @property
    def matrix(self) -> dict[tuple[str, str], Score]:
        """The score for each own and opposing deck that met."""
        return scores_by(((game.deck, game.opposing_deck), game.score) for game in self.games)

    def __repr__(self) -> str:
        return (
            f"{self.a} against {self.b}: score {self.score:.3f}, 95% interval {self.low:.3f} to "
            f"{self.high:.3f}, over {len(self.games)} games"
        )


class Standing(NamedTuple):
    """A player's line in a round robin. Elo is above the tactician, or else the weakest."""

    player: str
    score: float
    elo: float
    elo_low: float
    elo_high: float


def scores_by[K](scores: Iterable[tuple[K, float]]) -> dict[K, Score]:
    """Single games' scores, by whatever each is labelled with."""
    groups = defaultdict(list)
    for key, score in scores:
        groups[key].append(score)
    return {key: Score(*sprt.interval(each), len(each)) for key, each in groups.items()}


def evaluate(
    a: Any,
    b: Any,
    games: int = 200,
    *,
    seed: int = 0,
    deck: Any = None,
    against: Any = None,
    temperature: float | None = None,
    lookahead: bool | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
) -> Result:
    """Play `a` against `b` from both seats, for `games` rounded up to pairs.

    Each is a state, a bot, a folder, `RUN:champion`, a script's name, `module:Class` or any object
    with `act(obs, mask, rng)`. Each keeps its own observation and deck, unless `deck` says what `a`
    holds or `against` what `b` does. `temperature` and `lookahead` are as for `load_bot`.
    `settings` takes `env.` keys and those of the workers.
    """
    one, other = (entrants.entrant(each, imports, temperature, lookahead) for each in (a, b))
    pair = entrants.holding(one, deck), entrants.holding(other, against)
    return meet(matches.arrange(pair, settings or {}), games, seed)


def meet(match: Match, games: int, seed: int, first: int = 0) -> Result:
    """Play a match, numbering its games from `first`."""
    if not 1 <= games <= MOST_GAMES:
        raise Refusal(f"A match takes from 1 to {MOST_GAMES:,} games, not {games}.")
    (a, b), battles = match.players, matches.schedule(match, ceil(games / 2), seed, first)
    episodes = matches.play(match, battles)
    dealt = {frozenset(side.deck): side.deck for episode in episodes for side in episode.sides}
    names = (
        {key: dealing.named(cards).name for key, cards in dealt.items()}
        if len(dealt) <= _MOST_DECKS
        else {}
    )

    def game(episode: Episode, seat: int) -> Game:
        held = [
            deck.name if deck else names.get(frozenset(side.deck), "random")
            for deck, side in zip(episode.battle.decks, episode.sides, strict=True)
        ]
        return Game(episode.sides[seat].score, seat, held[seat], held[1 - seat], episode)

    starts_red = matches.in_order(match.players)[0] is not a
    played = tuple(game(episode, (at + starts_red) % 2) for at, episode in enumerate(episodes))
    pairs = [(one.score + other.score) / 2 for one, other in batched(played, 2)]
    return Result(a.name, b.name, *sprt.interval(pairs), played, match)


def round_robin(
    players: Sequence[Player], games: int, seed: int, settings: Mapping[str, Any]
) -> tuple[list[Standing], list[Result]]:
    """Everyone meets everyone for `games`. The table has the strongest first."""
    if len({each.name for each in players}) < len(players):
        raise Refusal("A round robin takes each player once.")
    arranged = [matches.arrange(pair, settings) for pair in combinations(players, 2)]
    met = [meet(match, games, seed, at * 2 * ceil(games / 2)) for at, match in enumerate(arranged)]
    totals, scores = Results(), defaultdict(list)
    for result in met:
        pairs = [
            Pair(opponent=result.b, seed=0, scores=(x.score, y.score))
            for x, y in batched(result.games, 2)
        ]
        totals = rating.record(totals, result.a, pairs)
        scores[result.a].append(result.score)
        scores[result.b].append(1 - result.score)
    means = {name: float(np.mean(each)) for name, each in scores.items()}
    pinned = (
        SCRIPTED + "tactician"
        if SCRIPTED + "tactician" in means
        else min(means, key=means.__getitem__)
    )
    fit = rating.fit(totals, pinned, pinned, prior_elo=1000)
    table = [
        Standing(name, means[name], elo, elo - sprt.Z * error, elo + sprt.Z * error)
        for name, elo, error in zip(fit.players, fit.elo.tolist(), fit.error.tolist(), strict=True)
    ]
    return sorted(table, key=lambda standing: -standing.elo), met
