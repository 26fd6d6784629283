"""A rule-based player for any deck. It knows what is printed on the cards, and never a name.

In order, it finishes a tower with a spell, casts one that pays for itself, answers what is coming
at it, backs up a push, and starts one when its bar is nearly full.
"""

from collections.abc import Iterator
from math import hypot
from typing import NamedTuple

import numpy as np
from royalegym import ClashParallelEnv
from royalegym.protocol import BattleState, Placement, to_own

from royalelearn.rollout.facts import Facts, facts
from royalelearn.tree import Array

__all__ = ["Tactician"]

# In tiles, from the own back wall and left edge.
_MIDDLE, _RIVER, _LANES = 9.0, 16.0, (3.5, 14.5)
_TOWER_SHARE = 0.25
"""Of a spell's damage that a tower takes."""
_TOWER_HELP = 1.0
"""Elixir's worth of attackers that a tower stops alone."""


class Unit(NamedTuple):
    x: float
    y: float
    hp: int
    worth: float
    """In elixir."""
    card: Facts
    moving: bool


class Play(NamedTuple):
    slot: int
    x: float
    y: float


class Board(NamedTuple):
    own: list[Unit]
    enemy: list[Unit]
    hand: dict[int, Facts]
    """The cards that can be played now, by slot."""
    elixir: float
    towers: list[tuple[float, float, int]]
    """Position and health of the enemy's standing towers, the weakest first."""


class Tactician:
    """Plays one seat of one battle, from what that seat can see."""

    def __init__(self, env: ClashParallelEnv, seat: int, rng: np.random.Generator) -> None:
        self.env, self.seat = env, seat
        self.cards, self.arena = env.engine.cards(), env.engine.arena()
        self.shape = env.action_parser.mask_plane_shape()
        # A temperament for each battle, so that a learner cannot memorise one game.
        self.full, self.favourite_lane = rng.uniform(8.0, 9.8), int(rng.integers(2))

    def act(self, mask: Array) -> int:
        if self.shape is None:
            return 0
        slots, height, width = self.shape
        planes = mask[1 : 1 + slots * height * width].reshape(slots, -1)
        board = self._read(self.env.battle_state, planes.any(1))
        if (play := next(self._plays(board), None)) is None:
            return 0
        (cells,) = np.nonzero(planes[play.slot])
        tile = self.arena.tiles_x / width
        x, y = (cells % width + 0.5) * tile, (cells // width + 0.5) * tile
        return int(
            1 + play.slot * height * width + cells[np.hypot(x - play.x, y - play.y).argmin()]
        )

    def _read(self, state: BattleState, playable: Array) -> Board:
        player, tile = state.players[self.seat], self.arena.subtile
        own: list[Unit] = []
        enemy: list[Unit] = []
        towers = []
        for e in state.entities:
            x, y = to_own(self.arena, self.seat, e.x, e.y)
            if e.card_id >= 0:
                card = facts(self.cards[e.card_id])
                worth = card.elixir * min(1, e.hp / (card.count * card.hitpoints or 4 * e.max_hp))
                moving = e.attack_phase <= 0 and not e.deploy_ticks
                unit = Unit(x / tile, y / tile, e.hp, worth, card, moving)
                (own if e.team == self.seat else enemy).append(unit)
            elif e.team != self.seat:
                towers.append((x / tile, y / tile, e.hp))
        hand = {}
        for slot in np.flatnonzero(playable).tolist():
            info = self.cards[player.hand[slot]]
            hand[slot] = facts(
                self.cards[player.mirror_target] if info.placement == Placement.MIRROR else info
            )
        favourite = _LANES[self.favourite_lane]
        towers.sort(key=lambda tower: (tower[2], abs(tower[0] - favourite)))
        return Board(own, enemy, hand, player.elixir_milli / 1000, towers)

    def _plays(self, board: Board) -> Iterator[Play]:
        yield from _spells(board, bargain=1.0)
        if threats := _unanswered(board):
            yield from _defend(board, threats)
            yield from _spells(board, bargain=0.6)
        else:
            yield from _support(board)
        if board.elixir >= self.full:
            yield from _attack(board)


def _spells(board: Board, bargain: float) -> Iterator[Play]:
    """Casts that take a tower, or destroy `bargain` times their cost."""
    for slot, spell in board.hand.items():
        if not (spell.spell and spell.damage):
            continue
        for x, y, hp in board.towers:
            if spell.anywhere and hp <= _TOWER_SHARE * spell.damage:
                yield Play(slot, x, y)
        # Aim where a walking unit will be when the spell lands.
        targets = [
            (u.x, u.y - u.card.speed * u.moving, u.worth * min(1, spell.damage / max(1, u.hp)))
            for u in board.enemy
            if (spell.hits_air or not u.card.flying) and (spell.anywhere or u.y < _RIVER)
        ]
        reach = spell.splash or 2.0
        for x, y, _ in targets:
            hit = [target for target in targets if hypot(target[0] - x, target[1] - y) <= reach]
            chip = any(hypot(tx - x, ty - y) <= reach + 1 for tx, ty, _ in board.towers)
            if sum(worth for *_, worth in hit) + chip * spell.elixir / 3 >= bargain * spell.elixir:
                behind = 0 if spell.anywhere else 3
                yield Play(
                    slot,
                    sum(t[0] for t in hit) / len(hit),
                    sum(t[1] for t in hit) / len(hit) - behind,
                )


def _unanswered(board: Board) -> list[Unit]:
    """The attackers of the lane where they most outweigh its defenders, if they do."""
    worst, threats = _TOWER_HELP, []
    for left in (True, False):
        coming = [u for u in board.enemy if (u.x < _MIDDLE) == left and u.y < _RIVER + 2.5]
        if not coming:
            continue
        in_the_air = all(u.card.flying for u in coming)
        guards = sum(
            u.worth
            for u in board.own
            if (abs(u.x - coming[0].x) < 7.5 and u.y < _RIVER + 1)
            and not u.card.only_buildings
            and (u.card.hits_air or not in_the_air)
        )
        if (excess := sum(u.worth for u in coming) - guards) > worst:
            worst, threats = excess, coming
    return threats


def _defend(board: Board, threats: list[Unit]) -> Iterator[Play]:
    lead = min(threats, key=lambda unit: unit.y)
    inward = 1 if lead.x < _MIDDLE else -1

    def fitness(card: Facts) -> float:
        reachable = sum(u.worth for u in threats if card.hits_air or not u.card.flying)
        safe = card.flying and not any(u.card.hits_air for u in threats)
        edge = 1.0 + safe + (card.building and lead.card.only_buildings)
        edge += (
            bool(card.splash) * (len(threats) > 2) - (card.count > 2) * bool(lead.card.splash) / 2
        )
        power = (card.count * card.damage_rate) * (card.count * card.hitpoints) ** 0.5
        return float(reachable * edge * power**0.5 / card.elixir) * (not card.only_buildings)

    able = {slot: card for slot, card in board.hand.items() if fitness(card) > 0}
    if not able:
        return
    slot = max(able, key=lambda at: fitness(able[at]))
    card = able[slot]
    if card.building:
        yield Play(slot, _MIDDLE - inward * 0.5, 10.5)
    elif card.reach > 3:
        yield Play(slot, lead.x + inward * 2.5, min(lead.y - card.reach, 9.0))
    elif lead.y < _RIVER + 0.5:
        yield Play(slot, lead.x + inward, min(lead.y - 2, 11.5))


def _support(board: Board) -> Iterator[Play]:
    """Put damage behind a sturdy unit that is nearing the bridge."""
    tanks = [u for u in board.own if u.card.troop and u.hp > 1200 and 9 < u.y < _RIVER + 4]
    helpers = {s: c for s, c in board.hand.items() if c.troop and not c.only_buildings}
    if tanks and helpers:
        tank, slot = (
            max(tanks, key=lambda unit: unit.hp),
            max(helpers, key=lambda at: helpers[at].reach),
        )
        if board.elixir >= helpers[slot].elixir + 1:
            yield Play(slot, tank.x, tank.y - 3)


def _attack(board: Board) -> Iterator[Play]:
    """Slow cards start at the back, so that the bar refills as they walk."""
    if not board.hand or not board.towers:
        return
    x, y, _ = board.towers[0]
    lane = _LANES[x > _MIDDLE]

    def rank(card: Facts) -> tuple[bool, bool, bool, float]:
        return (
            card.troop,
            card.only_buildings,
            card.building,
            card.count * card.hitpoints - card.elixir,
        )

    slot = max(board.hand, key=lambda at: rank(board.hand[at]))
    card = board.hand[slot]
    if card.anywhere:
        yield Play(slot, x, y)
    elif card.building:
        yield Play(slot, lane, 14.5) if card.reach > 10 else Play(slot, _MIDDLE, 9.5)
    else:
        yield Play(slot, lane, 14.5 if card.spell or card.speed > 1.4 else 2.5)
