"""royalegym's tile actions, with masks that are worked out only for a board not seen before."""

from collections.abc import Hashable
from functools import lru_cache

import msgspec
import numpy as np
from royalegym import Engine, TileActionParser
from royalegym.env import component_config
from royalegym.protocol import BattleState, CardInfo, Placement, SpellMotion

from royalelearn.tree import Array, sha256

__all__ = ["CachedTileParser"]


@lru_cache(maxsize=4096)
def _planes(_rules: str, _board: Hashable) -> dict[Hashable, bytes]:
    """What all envs of this process know of one board: a plane for each seat and kind of card."""
    return {}


def _kind(card: CardInfo) -> Hashable:
    """Cards of one kind may go on the same tiles. Each building has its own footprint."""
    if card.placement == Placement.MIRROR:
        return None
    return card.name if card.card_kind == "BUILDING" else (card.placement, card.card_kind)


class CachedTileParser(TileActionParser):
    """Where a card may go depends on the buildings and towers that stand, and on live bottles.

    Buttons, waiting commands and the Mirror go to royalegym's own code, as does every plane the
    first time that it is needed.
    """

    def bind(self, engine: Engine) -> None:
        super().bind(engine)
        self._rules = sha256(msgspec.json.encode([component_config(engine), self.config()]))
        self._kinds = [_kind(card) for card in self.cards]
        self._state: BattleState | None = None
        self._blank = bytes(self.nx * self.ny)
        self._only_wait = np.frombuffer(b"\1".ljust(self.n_actions, b"\0"), np.int8)
        self._is_plain = not (self.n_buttons or self.ui_buttons)

    def action_mask(self, state: BattleState, team: int) -> Array:
        player, rules = state.players[team], self.oracle.rules
        closed = (
            state.game_over or state.tick < rules.deploy_lockout_ticks or rules.plays_stopped(state)
        )
        if closed or player.pending or not player.hand_costs or not self._is_plain:
            return super().action_mask(state, team)
        elixir = player.elixir_milli // 1000
        kinds = [
            card >= 0 and 0 <= cost <= elixir and (team, self._kinds[card])
            for card, cost in zip(player.hand, player.hand_costs, strict=True)
        ]
        if not any(kinds):
            return self._only_wait
        known = self._known_planes(state)
        try:
            planes = [known[kind] if kind else self._blank for kind in kinds]
        except KeyError:
            mask = super().action_mask(state, team)
            for kind, plane in zip(kinds, mask[1:].reshape(len(kinds), -1), strict=True):
                if kind and kind[1]:
                    known[kind] = plane.tobytes()
            return mask
        return np.frombuffer(b"".join([b"\1", *planes]), np.int8)

    def _known_planes(self, state: BattleState) -> dict[Hashable, bytes]:
        if state is not self._state:
            board: list[Hashable] = [
                (e.team, e.kind, e.x, e.y, e.radius, e.footprint, e.hp > 0)
                for e in state.entities
                if e.kind
            ]
            if state.spells:
                board += [
                    (s.team, s.x, s.y, s.delay_ticks > 0)
                    for s in state.spells
                    if s.motion == SpellMotion.FUSE
                ]
            self._state, self._known = state, _planes(self._rules, frozenset(board))
        return self._known
