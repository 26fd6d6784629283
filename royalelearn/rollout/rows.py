"""Gathering a table's choices as they are made, and turning them into rows when it is done."""

from collections.abc import Sequence

import numpy as np

from royalelearn import packed
from royalelearn.batch import TERMINATED, TRUNCATED, Plan, Rows
from royalelearn.kernels.fold import fold
from royalelearn.layout import Obs
from royalelearn.rollout.game import Game, Seat
from royalelearn.tree import Array

__all__ = ["RowBuffer"]

_UNPACKED_BYTES = 2**20
"""Observations are packed once this much has piled up, which is cheaper than at every pass."""


class RowBuffer:
    """The learning seats' choices at one table."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.count, self._packed_rows = plan, 0, 0
        self._waiting: list[Obs] = []
        self._packed: list[packed.Packed] = []
        self._chosen = [(np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32))]
        self._row_bytes = (
            sum(usual.nbytes for usual in plan.layout.usual.values()) + plan.layout.actions.size
        )

    def add(
        self, waiting: Sequence[tuple[Game, Seat]], obs: Obs, chosen: tuple[Array, Array, Array]
    ) -> None:
        """Note one forward pass: each seat's observation, action, log-probability and value."""
        if not any(seat.learns for _, seat in waiting):
            return
        for at, (game, seat) in enumerate(waiting, self.count):
            if seat.learns:
                seat.rows.append((at, game.steps, seat.has_choice))
        self.count += len(waiting)
        self._chosen.append(chosen)
        self._waiting.append(obs)
        if (self.count - self._packed_rows) * self._row_bytes > _UNPACKED_BYTES:
            self._pack()

    def _pack(self) -> None:
        layout = self.plan.layout
        obs = packed.concatenate([packed.stack([], layout), *self._waiting])
        self._packed.append(packed.pack(obs, layout))
        self._waiting, self._packed_rows = [], self.count

    def rows(self, games: Sequence[Game]) -> Rows:
        self._pack()
        take = packed.taker(packed.concatenate(self._packed))
        action, log_prob, value = map(np.concatenate, zip(*self._chosen, strict=True))

        def of(game: Game, seat: Seat) -> Rows:
            at, decision, choice = np.array(seat.rows, np.int32).reshape(-1, 3).T
            reward, undiscounted, discount = fold(
                np.array(seat.rewards), decision, self.plan.gamma, game.terminated
            )
            end, next_value = np.zeros(len(at), np.int8), np.roll(value[at], -1)
            end[-1:], next_value[-1:] = (
                TERMINATED if game.terminated else TRUNCATED,
                seat.final_value,
            )
            return Rows(
                obs=take(at),
                action=action[at].astype(np.int32),
                log_prob=log_prob[at],
                value=value[at],
                next_value=next_value,
                reward=reward,
                undiscounted=undiscounted,
                discount=discount,
                end=end,
                battle=np.full(len(at), game.battle.ordinal, np.int64),
                seat=np.full(len(at), seat.index, np.int8),
                decision=decision,
                choice=choice.astype(bool),
                advice=np.array(seat.advice, np.int32),
            )

        return packed.concatenate([of(game, seat) for game in games for seat in game.seats])
