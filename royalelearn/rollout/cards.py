"""Card names as people type them."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from royalegym.protocol import CardInfo
from royalegym.rust_engine import embedded_card_table, engine_cards_json_path

from royalelearn.errors import nearest, refuse_if

__all__ = ["engine_names"]


@cache
def _printed() -> dict[str, dict[str, Any]]:
    text = embedded_card_table() or engine_cards_json_path()[0].read_text(encoding="utf-8")
    return {
        card["name"]: {key: value for key, value in card.items() if isinstance(value, int | str)}
        for card in json.loads(text)["cards"]
    }


def engine_names(typed: Iterable[str], cards: Sequence[CardInfo]) -> dict[str, str]:
    """The engine's name for each name typed, in any case, spacing or number, or as in the game."""

    def key(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower()).removeprefix("the").removesuffix("s")

    shown = {_printed().get(c.name, {}).get("display_name", c.name): c.name for c in cards[::-1]}
    known = {key(name): card for name, card in (shown | {c.name: c.name for c in cards}).items()}
    exact = {card.name for card in cards}
    names = {name: name if name in exact else known.get(key(name), "") for name in typed}
    unknown = [
        f"no card is called {n!r}{nearest(n, exact | set(shown))}" for n in names if not names[n]
    ]
    refuse_if(unknown, "Cannot deal env.deck")
    return names
