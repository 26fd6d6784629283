"""Printing what `eval` found."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from royalelearn import advice
from royalelearn.cli.options import show, show_table

if TYPE_CHECKING:
    from royalelearn.tools.evaluation import Result, Score, Standing

__all__ = ["show_losses", "show_result", "show_round_robin"]


def _held(result: "Result") -> list[str]:
    """A line for each player, which says what it held."""
    lines = []
    for at, (player, decks) in enumerate(
        [(result.a, result.by_own_deck), (result.b, result.by_deck)]
    ):
        held = ", ".join(decks)
        if len(decks) == 1 and held != "random":
            game = result.games[0]
            held += f" ({', '.join(game.episode.sides[game.seat ^ at].deck)})"
        lines.append(f"{player} held {held}")
    return lines


def _who_looked_ahead(results: Sequence["Result"]) -> None:
    if names := dict.fromkeys(name for result in results for name in result.looked_ahead):
        show(f"Looked ahead: {', '.join(names)}. --no-lookahead compares networks alone.")


def _by_deck(head: str, scores: dict[str, "Score"]) -> None:
    if len(scores) > 1:
        show("")
        rows = [
            (name, f"{score:.2f}", f"{low:.2f} to {high:.2f}", games)
            for name, (score, low, high, games) in sorted(scores.items(), key=lambda item: item[1])
        ]
        show_table((head, "score", "95% interval", "games"), rows)


def show_result(result: "Result") -> None:
    """The score, who held what, and the score by deck."""
    scores = [game.score for game in result.games]
    blue, red = (
        2 * sum(g.score for g in result.games if g.seat == at) / len(scores) for at in (0, 1)
    )
    show(
        f"{result.a} against {result.b}\n"
        f"score {result.score:.3f}, 95% interval {result.low:.3f} to {result.high:.3f}\n"
        f"{len(scores)} games: {scores.count(1)} won, {scores.count(0.5)} drawn, "
        f"{scores.count(0)} lost\nas blue {blue:.3f}, as red {red:.3f}"
    )
    show("\n".join(_held(result)))
    _who_looked_ahead([result])
    own, opposing, matrix = result.by_own_deck, result.by_deck, result.matrix
    _by_deck("against", opposing)
    _by_deck("holding", own)
    if len(own) > 1 and len(opposing) > 1:
        show("\nThe row's deck against the numbered one")
        order = list(dict.fromkeys([*own, *opposing]))
        columns = [name for name in order if name in opposing]
        rows = [
            [
                f"{at} {mine}",
                *(f"{matrix[mine, c].score:.2f}" if (mine, c) in matrix else "" for c in columns),
            ]
            for at, mine in enumerate(order, 1)
        ]
        show_table(("", *(str(order.index(name) + 1) for name in columns)), rows)


def show_losses(result: "Result", imports: Sequence[str]) -> None:
    """Each lost game, with the command that opens its review."""
    from royalelearn.tools.listing import keep_losses

    lost = [game for game in result.games if not game.score]
    if not lost:
        return show("\nNo game was lost.")
    words = [
        "review",
        "--games",
        keep_losses(result),
        *(f"--import={module}" for module in imports),
    ]
    words += ["--bot", result.a] if result.match.players[0].actor else []
    for game in lost:
        own, other = game.episode.sides[game.seat], game.episode.sides[1 - game.seat]
        place = "--seat", ("blue", "red")[game.seat], "--episode", game.episode.battle.ordinal
        show(f"\nLost {own.crowns} to {other.crowns} with {game.deck} against {game.opposing_deck}")
        show(f"  {advice.command(*words, *place)}")
    return None


def show_round_robin(table: Sequence["Standing"], results: Sequence["Result"]) -> None:
    """Each match in brief, and then the rated table."""
    for result in results:
        show("\n  ".join([repr(result), *_held(result)]))
    show("")
    rows = [
        (name, f"{score:.3f}", f"{elo:.0f} [{low:.0f}, {high:.0f}]")
        for name, score, elo, low, high in table
    ]
    show_table(("player", "score", "Elo"), rows)
    _who_looked_ahead(results)
