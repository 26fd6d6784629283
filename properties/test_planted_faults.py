"""The laws can fail: each planted fault is caught by the law that is meant for it."""

from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace
from royalegym import Winner

import royalelearn as rl
from properties import (
    test_learning,
    test_observation,
    test_resume,
    test_reward,
    test_rollout,
    test_rows,
    test_teaching,
    test_waiting,
)
from royalelearn.kernels import advantage, average, loss, optim, scaler, schedules
from royalelearn.nets import waiting
from royalelearn.rollout import details, game, rows
from royalelearn.rollout.env import wrapper
from royalelearn.rollout.env.reward import ShapedReward
from royalelearn.state import Backoff
from tests.support import smoke


def once(law):
    """The law's body, to be called on one example."""
    return law.hypothesis.inner_test


def test_a_reward_filed_one_row_late_is_caught(monkeypatch):
    def late(*arguments, fold=rows.fold):
        reward, undiscounted, discount = fold(*arguments)
        return np.roll(reward, 1), np.roll(undiscounted, 1), discount

    law = once(test_rows.test_every_row_is_paid_for_the_ticks_that_its_action_led_to)
    law(0, 0.99, True, "fold")
    monkeypatch.setattr(rows, "fold", late)
    with pytest.raises(AssertionError):
        law(0, 0.99, True, "fold")


def test_a_dropped_adam_moment_is_caught(monkeypatch):
    def forgetful(folder, load=rl.load):
        state = load(folder)
        moments = replace(state.learner.adam, mean=optim.init(state.learner.weights).mean)
        return rl.with_value(state, "learner.adam", moments)

    law = once(test_resume.test_the_next_iteration_of_a_loaded_state_is_the_same)
    law(2)
    monkeypatch.setattr(rl, "load", forgetful, raising=False)
    with pytest.raises(AssertionError, match="learner"):
        law(2)


def test_a_skipped_memory_update_is_caught(monkeypatch):
    law = once(
        test_rollout.test_the_rollout_equals_the_stock_vector_env_on_the_same_seeds_and_actions
    )
    law("spatial", "random", 0)
    monkeypatch.setattr(wrapper, "remember", lambda *_: None)
    with pytest.raises(AssertionError, match="vector"):
        law("spatial", "random", 0)


def test_start_up_notices_a_memory_that_it_cannot_keep_and_builds_every_step(monkeypatch):
    monkeypatch.setattr(wrapper, "remember", lambda *_: None)
    assert not rl.init(
        smoke({"env.obs_builder": {"name": "SpatialObsBuilder"}})
    ).layout.skips_builds


def negated(function):
    return lambda *arguments: -function(*arguments)


def with_entropy_negated(rates):
    def faulty(*arguments):
        found = rates(*arguments)
        return found._replace(entropy=tuple(-bonus for bonus in found.entropy))

    return faulty


def paying_the_loser(get_reward):
    def faulty(self, team, prev, state, results):
        loser = {Winner.BLUE: Winner.RED, Winner.RED: Winner.BLUE}.get(state.winner, state.winner)
        return get_reward(self, team, prev, replace(state, winner=loser), results)

    return faulty


FAULTS_IN_LEARNING = {
    "policy loss negated": (
        (loss, "surrogate", negated),
        test_learning.test_a_step_makes_an_action_with_a_positive_advantage_likelier,
    ),
    "value loss negated": (
        (loss, "value_error", negated),
        test_learning.test_a_step_lowers_the_value_error,
    ),
    "entropy bonus negated": (
        (schedules, "rates", with_entropy_negated),
        partial(test_learning.test_at_zero_advantage_a_step_raises_entropy, "tile"),
    ),
    "win reward negated": (
        (ShapedReward, "get_reward", paying_the_loser),
        test_reward.test_the_winner_is_paid_one,
    ),
    "advantages not standardised": (
        (advantage, "standardise", lambda _: lambda advantages, among: advantages),
        test_learning.test_advantages_are_standardised_gae_of_scaled_and_clipped_rewards,
    ),
    "rewards not scaled": (
        (scaler, "scale", lambda _: lambda moments: 1.0),
        partial(test_learning.test_scaling_every_reward_changes_nothing, False),
    ),
    "the enemy's hand shown": (
        (details.Cycles, "known_to", lambda _: lambda cycles, own: 4 * cycles.hands[1 - own.team]),
        partial(
            once(test_observation.test_changing_what_is_hidden_leaves_the_observation_as_it_is),
            {"command_delay_ticks": 25},
            0,
        ),
    ),
    "a long wait discounted as one decision": (
        (wrapper, "_set_gamma", lambda plain: lambda reward, gamma: plain(reward, 0.992)),
        partial(
            once(test_waiting.test_taking_a_wait_as_one_env_step_changes_only_when_damage_is_paid),
            "field",
            0,
        ),
    ),
    "no waking at the enemy's play": (
        (game, "_SHORT_WAIT", lambda _: 8),
        partial(
            once(test_waiting.test_a_wait_lasts_as_long_as_it_was_sure_unless_the_enemy_plays), 0
        ),
    ),
    "a bot's chance not spread": (
        (waiting, "spread", lambda _: lambda xp, head, max_wait: head),
        test_waiting.test_a_bot_spreads_the_chance_that_it_had_in_training,
    ),
    "imitation negated": (
        (schedules, "rates", lambda rates: lambda *given: rates(*given)._replace(imitation=-30)),
        test_teaching.test_a_step_reports_the_surprise_of_the_advice_and_makes_it_likelier,
    ),
    "weights not averaged": (
        (average, "step", lambda _: lambda mean, weights, newest, share: weights),
        test_teaching.test_the_average_lags_by_its_share_of_the_run,
    ),
    "backoff never applied": (
        (schedules, "rates", lambda rates: lambda config, now, _: rates(config, now, Backoff())),
        partial(test_learning.test_high_kl_cuts_the_rate_in_use, False),
    ),
}


@pytest.mark.parametrize("fault", FAULTS_IN_LEARNING)
def test_a_fault_in_learning_is_caught(monkeypatch, fault):
    """A wrong sign in a loss or the win reward, or a step of the recipe left out, fails a law."""
    (owner, name, spoil), law = FAULTS_IN_LEARNING[fault]
    law()  # also fills the caches of real runs, which a fault must not reach
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    with pytest.raises(AssertionError):
        law()
