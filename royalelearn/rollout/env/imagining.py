"""A battle set up again from one observation, so that a bot can try a play before making it.

It holds only what the observation shows. The engine can place whole cards' units and nothing
else, so each unit is played by the card that is most like it, and spells in flight are left out.
Units start afresh: none is stunned, charging, evolved or half-way through an attack.
"""

from itertools import product

import numpy as np
from royalegym import ClashParallelEnv, MatchSetup
from royalegym.protocol import (
    HAND_SIZE,
    STATUS_UNDERGROUND,
    BattleState,
    CardInfo,
    ShuffleMode,
    SpawnSpec,
    card_is_spell,
    spawn_violation,
)

from royalelearn.layout import DETAIL_COLUMNS, MASK, SPELL_KIND, UNIT_COLUMNS, UNIT_GRID, Obs
from royalelearn.rollout.details import DECK_SIZE
from royalelearn.rollout.env.facts import forms
from royalelearn.rollout.observation import UnitObsBuilder
from royalelearn.tree import Array

__all__ = ["Imagination"]

_COLUMNS = np.dtype([(name, np.int16) for name in UNIT_COLUMNS + DETAIL_COLUMNS])
_TRAITS = {
    "kind": 9,
    "flying": 9,
    "only_buildings": 3,
    "max_hp": 1.5,
    "damage_rate": 1,
    "hits_air": 1,
    "reach": 1,
    "speed": 0.5,
    "splash": 0.2,
}
"""What makes two units alike, and how much the logarithm of each counts."""
_NUDGES = sorted(product((0, 1, -1, 2, -2, 4, -4, 5, -5), repeat=2), key=lambda by: np.hypot(*by))
"""In quarters of a tile. A unit that hovers or jumps may be seen where none can be placed."""


def _units(obs: Obs) -> Array:
    """The troops and buildings that are in sight, as records with a field for each column."""
    rows = np.concatenate([obs["units"], obs["details"]], axis=1).view(_COLUMNS)[:, 0]
    is_unit = (rows["kind"] > 0) & (rows["kind"] < SPELL_KIND)
    return rows[is_unit & (rows["status"] & STATUS_UNDERGROUND == 0)]  # type: ignore[no-any-return]


def _can_be_placed(card: CardInfo) -> bool:
    """To the engine, a card that turns into one of several is a spell too."""
    return not card_is_spell(card) and "variant" not in forms(card.name)[0].get("spell", {})


def _traits(units: Array) -> Array:
    return np.stack([weight * np.log1p(units[name]) for name, weight in _TRAITS.items()], axis=1)


class Imagination:
    """Uses an env with the default observation as scratch space. The observer is always blue."""

    def __init__(self, env: ClashParallelEnv) -> None:
        assert isinstance(env.obs_builder, UnitObsBuilder)
        self.env, self._builder = env, env.obs_builder
        self._cards, self._arena = env.engine.cards(), env.engine.arena()
        ids = {card.name: card.card_id for card in self._cards}
        self._ids = [-1, *(ids.get(name, -1) for name in self._builder.vocabulary or ids)]
        """The engine's id of each number that an observation gives a card."""

        self._stand_ins = list(filter(_can_be_placed, self._cards))
        alone = [self._placed_alone(card.card_id) for card in self._stand_ins]
        self._their_units = np.concatenate([units[:1] for units in alone])
        self._their_traits = _traits(self._their_units)
        self._riders = {(unit["card"], unit["type"]) for units in alone for unit in units[1:]}
        """Units that come with another, as a Goblin Giant's goblins do."""
        self._opening = env.engine.state()

    def _placed_alone(self, card: int) -> Array:
        middle = SpawnSpec(0, card, self._arena.width // 2, self._arena.height // 3)
        deck = [each.card_id for each in self._stand_ins[:DECK_SIZE]]
        self.env.engine.reset(0, MatchSetup([deck, deck], spawns=[middle]))
        return _units(self._builder.view(self.env.engine.state(), 0))

    def setup(self, obs: Obs) -> MatchSetup | None:
        """The battle that `obs` shows, or None if its deck is not eight cards of this engine."""
        deck = self._deck(obs)
        if len(set(deck) - {-1}) < DECK_SIZE:
            return None
        field = {key: obs["vector"][at] for key, at in self._builder.vector_offsets().items()}
        regulation, is_overtime, overtime = field["clock"].tolist()
        tick = (1 - regulation) * self._opening.regular_ticks
        tick += is_overtime * (1 - overtime) * self._opening.overtime_ticks
        # The enemy's towers are numbered from its own side, where left and right are swapped.
        shares = np.array([field["own_tower_hp"], field["enemy_tower_hp"][[0, 2, 1]]])
        return MatchSetup(
            [deck, deck],
            ShuffleMode.NONE,
            start_tick=round(tick),
            elixir_milli=[
                round(10_000 * field[key].item()) for key in ("own_elixir", "enemy_elixir")
            ],
            tower_hp=np.rint(shares * self._opening.players[0].tower_max_hp).astype(int).tolist(),
            spawns=[spawn for unit in _units(obs) if (spawn := self._spawn(unit))],
        )

    def _deck(self, obs: Obs) -> list[int]:
        """In the order in which it would be dealt. An empty slot takes the next card."""
        *hand, coming = obs["hand"].tolist()
        later = obs["cycles"][0, ::-1].tolist()
        queue = [card for card in dict.fromkeys([coming, *later]) if card]
        hand = [card or (queue.pop(0) if queue else 0) for card in hand]
        return [self._ids[card] for card in hand + queue][: 2 * HAND_SIZE]

    def _spawn(self, unit: np.void) -> SpawnSpec | None:
        if (unit["card"], unit["type"]) in self._riders:
            return None
        unlikeness = abs(self._their_traits - _traits(np.array([unit]))).sum(1)
        is_same_card = self._their_units["card"] == unit["card"]
        is_same_type = self._their_units["type"] == unit["type"]
        nearest = np.argmin(unlikeness - is_same_card / 10 - is_same_type / 2)
        card, fresh = self._stand_ins[nearest], self._their_units[nearest]
        shield = fresh["hp"] - fresh["max_hp"]  # which every unit that has one is placed with
        tile, hp = self._arena.subtile, int(max(1, min(unit["hp"] - shield, fresh["max_hp"])))
        x, y = (int(unit[axis]) * tile // UNIT_GRID for axis in "xy")
        nearby = (
            SpawnSpec(int(unit["enemy"]), card.card_id, x + dx * tile // 4, y + dy * tile // 4, hp)
            for dx, dy in _NUDGES
        )
        return next(
            (at for at in nearby if not spawn_violation(self._arena, self._cards, at)), None
        )

    def begin(self, setup: MatchSetup, obs: Obs) -> BattleState:
        """Start the battle that was set up from `obs`, remembering the cards that were played."""
        self.env.engine.reset(0, setup)
        state = self.env.engine.state()
        self._builder.reset(state)
        cycles = self._builder.cycles
        cycles.played = [
            [self._ids[card] for card in row if card] for row in obs["cycles"].tolist()
        ]
        cycles.see(state)
        return state

    def observe(self, state: BattleState) -> Obs:
        """What blue would see."""
        return self._builder.view(state, 0) | {MASK: self.env.action_parser.action_mask(state, 0)}
