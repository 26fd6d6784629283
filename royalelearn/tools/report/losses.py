"""What separates a run's recent wins from its losses."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from royalelearn.batch import Episode, Side
from royalelearn.layout import Layout
from royalelearn.rollout.env.cards import game_name

__all__ = ["HEADS", "tables"]

HEADS = "in wins", "in losses"
_MOST_CARDS = 12

type _Row = tuple[str, str, str]


def tables(
    seats: Sequence[tuple[Episode, int]], layout: Layout, decision_ms: int
) -> Iterator[tuple[str, str, list[_Row]]]:
    """Each table's title, first head and rows, if these seats have both won and lost."""
    groups = [[e.sides[at] for e, at in seats if e.sides[at].score == score] for score in (1, 0)]
    if not all(groups):
        return

    def row(name: str, form: str, values: Sequence[float | None]) -> _Row:
        won, lost = ("" if value is None else format(value, form) for value in values)
        return name, won, lost

    unplayed = [[_unplayed(side, layout) for side in group] for group in groups]
    wasted = [fmean(side.leak_steps for side in group) * decision_ms / 1000 for group in groups]
    yield (
        "Wins and losses",
        "",
        [
            row("battles", ",", list(map(len, groups))),
            row("elixir wasted, in seconds on a full bar", ".1f", wasted),
            row("plays", ".1f", [fmean(len(side.plays) for side in group) for group in groups]),
            row("cards left unplayed", ".2f", [fmean(map(len, group)) for group in unplayed]),
        ],
    )

    damage = [sum((Counter(side.damage) for side in group), Counter[str]()) for group in groups]
    means = {
        card: [each[card] / len(g) for each, g in zip(damage, groups, strict=True)]
        for card in damage[0] | damage[1]
    }
    worst = sorted(means, key=lambda card: means[card][0] - means[card][1])[:_MOST_CARDS]
    yield (
        "Tower damage taken in a battle",
        "enemy card",
        [row(card, ",.0f", means[card]) for card in worst],
    )

    held = [Counter(card for side in group for card in _plain(side)) for group in groups]
    left = [Counter(card for cards in group for card in cards) for group in unplayed]
    yield (
        "Battles in which a card was left unplayed",
        "own card",
        [
            row(
                card,
                ".0%",
                [n[card] / h[card] if h[card] else None for n, h in zip(left, held, strict=True)],
            )
            for card, _ in (left[0] + left[1]).most_common(_MOST_CARDS)
        ],
    )


def _plain(side: Side) -> set[str]:
    return {card.removeprefix("Evo ").removeprefix("Hero ") for card in side.deck}


def _unplayed(side: Side, layout: Layout) -> set[str]:
    played = {card for card in side.plays[:, 2].tolist() if 0 <= card < len(layout.cards)}
    return _plain(side) - {game_name(layout.cards[card]) for card in played}
