"""Decks as people give them: by name, by cards, by the game's link, and in lists and files."""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

from royalelearn.config import parsing
from royalelearn.config.experiment import Deck, EnvConfig
from royalelearn.errors import Refusal, nearest
from royalelearn.paths import expanded

__all__ = [
    "DEALING_KEYS",
    "DECK_KEYS",
    "FIELDS",
    "RANDOM",
    "by_seat",
    "field",
    "many",
    "of_flags",
    "one",
    "opponents",
    "shipped",
]

FIELDS = "field", "modern"
RANDOM = Deck(name="random")
DECK_KEYS = "env.deck", "env.evolved", "env.heroes"
"""The keys that make up the user's own deck."""
DEALING_KEYS = *DECK_KEYS, "env.opponent_decks", "env.replaces_deck"
"""The `env.` keys that take effect even where a function builds the env."""

_LINE = re.compile(r"(?:([^:,]+):(?!//))?(.*[a-z].*?)(?::\s*([\d.]+))?", re.I)
"""`NAME: DECK: WEIGHT`, of which only the deck is needed."""


@cache
def _data() -> dict[str, Any]:
    return dict(json.loads(files("royalelearn.config").joinpath("decks.json").read_text("utf-8")))


@cache
def field(name: str) -> tuple[Deck, ...]:
    """The decks of one of the `FIELDS`."""
    return tuple(Deck(name=deck, cards=cards) for deck, cards in _data()[name].items())


def shipped() -> dict[str, Deck]:
    """The decks of all fields, by name."""
    return {deck.name: deck for name in FIELDS for deck in field(name)}


def by_seat(env: EnvConfig) -> list[tuple[str, ...]]:
    """Blue's and red's cards, or nothing if `env.deck` stands for many decks."""
    if isinstance(env.deck, str):
        return [shipped()[env.deck].cards] * 2 if env.deck in shipped() else []
    names = tuple(item for item in env.deck if isinstance(item, str))
    return [item for item in env.deck if isinstance(item, tuple)] + [names] * (2 * bool(names))


def opponents(env: EnvConfig) -> tuple[Deck, ...]:
    """The decks of `env.opponent_decks`, or nothing in mirror matches."""
    decks = env.opponent_decks
    if isinstance(decks, str):
        return field(decks) if decks in FIELDS else (RANDOM,) if decks == RANDOM.name else ()
    return decks


def of_flags(deck: Any, against: Any) -> dict[str, Any]:
    """The settings for `--deck` and `--against`. A deck meets the field unless told otherwise."""
    if deck is None:
        return {} if against is None else {"env.opponent_decks": against}
    return {"env.deck": deck, "env.opponent_decks": "field" if against is None else against}


def one(value: Any) -> Any:
    """What was given for `env.deck`, as a name or a list of cards."""
    if isinstance(value, list) and len(value) == 2:
        return [_deck(each)["cards"] if isinstance(each, str) else each for each in value]
    if not isinstance(value, str):
        return value
    if link := re.search(r"deck=([\d;]+)", unquote(value), re.I):
        names = {str(number): name for name, number in _data()["ids"].items()}
        return [names.get(number, f"card {number}") for number in link[1].strip(";").split(";")]
    if "," in value:
        return [card.strip() for card in value.split(",") if card.strip()]
    name, known = _slug(value), [*shipped(), *FIELDS, RANDOM.name]
    if name not in known:
        hint = nearest(name, known) or "; give eight cards, or a name that `cards` lists"
        raise Refusal(f"there is no deck {value[:60]!r}{hint}")
    return name


def many(value: Any) -> Any:
    """What was given for `env.opponent_decks`, as a word or a list of tables. Reads a file."""
    if isinstance(value, str):
        if _slug(value) in ("same", *FIELDS, RANDOM.name):
            return _slug(value)
        is_file = "deck=" not in value and re.search(r"\.(json|toml|txt)\Z", value, re.I)
        value = _read(value) if is_file else [each.strip() for each in value.split(",") if each]
    if isinstance(value, Mapping):
        value = [_entry(name, each) for name, each in value.items()]
    if not isinstance(value, list):
        return value
    if len(value) == 8 and sum(isinstance(each, str) and _is_card(each) for each in value) > 4:
        value = [value]
    decks = [_deck(each) for each in value]
    return [each for deck in decks for each in _spread(deck)]


def _slug(text: str) -> str:
    slugs = {name.replace("-", ""): name for name in shipped()}
    slug = re.sub(r"[\s_]+", "-", text.strip().lower())
    return slugs.get(slug.replace("-", ""), slug)


def _is_card(text: str) -> bool:
    """A few names, such as Golem, are those of a card and of a deck. They count as decks."""
    return not re.search("[,:]", text) and _slug(text) not in shipped()


def _entry(name: str, value: Any) -> dict[str, Any]:
    """A table's key names the deck. Its value is a weight, the cards, or a table of both."""
    if isinstance(value, Mapping):
        return {"name": name, **value}
    return {"name": name, "weight" if isinstance(value, int | float) else "cards": value}


def _deck(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and (line := _LINE.fullmatch(value.strip())):
        name, cards, weight = line.groups()
        value = {"name": (name or "").strip(), "cards": cards, "weight": float(weight or 1)}
    deck = dict(value) if isinstance(value, Mapping) else {"cards": value}
    cards = deck.get("cards") or deck.get("name")
    if isinstance(cards, str) and isinstance(cards := one(cards), str):
        is_one = cards in shipped()
        name = (is_one and deck.get("name")) or cards
        return deck | {"name": name, "cards": list(shipped()[cards].cards) if is_one else []}
    return deck | {"cards": cards}


def _spread(deck: dict[str, Any]) -> list[dict[str, Any]]:
    """A field in a list stands for each of its decks."""
    if deck["cards"] or deck.get("name") not in FIELDS:
        return [deck]
    return [deck | {"name": each.name, "cards": list(each.cards)} for each in field(deck["name"])]


def _read(name: str) -> Any:
    path = expanded(name)
    try:
        if path.suffix.lower() != ".txt":
            return parsing.parsed(path)
        lines = parsing.text(path).splitlines()
    except ValueError as error:
        raise Refusal(f"cannot read {path}: {error}") from None
    return [line for each in lines if (line := each.partition("#")[0].strip())]
