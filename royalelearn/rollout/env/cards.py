"""Card names as people type them, and the forms that each card has."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from royalegym.protocol import CardInfo

from royalelearn.errors import nearest, refuse_if
from royalelearn.rollout.env.internals import card_table

__all__ = ["engine_names", "form_problems"]

_GAME_NAMES = {
    "Barbarian Barrel": "BarbLog",
    "Giant Snowball": "Snowball",
    "Heal Spirit": "Heal",
    "Magic Archer": "EliteArcher",
    "Mother Witch": "WitchMother",
    "Royal Ghost": "Ghost",
    "Rune Giant": "GiantBuffer",
    "Spirit Empress": "MergeMaiden",
    "Void": "DarkMagic",
    "Zappies": "MiniSparkys",
}
"""Where the card table's display name is not the one that the game shows."""
_MOST_BUTTONS = 3


@cache
def _table() -> dict[str, Any]:
    table = json.loads(card_table())
    return {
        "shown": {card["name"]: card["display_name"] for card in table["cards"]},
        "heroes": [hero["form_of"] for hero in table["hero_forms"]],
    }


def form_problems(
    decks: Sequence[Sequence[str]],
    evolved: Sequence[str],
    heroes: Sequence[str],
    cards: Sequence[CardInfo],
) -> Iterator[str]:
    """What the engine would not deal. All names are the engine's."""
    by_name = {card.name: card for card in cards}
    yield from (f"{name} has no evolution" for name in evolved if not by_name[name].evo_cycle)
    yield from (f"{name} has no hero form" for name in heroes if name not in _table()["heroes"])
    yield from (f"{name} cannot be both evolved and a hero" for name in evolved if name in heroes)
    for deck in decks:
        pressed = [name for name in deck if by_name[name].champion or name in heroes]
        if len(pressed) > _MOST_BUTTONS:
            yield f"a deck holds at most {_MOST_BUTTONS} champions and heroes: {', '.join(pressed)}"


def engine_names(typed: Iterable[str], cards: Sequence[CardInfo]) -> dict[str, str]:
    """The engine's name for each name typed, in any case, spacing or number, or as in the game."""

    def key(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower()).removeprefix("the").removesuffix("s")

    shown = {_table()["shown"].get(c.name, c.name): c.name for c in cards[::-1]}
    shown |= {name: card for name, card in _GAME_NAMES.items() if card in shown.values()}
    known = {key(name): card for name, card in (shown | {c.name: c.name for c in cards}).items()}
    exact = {card.name for card in cards}
    names = {name: name if name in exact else known.get(key(name), "") for name in typed}
    unknown = [
        f"no card is called {n!r}{nearest(n, sorted(exact) + list(shown))}"
        for n in names
        if not names[n]
    ]
    refuse_if(unknown, "Cannot deal env.deck")
    return names
