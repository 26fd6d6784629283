"""A trained player, in the shapes that royalegym's tools take."""

import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from royalegym import ClashParallelEnv

from royalelearn import packed
from royalelearn.batch import MATCH_TEMPERATURE, Valuation
from royalelearn.errors import Refusal, refuse_if
from royalelearn.layout import MASK, Layout, Obs
from royalelearn.nets.policy import Policy, push
from royalelearn.rollout.env.building import make_env
from royalelearn.rollout.lookahead import Lookahead
from royalelearn.state import SavedBot
from royalelearn.tree import Array

__all__ = ["Bot", "checked_temperature", "refuse_renumbered", "valuation_used"]

_SEATS_REMEMBERED = 64
_GOLDEN_RATIO = 0.6180339887498949


def checked_temperature(temperature: float) -> float:
    """The temperature, or a refusal if it is out of range."""
    if not 0.001 <= temperature <= 1000:
        raise Refusal(f"A temperature must be from 0.001 to 1000, and {temperature} is not.")
    return float(temperature)


def valuation_used(
    saved: SavedBot, lookahead: bool | None, temperature: float | None
) -> Valuation | None:
    """What a bot looks ahead with, or None if its network is to choose alone."""
    if lookahead and temperature is not None:
        raise Refusal("Lookahead takes the best play and a temperature draws one. Choose either.")
    if lookahead and not saved.valuation:
        raise Refusal(
            "This bot cannot look ahead. That needs its critic, which snapshots and bots of 1.0 "
            "lack, and the default observation, actions, reward and ending."
        )
    return None if lookahead is False or temperature is not None else saved.valuation


def refuse_renumbered(env: ClashParallelEnv, layout: Layout) -> None:
    """Refuse an env whose observation numbers cards otherwise than `layout` did."""
    numbering = getattr(env.obs_builder, "vocabulary", ()) or [c.name for c in env.engine.cards()]
    if tuple(numbering) != layout.cards:
        raise Refusal(
            "This engine numbers its cards otherwise than the one that the bot learned on, and "
            f"{type(env.obs_builder).__name__} shows those numbers. Install the royalegym and "
            "royalesim versions that it was trained with."
        )


class Bot:
    """`bot.act(obs, mask, rng)` and `bot(obs)` give an action on an env from `bot.make_env()`."""

    def __init__(
        self,
        saved: SavedBot,
        greedy: bool = False,
        build_env: Callable[[], Any] | None = None,
        temperature: float | None = None,
        lookahead: bool | None = None,
    ) -> None:
        self.saved, self.greedy, self.build_env = saved, greedy, build_env
        self.temperature = checked_temperature(
            MATCH_TEMPERATURE if temperature is None else temperature
        )
        valuation = valuation_used(saved, lookahead, temperature)
        self.lookahead = valuation is not None
        self._policy = Policy(saved.actor, saved.layout)
        self._chooser = Lookahead(self._policy, valuation) if valuation else self._policy
        self._rng, self._calls = np.random.default_rng(0), 0
        self._frames: dict[np.random.Generator, deque[Obs]] = {}

    def __repr__(self) -> str:
        return f"Bot({self.saved.name!r}, {self.saved.actor.net.kind}, greedy={self.greedy})"

    def make_env(self) -> ClashParallelEnv:
        """A fresh env like the one that it was trained in, with its own deck in both seats."""
        env = make_env(self.saved.env, self.build_env, self.saved.layout)
        refuse_renumbered(env, self.saved.layout)
        return env

    def reset(self) -> None:
        """Forget earlier frames. A new generator, or a clock that has gone back, does so too."""
        self._frames.clear()
        self._calls = 0

    def __call__(self, obs: Obs) -> int:
        return self.act(obs, obs[MASK], self._rng)

    def act(self, obs: Obs, mask: Array, rng: np.random.Generator) -> int:
        mask = self.saved.layout.actions.fitted(mask)
        has_choice = bool(np.count_nonzero(mask[1:]))
        if not has_choice and not self.saved.actor.stacks_forced:
            return 0
        frames = self._see({**obs, MASK: mask}, rng)
        if not has_choice:
            return 0
        uniforms = self._turn(frames[0]) if self.greedy else rng.random((1, 2))
        with self._policy.ops.on_one_thread():
            action, _, _ = self._chooser.choose(
                frames, uniforms, self.temperature * (not self.greedy)
            )
        return int(action[0])

    def _turn(self, obs: Obs) -> Array:
        """Where in [0, 1) this observation falls, which decides when a greedy bot plays.

        Waiting is the likeliest action at nearly every decision, so always taking the likeliest
        would never open. A checksum of the observation plays as often as sampling does.
        """
        checksum = zlib.crc32(b"".join(value.tobytes() for value in obs.values())) / 2**32
        # An observation without a clock can stay the same for ever, so there calls are counted.
        self._calls += "clock" not in self.saved.layout.fields
        return np.full((1, 2), (checksum + self._calls * _GOLDEN_RATIO) % 1)

    def probabilities(self, obs: Obs) -> Array:
        """The network's chance of each action at temperature 1, as at a battle's first choice."""
        frames = [self._batch(obs)] * self._policy.frame_stack
        with self._policy.ops.on_one_thread():
            return self._policy.ops.array(self._policy.probabilities(frames)[0])

    def _batch(self, obs: Obs) -> Obs:
        layout = self.saved.layout
        shapes = {key: usual.shape for key, usual in layout.usual.items()}
        refuse_if(
            (
                f"{key!r} is {np.shape(obs[key]) if key in obs else 'absent'}, not {shape}"
                for key, shape in (shapes | {MASK: (layout.actions.size,)}).items()
                if key not in obs or np.shape(obs[key]) != shape
            ),
            "This observation is not the kind that the bot learned on",
            "Play it on bot.make_env().",
        )
        return packed.stack([obs], layout)

    def _see(self, obs: Obs, rng: np.random.Generator) -> list[Obs]:
        """Each generator stands for one seat of one battle, as in `royalegym.evaluate`."""
        batch, depth = self._batch(obs), self._policy.frame_stack
        frames = self._frames.pop(rng, None)
        if frames is None or self._clock(batch) < self._clock(frames[0]):
            frames = deque(maxlen=depth)
        push(frames, batch)
        self._frames[rng] = frames
        if len(self._frames) > _SEATS_REMEMBERED:
            del self._frames[next(iter(self._frames))]
        return list(frames)

    def _clock(self, batch: Obs) -> float:
        """A number that rises through a battle, or 0 if the observation's clock is unknown."""
        if "clock" not in self.saved.layout.fields:
            return 0.0
        regulation, overtime, extra = batch["vector"][0, slice(*self.saved.layout.fields["clock"])]
        return float(overtime - regulation - extra)
