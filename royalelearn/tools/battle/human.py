"""A human as an opponent. Taps wait for the next decision, and are held to the same mask."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from royalelearn.layout import Actions, Obs
from royalelearn.nets.scene import HEIGHT, WIDTH
from royalelearn.tree import Array

__all__ = ["ACTIONS", "Human"]

ACTIONS = Actions(slots=4, height=HEIGHT, width=WIDTH, buttons=3)


class Human:
    """One thread gives it taps, while another plays the battle."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say, self._lock = say, threading.Lock()
        self._taps: deque[int] = deque()
        self._mask: Array = np.zeros(ACTIONS.size, np.int8)
        self._hand: dict[str, Any] = {"elixir": 0, "cards": [], "buttons": []}

    def __deepcopy__(self, _memo: object) -> "Human":
        return self  # an opponent is copied for each battle, and the taps come to this one

    @property
    def pending(self) -> list[list[int]]:
        """The option and cell of each tap that is yet to be played."""
        return [[int(each) for each in ACTIONS.decode(action)] for action in list(self._taps)]

    def see(self, mask: Array, hand: dict[str, Any], is_new: bool = False) -> None:
        """What could be played with a full bar, and `Camera.hand`."""
        with self._lock:
            self._mask, self._hand = mask, hand
            if is_new:
                self._taps.clear()

    def tap(self, option: int, cell: int) -> None:
        """Queue a card on a cell, or a press of a button, or say why that cannot be."""
        with self._lock:
            action = int(ACTIONS.encode(option, cell))
            if not (problem := self._problem(option, action)):
                self._taps.append(action)
        self.say(problem)

    def _problem(self, option: int, action: int) -> str:
        priced, waiting = (
            self._hand["cards"] + self._hand["buttons"],
            [each for each, _ in self.pending],
        )
        if option >= len(priced) or option in waiting:
            return "That cannot be played just now."
        name, cost = priced[option]
        short = cost + sum(priced[each][1] for each in waiting) - self._hand["elixir"]
        if short > 0:
            return f"{name} needs {short:.1f} more elixir."
        if self._mask[action]:
            return ""
        if (
            option < ACTIONS.slots
            and self._mask[ACTIONS.encode(option, np.arange(ACTIONS.cells))].any()
        ):
            return f"{name} cannot go there."
        return f"{name} is not ready."

    def act(self, _obs: Obs, mask: Array, _rng: object) -> int:
        """The oldest tap, if it is still legal."""
        with self._lock:
            action = self._taps.popleft() if self._taps else 0
        if action and not mask[action]:
            self.say("That tap came too late: the board had changed.")
            return 0
        return action
