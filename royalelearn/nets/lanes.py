"""The default network. It looks at each lane with the same weights.

What it learns on the left therefore holds on the right, and a card is placed by smooth maps of
the arena and relative to the units on it, so that neighbouring tiles learn together.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from royalelearn.config.experiment import NetConfig
from royalelearn.layout import CARD_FACTS, UNIT_TYPES, Layout, Obs
from royalelearn.nets import scene
from royalelearn.nets.network import Output
from royalelearn.nets.ops import NumpyOps, Ops, Tensor
from royalelearn.nets.scene import HEIGHT, WIDTH, Entities, Scene
from royalelearn.tree import Array

__all__ = ["Lanes"]

type _Weights = Mapping[str, Tensor]


class _Bells(NamedTuple):
    """A row of bell curves along one axis, in tiles."""

    centres: Array
    width: float

    def __call__(self, ops: Ops, at: Tensor) -> Tensor:
        gap = (at[..., None] - ops.constant(self.centres)) / self.width
        return ops.xp.exp(-(gap * gap).clip(max=30))  # smaller values would be slow subnormals


_OUTWARD = _Bells(np.linspace(0.5, 8.5, 5, dtype=np.float32), 2.0)
_FORWARD = _Bells(np.linspace(0.5, 31.5, 14, dtype=np.float32), 2.7)
_INWARD_OF_UNIT = _Bells(np.linspace(-2, 4, 4, dtype=np.float32), 1.8)
_AHEAD_OF_UNIT = _Bells(np.linspace(-6.75, 4.5, 6, dtype=np.float32), 2.0)
_NEAR_UNIT = len(_AHEAD_OF_UNIT.centres), len(_INWARD_OF_UNIT.centres)

_CYCLE_GROUPS = np.eye(4, dtype=np.float32).repeat([1, 4, 4, 4], axis=1)
"""The next card, all own cards out of hand, the enemy's last four, and what it holds for sure."""


class _Activations(NamedTuple):
    """What placing a card needs from the pass that chose it. A move is one card in one lane."""

    entities: Entities
    tokens: Tensor
    """[entities, token_width]"""
    moves: Tensor
    """[rows * 2 * slots, token_width]"""
    worth: Tensor
    """[rows * 2 * slots, 1]"""
    hand: Tensor
    """int64 [rows * slots]"""


def _cycles(ops: Ops, catalogue: Tensor, coming: Tensor) -> Tensor:
    """[rows, groups * token_width]: the sum of each group of the cards [rows, 13]."""
    cards = ops.take(catalogue, coming.reshape(-1)).reshape(*coming.shape, -1)
    return (ops.constant(_CYCLE_GROUPS) @ cards).reshape(len(coming), -1)


class Lanes:
    """The default `Network`."""

    matrices: tuple[str, ...] = (
        *("thing_in", "thing_out", "trunk_board", "trunk_vector", "trunk_hand", "trunk_block"),
        *("plan", "critic_in", "place_thing", "place_maps", "place_near"),
        *("trunk_cycles", *(f"plan_block{at}" for at in range(16))),
    )
    frozen: Collection[str] = ()

    def __init__(self, config: NetConfig, layout: Layout, frame_stack: int) -> None:
        self.config, self.layout, self.frame_stack = config, layout, frame_stack
        actions = layout.actions
        self.xs = (np.arange(actions.width, dtype=np.float32) + 0.5) * (WIDTH / actions.width)
        self.ys = (np.arange(actions.height, dtype=np.float32) + 0.5) * (HEIGHT / actions.height)
        if actions.is_grid:
            self.maps = self._lane_maps()

    def _lane_maps(self) -> Array:
        """[2 * maps, cells]: for each lane, its half of the arena, and then bumps that cover it."""
        ops, left = NumpyOps(), self.xs < WIDTH / 2
        along, across = _FORWARD(ops, self.ys), _OUTWARD(ops, abs(self.xs - WIDTH / 2))
        bumps = np.einsum("yi,xj->ijyx", along, across)
        maps = np.concatenate([np.ones_like(bumps[0, :1]), *(bumps * (bumps > 1e-6))])
        return np.concatenate([maps * left, maps * ~left]).reshape(-1, self.layout.actions.cells)

    def playing_ops(self) -> Ops:
        return NumpyOps()

    def _sizes(self) -> dict[str, tuple[tuple[int, ...], float]]:
        """Each weight's shape, and the deviation of its first values."""
        actions, (cards, facts) = self.layout.actions, self.layout.card_facts.shape
        token, hidden = self.config.token_width, self.config.hidden
        summand, near = (token + 1) // 2, _NEAR_UNIT[0] * _NEAR_UNIT[1]
        sample = scene.sample(NumpyOps(), self.layout, self.frame_stack)

        def dense(inputs: int, outputs: int, gain: float = 1.4) -> tuple[tuple[int, ...], float]:
            return (inputs, outputs), gain / np.sqrt(inputs)

        sizes = {
            "thing_in": dense(self._describe(NumpyOps(), sample.entities).shape[1], token, 2.0),
            "thing_card": ((2 * cards, token), 0.1),
            "thing_out": dense(token, summand),
            "card": ((cards, token), 0.3),
            "card_facts": dense(facts, token, 1.0),
            "trunk_board": dense(4 * summand, hidden),
            "trunk_vector": ((sample.vector.shape[2], hidden), 0.2),
            "trunk_hand": dense(token, hidden, 0.3),
            "trunk_bias": ((hidden,), 0),
            "trunk_block": dense(hidden, hidden, 1.0),
            "wait": dense(hidden, 1 + actions.buttons, 0.01),
            "plan": dense(hidden, token, 0.7),
            "plan_slot": ((actions.slots, token), 0.1),
            "plan_worth": dense(token, 1, 0.01),
            "critic_in": dense(hidden, self.config.critic_hidden, 0.5),
            "critic_out": dense(self.config.critic_hidden, 1, 0.1),
            "critic_forecast": ((hidden, 6), 0),
        }
        if self.layout.has_details:
            sizes["thing_type"] = (UNIT_TYPES, token), 0.1
            sizes["trunk_cycles"] = dense(len(_CYCLE_GROUPS) * token, hidden, 0.1)
        for at in range(self.config.move_blocks):
            sizes[f"plan_block{at}"] = dense(token, token, 1.0)
        if not actions.is_grid:
            return sizes | {"place_cells": dense(2 * token, actions.cells, 0.01)}
        return sizes | {
            "place_maps": dense(token, len(self.maps) // 2 - 1, 0.01),
            "place_thing": dense(token, token, 1.0),
            "place_near": dense(token, near, 0.01),
            "place_aim": ((facts, near), 0),
        }

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, (shape, _) in self._sizes().items()}

    def init(self, rng: np.random.Generator) -> dict[str, Array]:
        weights = {
            name: rng.normal(0, deviation, shape) if deviation else np.zeros(shape)
            for name, (shape, deviation) in self._sizes().items()
        }
        for bar in self.layout.fields.keys() & {"own_elixir", "enemy_elixir"}:
            weights["trunk_vector"][slice(*self.layout.fields[bar])] *= 4  # one elixir is only 0.1
        if self.layout.actions.is_grid:
            # Spells start aimed at enemies. Cast at random, they are given up before they pay.
            weights["place_aim"].reshape(-1, *_NEAR_UNIT)[CARD_FACTS.index("spell"), 2:4, 1] = 1, 2
        return {name: value.astype(np.float32) for name, value in weights.items()}

    def _describe(self, ops: Ops, entities: Entities) -> Tensor:
        """Each entity's features, card facts, position and side, all alike in both lanes."""
        facts = ops.take(ops.tensor(self.layout.card_facts), entities.card)
        position = _OUTWARD(ops, abs(entities.x - WIDTH / 2)), _FORWARD(ops, entities.y)
        return ops.join(
            [entities.features, facts, *position, ops.floats(2 * entities.enemy[:, None] - 1)]
        )

    def _tokens(self, ops: Ops, w: _Weights, entities: Entities) -> Tensor:
        """[entities, token_width]: what each is, and where."""
        identity = ops.take(w["thing_card"], 2 * entities.card + entities.enemy)
        if self.layout.has_details:
            identity = identity + ops.take(w["thing_type"], entities.type)
        described = ops.tensor(self._describe(ops.reading, entities))
        return ops.relu(described @ w["thing_in"] + identity)

    def _trunk(self, ops: Ops, w: _Weights, seen: Scene) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens, the hand [rows, 1, slots, token_width], and the trunk [rows * 2, hidden]."""
        host, entities, (rows, slots) = ops.reading, seen.entities, seen.hand[:, :-1].shape

        # Every entity becomes a token, and the tokens add up by lane and side.
        tokens = self._tokens(ops, w, entities)
        summands = ops.relu(tokens @ w["thing_out"]) * ops.tensor(entities.weight[:, None])
        lane = host.ints(entities.x >= WIDTH / 2)
        group = host.tensor(4 * entities.row) + 2 * lane + entities.enemy
        lanes = ops.xp.log1p(ops.sum_into(summands, group, 4 * rows)).reshape(2 * rows, -1)
        board = ops.join([lanes, ops.take(lanes, np.arange(2 * rows) ^ 1)])

        catalogue = w["card"] + ops.constant(self.layout.card_facts) @ w["card_facts"]
        cards = ops.take(catalogue, seen.hand[:, :slots].reshape(-1)).reshape(rows, 1, slots, -1)
        held = cards[:, 0].sum(1) @ w["trunk_hand"] + w["trunk_bias"]
        if self.layout.has_details:
            coming = host.join([seen.hand[:, slots:], seen.cycles[:, :4], seen.cycles[:, 8:]])
            held = held + _cycles(ops, catalogue, coming) @ w["trunk_cycles"]

        # The trunk runs once for each lane, seeing that lane first and the other second.
        vector = ops.tensor(seen.vector).reshape(2 * rows, -1)
        trunk = board @ w["trunk_board"] + vector @ w["trunk_vector"]
        trunk = ops.normalise(trunk.reshape(rows, 2, -1) + held[:, None]).reshape(2 * rows, -1)
        trunk = ops.relu(trunk)
        return tokens, cards, trunk + ops.relu(trunk @ w["trunk_block"])

    def forward(self, ops: Ops, weights: _Weights, frames: Sequence[Obs]) -> Output:
        w, seen = weights, scene.read(ops.reading, self.layout, frames)
        rows, slots = len(seen.hand), self.layout.actions.slots
        tokens, cards, trunk = self._trunk(ops, w, seen)
        whole = trunk.reshape(rows, 2, -1).sum(1) / 2

        # A card is worth the better of its two moves, softly.
        moves = (trunk @ w["plan"]).reshape(rows, 2, 1, -1) + (cards + w["plan_slot"])
        moves = ops.relu(moves).reshape(2 * rows * slots, -1)
        for at in range(self.config.move_blocks):
            moves = moves + ops.relu(moves @ w[f"plan_block{at}"])
        worth = moves @ w["plan_worth"]
        by_card = ops.logsumexp(worth.reshape(rows, 2, slots).mT)
        other = whole @ w["wait"]
        options = ops.join([other[:, :1] + ops.tensor(seen.wait_bias), by_card, other[:, 1:]])
        hand = seen.hand[:, :slots].reshape(-1)
        place = partial(
            self._place, ops, w, _Activations(seen.entities, tokens, moves, worth, hand)
        )

        value = ops.relu(whole @ w["critic_in"]) @ w["critic_out"] if "critic_in" in w else whole

        def extra() -> dict[str, Tensor]:
            return {"forecast": (trunk @ w["critic_forecast"]).reshape(rows, -1)}

        return Output(options, value[:, 0], place, extra)

    def _place(
        self, ops: Ops, w: _Weights, activations: _Activations, rows: Array, slots: Array
    ) -> Tensor:
        actions, (entities, tokens, moves, worth, hand) = self.layout.actions, activations
        both_lanes = ((2 * rows[:, None] + (0, 1)) * actions.slots + slots[:, None]).ravel()
        move = ops.take(moves, both_lanes)
        if not actions.is_grid:
            return move.reshape(len(rows), 2 * move.shape[1]) @ w["place_cells"]
        heights = ops.join([ops.take(worth, both_lanes), move @ w["place_maps"]])
        by_map = heights.reshape(len(rows), len(self.maps)) @ ops.constant(self.maps)

        # Each entity raises or lowers bumps at fixed offsets from itself.
        owner = np.full(len(moves) // (2 * actions.slots), -1)
        owner[rows] = np.arange(len(rows))
        (near,) = np.nonzero(owner[entities.row] >= 0)
        owner = owner[entities.row[near]]
        host = ops.reading
        parts = entities.x, entities.y, entities.weight, host.floats(entities.enemy)
        x, y, weight, enemy = (host.take(part, near)[:, None] for part in parts)
        card = host.take(hand, (rows * actions.slots + slots)[owner])
        facts = host.take(host.tensor(self.layout.card_facts), card) * enemy
        right = host.ints(x >= WIDTH / 2)
        intent = ops.take(move, host.tensor(2 * owner) + right[:, 0])
        pull = ops.relu(ops.take(tokens, near) @ w["place_thing"] + intent) @ w["place_near"]
        pull = (pull + ops.tensor(facts) @ w["place_aim"]) * ops.tensor(weight)
        inward = (host.tensor(self.xs) - x) * host.floats(1 - 2 * right)
        across = _INWARD_OF_UNIT(ops, ops.tensor(inward))
        along = _AHEAD_OF_UNIT(ops, ops.tensor(host.tensor(self.ys) - y))
        around = along @ (pull.reshape(len(near), *_NEAR_UNIT) @ across.mT)
        return by_map + ops.sum_into(around.reshape(len(near), actions.cells), owner, len(rows))
