"""What is printed on each card, and card names as people type them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from royalegym.protocol import CardInfo, Placement, card_is_spell
from royalegym.rust_engine import embedded_card_table, engine_cards_json_path

from royalelearn.errors import nearest, refuse_if
from royalelearn.layout import CARD_FACTS
from royalelearn.tree import Array

__all__ = ["Facts", "engine_names", "fact_table", "facts", "form_problems"]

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

_LEVEL_SCALE = 2.56
"""The table gives damage at level 1, and battles are played at level 11."""


class Facts(NamedTuple):
    """Of one unit of a card, or of a spell. Distances are in tiles."""

    elixir: int
    troop: bool
    building: bool
    spell: bool
    count: int  # type: ignore[assignment]
    hitpoints: int
    damage: float
    damage_rate: float
    speed: float
    reach: float
    splash: float
    flying: bool
    hits_air: bool
    only_buildings: bool
    anywhere: bool


@cache
def _printed() -> dict[str, dict[str, Any]]:
    text = embedded_card_table() or engine_cards_json_path()[0].read_text(encoding="utf-8")
    return {
        card["name"]: {key: value for key, value in card.items() if isinstance(value, int | str)}
        for card in json.loads(text)["cards"]
    }


@cache
def facts(card: CardInfo) -> Facts:
    row = _printed().get(card.name, {})
    spell, damage = card_is_spell(card), _LEVEL_SCALE * row.get("damage", 0)
    building = card.card_kind == "BUILDING" or card.placement == Placement.BUILDING
    return Facts(
        elixir=card.elixir,
        troop=not spell and not building,
        building=building,
        spell=spell,
        count=card.count,
        hitpoints=card.hitpoints,
        damage=damage,
        damage_rate=0 if spell else 1000 * damage / (row.get("hit_speed_ms") or 1000),
        speed=row.get("speed", 0) / 60,
        reach=row.get("range_milli", 0) / 1000,
        splash=row.get("area_damage_radius_milli", 0) / 1000,
        flying=card.flying,
        hits_air=row.get("attacks_air", False),
        only_buildings=row.get("target_only_buildings", False),
        anywhere=card.placement
        in (Placement.SPELL, Placement.SPELL_NOT_ON_WATER, Placement.TUNNEL),
    )


def fact_table(cards: Sequence[CardInfo | None]) -> Array:
    """`Layout.card_facts`: the square root of each fact over a typical value."""
    typical = {"elixir": 4, "count": 3, "hitpoints": 1500, "damage": 300, "damage_rate": 200}
    typical |= {"reach": 5, "splash": 2}
    rows = [
        [getattr(facts(card), name) / typical.get(name, 1) if card else 0 for name in CARD_FACTS]
        for card in [None, *cards]
    ]
    return np.sqrt(np.array(rows, np.float32).clip(0, 9))


@cache
def _table() -> dict[str, Any]:
    text = embedded_card_table() or engine_cards_json_path()[0].read_text(encoding="utf-8")
    table = json.loads(text)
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
