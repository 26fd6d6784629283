"""An update descends PPO's loss, and so the policy and the critic get better."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from properties import reference
from properties.strategies import (
    FORCED_ROWS,
    ONE_STEP,
    backoff_configs,
    between,
    configured,
    played,
    seeds,
    states_with_rows,
    turns,
)
from royalelearn.kernels import init, lesson, ppo, sampling, schedules
from royalelearn.kernels.plan import live_actor
from royalelearn.state import Backoff, Scaler
from tests.support import on_the_engine

with_and_without_overlap = pytest.mark.parametrize("overlap", [False, True])

NO_BONUS = dict.fromkeys(["entropy_wait", "entropy_card", "entropy_tile", "card_floor"], 0.0)
SMALL_STEP = ONE_STEP | {
    "learning_rate": 1e-4,
    "critic_learning_rate": None,
    "forecast_weight": 0.0,
}


def setting(state, players=None):
    rates = schedules.rates(state.config, state.counters, state.backoff)
    return ppo.Setting(state.config, state.layout, rates, np.random.default_rng(0), played=players)


def taught(state, rows):
    return lesson.step(state.scaler, rows, state.config.ppo)[1]


def updated(state, material, players=None):
    learner, metrics = ppo.step(state.learner, material, setting(state, players))
    return replace(state, learner=learner), metrics


def gradient(state, material, at=None, weight=None):
    sample = None if at is None else sampling.Sample(at, np.float32(weight))
    return ppo.gradient(state.learner, material, setting(state), sample)


def moves(state, weights):
    return {name: weights[name] - before for name, before in state.learner.weights.items()}


def assert_close(found, expected, share):
    """No entry is further off than this share of the largest entry of its array, or rounding."""
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert abs(found[name] - array).max() <= share * abs(array).max() + 2e-6, name


def mean(values):
    return float(sum(values) / len(values))


@pytest.mark.parametrize("forced_rows", FORCED_ROWS)
@given(states_with_rows(forced_rows="all", minibatch_size=st.integers(4, 15)))
@on_the_engine(8)
def test_the_gradient_is_autograds_of_the_reference_loss(forced_rows, case):
    """For each `forced_rows`, and in any minibatches, the gradient is that of the clipped policy
    loss, the value and forecast losses, the entropy bonuses, the card floor and a teacher's KL."""
    state, rows = case
    state = configured(state, forced_rows=forced_rows)
    material = taught(state, rows)
    assert_close(gradient(state, material), reference.gradient(state, material), 1e-3)


@given(states_with_rows(), seeds)
@on_the_engine(8)
def test_a_row_that_stands_for_several_counts_as_that_many_copies(case, seed):
    """A wait with a weight of n gives the gradient that n copies of it would."""
    state, rows = case
    material, at = taught(state, rows), np.arange(len(rows))
    copies = np.where(rows.action > 0, 1, np.random.default_rng(seed).integers(2, 5, len(at)))
    repeated = gradient(state, material, at.repeat(copies), np.ones(copies.sum()))
    assert_close(gradient(state, material, at, copies), repeated, 1e-3)


@given(states_with_rows(epochs=st.integers(1, 2)))
@on_the_engine(10)
def test_updates_take_the_steps_of_clipping_adam_and_muon_on_the_reference_loss(case):
    """Two updates from new move each weight as a plain optimiser does, at the actor's or the
    critic's rate times the backoff, and report the mean norm of their gradients."""
    state, rows = case
    state = rl.with_value(state, "learner.adam", init.init(state.config, state.layout).learner.adam)
    material, epochs = taught(state, rows), state.config.ppo.epochs
    expected, norms = reference.descend(state, material, 2 * epochs)
    halfway, metrics = updated(state, material)
    after, _ = updated(halfway, material)
    assert_close(moves(state, after.learner.weights), moves(state, expected), 0.02)
    assert metrics["ppo/grad_norm"] == pytest.approx(mean(norms[:epochs]), rel=1e-3)


@given(states_with_rows(), st.integers(1, 3))
@on_the_engine(6)
def test_a_warm_start_trains_only_the_critic_until_its_frozen_iterations_are_over(case, frozen):
    """In the last frozen iteration the critic takes its usual step and the actor none. In the next
    the actor moves."""
    state, rows = case
    state = rl.with_value(state, "config.warm_start.frozen_iterations", frozen)
    material = taught(state, rows)
    expected, _ = reference.descend(state, material, 1, lambda name: name.startswith("critic"))
    last, _ = updated(rl.with_value(state, "counters.iteration", frozen - 1), material)
    found = moves(state, last.learner.weights)
    assert_close(found, moves(state, expected), 0.02)
    assert not any(move.any() for name, move in found.items() if not name.startswith("critic"))
    thawed, _ = updated(rl.with_value(state, "counters.iteration", frozen), material)
    assert moves(state, thawed.learner.weights)["wait"].any()


MEANS = {
    "ppo/policy_loss@choice": "policy",
    "ppo/value_loss@row": "value",
    "ppo/forecast_loss@row": "forecast",
    "ppo/kl@choice": "kl",
    "ppo/clip_fraction@choice": "clipped",
    "ppo/teacher_kl@choice": "teacher",
    "policy/entropy_wait@choice": "wait",
    "policy/entropy_card@play": "card",
    "policy/entropy_tile@play": "tile",
}


@given(
    states_with_rows(
        learning_rate=0.0,
        critic_learning_rate=None,
        epochs=st.integers(1, 2),
        batch_size=st.integers(5, 15),
        minibatch_size=st.sampled_from([2, 3, 100]),
    )
)
@on_the_engine(10)
def test_an_update_reports_the_mean_of_each_term_over_its_own_rows(case):
    """However the rows are split into steps, each loss, entropy and KL is the reference's mean,
    and a term that is switched off is not reported."""
    state, rows = case
    material = taught(state, rows)
    terms, (_, metrics) = reference.terms(state, material), updated(state, material)
    expected = {metric: mean(terms[term]) for metric, term in MEANS.items() if terms[term]}
    found = {metric: metrics[metric] for metric in MEANS if metric in metrics}
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-5)


@given(states_with_rows(teachers=False, learning_rate=0.0), between(0.5, 0.9))
@on_the_engine(2)
def test_the_kl_from_a_teacher_is_reported(case, share):
    """The reported KL from a teacher is the reference's mean over the choices."""
    state, rows = case
    weights = {name: share * weight for name, weight in state.learner.weights.items()}
    state = rl.with_value(state, "learner.teacher", replace(live_actor(state), weights=weights))
    state = rl.with_value(state, "config.warm_start.kl_weight", 1.0)
    material = taught(state, rows)
    expected = mean(reference.terms(state, material)["teacher"])
    assert updated(state, material)[1]["ppo/teacher_kl@choice"] == pytest.approx(expected, rel=1e-3)


@given(states_with_rows(), st.booleans())
@on_the_engine(6)
def test_the_ratio_error_is_measured_with_the_weights_that_played(case, is_stale):
    """It is the mean of |ratio - 1|, under the learner's weights unless others played."""
    state, rows = case
    older = {name: 0.9 * w for name, w in state.learner.weights.items()} if is_stale else None
    ratios = np.exp(reference.log_probs(state, rows, older) - rows.log_prob)
    _, metrics = updated(state, taught(state, rows), older)
    assert metrics["ppo/first_ratio_error@row"] == pytest.approx(abs(ratios - 1).mean(), rel=1e-3)


@given(
    states_with_rows(staleness=0, teachers=False, **SMALL_STEP | NO_BONUS | {"value_weight": 0.0}),
    st.sampled_from([0, 1]),
    st.sampled_from([1, -1]),
)
@on_the_engine(12)
def test_a_step_makes_an_action_with_a_positive_advantage_likelier(case, at, sign):
    """A play or a wait becomes likelier if its advantage is positive, and rarer if negative."""
    state, rows = case
    advantage = np.float32(sign * (np.arange(len(rows)) == at))
    after, _ = updated(state, replace(taught(state, rows), advantage=advantage))
    assert sign * (reference.log_probs(after, rows) - reference.log_probs(state, rows))[at] > 0


@given(states_with_rows(teachers=False, **SMALL_STEP | NO_BONUS))
@on_the_engine(8)
def test_a_step_lowers_the_value_error(case):
    """With nothing for the actor to learn, the critic comes closer to its targets."""
    state, rows = case
    material = replace(taught(state, rows), advantage=np.zeros(len(rows), np.float32))
    after, _ = updated(state, material)
    error_before, error = (mean(reference.terms(s, material)["value"]) for s in (state, after))
    assert error < error_before


@pytest.mark.parametrize("head", ["wait", "card", "tile"])
@given(states_with_rows(teachers=False, **SMALL_STEP | NO_BONUS | {"value_weight": 0.0}))
@on_the_engine(4)
def test_at_zero_advantage_a_step_raises_entropy(head, case):
    """Each head's bonus alone makes that head less sure, unless it has only one legal entry."""
    state, rows = case
    state = configured(state, **{f"entropy_{head}": 1.0})
    material = replace(taught(state, rows), advantage=np.zeros(len(rows), np.float32))
    after, _ = updated(state, material)
    entropy_before, entropy = (mean(reference.terms(s, material)[head]) for s in (state, after))
    assert entropy > entropy_before or entropy_before == 0


@given(states_with_rows(), st.sampled_from([1.0, 1e-3, 5.0]))
@on_the_engine(25)
def test_advantages_are_standardised_gae_of_scaled_and_clipped_rewards(case, unit):
    """Rewards are divided by the deviation of returns and clipped. The target is value plus GAE
    at the higher lambda, and the advantage is GAE with mean 0 and deviation 1 over the rows that
    train the actor."""
    state, rows = case
    config, rows = state.config.ppo, replace(rows, reward=unit * rows.reward)
    scaler, material = lesson.step(state.scaler, rows, config)
    reward = paid = rows.reward
    if config.scale_returns:
        reward = reward / (scaler.variance**0.5 if scaler.variance > 1e-12 else 1)
        paid = reward.clip(-config.reward_clip, config.reward_clip)
    surprise = paid + rows.discount * rows.next_value - rows.value
    gae = reference.discounted(rows, surprise, config.gae_lambda)
    among = gae if config.forced_rows == "all" else gae[rows.choice]
    longer = reference.discounted(rows, surprise, max(config.gae_lambda, config.value_lambda))
    assert material.target == pytest.approx(rows.value + longer, abs=1e-4)
    assert material.advantage == pytest.approx((gae - among.mean()) / among.std(), 1e-4, 1e-4)
    assert material.advantage.dtype == material.target.dtype == np.float32
    assert material.clipped.tolist() == (paid != reward).tolist()


@given(states_with_rows(reward_clip=1e9), st.lists(between(-3, 3), min_size=1, max_size=3))
@on_the_engine(12)
def test_the_return_scale_is_that_of_every_discounted_return_so_far(case, factors):
    """The scaler has the count, mean and variance of all returns, or with scaling off stays put."""
    state, rows = case
    scaler, returns = Scaler(), []
    for factor in factors:
        scaler, _ = lesson.step(
            scaler, replace(rows, reward=factor + rows.reward), state.config.ppo
        )
        returns.extend(reference.discounted(rows, factor + rows.reward))
    if state.config.ppo.scale_returns:
        expected = len(returns), np.mean(returns), np.var(returns)
        assert (scaler.count, scaler.mean, scaler.variance) == pytest.approx(expected, abs=1e-9)
    else:
        assert scaler == Scaler()


@given(states_with_rows(scale_returns=True, reward_clip=20.0), between(0.5, 2))
@on_the_engine(4)
def test_targets_are_in_units_of_the_returns_deviation_once_returns_vary(case, reward):
    """Returns of any size give the same targets. Those that are all alike become 1."""
    state, rows = case
    state, zeros = replace(state, scaler=Scaler()), np.zeros(len(rows), np.float32)
    rows = replace(rows, discount=zeros, value=zeros, reward=np.full(len(rows), reward))
    assert taught(state, rows).target == pytest.approx(np.ones(len(rows)))
    varied = np.linspace(1, 2, len(rows))
    for factor in (1e-3, 1e3):
        found = taught(state, replace(rows, reward=factor * varied)).target
        assert found == pytest.approx(varied / varied.std(), rel=1e-4)


@with_and_without_overlap
@given(turns, st.sampled_from([2.0**-10, 8.0, 2.0**14]))
@on_the_engine(3)
def test_scaling_every_reward_changes_nothing(overlap, turn, factor):
    """With all rewards multiplied by one factor, `step` learns the very same weights."""
    state, batch = played(overlap, *turn)
    state, rows = replace(state, scaler=Scaler()), batch.rows
    scaled = replace(rows, reward=factor * rows.reward, undiscounted=factor * rows.undiscounted)
    plain, after = rl.step(state, batch), rl.step(state, replace(batch, rows=scaled))
    assert_close(moves(state, after.learner.weights), moves(state, plain.learner.weights), 1e-3)
    assert after.scaler.variance == pytest.approx(factor**2 * plain.scaler.variance)


@with_and_without_overlap
@given(turns, backoff_configs)
@on_the_engine(3)
def test_high_kl_cuts_the_rate_in_use(overlap, turn, config):
    """After `patience` iterations above the limit, `step` moves weights `factor` times as far."""
    state, batch = played(overlap, *turn)
    state = configured(state, epochs=2, backoff=replace(config, kl_limit=1e-12))
    state = replace(state, backoff=Backoff(streak=config.patience - 1))
    backoff, state = rl.step(state, batch).backoff, configured(state, **ONE_STEP)
    full, cut = (rl.step(each, batch) for each in (state, replace(state, backoff=backoff)))
    share = max(config.floor, config.factor)
    expected = {name: share * move for name, move in moves(state, full.learner.weights).items()}
    assert_close(moves(state, cut.learner.weights), expected, 1e-3)
    rates = [each.report.metrics["ppo/learning_rate"] for each in (cut, full)]
    assert rates[0] == pytest.approx(share * rates[1])


@with_and_without_overlap
@given(turns)
@on_the_engine(3)
def test_step_learns_from_its_batch_and_counts_it(overlap, turn):
    """`step` keeps the learner and the scaler that its batch leads to, checks ratios against the
    weights that played, and adds the batch's battles and decisions to the counters."""
    state, batch = played(overlap, *turn)
    state = configured(state, **ONE_STEP, adam_eps=1e-3)
    scaler, material = lesson.step(state.scaler, batch.rows, state.config.ppo)
    after, expected = rl.step(state, batch), updated(state, material)[0].learner.weights
    assert_close(moves(state, after.learner.weights), moves(state, expected), 0.02)
    assert after.scaler == scaler
    assert after.report.metrics["ppo/first_ratio_error@row"] < 1e-5
    before, episodes = state.counters, batch.episodes
    assert after.counters == replace(
        before,
        iteration=before.iteration + 1,
        battles=before.battles + len(episodes),
        env_steps=before.env_steps + sum(e.steps for e in episodes),
        timesteps=before.timesteps
        + sum(e.steps * e.battle.players.count("live") for e in episodes),
    )
