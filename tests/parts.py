"""What users might write: components, opponents, networks and kernels."""

import os
import random
import time
from pathlib import Path

import numpy as np
import royalegym as rg
import torch
from gymnasium import spaces
from msgspec.structs import replace

from royalelearn.kernels import ppo, rating
from royalelearn.layout import MASK
from royalelearn.tree import FrozenMap


class TickReward(rg.RewardFunction):
    """Names the tick it was paid at, and the seat it was paid to."""

    def get_reward(self, team, prev, state, results):
        return state.tick + team / 2


class TickObs(rg.ObsBuilder):
    """Names the tick, the seat and the battle's opening hand, in an array that it reuses."""

    def observation_space(self):
        return spaces.Dict(
            {"stamp": spaces.Box(0, 1e9, (3,), np.float32), **self._mask_space_entries()}
        )

    def reset(self, state):
        self.opening = hash(tuple(state.players[0].hand + state.players[1].hand)) % 2**20
        self.stamps = np.zeros((2, 3), np.float32)

    def build(self, state, team, action_mask):
        self.stamps[team] = state.tick, team, self.opening
        return {"stamp": self.stamps[team], **self._mask_entries(action_mask)}


class StreakReward(rg.RewardFunction):
    """Stateful within a battle, and not zero-sum."""

    def reset(self, state):
        self.plays = [0, 0]

    def get_reward(self, team, prev, state, results):
        self.plays[team] += sum(result.team == team for result in results)
        return 0.01 * self.plays[team]


class ForgetfulReward(StreakReward):
    plays = None

    def reset(self, state):
        self.plays = self.plays or [0, 0]


class TwentySeconds(rg.TerminationCondition):
    def is_done(self, state):
        return state.tick >= 400


class Minute(rg.TerminationCondition):
    def is_done(self, state):
        return state.tick >= 1200


class Never(rg.TerminationCondition):
    def is_done(self, state):
        return False


class RichStart(rg.DefaultStateMutator):
    def build(self, rng, cards):
        return replace(super().build(rng, cards), elixir_milli=[int(rng.integers(10_000))] * 2)


class DiceStart(rg.DefaultStateMutator):
    def build(self, rng, cards):
        return super().build(np.random.default_rng(), cards)


class NoisyObs(TickObs):
    def build(self, state, team, action_mask):
        return super().build(state, team, action_mask) | {
            "stamp": np.float32([random.random()] * 3)
        }


class TwoSpots(rg.ActionParser):
    """A flat action space: each card in hand, behind either princess tower."""

    def bind(self, engine):
        super().bind(engine)
        self.tiles = rg.TileActionParser()
        self.tiles.bind(engine)
        self.actions = [0] + [self.tiles.encode(slot, x, 3) for slot in range(4) for x in (3, 14)]

    @property
    def space(self):
        return spaces.Discrete(len(self.actions))

    def action_mask(self, state, team):
        return self.tiles.action_mask(state, team)[self.actions]

    def parse(self, action, state, team):
        return self.tiles.parse(self.actions[action], state, team)


class Counting:
    """An opponent with a memory, which reads its observation."""

    seen = 0

    def act(self, obs, mask, rng):
        self.seen += 1
        assert len(obs) > 1
        return int(rng.choice(np.flatnonzero(mask))) if self.seen % 7 == 0 else 0


class Dicey:
    def act(self, obs, mask, rng):
        return int(random.choice(np.flatnonzero(mask)))


class Cheat:
    def act(self, obs, mask, rng):
        return int(np.argmin(mask))


class Trouble(rg.RewardFunction):
    """Goes wrong at one tick of the battles that open with the hand in TROUBLE_HAND."""

    def reset(self, state):
        self.doomed = str(state.players[0].hand + state.players[1].hand) == os.environ.get(
            "TROUBLE_HAND"
        )

    def get_reward(self, team, prev, state, results):
        if not (self.doomed and state.tick == 200):
            return 0.1 * len(results)
        if os.environ["TROUBLE"] == "raise":
            raise ZeroDivisionError("the user's own bug")
        return float("nan")


class Accident(rg.RewardFunction):
    """Kills or hangs the worker that first finds a file `die` or `hang` in the folder."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def reset(self, state):
        for name, accident in (("die", lambda: os._exit(9)), ("hang", lambda: time.sleep(600))):
            try:
                (self.folder / name).unlink()
            except OSError:
                continue
            accident()

    def get_reward(self, team, prev, state, results):
        return 0.1 * len(results)


class Linear(torch.nn.Module):
    def __init__(self, config, layout, frame_stack):
        super().__init__()
        self.shape, size = (layout.actions.slots, layout.actions.cells), layout.usual["vector"].size
        self.options = torch.nn.Linear(size, 1 + layout.actions.slots)
        self.tiles = torch.nn.Linear(size, self.shape[0] * self.shape[1])
        self.critic = torch.nn.Linear(size, 1)

    def forward(self, frames):
        assert MASK in frames[0]
        x = frames[0]["vector"]
        return self.options(x), self.tiles(x).unflatten(1, self.shape), self.critic(x)[:, 0]


class PartlyFrozen(Linear):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.options.requires_grad_(False)


class ColumnOfValues(Linear):
    def forward(self, frames):
        options, tiles, value = super().forward(frames)
        return options, tiles, value[:, None]


def always_push(state, ordinal):
    return "live", "scripted:push"


def flat_ratings(results, pinned, champion, prior_elo):
    fitted = rating.fit(results, pinned, champion, prior_elo)
    return replace(fitted, elo=np.full(len(fitted.players), 1234.0))


def counting_update(learner, lesson, setting):
    learner, metrics = ppo.step(learner, lesson, setting)
    calls = learner.extra.get("calls", np.zeros(1)) + 1
    return replace(learner, extra=FrozenMap({"calls": calls})), metrics | {"mine/calls": calls[0]}


def stock_env():
    return rg.make_env()


def no_env():
    return 42
