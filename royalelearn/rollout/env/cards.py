"""Card names as people type them, and the forms that each card has."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from royalegym.protocol import CardInfo

from royalelearn.errors import nearest, refuse_if
from royalelearn.rollout.env.internals import card_table

__all__ = [
    "EVOLVED",
    "HERO",
    "Card",
    "Listed",
    "catalogue",
    "forms_of",
    "game_name",
    "read_deck",
    "written",
]

type Card = tuple[CardInfo, int]
"""A card, and its form as a `MatchSetup` numbers it."""

EVOLVED, HERO = 1, 2
_MARKS = "", "Evo ", "Hero "
_MARKED = re.compile(
    r"(evo|evolved|hero)[\s_-]+(.+)|(.+?)[\s_(-]+(evo|evolved|evolution|hero)\)?", re.I
)

_GAME_NAMES = {
    "Barbarian Barrel": "BarbLog",
    "Fire Spirit": "FireSpirits",
    "Giant Snowball": "Snowball",
    "Heal Spirit": "Heal",
    "Ice Spirit": "IceSpirits",
    "Magic Archer": "EliteArcher",
    "Mother Witch": "WitchMother",
    "Royal Ghost": "Ghost",
    "Rune Giant": "GiantBuffer",
    "Spirit Empress": "MergeMaiden",
    "Void": "DarkMagic",
    "Wall Breakers": "Wallbreakers",
    "Zappies": "MiniSparkys",
}
"""Where the card table's display name is not the one that the game shows."""
_MOST_BUTTONS = 3


@cache
def _table() -> dict[str, Any]:
    table = json.loads(card_table())
    return {
        "displayed": {card["display_name"]: card["name"] for card in table["cards"][::-1]},
        "shown": {card["name"]: card["display_name"] for card in table["cards"]}
        | {card: name for name, card in _GAME_NAMES.items()},
        "heroes": [hero["form_of"] for hero in table["hero_forms"]],
    }


def game_name(name: str) -> str:
    """What the game calls the card that the engine calls `name`."""
    return str(_table()["shown"].get(name, name))


def written(card: Card, as_the_engine: bool = False) -> str:
    """A card with its form, such as "Evo Firecracker"."""
    info, form = card
    return _MARKS[form] + (info.name if as_the_engine else game_name(info.name))


def forms_of(card: CardInfo) -> list[int]:
    """The forms that a card has besides its plain one."""
    has = {EVOLVED: card.evo_cycle, HERO: card.name in _table()["heroes"]}
    return [form for form in has if has[form]]


class Listed(NamedTuple):
    """A card as `royalelearn cards` shows it."""

    name: str
    elixir: int
    kind: str
    forms: list[str]


def catalogue(cards: Sequence[CardInfo]) -> list[Listed]:
    """Every card under the game's name, in the order of the alphabet."""
    return sorted(
        Listed(
            game_name(card.name),
            card.elixir,
            "champion" if card.champion else str(card.card_kind).lower(),
            [written((card, form)) for form in forms_of(card)],
        )
        for card in cards
    )


def read_deck(
    typed: Sequence[str],
    cards: Sequence[CardInfo],
    evolved: Iterable[str] = (),
    heroes: Iterable[str] = (),
    key: str = "env.deck",
) -> list[Card]:
    """The cards that were typed, or a refusal if the engine would not deal them.

    Those named in `evolved` and `heroes` take that form, if they are in the deck.
    """
    marked = [
        *map(_unmarked, typed),
        *((n, EVOLVED) for n in evolved),
        *((n, HERO) for n in heroes),
    ]
    known = _spellings(tuple(cards))
    exact = {card.name: card for card in cards}
    found = [(exact.get(name) or known.get(_key(name)), form) for name, form in marked]
    refuse_if(
        (
            f"no card is called {name!r}{nearest(name, map(game_name, exact))}"
            for (name, _), (card, _) in zip(marked, found, strict=True)
            if card is None
        ),
        f"Cannot deal {key}",
    )
    held = [card for card, _ in found[: len(typed)] if card]
    forms = [{form for other, form in found if other is card and form} for card in held]
    refuse_if(dict.fromkeys(_problems(held, forms)), f"Cannot deal {key}")
    return [(card, max(each, default=0)) for card, each in zip(held, forms, strict=True)]


def _problems(deck: Sequence[CardInfo], forms: Sequence[set[int]]) -> Iterator[str]:
    pressed = []
    for card, its_forms in zip(deck, forms, strict=True):
        name = game_name(card.name)
        if deck.count(card) > 1:
            yield f"{name} is in a deck twice"
        if len(its_forms) > 1:
            yield f"{name} cannot be both evolved and a hero"
        for form in its_forms - set(forms_of(card)):
            yield f"{name} has no {'evolution' if form == EVOLVED else 'hero form'}"
        if card.champion or HERO in its_forms:
            pressed.append(name)
    if len(pressed) > _MOST_BUTTONS:
        yield f"a deck holds at most {_MOST_BUTTONS} champions and heroes: {', '.join(pressed)}"


def _unmarked(text: str) -> tuple[str, int]:
    if not (match := _MARKED.fullmatch(text.strip()[:100])):
        return text, 0
    return match[2] or match[3], HERO if (match[1] or match[4]).lower() == "hero" else EVOLVED


def _key(name: str) -> str:
    """The same for any case, spacing or number."""
    return re.sub(r"[\W_]", "", name.lower()).removeprefix("the").removesuffix("s")


@cache
def _spellings(cards: Sequence[CardInfo]) -> dict[str, CardInfo]:
    by_name = {card.name: card for card in cards}
    names = _table()["displayed"] | _GAME_NAMES | {name: name for name in by_name}
    return {_key(name): by_name[card] for name, card in names.items() if card in by_name}
