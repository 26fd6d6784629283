"""The laws can fail: each planted fault is caught by the law that is meant for it."""

import numpy as np
import pytest
from msgspec.structs import replace

import royalelearn as rl
from properties import test_resume, test_rollout, test_rows
from royalelearn.kernels import adam
from royalelearn.rollout import arena, rows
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
        moments = replace(state.learner.adam, mean=adam.init(state.learner.weights).mean)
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
    monkeypatch.setattr(arena, "remember", lambda *_: None)
    with pytest.raises(AssertionError, match="vector"):
        law("spatial", "random", 0)


def test_start_up_notices_a_memory_that_it_cannot_keep_and_builds_every_step(monkeypatch):
    monkeypatch.setattr(arena, "remember", lambda *_: None)
    assert not rl.init(
        smoke({"env.obs_builder": {"name": "SpatialObsBuilder"}})
    ).layout.skips_builds
