"""Scripted players, each seated for one battle."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
import royalegym

from royalelearn import introspect, names
from royalelearn.config.experiment import SCRIPTS
from royalelearn.errors import Refusal
from royalelearn.layout import MASK
from royalelearn.rollout.env.wrapper import BattleEnv
from royalelearn.rollout.opponents import boards, tactician, tactics
from royalelearn.rollout.opponents.boards import StateReader
from royalelearn.rollout.opponents.tactician import Temperament
from royalelearn.tree import digest

__all__ = ["Adviser", "Script", "refuse_unless_repeatable", "seat_script", "version"]

type Script = Callable[[bool], int]
"""Told whether there is a choice to make, it gives the action."""


def seat_script(
    name: str,
    battle_env: BattleEnv,
    seat: int,
    rng: np.random.Generator,
    objects: Mapping[str, Any],
) -> Script:
    """Ours and royalegym's sit out forced decisions. A user's sees every observation."""
    env, shape = battle_env.env, battle_env.views[seat].parser.mask_plane_shape()
    if name == "tactician":
        if shape is None:  # it can place a card only on a grid
            return lambda _: 0
        player, reader = Temperament(shape, rng), StateReader(env)

        def from_board() -> int:
            return player.act(reader.read(env.battle_state, seat), battle_env.mask(seat))

        return lambda has_choice: from_board() if has_choice else 0
    if shipped := dict(royalegym.ladder()).get(name):

        def from_mask() -> int:
            mask = battle_env.mask(seat)
            planes = mask[1 : 1 + prod(shape)].reshape(shape) if shape else None
            return int(shipped.act({MASK: mask, "mask_planes": planes}, mask, rng))

        return lambda has_choice: from_mask() if has_choice else 0
    opponent = _users(name, objects)
    return lambda _: int(opponent.act(battle_env.observation(seat), battle_env.mask(seat), rng))


class Adviser:
    """The tactician, looking over the shoulder of a seat with tile actions."""

    def __init__(self, battle_env: BattleEnv, seat: int, rng: np.random.Generator) -> None:
        self.battle_env, self.seat, self.reader = battle_env, seat, StateReader(battle_env.env)
        self.player = Temperament(battle_env.views[seat].parser.mask_plane_shape(), rng)

    def advise(self) -> int:
        board = self.reader.read(self.battle_env.env.battle_state, self.seat)
        return self.player.advise(board, self.battle_env.mask(self.seat))


def _users(name: str, objects: Mapping[str, Any]) -> Any:
    """A fresh one for each battle, so that nothing carries over from the last."""
    if name in objects:
        return deepcopy(objects[name])
    if ":" not in name:
        raise Refusal(
            f"The opponent {name} is a Python object, which no file can hold. Pass it again."
        )
    cls = names.resolve(name, object)
    if not callable(getattr(cls, "act", None)):
        raise Refusal(f"{name} is no opponent: it has no act(obs, mask, rng)")
    return cls()


def version(name: str, objects: Mapping[str, Any]) -> str:
    """A hash of a script's code. Ratings take a script whose code has changed for a new player."""
    if name == "tactician":
        return digest([inspect.getsource(module) for module in (boards, tactician, tactics)])[:8]
    if shipped := dict(royalegym.ladder()).get(name):
        return digest(inspect.getsource(type(shipped)))[:8]
    return digest(introspect.describe({"opponent": _users(name, objects)}))[:8]


def refuse_unless_repeatable(
    name: str, env: royalegym.ClashParallelEnv, objects: Mapping[str, Any]
) -> None:
    """A user's opponent must play one battle the same way twice."""
    if name in SCRIPTS:
        return

    def actions() -> Iterator[int]:
        battle_env = BattleEnv(env, skips_builds=False)
        battle_env.reset(seed=0, gamma=1.0)
        script = seat_script(name, battle_env, 0, np.random.default_rng(0), objects)
        for _ in range(200):
            if env.agents:
                yield (action := script(True))
                battle_env.step(action if 0 <= action < len(battle_env.mask(0)) else 0, 0)

    if list(actions()) != list(actions()):
        raise Refusal(
            f"The opponent {name} played one battle in two ways, so a run could not be resumed "
            "exactly. It must draw random numbers only from the `rng` that act() is given."
        )
