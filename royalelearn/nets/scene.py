"""Any observation as a scene: entities on the board, a hand, and a vector for each lane."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from royalelearn.layout import DETAIL_COLUMNS, UNIT_GRID, Layout
from royalelearn.nets.ops import Ops, Tensor
from royalelearn.tree import Array

__all__ = ["HEIGHT", "WIDTH", "Entities", "Scene", "read", "sample"]

type _Obs = Mapping[str, Tensor]

WIDTH, HEIGHT = 18, 32
"""The arena, in tiles."""

_SCENERY = ("water", "no_deploy", "enemy_troop_zone")
_KINDS, _STATUS_BITS = np.arange(1, 4), 2 ** np.arange(10)
_AIM = DETAIL_COLUMNS.index("aim_x")
_USUAL_DETAILS = {
    "speed": 100,
    "damage": 300,
    "damage_rate": 200,
    "reach": 320,
    "splash": 128,
    "worth": 300,
    "timer": 20,
    "stun": 20,
    "ability": 20,
    "charge": 1000,
    "threat": 300,
}
_TYPICAL = np.array([_USUAL_DETAILS.get(name, 1) for name in DETAIL_COLUMNS[1:_AIM]], np.float32)
_ELIXIR_MARKS = np.linspace(0.2, 0.9, 8, dtype=np.float32)


class Entities(NamedTuple):
    """Units and spells, of all observations of a batch together."""

    row: Array
    """int [entities]: the observation that each belongs to."""
    weight: Tensor
    """float32 [entities]: 1, or 0 for an empty place where `Ops.present` lists those too."""
    x: Tensor
    y: Tensor
    """float32 [entities]: in tiles, in the seat's own frame."""
    enemy: Tensor
    card: Tensor
    """int64 [entities]"""
    features: Tensor
    """float32 [entities, features]"""
    type: Tensor
    """int64 [entities]: a hash of what each is, or 0 where the observation does not tell."""


class Scene(NamedTuple):
    """A batch of observations, in the one form that our networks read."""

    entities: Entities
    hand: Tensor
    """int64 [rows, slots + 1]: the cards in hand and the next one, or 0 where they are unknown."""
    vector: Tensor
    """float32 [rows, 2, size]: as seen from the left lane, and mirrored, from the right."""
    wait_bias: Tensor
    """float32 [rows, 1]: the logit of waiting that a fresh network starts from."""
    cycles: Tensor
    """int64 [rows, 16]: own cards that are out of hand and the enemy's seen, or [rows, 0]."""


def read(ops: Ops, layout: Layout, frames: Sequence[_Obs]) -> Scene:
    """Earlier frames add their entities, marked by age, and lengthen the vector."""
    frames = [{key: ops.tensor(obs[key]) for key in layout.usual} for obs in frames]
    found = [_READERS[layout.builder](ops, layout, obs) for obs in frames]
    entities = found[0]
    if len(frames) > 1:
        entities = _joined(ops, found)
        age = np.eye(len(frames), dtype=np.float32).repeat([len(t.row) for t in found], axis=0)
        entities = entities._replace(features=ops.join([entities.features, ops.tensor(age)]))
    vector = ops.join([_vector(ops, layout, obs) for obs in frames])
    # A policy that starts out spending at once never sees its dear cards, and stays that way.
    at = layout.fields.get("own_elixir")
    bar = vector[:, 0, slice(*at)] if at else ops.xp.ones_like(vector[:, 0, :1]) * 0.6
    hand = _hand(ops, layout, frames[0], len(vector))
    cycles = frames[0]["cycles"].reshape(len(hand), -1) if layout.has_details else hand[:, :0]
    return Scene(entities, hand, vector, 8 - 5 * bar, ops.ints(cycles))


def sample(ops: Ops, layout: Layout, frame_stack: int) -> Scene:
    """The scene of an opening, for a network to take its sizes from."""
    return read(ops, layout, [{k: v[None] for k, v in layout.usual.items()}] * frame_stack)


def _joined(ops: Ops, parts: Sequence[Entities]) -> Entities:
    rows, *others = zip(*parts, strict=True)
    return Entities(np.concatenate(rows), *map(ops.xp.concatenate, others))


def _listed(ops: Ops, *tables: Tensor) -> list[Tensor]:
    """Of tables [rows, places, columns], the places where the first's first column is set.

    Their rows come first, and then their entries in each table.
    """
    places = ops.present(tables[0][:, :, 0].reshape(-1))
    entries = [ops.take(table.reshape(-1, table.shape[2]), places) for table in tables]
    return [places // tables[0].shape[1], *entries]


def _units(ops: Ops, layout: Layout, obs: _Obs) -> Entities:
    row, listed, *details = _listed(ops, *(obs[key] for key in ("units", "details") if key in obs))
    whole, units = ops.ints(listed), ops.floats(listed)
    features = [
        ops.floats(whole[:, :1] == ops.tensor(_KINDS)),
        units[:, 5:6] / (units[:, 6:7] + 1),
        ops.xp.sqrt(ops.relu(units[:, 5:7]) / 1000),
        units[:, 7:11],
        ops.floats(whole[:, 11:] & ops.tensor(_STATUS_BITS) > 0),
    ]
    x, y, weight = units[:, 3] / UNIT_GRID, units[:, 4] / UNIT_GRID, ops.floats(whole[:, 0] > 0)
    kind = 0 * whole[:, 0]
    if layout.has_details:
        (more,) = details
        kind, aim = ops.ints(more[:, 0]), ops.floats(more[:, _AIM:]) / (4 * UNIT_GRID)
        inward = aim[:, :1] * ops.floats(1 - 2 * ops.ints(x >= WIDTH / 2))[:, None]
        features += [
            ops.xp.sqrt(ops.floats(more[:, 1:_AIM]) / ops.tensor(_TYPICAL)).clip(max=3),
            ops.xp.tanh(ops.join([inward, aim[:, 1:]])),
        ]
    return Entities(row, weight, x, y, whole[:, 1], whole[:, 2], ops.join(features), kind)


def _occupied_tiles(ops: Ops, layout: Layout, obs: _Obs) -> Entities:
    """An entity for each side on each tile where one of that side's planes is set."""
    planes, tiles = obs["spatial"].reshape(-1, len(layout.planes), HEIGHT * WIDTH), HEIGHT * WIDTH
    busy = np.array([name not in _SCENERY for name in layout.planes], np.float32)
    theirs = np.array([name.startswith("enemy") for name in layout.planes], np.float32)
    occupied = (ops.tensor(np.stack([1 - theirs, theirs]) * busy) @ planes).reshape(-1)
    places = ops.present(occupied)
    row, enemy, tile = places // (2 * tiles), places // tiles % 2, places % tiles
    entries = (row[:, None] * len(busy) + np.flatnonzero(busy)) * tiles + tile[:, None]
    features = ops.take(planes.reshape(-1), entries.ravel()).reshape(entries.shape)
    card = ops.tensor(0 * places)
    if "card_ids" in layout.usual:  # 0 is an empty tile, 1 a tower, and the cards follow
        card = ops.ints(ops.relu(ops.take(ops.floats(obs["card_ids"]).reshape(-1), places) - 1))
    y, x = (ops.tensor(at.astype(np.float32)) + 0.5 for at in np.divmod(tile, WIDTH))
    weight = ops.floats(ops.take(occupied, places) > 0)
    return Entities(row, weight, x, y, ops.tensor(enemy), card, ops.xp.log1p(features), 0 * card)


def _entities(ops: Ops, layout: Layout, obs: _Obs) -> Entities:
    """Units and spells. Both start: present, own, enemy, four kinds, x, y. The card comes last."""
    parts, numbers = [], ops.tensor(np.arange(1, len(layout.cards) + 1, dtype=np.float32))
    for key, size, start in (("entities", 18, 0), ("spells", 14, 18)):
        row, listed = _listed(ops, obs[key])
        spread = np.eye(size, 32, start, np.float32)
        spread[7] = 0  # x reaches the network by lane instead
        card = ops.ints(listed[:, size : size + len(numbers)] @ numbers)
        x, y, enemy = listed[:, 7] * WIDTH, listed[:, 8] * HEIGHT, ops.ints(listed[:, 2])
        features = listed[:, :size] @ ops.tensor(spread)
        parts.append(Entities(row, listed[:, 0], x, y, enemy, card, features, 0 * card))
    return _joined(ops, parts)


def _nothing(ops: Ops, _layout: Layout, _obs: _Obs) -> Entities:
    """One entity that weighs nothing, since some runtimes cannot take an empty tensor."""
    row = np.zeros(1, int)
    whole, real = ops.tensor(row), ops.floats(ops.tensor(row))
    return Entities(row, real, real, real, whole, whole, real[:, None], whole)


_READERS = {"units": _units, "spatial": _occupied_tiles, "entities": _entities, "other": _nothing}


def _hand(ops: Ops, layout: Layout, obs: _Obs, rows: int) -> Tensor:
    slots = layout.actions.slots
    if layout.builder == "other" or not layout.actions.is_grid:
        return ops.tensor(np.zeros((rows, slots + 1), int))
    if layout.builder == "units":
        return ops.ints(obs["hand"])
    fields = [slice(*layout.fields[name]) for name in ("own_hand_cards", "own_next_card")]
    one_hot = ops.join([obs["vector"][:, at] for at in fields]).reshape(rows, slots + 1, -1)
    return (one_hot.argmax(2) + 1) % one_hot.shape[2]  # the last entry is an empty slot


def _vector(ops: Ops, layout: Layout, obs: _Obs) -> Tensor:
    if layout.builder == "other":
        # Nothing says how this observation mirrors, so each lane is told which one it is.
        flat = [ops.floats(obs[key]).reshape(-1, usual.size) for key, usual in layout.usual.items()]
        values = ops.xp.asinh(ops.join(flat))
        ones = ops.xp.ones_like(values[:, :1])
        return ops.xp.stack([ops.join([values, ones]), ops.join([values, -ones])], axis=1)
    kings = layout.fields["own_tower_hp"][0], layout.fields["enemy_tower_hp"][0]
    vector = obs["vector"]
    if layout.has_details:
        # What to do turns on whether a bar has reached some cost, so each cost gets a step.
        bars = 10 * (vector[:, :2, None] - ops.tensor(_ELIXIR_MARKS))
        steps = bars.clip(-0.5, 0.5).reshape(len(vector), -1)
        vector = ops.join([vector, obs["timers"], steps])
    return vector[:, ops.tensor(_from_each_lane(vector.shape[1], kings))]


@cache
def _from_each_lane(size: int, kings: tuple[int, int]) -> Array:
    """[2, size]: the vector's places, and the same with left and right towers swapped."""
    order = np.tile(np.arange(size), (2, 1))
    for king in kings:
        order[1, king + 1 : king + 3] = king + 2, king + 1
    return order
