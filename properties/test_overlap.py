"""With overlap, battles are played exactly one iteration behind, and all else stays exact."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import royalelearn as rl
from properties import reference
from properties.test_resume import BUSY_LADDER
from properties.test_update import setting
from royalelearn.kernels import lesson, ppo
from royalelearn.kernels.plan import plan_ahead
from royalelearn.state import Scaler
from royalelearn.storage import logs
from tests.support import advance, on_the_engine, play, rows, run_new, run_on, smoke

OVERLAP = BUSY_LADDER | {"rollout.overlap": True}
LENGTH = 16
iterations = st.integers(1, LENGTH - 1)


@cache
def state_at(iteration):
    return advance(state_at(iteration - 1)) if iteration else rl.init(smoke(OVERLAP))


def battles(state):
    return [battle for table in rl.plan(state).tables for battle in table]


@given(iterations)
@on_the_engine(15)
def test_a_plan_is_known_one_state_early_and_plays_that_states_weights(iteration):
    before, plan = state_at(iteration - 1), rl.plan(state_at(iteration))
    assert plan == plan_ahead(before)
    assert not rl.diff(plan.actors["live"].weights, before.learner.weights)
    assert rl.diff(plan.actors["live"].weights, state_at(iteration).learner.weights)


@given(iterations)
@on_the_engine(15)
def test_the_ratio_is_checked_against_the_weights_that_played(iteration):
    assert state_at(iteration + 1).report.metrics["ppo/first_ratio_error@row"] < 1e-5


@given(iterations)
@on_the_engine(4)
def test_the_clip_is_centred_on_the_learners_weights_and_not_on_those_that_played(iteration):
    """A first gradient step has no ratio to clip, and weights each row by how likely it now is."""
    state = state_at(iteration)
    material = lesson.step(Scaler(), play(state).rows, state.config.ppo)[1]
    told = setting(state, epochs=1, batch_size=10**6, clip_range=1e-4)
    told = told._replace(played=rl.plan(state).actors["live"].weights)
    _, metrics = ppo.step(state.learner, material, told)
    importance = np.exp(reference.log_probs(state, material.rows) - material.rows.log_prob)
    assert abs(importance - 1).max() > 1e-3 and metrics["ppo/clip_fraction@choice"] == 0
    gain = (material.advantage * np.minimum(importance, 2)).mean()
    assert metrics["ppo/policy_loss@choice"] == pytest.approx(-gain, abs=1e-5)


def test_every_ordinal_is_played_once_and_every_gate_game_reaches_its_own_gate():
    ordinals, decisions = [], set()
    for state in map(state_at, range(LENGTH)):
        ordinals += sorted(battle.ordinal for battle in battles(state))
        for battle in (each for each in battles(state) if each.purpose == "gate"):
            gate = state.ladder.gate
            (opponent,) = set(battle.players) - {gate.candidate.name}
            assert (opponent, battle.seed) not in [(p.opponent, p.seed) for p in gate.pairs]
        decisions.add(state.ladder.decision and state.ladder.decision.candidate)
    assert ordinals == list(range(state_at(LENGTH).counters.battles))
    assert len(decisions) > 2


@pytest.mark.parametrize("stop", [1, 6])
def test_a_run_that_overlaps_on_workers_and_is_resumed_is_the_four_line_loop(tmp_path, stop):
    run_new(tmp_path, stop, OVERLAP | {"rollout.executor": "process", "rollout.workers": 2})
    assert not rl.diff(run_on(tmp_path, 9), state_at(9))
    digests = [row["run/state_digest"] for row in rows(tmp_path, logs.METRICS)]
    assert digests == [rl.digest(state_at(iteration)) for iteration in range(1, 10)]


@pytest.mark.parametrize(
    ("path", "value"),
    [("rollout.reseed_iterations", [4]), ("rollout.battles", 7), ("rollout.overlap", False)],
)
def test_a_change_to_how_battles_are_dealt_holds_from_the_next_iteration(path, value):
    changed = rl.with_value(state_at(3), f"config.{path}", value)
    assert rl.plan(changed) == rl.plan(rl.with_value(changed, "upcoming", None))
    assert rl.plan(changed) != rl.plan(state_at(3))
    assert not advance(changed, 2).report.alarms


@pytest.mark.parametrize(
    ("path", "value"),
    [("learner.weights.wait", np.ones((16, 1), np.float32)), ("ladder.gate", None)],
)
def test_an_edit_to_the_weights_or_the_gate_plans_anew_and_refuses_the_old_batch(path, value):
    before = next(s for s in map(state_at, range(1, LENGTH)) if s.ladder.gate)
    edited = rl.with_value(before, path, value)
    assert rl.plan(edited).actors["live"].weights == edited.learner.weights
    with pytest.raises(rl.Refusal, match="not played for this state"):
        rl.step(edited, play(before))


def test_a_fork_that_changes_only_the_update_keeps_its_batch():
    fork = rl.with_value(state_at(3), "config.ppo.epochs", 3)
    assert rl.step(fork, play(state_at(3))).counters == state_at(4).counters
