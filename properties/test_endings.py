"""However a battle ends, and whatever it pays, the learner is told the truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from royalelearn.batch import TERMINATED
from tests.support import advance, on_the_engine, play, smoke, smoke_batch, smoke_state

ONLY_MIRRORS = {
    "ladder": {"mix": {"pool": 0, "scripted": 0}, "evaluation_share": 0},
    "rollout": {"battles": 2, "max_decisions": 1000},
}


@pytest.mark.parametrize(
    "ending", ["FirstCrownCondition", "tests.parts:Minute", "tests.parts:Never"]
)
@pytest.mark.parametrize("reward", [{"reward.damage": 0}, {"reward_fn": "WinLossReward"}])
def test_under_any_termination_a_win_pays_one_and_the_potentials_cancel(ending, reward):
    env = {"termination_cond": ending, "decision_ms": 2000, **reward}
    batch = play(rl.init(smoke(ONLY_MIRRORS | {"env": env, "ppo.gamma": 1})))
    sides = [side for episode in batch.episodes for side in episode.sides]
    assert {0, 1} <= {side.score for side in sides}
    assert [side.reward for side in sides] == pytest.approx([2 * s.score - 1 for s in sides])
    assert set(batch.rows.end[batch.rows.end > 0]) == {TERMINATED}


@given(st.integers(0, 3), st.floats(1e6, 1e30), st.sampled_from([-1, 1]), st.integers(0, 30))
@on_the_engine(8)
def test_one_huge_reward_trips_an_alarm_and_leaves_the_scale_near_where_it_was(
    iteration, size, sign, row
):
    batch = smoke_batch(iteration)
    reward = batch.rows.reward.copy()
    reward[row] = sign * size
    after = rl.step(smoke_state(iteration), replace(batch, rows=replace(batch.rows, reward=reward)))
    calm = smoke_state(iteration + 1).report
    assert "huge_reward" in after.report.alarms and "huge_reward" not in calm.alarms
    assert after.report.metrics["ppo/return_scale"] < 2 * calm.metrics["ppo/return_scale"]


def test_frozen_iterations_leave_the_actors_first_step_as_a_fresh_adams_and_trip_no_alarm():
    """Adam's first step moves each weight that has a gradient by exactly the learning rate."""
    once = {"epochs": 1, "batch_size": 10**6, "muon": 0, "learning_rate": 1e-3}
    state = rl.init(smoke({"ppo": once, "warm_start.frozen_iterations": 21, "rollout.battles": 2}))
    for _ in range(21):
        state = advance(state)
        assert "kl_dead" not in state.streaks
    moves = abs(advance(state).learner.weights["wait"] - state.learner.weights["wait"])
    assert np.median(moves) == pytest.approx(1e-3, rel=0.01)
