"""Trying a bot's likeliest plays on an imagined battle, and making the one that turns out best."""

import threading
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from royalegym import ClashParallelEnv, MatchSetup
from royalegym.protocol import BattleState

from royalelearn import packed
from royalelearn.batch import Valuation
from royalelearn.config.experiment import EnvConfig
from royalelearn.layout import MASK, Actions, Obs
from royalelearn.nets.policy import Policy
from royalelearn.rollout.env.building import make_env, spare_engine
from royalelearn.rollout.env.facts import facts
from royalelearn.rollout.env.imagining import Imagination
from royalelearn.rollout.env.reward import ShapedReward
from royalelearn.tree import Array, digest

__all__ = ["Lookahead", "candidates"]

PLAYS = 8
"""How many are tried."""
HORIZON_MS = 6000
"""How long each is followed. The enemy plays nothing meanwhile, and the critic judges the rest."""
PRIOR_WEIGHT = 0.02
"""What a play must gain, in the critic's units, for being e times less likely than another."""

_LEAST_CHANCE = 1e-6
"""Beside the likeliest play's. A network never rules a play out altogether."""
_ENGINE = -2
"""The place of the spare engine that battles are imagined on."""
_kept = threading.local()


def candidates(chances: Array, mask: Array, actions: Actions) -> list[int]:
    """Each legal card on its likeliest tile, then the likeliest other plays, up to `PLAYS`.

    No two are of one card on neighbouring tiles, which would turn out much the same.
    """
    left = np.where(mask, chances, -1)[1 : actions.first_button]
    planes = left.reshape(actions.slots, actions.height, actions.width)
    untried, found = list(np.flatnonzero(planes.max((1, 2)) >= 0)), list[int]()
    while len(found) < PLAYS and left.max() >= 0:
        slot = untried.pop() if untried else left.argmax() // actions.cells
        cell = planes[slot].argmax()
        found.append(int(actions.encode(slot, cell)))
        y, x = divmod(cell, actions.width)
        planes[slot, max(0, y - 1) : y + 2, max(0, x - 1) : x + 2] = -1
    return found


def _finishers(state: BattleState, env: ClashParallelEnv, actions: Actions) -> Iterator[int]:
    """Each spell in blue's hand, on each tower that it would take. Networks learn that late."""
    cards, tile = env.engine.cards(), env.engine.arena().subtile
    towers = [each for each in state.entities if each.team and each.tower_slot >= 0]
    for (slot, card), tower in product(enumerate(state.players[0].hand), towers):
        if 0 < tower.hp <= facts(cards[card]).tower_damage:
            yield int(actions.encode(slot, tower.y // tile * actions.width + tower.x // tile))


class Lookahead:
    """A policy whose network says when to play, and whose lookahead says what and where."""

    def __init__(self, policy: Policy, valuation: Valuation) -> None:
        self.policy, self.valuation = policy, valuation
        self._env = EnvConfig(reward=valuation.reward, client=valuation.client)
        self._key = digest((self._env, policy.layout))

    def choose(
        self, frames: Sequence[Obs], uniforms: Array, temperature: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """As `Policy.choose`. The log-probabilities are of the network's own choices."""
        action, log_prob, value = self.policy.choose(frames, uniforms, temperature)
        for row in np.flatnonzero((action > 0) & (action < self.policy.actions.first_button)):
            obs = {key: batch[row] for key, batch in frames[0].items()}
            action[row] = self._improved(obs, int(action[row]))
        return action, log_prob, value

    def _improved(self, obs: Obs, play: int) -> int:
        """The best of the candidates and of waiting, or `play` if that cannot be imagined."""
        policy, imagination = self.policy, self._imagination()
        setup = imagination.setup(obs)
        if setup is None:
            return play
        state = imagination.begin(setup, obs)
        imagined = imagination.observe(state)
        mask = obs[MASK] & imagined[MASK]
        # The engine starts no battle with a Mirror or an Elixir Collector in hand.
        planes = mask[1 : policy.actions.first_button].reshape(policy.actions.slots, -1)
        planes[(imagined["hand"] != obs["hand"])[:-1]] = 0
        if not mask[play]:
            return play
        chances = policy.ops.array(policy.probabilities([packed.stack([obs], policy.layout)])[0])
        finishers = _finishers(state, imagination.env, policy.actions)
        tried = [*candidates(chances, mask, policy.actions), *filter(mask.item, finishers), 0]
        # The network chose to play, so waiting counts as no likelier than the likeliest play.
        prior = np.log((chances[tried] / chances[tried[:-1]].max()).clip(_LEAST_CHANCE, 1))
        prior[-1] = 0
        return tried[np.argmax(self.values(setup, obs, tried) + PRIOR_WEIGHT * prior)]

    def values(self, setup: MatchSetup, obs: Obs, actions: Sequence[int]) -> Array:
        """For each action: the reward up to the horizon, and the critic's value of what is left."""
        imagination, valuation = self._imagination(), self.valuation
        env, reward = imagination.env, imagination.env.reward_fn
        assert isinstance(reward, ShapedReward)
        discount = valuation.gamma ** (HORIZON_MS / valuation.decision_ms)
        reward.set_gamma(discount)
        rewards, goes_on, seen = [], [], []
        for action in actions:
            before = imagination.begin(setup, obs)
            command = env.action_parser.parse(action, before, 0)
            env.engine.step([command] if command else [], HORIZON_MS // before.tick_ms)
            after = env.engine.state()
            reward.reset(before)
            rewards.append(reward.get_reward(0, before, after, ()))
            goes_on.append(not after.game_over)
            seen.append(imagination.observe(after))
        output = self.policy.forward([packed.stack(seen, self.policy.layout)])
        later = np.where(goes_on, self.policy.ops.array(output.value), 0)
        return np.array(rewards) / valuation.scale + discount * later  # type: ignore[no-any-return]

    def _imagination(self) -> Imagination:
        """Each thread keeps its own, so that a bot can be pickled, or shared between threads."""
        kept: dict[str, Imagination] = vars(_kept)
        if self._key not in kept:
            env = make_env(self._env, None, self.policy.layout, engine=spare_engine(_ENGINE))
            kept[self._key] = Imagination(env)
        return kept[self._key]
