"""Which card a tower's damage came from. The engine does not say, so it is read from the board."""

from collections.abc import Iterator, Sequence
from math import hypot

from royalegym.protocol import BattleState, CardInfo, DeployResult, EntityState

from royalelearn.rollout.env.facts import facts

__all__ = ["blame"]

_TOWER_SIZE = 2.5
"""Tiles from a tower's centre within which a blast's edge may touch it."""


def blame(
    before: BattleState,
    after: BattleState,
    team: int,
    results: Sequence[DeployResult],
    cards: Sequence[CardInfo],
    tile: int,
) -> Iterator[tuple[int, float]]:
    """What one team's towers lost in a step, shared among enemy cards by how hard each hits."""
    was, now = before.players[team].tower_hp, after.players[team].tower_hp
    for tower in before.entities:
        slot = tower.tower_slot
        if slot < 0 or tower.team != team or was[slot] <= now[slot]:
            continue
        if now[0] <= 0 and slot and was[0] > 0:  # a king takes the others with it
            continue
        suspects = (
            _hitting(tower, before, after, cards, tile)
            or _cast(team, results, cards)
            or _nearest(tower, before)
        )
        for card, weight in suspects.items():
            yield card, (was[slot] - now[slot]) * weight / sum(suspects.values())


def _hitting(
    tower: EntityState,
    before: BattleState,
    after: BattleState,
    cards: Sequence[CardInfo],
    tile: int,
) -> dict[int, float]:
    shooters = [p.firer_card_id for p in before.projectiles if p.target_uid == tower.uid]
    for state in (before, after):
        shooters += [
            e.card_id for e in state.entities if e.target_uid == tower.uid and e.attack_phase > 0
        ]
    found = {card: facts(cards[card]).damage or 1.0 for card in shooters if card >= 0}
    for spell in (*before.spells, *after.spells):
        if spell.team != tower.team and spell.card_id >= 0:
            known = facts(cards[spell.card_id])
            gap = hypot(spell.aim_x - tower.x, spell.aim_y - tower.y) / tile
            if known.tower_damage and gap < known.splash + _TOWER_SIZE:
                found[spell.card_id] = known.tower_damage
    return found


def _cast(
    team: int, results: Sequence[DeployResult], cards: Sequence[CardInfo]
) -> dict[int, float]:
    """A spell such as Zap is over within the step in which it is cast."""
    played = [each.card_id for each in results if each.team != team and each.card_id >= 0]
    return {card: 1.0 for card in played if facts(cards[card]).tower_damage}


def _nearest(tower: EntityState, before: BattleState) -> dict[int, float]:
    """Such as a unit that hurt the tower by dying, or a bomb that one left."""
    near = [
        (hypot(each.x - tower.x, each.y - tower.y), each.card_id)
        for group in (before.entities, before.spells)
        for each in group
        if each.team != tower.team and each.card_id >= 0
    ]
    return {min(near)[1]: 1.0} if near else {}
