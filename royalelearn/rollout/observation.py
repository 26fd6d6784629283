"""The default observation: a row for each unit on the board, the hand, and a short vector."""

from collections.abc import Sequence
from itertools import accumulate
from struct import Struct
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces
from royalegym import ActionParser, Engine, ObsBuilder
from royalegym.obs import VectorField
from royalegym.protocol import HAND_SIZE, BattleState, in_the_air

from royalelearn.layout import DETAIL_COLUMNS, SPELL_KIND, UNIT_COLUMNS, UNIT_GRID
from royalelearn.rollout.details import DECK_SIZE, LARGEST, TIMERS, Cycles, Details, timers
from royalelearn.rollout.env.internals import mask_entries, mask_spaces
from royalelearn.tree import Array

__all__ = ["UnitObsBuilder"]

MAX_UNITS = 96
"""More than two swarm decks put on the board. Any beyond it are left out."""

_MEMORY = b"cycles "

_FIELDS = [
    VectorField("own_elixir", 1, "own elixir, less what waiting commands hold / 10"),
    VectorField("enemy_elixir", 1, "enemy elixir / 10, which a player can count exactly"),
    VectorField("own_hand_cost", HAND_SIZE, "cost of each slot / 10"),
    VectorField("own_hand_evolved", HAND_SIZE, "whether each slot would play evolved"),
    VectorField("own_tower_hp", 3, "share left of own king, left and right tower"),
    VectorField("enemy_tower_hp", 3, "the same of the enemy's, left and right as this seat sees"),
    VectorField("crowns", 2, "own and enemy crowns / 3"),
    VectorField("king_active", 2, "whether the own and the enemy king are awake"),
    VectorField("clock", 3, "share of regulation left, in overtime, share of overtime left"),
    VectorField("elixir_rate", 1, "(the rate's multiplier - 1) / 2"),
]

# Packing numbers as bytes is several times quicker than making an array of a short list.
_unit = Struct(f"{len(UNIT_COLUMNS)}h").pack
_vector = Struct(f"{sum(field.size for field in _FIELDS)}f").pack


def _table(rows: Sequence[bytes], columns: int) -> Array:
    filled = bytearray().join(rows[:MAX_UNITS]).ljust(2 * MAX_UNITS * columns, b"\0")
    return np.ndarray((MAX_UNITS, columns), np.int16, filled)


class UnitObsBuilder(ObsBuilder):
    """`units` int16 [96, 12], `hand` int16 [5] and `vector` float32 [24], in the seat's frame.

    A card is 1 + its place in `cards`, so a bot keeps its numbering when the engine's changes.
    Towers are in the vector only. An own spell stands where it will land, an enemy's where it is.
    With `details` it adds `details` [96, 20] and `cycles` [2, 8], int16, and `timers` float32 [10].
    All that it remembers between calls is which cards were played.
    """

    def __init__(self, cards: Sequence[str] = (), details: bool = True) -> None:
        super().__init__()
        self.vocabulary, self.details, self.cycles = tuple(cards), details, Cycles()

    def bind(self, engine: Engine, action_parser: ActionParser) -> None:
        super().bind(engine, action_parser)
        names = [card.name for card in self.cards]
        number = {name: at for at, name in enumerate(self.vocabulary or names, 1)}
        self._number = [number.get(name, 0) for name in names] + [0]  # -1 is no card
        self._details = Details(engine)
        more: dict[str, spaces.Space[Any]] = {
            "details": spaces.Box(-LARGEST, LARGEST, (MAX_UNITS, len(DETAIL_COLUMNS)), np.int16),
            "cycles": spaces.Box(0, len(number), (2, DECK_SIZE), np.int16),
            "timers": spaces.Box(0, 1, (TIMERS,), np.float32),
        }
        self._space = spaces.Dict(
            {
                "units": spaces.Box(-LARGEST, LARGEST, (MAX_UNITS, len(UNIT_COLUMNS)), np.int16),
                "hand": spaces.Box(0, len(number), (HAND_SIZE + 1,), np.int16),
                "vector": spaces.Box(-1, 2, (self.vec_size,), np.float32),
                **(more if self.details else {}),
                **mask_spaces(self),
            }
        )

    def reset(self, state: BattleState) -> None:
        self.cycles = Cycles()

    def save_memory(self) -> bytes:
        """For `env.snapshot()`."""
        return _MEMORY + msgspec.json.encode(self.cycles.played)

    def load_memory(self, blob: bytes, state: BattleState) -> None:
        """A snapshot may come from an env with another builder, whose memory is of no use here."""
        self.reset(state)
        if blob.startswith(_MEMORY):
            self.cycles.played = msgspec.json.decode(blob.removeprefix(_MEMORY))

    def observation_space(self) -> spaces.Dict:
        return self._space

    def vector_layout(self) -> list[VectorField]:
        return list(_FIELDS)

    def vector_offsets(self) -> dict[str, slice]:
        stops = accumulate(field.size for field in _FIELDS)
        return {f.key: slice(stop - f.size, stop) for f, stop in zip(_FIELDS, stops, strict=True)}

    def channel_names(self) -> list[str]:
        return list(UNIT_COLUMNS)

    def config(self) -> dict[str, Any]:
        return {} if self.details else {"details": False}

    def build(self, state: BattleState, team: int, action_mask: Array) -> dict[str, Any]:
        return self.view(state, team) | mask_entries(self, action_mask)

    def view(self, state: BattleState, team: int) -> dict[str, Array]:
        """The observation without its masks."""
        own, number = state.players[team], self._number
        # An own play that waits out the command delay is shown as a spell is.
        pending = [each[1:5] for each in own.pending if each[0] == 0] if self.details else []
        seen = {
            "units": _table(self._units(state, team, pending), len(UNIT_COLUMNS)),
            "hand": np.array([number[c] for c in (*own.hand, own.next_card)], np.int16),
            "vector": self._summary(state, team),
        }
        if not self.details:
            return seen
        self.cycles.see(state)
        rows = self._details.of_units(state.entities, team)
        rows += [self._details.of_spell(spell, team) for spell in state.spells]
        rows += [self._details.of_card(card, ticks) for card, _, _, ticks in pending]
        cycles = [number[card] for card in self.cycles.known_to(own)]
        return seen | {
            "details": _table(rows, len(DETAIL_COLUMNS)),
            "cycles": np.array(cycles, np.int16).reshape(2, DECK_SIZE),
            "timers": np.array(timers(own), np.float32),
        }

    def _units(self, state: BattleState, team: int, pending: list[list[int]]) -> list[bytes]:
        arena, number, tile = self.arena, self._number, self.arena.subtile
        sign, x0, y0 = (-1, arena.width, arena.height) if team else (1, 0, 0)
        rows = [
            _unit(
                e.kind + 1,
                e.team != team,
                number[e.card_id],
                (x0 + sign * e.x) * UNIT_GRID // tile,
                (y0 + sign * e.y) * UNIT_GRID // tile,
                health if (health := e.hp + e.shield) < LARGEST else LARGEST,
                e.max_hp if e.max_hp < LARGEST else LARGEST,
                e.flying and in_the_air(e, self.grounded_said),
                e.deploy_ticks > 0,
                e.attack_phase > 0,
                e.stun_ticks > 0,
                e.status_flags > 0 and e.status_flags & LARGEST,
            )
            for e in state.entities
            if e.tower_slot < 0
        ]
        spells = [
            (False, s.card_id, s.aim_x, s.aim_y) if s.team == team else (True, s.card_id, s.x, s.y)
            for s in state.spells
        ]
        for is_enemy, card, x, y in spells + [(False, card, x, y) for card, x, y, _ in pending]:
            x, y = (x0 + sign * x) * UNIT_GRID // tile, (y0 + sign * y) * UNIT_GRID // tile
            rows.append(_unit(SPELL_KIND, is_enemy, number[max(card, -1)], x, y, *[0] * 7))
        return rows

    def _summary(self, state: BattleState, team: int) -> Array:
        own, enemy = state.players[team], state.players[1 - team]
        costs = own.hand_costs or [self.cards[c].elixir if c >= 0 else -1 for c in own.hand]
        evolved = [row[0] for row in own.evo if row[2]]
        late = state.tick - state.regular_ticks
        # A tower's slot is named from its owner's side, so the enemy's left is on our right.
        values = _vector(
            own.elixir_milli / 10_000 - own.pending_cost / 10,
            enemy.elixir_milli / 10_000,
            *[cost / 10 for cost in costs],
            *[card in evolved for card in own.hand],
            *[own.tower_hp[at] / (own.tower_max_hp[at] or 1) for at in (0, 1, 2)],
            *[enemy.tower_hp[at] / (enemy.tower_max_hp[at] or 1) for at in (0, 2, 1)],
            own.crowns / 3,
            enemy.crowns / 3,
            own.king_active,
            enemy.king_active,
            late < 0 and -late / state.regular_ticks,
            state.overtime,
            state.overtime and max(0, 1 - late / max(1, state.overtime_ticks)),
            (state.elixir_rate - 1) / 2,
        )
        return np.frombuffer(bytearray(values), np.float32)
