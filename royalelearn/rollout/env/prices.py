"""What the units on the board are worth, in elixir.

A card's cost is spread evenly over the hitpoints that it buys: those of the units that it deploys,
of a spawner's first wave, and of all that these leave behind when they die. So a card just played
is worth its cost, and a Golem at its last breath is worth two Golemites.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from royalegym import Engine
from royalegym.protocol import BattleState, CardInfo, EntityState, SpellMotion

from royalelearn.rollout.env.facts import deployed, facts, forms, left_behind, spawned, unit_facts

__all__ = ["USUAL_RATE", "Prices", "unit_types"]

USUAL_RATE = 1 / 550
"""Elixir for each hitpoint of a unit that no card buys, such as one that an ability calls."""


class _Price(NamedTuple):
    rate: float
    """Elixir for each hitpoint."""
    remains: float = 0.0
    """The worth of what the unit leaves behind."""


def unit_types(engine: Engine) -> tuple[str, ...]:
    """The names that an entity's `unit_type` indexes. Empty if the engine does not tell."""
    names = engine.unit_types() if hasattr(engine, "unit_types") else None
    return tuple(names or ())


class Prices:
    """The prices of one engine's units, by what each is and which card it came from."""

    def __init__(self, engine: Engine) -> None:
        cards = tuple(engine.cards())
        self._prices = _price_table(cards, unit_types(engine))
        self._carriers = {c.card_id: facts(c) for c in cards if facts(c).spell and facts(c).count}

    def worth(self, unit: EntityState) -> float:
        """Of a troop or a building, but not of a crown tower."""
        rate, remains = self._prices[unit.card_id][unit.unit_type]
        return unit.hp * rate + remains

    def blue_lead(self, state: BattleState) -> float:
        """Blue's elixir less red's: in the bar, on the board, and in units that a spell carries."""
        blue, red = state.players
        lead, prices = (blue.elixir_milli - red.elixir_milli) / 1000, self._prices
        for e in state.entities:
            if e.card_id >= 0:  # `worth`, without the cost of a call
                rate, remains = prices[e.card_id][e.unit_type]
                lead += -(e.hp * rate + remains) if e.team else e.hp * rate + remains
        return lead + self._carried_lead(state) if state.spells else lead

    def _carried_lead(self, state: BattleState) -> float:
        carried = {}  # by team and card, so that a decoy is not counted
        for spell in state.spells:
            if card := self._carriers.get(spell.card_id):
                # For a spell that releases its units one by one, `travelled` counts them.
                released = spell.travelled if spell.motion == SpellMotion.SCHEDULED else 0
                worth = card.elixir * (1 - released / card.count)
                carried[spell.team, spell.card_id] = -worth if spell.team else worth
        return sum(carried.values())


@cache
def _price_table(cards: Sequence[CardInfo], names: Sequence[str]) -> list[list[_Price]]:
    """[card, unit type]. The last column, -1, is for an engine that tells no types."""
    bought = [_bought(card) for card in cards]
    # What a card did not buy, such as a Mortar's goblin, is worth the least that any card pays.
    usual = [
        min((prices[name] for prices in bought if name in prices), default=_unbought(name))
        for name in names
    ]
    table = []
    for card, prices in zip(cards, bought, strict=True):
        row = [_price(name, prices, price) for name, price in zip(names, usual, strict=True)]
        total = card.count * card.hitpoints
        table.append([*row, _Price(card.elixir / total if total else 0.0)])
    return table


def _price(name: str, bought: dict[str, _Price], usual: _Price) -> _Price:
    if name in bought:
        return bought[name]
    unit = unit_facts(name)
    if unit.damage or unit.one_shot:
        # A unit that changes shape, to fly or to stand still, has a new type but its old hitpoints.
        for other, price in bought.items():
            if unit_facts(other).hitpoints == unit.hitpoints:
                return price
    return usual


def _unbought(name: str) -> _Price:
    """Flags and decoys do no harm, and are worth nothing however many hitpoints they have."""
    return _Price(USUAL_RATE if unit_facts(name).damage else 0.0)


def _bought(card: CardInfo) -> dict[str, _Price]:
    """The price of each kind of unit that this card pays for, in any of its forms."""
    prices: dict[str, _Price] = {}
    for form in forms(card.name):
        units = deployed(form)
        units += [child for unit in units for child in spawned(unit)]
        units += [heir for unit in units for heir in _heirs(unit)]
        hitpoints = {name: unit_facts(name).hitpoints for name in units}
        if card.count and form["name"] == card.name:
            hitpoints[units[0]] = card.hitpoints  # the engine corrects the table here and there
        total = sum(hitpoints[name] for name in units if not _is_digger(name))
        for name in units:
            rate = card.elixir / total
            remains = rate * sum(hitpoints[heir] for heir in _heirs(name))
            prices.setdefault(name, _Price(0.0 if _is_digger(name) else rate, remains))
    return prices


def _heirs(name: str) -> list[str]:
    """What a unit leaves behind, what those leave behind, and so on."""
    return [heir for child in left_behind(name) for heir in (child, *_heirs(child))]


def _is_digger(name: str) -> bool:
    """Whether a unit only carries another under the ground, where nothing can hurt it."""
    return unit_facts(name).anywhere and bool(left_behind(name))
