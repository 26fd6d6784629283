"""What a player sees beyond where units stand: what each is and does, timers, and both cycles."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from struct import Struct

from royalegym import Engine
from royalegym.protocol import (
    EMPTY_CARD,
    HAND_SIZE,
    BattleState,
    CardInfo,
    EntityState,
    PlayerState,
    SpellState,
    ability_row,
)

from royalelearn.layout import DETAIL_COLUMNS, UNIT_GRID, UNIT_TYPES
from royalelearn.rollout.env.facts import Facts, facts, unit_facts
from royalelearn.rollout.env.internals import RAGE_BUFF, SLOW_BUFF
from royalelearn.rollout.env.prices import Prices, unit_types

__all__ = ["DECK_SIZE", "LARGEST", "TIMERS", "Cycles", "Details", "timers"]

DECK_SIZE = 8
_BUTTONS = 3
TIMERS = HAND_SIZE + 2 * _BUTTONS

LARGEST = 2**15 - 1
"""That a column holds."""
_AIM_SHOWS_AFTER = 4
"""Ticks of flight after which a player can tell where the enemy's spell will land."""
_LONG_COOLDOWN = 400

_FIXED = DETAIL_COLUMNS.index("worth")
_fixed, _changing = Struct(f"{_FIXED}h").pack, Struct(f"{len(DETAIL_COLUMNS) - _FIXED}h").pack


def _described(name: str, known: Facts) -> bytes:
    """The columns that never change. A hash of the name stays when the engine's ids move."""
    return _fixed(
        1 + zlib.crc32(name.encode()) % (UNIT_TYPES - 1),
        round(100 * known.speed),
        min(LARGEST, round(known.damage)),
        min(LARGEST, round(known.damage_rate)),
        round(UNIT_GRID * known.reach),
        round(UNIT_GRID * known.splash),
        known.hits_air,
        known.only_buildings,
    )


@cache
def _tables(cards: Sequence[CardInfo], names: Sequence[str]) -> tuple[list[bytes], list[bytes]]:
    """For each card and each unit type. The last entry, -1, is for one that is unknown."""
    unknown = bytes(2 * _FIXED)
    return (
        [_described(f"card {card.name}", facts(card)) for card in cards] + [unknown],
        [_described(name, unit_facts(name)) for name in names] + [unknown],
    )


class Details:
    """Gives the row of `details` that belongs to each row of `units`."""

    def __init__(self, engine: Engine) -> None:
        names = unit_types(engine)
        self._of_card, self._of_type = _tables(tuple(engine.cards()), names)
        self._rates = [round(unit_facts(name).damage_rate) for name in names] + [0]
        self._worth, self._tile = Prices(engine).worth, engine.arena().subtile

    def of_units(self, entities: Sequence[EntityState], team: int) -> list[bytes]:
        """Of all that are not crown towers."""
        sign, tile = -UNIT_GRID if team else UNIT_GRID, self._tile
        by_uid, threat = {}, defaultdict[int, int](int)
        for e in entities:
            by_uid[e.uid] = e
            if e.attack_phase > 0:
                threat[e.target_uid] += self._rates[e.unit_type]
        rows = []
        for e in entities:
            if e.tower_slot >= 0:
                continue
            target = by_uid.get(e.target_uid)
            x, y = (target.x, target.y) if target else (e.x, e.y)
            if e.dest_x >= 0 and e.team == team:
                x, y = e.dest_x, e.dest_y
            buffs = [name for names, _ in e.buffs for name in names.split("|")] if e.buffs else ()
            changing = _changing(
                min(int(100 * self._worth(e)), LARGEST),
                e.deploy_ticks and min(e.deploy_ticks, LARGEST),
                e.stun_ticks and min(e.stun_ticks, LARGEST),  # an endless one is far more
                e.ability_ticks > 0 and min(e.ability_ticks, LARGEST),
                e.charge > 0 and e.charge,
                e.shield > 0,
                RAGE_BUFF in buffs,
                SLOW_BUFF in buffs,
                target is not None and 1 + (target.tower_slot >= 0),
                min(threat.get(e.uid, 0), LARGEST),
                sign * (x - e.x) // tile,
                sign * (y - e.y) // tile,
            )
            rows.append(self._of_type[e.unit_type] + changing)
        return rows

    def of_spell(self, spell: SpellState, team: int) -> bytes:
        """An own spell stands where it will land, so only an enemy's has somewhere to go."""
        sign, x, y = -UNIT_GRID if team else UNIT_GRID, 0, 0
        if spell.team != team and (spell.ticks_flown >= _AIM_SHOWS_AFTER or spell.length):
            x, y = spell.aim_x - spell.x, spell.aim_y - spell.y
        aim = sign * x // self._tile, sign * y // self._tile
        return self.of_card(spell.card_id, spell.delay_ticks, aim)

    def of_card(self, card: int, ticks: int, aim: tuple[int, int] = (0, 0)) -> bytes:
        """Of a spell, or a play that has yet to land."""
        timer = max(0, min(ticks, LARGEST))
        return self._of_card[max(card, -1)] + _changing(0, timer, *[0] * 8, *aim)


class Cycles:
    """The cards that each side has played, which both players have seen.

    A card has been played when it leaves a hand, so `see` needs a state after each play.
    """

    def __init__(self) -> None:
        self.hands: list[list[int]] = [[], []]
        self.played: list[list[int]] = [[], []]
        """For each side, the latest first, and each card once."""

    def see(self, state: BattleState) -> None:
        for player, before in zip(state.players, self.hands, strict=True):
            if player.hand != before:
                gone = [card for card in before if card not in player.hand and card != EMPTY_CARD]
                played = self.played[player.team]
                played[:] = gone + [card for card in played if card not in gone]
                before[:] = player.hand

    def known_to(self, own: PlayerState) -> list[int]:
        """Two rows of eight: the own cards that are out of hand, and the enemy's that were seen.

        Both have the latest played first. Own cards that were never played follow by number, since
        their order is hidden.
        """
        played, enemy = self.played[own.team], self.played[1 - own.team]
        rest = sorted(card for card in own.deck if card not in played)
        waiting = [card for card in played + rest if card not in own.hand]
        nothing = [EMPTY_CARD] * DECK_SIZE
        return (waiting + nothing)[:DECK_SIZE] + (enemy + nothing)[:DECK_SIZE]


def timers(own: PlayerState) -> list[float]:
    """How near each slot is to its evolution, and each button's readiness and cooldown."""
    values = [0.0] * TIMERS
    for card, plays, _, *needed in own.evo:
        if needed and card in own.hand:
            values[own.hand.index(card)] = min(1, plays / max(1, needed[0]))
    for at, row in enumerate(map(ability_row, own.abilities[:_BUTTONS])):
        values[HAND_SIZE + 2 * at] = row.available
        values[HAND_SIZE + 2 * at + 1] = min(1, max(0, row.cooldown_ticks) / _LONG_COOLDOWN)
    return values
