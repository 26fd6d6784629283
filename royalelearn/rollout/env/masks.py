"""royalegym's tile actions, with masks that are worked out only for a board not seen before."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from royalegym import Engine, TileActionParser
from royalegym.protocol import (
    EMPTY_CARD,
    BattleState,
    CardInfo,
    Placement,
    SpellMotion,
    ability_row,
)

from royalelearn.rollout.env.internals import component_config, plays_closed
from royalelearn.tree import Array, sha256

__all__ = ["CachedTileParser"]


_ON_OWN_HALF = Placement.TROOP, Placement.BUILDING, Placement.ROLLING


@lru_cache(maxsize=4096)
def _planes(_rules: str, _team: int, _board: Hashable) -> dict[Hashable, bytes]:
    """What all envs of this process know of one seat's board: a plane for each kind of card."""
    return {}


def _reach(card: CardInfo) -> int:
    """What can be in a card's way: 0 nothing, 1 what stands on its own half, or 2 anything."""
    return 0 if card.placement == Placement.SPELL else 1 if card.placement in _ON_OWN_HALF else 2


def _kind(card: CardInfo) -> Hashable:
    """Cards of one kind may go on the same tiles. Each building has its own footprint."""
    return card.name if card.card_kind == "BUILDING" else (card.placement, card.card_kind)


class CachedTileParser(TileActionParser):
    """Where a card may go depends on the buildings and towers that stand, and on live bottles.

    Ready buttons, waiting commands and the Mirror go to royalegym's own code, as does every plane
    the first time that it is needed.
    """

    def bind(self, engine: Engine) -> None:
        super().bind(engine)
        self._rules = sha256(msgspec.json.encode([component_config(engine), self.config()]))
        self._reaches = [_reach(card) for card in self.cards]
        self._kinds = [_kind(card) for card in self.cards]
        self._state: BattleState | None = None
        self._board: list[Any] = []
        self._known: dict[int, list[dict[Hashable, bytes]]] = {}
        self._blank = bytes(self.nx * self.ny)
        self._only_wait = np.frombuffer(b"\1".ljust(self.n_actions, b"\0"), np.int8)

    def action_mask(self, state: BattleState, team: int) -> Array:
        player = state.players[team]
        if plays_closed(self, state) or player.pending or not player.hand_costs or self.ui_buttons:
            return super().action_mask(state, team)
        elixir = player.elixir_milli // 1000
        hand = [
            card if 0 <= cost <= elixir else EMPTY_CARD
            for card, cost in zip(player.hand, player.hand_costs, strict=True)
        ]
        buttons = bytes(self.n_buttons)
        if buttons and any(ability_row(row).available for row in player.abilities):
            buttons = self._stock_mask(state, team, None)[self.n_tile_actions :].tobytes()
        if max(hand) == EMPTY_CARD and not any(buttons):
            return self._only_wait
        known, planes = self._known_planes(state, team), [b"\1"]
        for slot, card in enumerate(hand):
            if card == EMPTY_CARD:
                planes.append(self._blank)
                continue
            cache, kind = known[self._reaches[card]], self._kinds[card]
            if (plane := cache.get(kind)) is None:
                start = 1 + slot * len(self._blank)
                plane = self._stock_mask(state, team, slot)[start:][: len(self._blank)].tobytes()
                if self.cards[card].placement != Placement.MIRROR:
                    cache[kind] = plane
            planes.append(plane)
        return np.frombuffer(b"".join([*planes, buttons]), np.int8)

    def _stock_mask(self, state: BattleState, team: int, slot: int | None) -> Array:
        """By royalegym's code, on a hand that holds only the card in `slot`."""
        player, players = state.players[team], list(state.players)
        hand = [card if at == slot else EMPTY_CARD for at, card in enumerate(player.hand)]
        players[team] = replace(player, hand=hand)
        return super().action_mask(replace(state, players=players), team)

    def _known_planes(self, state: BattleState, team: int) -> list[dict[Hashable, bytes]]:
        """A cache for each reach, under as little of the board as cards of that reach can meet."""
        if state is not self._state:
            board: list[Any] = [
                (e.y, e.x, e.team, e.kind, e.radius, e.footprint, e.hp > 0)
                for e in state.entities
                if e.kind
            ]
            board += [
                (s.y, s.x, s.team, s.delay_ticks > 0)
                for s in state.spells
                if s.motion == SpellMotion.FUSE
            ]
            if board != self._board:
                self._board, self._known = board, {}
            self._state = state
        if team not in self._known:
            near = whole = frozenset(self._board)
            if min(state.players[1 - team].tower_hp) > 0:  # or troops may cross the river
                # A body in or beside the river may reach over it, so it counts for both halves.
                middle, margin = self.arena.height // 2, 3 * self.arena.subtile
                away = -1 if team else 1
                near = frozenset(body for body in whole if away * (body[0] - middle) < margin)
            boards = None, (near, near is whole), (whole, True)
            self._known[team] = [_planes(self._rules, team, board) for board in boards]
        return self._known[team]
