"""A battle as the battle page draws it: plain data, in tiles, with one seat at the bottom."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace
from royalegym.protocol import (
    STATUS_INVISIBLE,
    STATUS_UNDERGROUND,
    BattleState,
    EntityState,
    PlayerState,
    ability_row,
    status_of,
    to_own,
)

from royalelearn.rollout.env.cards import game_name
from royalelearn.rollout.env.facts import facts
from royalelearn.rollout.env.prices import unit_types

__all__ = ["Camera", "every_tick", "with_full_bars"]

_KINDS = "troop", "building", "king", "tower"


@contextmanager
def every_tick(engine: Any, call: Callable[[BattleState], None], stride: int = 1) -> Iterator[None]:
    """Have the engine's steps call back every `stride` ticks. The battle goes just as it would."""
    step, report, runs = engine.step, getattr(engine, "step_commands_run", list), list[Any]()

    def in_parts(commands: Any, ticks: int) -> Any:
        runs.clear()
        results = []
        for done in range(0, ticks, stride):
            results += step([] if done else commands, min(stride, ticks - done))
            runs.extend(report() or ())
            call(state := engine.state())
            if state.game_over:
                break
        return results

    engine.step, engine.step_commands_run = in_parts, runs.copy
    try:
        yield
    finally:
        del engine.step, engine.step_commands_run


def with_full_bars(state: BattleState) -> BattleState:
    """A state whose mask shows where each card could go, even one that cannot be afforded yet."""
    return replace(state, players=[replace(each, elixir_milli=10_000) for each in state.players])


class Camera:
    """Shows what the player in `seat` could see."""

    def __init__(self, engine: Any, seat: int) -> None:
        self.seat, self.cards, self.arena = seat, engine.cards(), engine.arena()
        self.names = [game_name(card.name) for card in self.cards] + [""]
        plain = (game_name(name.partition("_")[0]) for name in unit_types(engine))
        self.unit_names = [re.sub("(?<=[a-z])(?=[A-Z])", " ", name) for name in plain]

    def frame(self, state: BattleState) -> dict[str, Any]:
        """The board, the clock and the own hand. Of the other's hand and bar there is nothing."""
        own, enemy = state.players[self.seat], state.players[1 - self.seat]
        end = state.regular_ticks + state.overtime_ticks * state.overtime
        return {
            "tick": state.tick,
            "seconds": max(0, end - state.tick) * state.tick_ms / 1000,
            "overtime": state.overtime,
            "rate": state.elixir_rate,
            "crowns": [own.crowns, enemy.crowns],
            "units": [self._unit(each) for each in state.entities if each.hp > 0],
            "spells": [
                [
                    int(s.team != self.seat),
                    *self._place(s),
                    facts(self.cards[s.card_id]).splash,
                    self.names[s.card_id],
                ]
                for s in state.spells
                if s.card_id >= 0
            ],
            "shots": [[int(p.team != self.seat), *self._place(p)] for p in state.projectiles],
            "own": self.hand(own),
        }

    def hand(self, player: PlayerState) -> dict[str, Any]:
        """A player's cards, bar and ability buttons."""
        costs = player.hand_costs or [self.cards[card].elixir for card in player.hand]
        evolved = {row[0] for row in player.evo if row[2]}
        buttons = map(ability_row, player.abilities)
        return {
            "elixir": player.elixir_milli / 1000 - player.pending_cost,
            "cards": [
                ["Evo " * (card in evolved) + self.names[card], cost]
                for card, cost in zip(player.hand, costs, strict=True)
            ],
            "next": self.names[player.next_card],
            "buttons": [[self.names[row.card_id], row.cost] for row in buttons],
        }

    def _place(self, thing: Any) -> list[float]:
        return [
            round(at / self.arena.subtile, 2)
            for at in to_own(self.arena, self.seat, thing.x, thing.y)
        ]

    def _unit(self, e: EntityState) -> list[Any]:
        """Side, x, y, radius, kind, name, health, full health, whether it flies, and is faint."""
        name = self.unit_names[e.unit_type] if e.unit_type >= 0 else self.names[e.card_id]
        is_faint = e.deploy_ticks > 0 or (status_of(e) or 0) & (
            STATUS_INVISIBLE | STATUS_UNDERGROUND
        )
        size = round(e.radius / self.arena.subtile, 2)
        side, health = int(e.team != self.seat), [e.hp, e.max_hp]
        return [
            side,
            *self._place(e),
            size,
            _KINDS[e.kind],
            name * (e.kind < 2),
            *health,
            int(e.flying),
            int(bool(is_faint)),
        ]
