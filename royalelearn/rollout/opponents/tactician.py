"""A rule-based player for any deck. It knows what each card does, and never a name.

In order, it finishes a tower with a spell, casts one that pays for itself, uses an ability in a
fight, answers what is coming at it, backs up a push, and starts one when its bar is nearly full.
`boards` reads the board, `tactics` has the rules, and this module turns a move into an action.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import royalegym

from royalelearn.config.experiment import EnvConfig
from royalelearn.errors import Refusal
from royalelearn.layout import Actions, Obs
from royalelearn.nets.scene import WIDTH
from royalelearn.rollout.env.building import make_env
from royalelearn.rollout.opponents.boards import ObservationReader
from royalelearn.rollout.opponents.tactics import LANES, Board, Press, moves
from royalelearn.tree import Array

__all__ = ["Tactician", "Temperament"]


class Temperament:
    """The tactician in one seat of one battle. It varies, so that no one game can be memorised."""

    def __init__(self, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self.actions = Actions(slots=shape[0], height=shape[1], width=shape[2])
        self.full, self.favourite = rng.uniform(8.0, 9.8), LANES[rng.integers(2)]
        self.held = [0] * self.actions.slots

    def act(self, board: Board, mask: Array) -> int:
        """A legal action, which is 0 to wait."""
        self.note(action := self.advise(board, mask))
        return action

    def note(self, action: int) -> None:
        """Remember an action that its seat has taken."""
        if 0 < action < self.actions.first_button:
            played = (action - 1) // self.actions.cells
            self.held = [0 if slot == played else n + 1 for slot, n in enumerate(self.held)]

    def advise(self, board: Board, mask: Array) -> int:
        """What it would do."""
        actions = self.actions
        planes = mask[1 : actions.first_button].reshape(actions.slots, -1)
        pressable = np.flatnonzero(mask[actions.first_button :])
        board = board._replace(
            towers=sorted(board.towers, key=lambda t: (t.hp, abs(t.x - self.favourite))),
            hand={slot: board.hand[slot] for slot in np.flatnonzero(planes.any(1)).tolist()},
            buttons=[button for button in board.buttons if button.number in pressable],
            held=self.held,
        )
        if (move := next(moves(board, self.full), None)) is None:
            return 0
        if isinstance(move, Press):
            return actions.first_button + move.number
        (cells,) = np.nonzero(planes[move.slot])
        y, x = (np.array(divmod(cells, actions.width)) + 0.5) * WIDTH / actions.width
        return int(actions.encode(move.slot, cells[np.hypot(x - move.x, y - move.y).argmin()]))


class Tactician:
    """The script `tactician` as a royalegym opponent, with `act(obs, mask, rng)`.

    It reads royalelearn's default observation, and royalegym's, which does not say what each unit
    is and so makes it weaker. For a `SpatialObsBuilder` with options, give it that `make_env`.
    """

    def __init__(self, make_env: Callable[[], royalegym.ClashParallelEnv] | None = None) -> None:
        self._make_env = make_env
        self._battles: dict[np.random.Generator, Temperament] = {}

    def make_env(self) -> royalegym.ClashParallelEnv:
        """An env whose observations it reads well."""
        return self._make_env() if self._make_env else make_env(EnvConfig())

    @cached_property
    def _reader(self) -> ObservationReader:
        return ObservationReader(self.make_env())

    @cached_property
    def _stock_reader(self) -> ObservationReader:
        return ObservationReader(royalegym.make_env())

    def act(self, obs: Obs, mask: Array, rng: np.random.Generator) -> int:
        """Each generator stands for one seat of one battle, as in `royalegym.evaluate`."""
        reader = self._reader if self._make_env or "units" in obs else self._stock_reader
        if (
            "mask_planes" not in obs
            or np.shape(obs.get("vector", ())) != reader.opening["vector"].shape
        ):
            raise Refusal("Tactician cannot read this observation. Give it Tactician(make_env).")
        if rng not in self._battles:  # the latest one may be the other seat's
            other = list(self._battles.items())[-1:]
            self._battles = dict([*other, (rng, Temperament(obs["mask_planes"].shape, rng))])
        return self._battles[rng].act(reader.read(obs), mask) if mask[1:].any() else 0
