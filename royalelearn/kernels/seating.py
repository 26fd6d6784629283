"""From pairings to numbered battles at tables."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from math import ceil

from royalelearn.batch import LIVE, Battle, Purpose, script_of

__all__ = ["Entry", "both_seats", "numbered", "tables"]

type Entry = tuple[Purpose, int, tuple[str, str]]
"""A battle's purpose, seed and players."""


def numbered(entries: Iterable[Entry], first: int = 0) -> list[Battle]:
    """The entries as battles, with ordinals from `first`."""
    return [
        Battle(ordinal=ordinal, seed=seed, players=players, purpose=purpose)
        for ordinal, (purpose, seed, players) in enumerate(entries, first)
    ]


def tables(battles: Sequence[Battle], table_size: int) -> tuple[tuple[Battle, ...], ...]:
    """Seat battles at tables of nearly one size, with much the same work at each.

    Every network at a table costs a forward pass each round, so battles with the same frozen
    players sit together. The others are dealt round like cards.
    """

    def frozen(battle: Battle) -> list[str]:
        return sorted(name for name in battle.players if name != LIVE and not script_of(name))

    count = ceil(len(battles) / table_size)
    seated: list[list[Battle]] = [[] for _ in range(count)]
    in_order = sorted(battles, key=lambda b: (frozen(b), sorted(b.players)), reverse=True)
    for networks, group in groupby(in_order, frozen):
        table = min(seated, key=len)
        for battle in group:
            if not networks or len(table) >= len(battles) // count:
                table = min(seated, key=len)
            table.append(battle)
    return tuple(map(tuple, seated))


def both_seats(purpose: Purpose, seed: int, one: str, other: str) -> list[Entry]:
    """A pair of games on one seed, with `one` as blue and then as red."""
    return [(purpose, seed, (one, other)), (purpose, seed, (other, one))]
