"""A rule-based player for any deck. It knows what each card does, and never a name.

In order, it finishes a tower with a spell, casts one that pays for itself, uses an ability in a
fight, answers what is coming at it, backs up a push, and starts one when its bar is nearly full.
This module reads the board and taps. The rules are in `tactics`.
"""

import numpy as np
from royalegym import ClashParallelEnv
from royalegym.protocol import (
    HAND_SIZE,
    STATUS_UNDERGROUND,
    BattleState,
    EntityState,
    Placement,
    ability_row,
    status_of,
    to_own,
)

from royalelearn.rollout.env.facts import Facts, facts, unit_facts
from royalelearn.rollout.env.prices import Prices, unit_types
from royalelearn.rollout.opponents.tactics import LANES, Board, Button, Press, Tower, Unit, moves
from royalelearn.tree import Array

__all__ = ["Tactician"]


class Tactician:
    """Plays one seat of one battle, from what that seat can see."""

    def __init__(self, env: ClashParallelEnv, seat: int, rng: np.random.Generator) -> None:
        self.env, self.seat = env, seat
        self.cards, self.arena = env.engine.cards(), env.engine.arena()
        self.shape = env.action_parser.mask_plane_shape()
        # A temperament for each battle, so that a learner cannot memorise one game.
        self.full, self.favourite_lane = rng.uniform(8.0, 9.8), int(rng.integers(2))
        self.prices, self.unit_types = Prices(env.engine), unit_types(env.engine)
        self.held = [0] * HAND_SIZE

    def act(self, mask: Array) -> int:
        """A legal action, which is 0 to wait."""
        if self.shape is None:
            return 0
        slots, height, width = self.shape
        first_button = 1 + slots * height * width
        planes = mask[1:first_button].reshape(slots, -1)
        board = self._read(self.env.battle_state, planes.any(1), mask[first_button:])
        if (move := next(moves(board, self.full), None)) is None:
            return 0
        if isinstance(move, Press):
            return first_button + move.number
        self.held = [0 if slot == move.slot else n + 1 for slot, n in enumerate(self.held)]
        (cells,) = np.nonzero(planes[move.slot])
        tile = self.arena.tiles_x / width
        x, y = (cells % width + 0.5) * tile, (cells // width + 0.5) * tile
        nearest = cells[np.hypot(x - move.x, y - move.y).argmin()]
        return int(1 + move.slot * height * width + nearest)

    def _read(self, state: BattleState, playable: Array, pressable: Array) -> Board:
        player, tile = state.players[self.seat], self.arena.subtile
        own: list[Unit] = []
        enemy: list[Unit] = []
        towers = []
        sturdiest: dict[int, Unit] = {}  # of each card's own units
        for e in state.entities:
            x, y = to_own(self.arena, self.seat, e.x, e.y)
            if e.card_id < 0:
                if e.team != self.seat:
                    towers.append(Tower(x / tile, y / tile, e.hp))
            elif e.hp > 0 and not (status_of(e) or 0) & STATUS_UNDERGROUND:
                unit = self._unit(e, x / tile, y / tile)
                (own if e.team == self.seat else enemy).append(unit)
                if e.team == self.seat and unit.hp >= sturdiest.get(e.card_id, unit).hp:
                    sturdiest[e.card_id] = unit
        favourite = LANES[self.favourite_lane]
        towers.sort(key=lambda tower: (tower.hp, abs(tower.x - favourite)))
        buttons = [
            Button(number, sturdiest[card])
            for number, row in enumerate(player.abilities[: len(pressable)])
            if pressable[number] and (card := ability_row(row).card_id) in sturdiest
        ]
        spells = [facts(self.cards[s.card_id]) for s in state.spells if s.team == self.seat]
        return Board(
            own=own,
            enemy=enemy,
            towers=towers,
            hand={slot: self._card(state, slot) for slot in np.flatnonzero(playable).tolist()},
            held=self.held,
            buttons=buttons,
            elixir=player.elixir_milli / 1000,
            casting=any(spell.blast for spell in spells),
        )

    def _unit(self, e: EntityState, x: float, y: float) -> Unit:
        if e.unit_type >= 0:
            known = unit_facts(self.unit_types[e.unit_type])
        else:
            known = facts(self.cards[e.card_id])
        moving = e.attack_phase <= 0 and not e.deploy_ticks
        return Unit(x, y, e.hp + e.shield, self.prices.worth(e), known, moving)

    def _card(self, state: BattleState, slot: int) -> Facts:
        player = state.players[self.seat]
        card = self.cards[player.hand[slot]]
        if card.placement == Placement.MIRROR:
            card = self.cards[player.mirror_target]
        return facts(card)
