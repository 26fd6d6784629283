"""A state's leaderboard."""

from typing import NamedTuple

from royalelearn.batch import LIVE, SCRIPTED
from royalelearn.kernels import rating, sprt
from royalelearn.state import State

__all__ = ["HEADS", "Standing", "leaderboard"]


HEADS = "player", "role", "games", "Elo", "above the champion"


class Standing(NamedTuple):
    """Each rating with its 95% interval."""

    player: str
    role: str
    games: int
    elo: float
    elo_low: float
    elo_high: float
    above_champion: float
    above_champion_low: float
    above_champion_high: float

    def cells(self) -> tuple[str, ...]:
        """As a table shows it."""
        ratings = ("{:.0f} [{:.0f}, {:.0f}]".format(*figures) for figures in (self[3:6], self[6:]))
        return self.player, self.role, str(self.games), *ratings


def leaderboard(state: State) -> list[Standing]:
    """Everyone with a rating, the strongest first."""
    ladder, ratings, results = state.ladder, state.ladder.ratings, state.ladder.results
    games = dict.fromkeys(results.players, 0)
    for pairing, pairs in zip(
        results.pairings.tolist(), results.counts.sum(1).tolist(), strict=True
    ):
        for place in pairing:
            games[results.players[place]] += 2 * pairs
    columns = (ratings.elo, ratings.error, ratings.error_to_champion)
    rated = dict(
        zip(
            ratings.players, zip(*(column.tolist() for column in columns), strict=True), strict=True
        )
    )
    if live := rating.live(
        ladder.recent, ratings, state.config.ladder.prior_elo, state.matchups.edge
    ):
        rated[LIVE], games[LIVE] = live[:3], live.games
    roles = {member.name: "pool" for member in ladder.pool} | {
        ladder.champion: "champion",
        LIVE: "training",
    }
    top = rated.get(ladder.champion, (0.0,))[0]

    def spread(centre: float, error: float) -> tuple[float, float, float]:
        return centre, centre - sprt.Z * error, centre + sprt.Z * error

    standings = [
        Standing(
            name,
            roles.get(name, "script" if name.startswith(SCRIPTED) else "archived"),
            games.get(name, 0),
            *spread(elo, error),
            *spread(elo - top, error_to_champion),
        )
        for name, (elo, error, error_to_champion) in rated.items()
    ]
    return sorted(standings, key=lambda standing: -standing.elo)
