"""royalegym's tile actions, with masks that are worked out only when the board has changed."""

from typing import Any

import numpy as np
from royalegym import Engine, TileActionParser
from royalegym.protocol import BattleState, Placement, SpellMotion

from royalelearn.tree import Array

__all__ = ["CachedTileParser"]

_BOARDS_KEPT = 32


class CachedTileParser(TileActionParser):
    """Where a card may go depends on the buildings and towers that stand, and on live bottles.

    So each card's plane is kept for as long as those stay. Buttons, waiting commands and anything
    else unusual go to royalegym's own code, as does every plane the first time.
    """

    def bind(self, engine: Engine) -> None:
        super().bind(engine)
        self._state: BattleState | None = None
        self._boards: dict[Any, dict[tuple[int, int], bytes]] = {}
        self._blank = bytes(self.nx * self.ny)
        self._only_wait = np.frombuffer(b"\1".ljust(self.n_actions, b"\0"), np.int8)
        self._is_plain = not (self.n_buttons or self.ui_buttons)
        self._mirrors = {card.card_id for card in self.cards if card.placement == Placement.MIRROR}

    def action_mask(self, state: BattleState, team: int) -> Array:
        player, rules = state.players[team], self.oracle.rules
        closed = (
            state.game_over or state.tick < rules.deploy_lockout_ticks or rules.plays_stopped(state)
        )
        if closed or player.pending or not player.hand_costs or not self._is_plain:
            return super().action_mask(state, team)
        elixir = player.elixir_milli // 1000
        affordable = [
            card if 0 <= cost <= elixir else -1
            for card, cost in zip(player.hand, player.hand_costs, strict=True)
        ]
        if max(affordable) < 0:
            return self._only_wait
        if not self._mirrors.isdisjoint(affordable):
            return super().action_mask(state, team)
        known = self._planes(state)
        planes = [known.get((team, card)) if card >= 0 else self._blank for card in affordable]
        if None not in planes:
            return np.frombuffer(b"".join([b"\1", *planes]), np.int8)  # type: ignore[list-item]
        mask = super().action_mask(state, team)
        for card, plane in zip(affordable, mask[1:].reshape(len(affordable), -1), strict=True):
            known[team, card] = plane.tobytes()
        return mask

    def _planes(self, state: BattleState) -> dict[tuple[int, int], bytes]:
        if state is not self._state:
            standing = [
                (e.team, e.kind, e.x, e.y, e.radius, e.footprint, e.hp > 0)
                for e in state.entities
                if e.kind
            ]
            bottles = [
                (s.team, s.x, s.y, s.delay_ticks > 0)
                for s in state.spells
                if s.motion == SpellMotion.FUSE
            ]
            if len(self._boards) >= _BOARDS_KEPT:
                self._boards.clear()
            self._state, self._known = state, self._boards.setdefault((*standing, *bottles), {})
        return self._known
