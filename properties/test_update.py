"""The update's parts equal slow and obvious twins, and stay finite."""

import math

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from msgspec.structs import replace

import royalelearn as rl
from royalelearn import packed, tree
from royalelearn.config.experiment import BackoffConfig, Geometric, Linear, Piecewise, PPOConfig
from royalelearn.kernels import (
    advantage,
    forecast,
    lesson,
    loss,
    optim,
    ppo,
    sampling,
    scaler,
    schedules,
)
from royalelearn.kernels.plan import live_actor
from royalelearn.kernels.rng import stream
from royalelearn.nets.lanes import Lanes
from royalelearn.nets.policy import Policy
from royalelearn.state import Backoff, Counters, Scaler
from tests.support import advance, on_the_engine, play, smoke_batch, smoke_state

small = st.floats(-5, 5)
share = st.floats(0, 1)
iterations = st.integers(0, 8)


def setting(state, **changes):
    config = replace(state.config, ppo=replace(state.config.ppo, sure_wait_share=1, **changes))
    return ppo.Setting(
        config, state.layout, schedules.rates(config, state.counters, Backoff()), stream(0, "test")
    )


def taught(iteration):
    return lesson.step(Scaler(), smoke_batch(iteration).rows, smoke_state(iteration).config.ppo)[1]


@given(
    st.lists(st.tuples(small, share, small, small, st.booleans()), min_size=1, max_size=12), share
)
def test_gae_equals_its_definition_as_a_sum(rows, lam):
    def defined(start):
        total, weight = 0.0, 1.0
        for reward, discount, value, next_value, ends in rows[start:]:
            total += weight * (reward + discount * next_value - value)
            weight *= 0 if ends else discount * lam
        return total

    found = advantage.gae(*map(np.array, zip(*rows, strict=True)), lam)
    assert found == pytest.approx([defined(start) for start in range(len(rows))], abs=1e-9)


@given(hnp.arrays(float, (6, 3), elements=small), st.floats(0, 0.99), st.floats(0, 0.999))
def test_adam_equals_torchs(gradients, beta1, beta2):
    theirs = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.Adam([theirs], lr=0.1, betas=(beta1, beta2), eps=1e-8)
    config, ours = PPOConfig(adam_betas=(beta1, beta2), max_grad_norm=1e9), torch.zeros(3).double()
    state = {"w": optim.Moments(0, ours, ours)}
    for gradient in torch.tensor(gradients):
        theirs.grad = gradient
        optimiser.step()
        updates, state, _ = optim.update({"w": gradient}, state, config, matrices=())
        ours = ours - 0.1 * updates["w"]
    assert ours.numpy() == pytest.approx(theirs.detach().numpy(), abs=1e-6)


@given(st.integers(1, 8), st.sampled_from([0.01, 100.0]))
@on_the_engine(4)
def test_an_update_is_torchs_adam_on_the_clipped_gradient_from_the_trees_moments(iteration, limit):
    state, material = smoke_state(iteration), taught(iteration)
    learner = state.learner
    told = setting(state, epochs=1, batch_size=10**6, max_grad_norm=limit, muon=0)
    weights = {
        name: torch.tensor(value, requires_grad=True) for name, value in learner.weights.items()
    }
    optimiser = torch.optim.Adam(weights.values(), told.rates.actor, told.config.ppo.adam_betas)
    for name, gradient in ppo.gradient(learner, material, told).items():
        weights[name].grad = torch.tensor(gradient)
        moments = (
            torch.tensor(moment[name]) for moment in (learner.adam.mean, learner.adam.square)
        )
        steps = torch.tensor(float(learner.adam.steps[name]))
        optimiser.state[weights[name]] = dict(
            zip(("exp_avg", "exp_avg_sq", "step"), (*moments, steps), strict=True)
        )
    torch.nn.utils.clip_grad_norm_(weights.values(), limit)
    optimiser.step()
    after, _ = ppo.step(learner, material, told)
    for name, weight in weights.items():
        assert after.weights[name] == pytest.approx(weight.detach().numpy(), abs=2e-5)
        assert after.adam.mean[name] == pytest.approx(
            optimiser.state[weight]["exp_avg"].numpy(), abs=1e-6
        )


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 40))
def test_muon_keeps_the_singular_vectors_and_takes_each_value_through_its_quintic(seed, tall, wide):
    momentum = np.random.default_rng(seed).normal(size=(tall, wide))
    left, values, right = np.linalg.svd(momentum / np.linalg.norm(momentum), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = left * values @ right * max(tall, wide) ** 0.5
    assert optim.orthogonalise(torch.tensor(momentum)).numpy() == pytest.approx(expected, abs=1e-6)


@given(st.integers(1, 8))
@on_the_engine(3)
def test_the_matrices_take_muons_step_from_the_trees_momentum_and_all_else_adams(iteration):
    state, material = smoke_state(iteration), taught(iteration)
    learner, once = state.learner, {"epochs": 1, "batch_size": 10**6, "max_grad_norm": 1e9}
    told = setting(state, **once)
    gradients, (after, _) = ppo.gradient(learner, material, told), ppo.step(learner, material, told)
    expected = dict(ppo.step(learner, material, setting(state, **once, muon=0))[0].weights)
    for name in expected.keys() & Lanes.matrices:
        nesterov = 0.81 * learner.adam.mean[name] + 0.19 * gradients[name]
        down = optim.orthogonalise(torch.tensor(nesterov)).numpy()
        expected[name] = learner.weights[name] - 0.2 * told.rates.actor * down
    for name, weight in expected.items():
        assert after.weights[name] == pytest.approx(weight, abs=2e-5)


@given(iterations, st.floats(0.05, 1))
@on_the_engine(10)
def test_thinning_keeps_every_play_and_gives_every_row_a_mean_weight_of_one(iteration, share):
    rows, draws = smoke_batch(iteration).rows, 2000
    total = np.zeros(len(rows))
    for offset in (np.arange(draws) + 0.5) / draws:
        at, weight = sampling.thinned(rows, share, offset)
        total[at] += weight
    assert total / draws == pytest.approx(1, abs=0.02)
    assert weight[rows.action[at] > 0].tolist() == [1] * np.count_nonzero(rows.action)
    assert len(sampling.thinned(rows, 0.2, 0.5).at) < len(rows) / 2


@given(iterations, st.integers(0, 2**31))
@on_the_engine(3)
def test_a_wait_that_stands_for_several_gives_the_gradient_of_that_many_copies(iteration, seed):
    state, material = smoke_state(iteration + 1), taught(iteration)
    at, ones = sampling.whole(material.rows)
    copies = np.where(material.rows.action > 0, 1, stream(seed, "").integers(1, 5, len(at)))
    weighted, repeated = (
        ppo.gradient(state.learner, material, setting(state), sampling.Sample(*sample))
        for sample in ((at, copies.astype(np.float32)), (at.repeat(copies), ones.repeat(copies)))
    )
    for name in weighted:
        assert weighted[name] == pytest.approx(repeated[name], abs=1e-6)


def test_a_forecast_is_the_discounted_sum_of_what_each_tower_goes_on_to_lose():
    state = rl.with_value(smoke_state(0), "config.rollout.max_decisions", 150)
    state = rl.with_value(state, "config.rollout.battles", 8)
    rows = play(state).rows
    vector = packed.unpack(rows.obs, state.layout)["vector"]
    own, enemy = (state.layout.fields[f"{side}_tower_hp"][0] for side in ("own", "enemy"))
    health = vector[:, [own + 1, enemy + 1, own + 2, enemy + 2]]
    found = forecast.targets(rows, state.layout).reshape(len(rows), 4, -1)
    for at in range(len(rows)):
        seated = (rows.battle == rows.battle[at]) & (rows.seat == rows.seat[at])
        (later,) = np.nonzero(seated & (rows.decision >= rows.decision[at]))
        lost, age = -np.diff(health[later], axis=0), rows.decision[later[:-1]] - rows.decision[at]
        expected = np.stack([size * gamma**age @ lost for gamma, size in forecast.HORIZONS], 1)
        assert found[at] == pytest.approx(expected, abs=1e-5)
    assert found.max((0, 2)).min() > 0


def ppo_objective(ratio, gain, config):
    if gain >= 0:
        return gain * min(ratio, 1 + config.clip_range)
    return gain * min(max(ratio, 1 - config.clip_range), config.dual_clip)


@given(small, small, st.floats(0.01, 0.9), st.floats(1.01, 10))
def test_the_policy_loss_equals_its_definition_by_cases(log_ratio, gain, clip_range, dual_clip):
    config = PPOConfig(clip_range=clip_range, dual_clip=dual_clip)
    found = loss.surrogate(*torch.tensor([[log_ratio], [gain]], dtype=torch.float64), config)
    assert found.item() == pytest.approx(
        -ppo_objective(math.exp(log_ratio), gain, config), abs=1e-9
    )


@given(iterations)
@on_the_engine(3)
def test_the_reported_losses_equal_those_worked_out_from_the_flat_distribution(iteration):
    state, material = smoke_state(iteration + 5), taught(iteration)  # so that ratios are not 1
    rows, obs = material.rows, packed.unpack(material.rows.obs, state.layout)
    policy, told = (
        Policy(live_actor(state), state.layout, long_waits=True),
        setting(state, epochs=1, batch_size=10**6, clip_range=0.01),
    )
    chances = policy.probabilities([obs]).astype(float)
    ratios = chances[np.arange(len(rows)), rows.action] / np.exp(rows.log_prob)
    planes, (plays,) = chances[:, 1:].reshape(len(rows), 4, -1), np.nonzero(rows.action)

    def entropy(weights):
        shares = weights / weights.sum(1, keepdims=True)
        return -(shares * np.log(np.where(shares, shares, 1))).sum(1).mean()

    expected = {
        "ppo/policy_loss@choice": -np.mean(
            [
                ppo_objective(*pair, told.config.ppo)
                for pair in zip(ratios, material.advantage, strict=True)
            ]
        ),
        "ppo/value_loss@row": ((policy.forward([obs]).value - material.target) ** 2).mean() / 2,
        "ppo/kl@choice": (ratios - 1 - np.log(ratios)).mean(),
        "policy/entropy_wait@choice": entropy(np.stack([chances[:, 0], planes.sum((1, 2))], 1)),
        "policy/entropy_card@play": entropy(planes[plays].sum(2)),
        "policy/entropy_tile@play": entropy(
            planes[plays, (rows.action[plays] - 1) // planes.shape[2]]
        ),
    }
    _, metrics = ppo.step(state.learner, material, told)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@given(iterations, st.integers(5, 100))
@on_the_engine(4)
def test_minibatch_size_changes_the_gradient_only_by_rounding(iteration, size):
    state, material = smoke_state(iteration), taught(iteration)
    whole, pieces = (
        ppo.gradient(state.learner, material, setting(state, minibatch_size=n))
        for n in (10**6, size)
    )
    for name in whole:
        assert pieces[name] == pytest.approx(whole[name], abs=1e-6)


@given(iterations)
@on_the_engine(5)
def test_the_first_epochs_ratio_is_one(iteration):
    assert smoke_state(iteration + 1).report.metrics["ppo/first_ratio_error@row"] < 1e-5


@given(iterations, st.sampled_from([0x00, 0xFF]))
@on_the_engine(4)
def test_a_corrupted_mask_is_caught(iteration, filling):
    batch = smoke_batch(iteration)
    masks = batch.rows.obs.masks.copy()
    masks[:, 1:200] = filling
    after = rl.step(smoke_state(iteration), rl.with_value(batch, "rows.obs.masks", masks))
    assert "first_ratio" in after.report.alarms


def is_finite(state):
    numbers = [
        leaf for leaf in tree.flatten(state).values() if isinstance(leaf, float | np.ndarray)
    ]
    return (
        all(np.isfinite(leaf).all() for leaf in numbers) and "non_finite" not in state.report.alarms
    )


@given(st.integers(0, 15))
@on_the_engine(5)
def test_one_row_stays_finite(at):
    batch = smoke_batch(0)
    names = set(batch.rows.__struct_fields__) - {"obs", "advice"}
    columns = {name: getattr(batch.rows, name)[[at]] for name in names}
    row = replace(batch.rows, obs=packed.taker(batch.rows.obs)(np.array([at])), **columns)
    assert is_finite(rl.step(smoke_state(0), replace(batch, rows=row)))


@given(st.sampled_from([0.0, 1.0, -1e6]))
@on_the_engine(3)
def test_constant_advantages_stay_finite(reward):
    batch, zeros = smoke_batch(0), np.zeros(len(smoke_batch(0).rows), np.float32)
    rows = replace(batch.rows, reward=zeros + reward, discount=zeros, value=zeros, next_value=zeros)
    assert is_finite(rl.step(smoke_state(0), replace(batch, rows=rows)))


@given(
    st.sampled_from(["wait", "plan_worth", "place_maps", "place_near"]),
    st.sampled_from([1e4, -1e6]),
)
@example("place_maps", -1e6)
@on_the_engine(5)
def test_extreme_logits_stay_finite_and_legal(name, factor):
    state = smoke_state(1)
    after = advance(
        rl.with_value(state, f"learner.weights.{name}", state.learner.weights[name] * factor)
    )
    assert is_finite(after)
    assert after.report.metrics["env/illegal_actions"] == 0


@pytest.mark.parametrize("forced_rows", ["fold", "all", "critic_only", "critic_only_choice_mean"])
def test_a_battle_with_no_choice_stays_finite(forced_rows):
    state = rl.with_value(smoke_state(0), "config.rollout.max_decisions", 5)
    after = advance(rl.with_value(state, "config.ppo.forced_rows", forced_rows), 2)
    assert is_finite(after)
    assert after.report.metrics["policy/forced_share@decision"] == 1
    assert "ppo/kl@choice" not in after.report.metrics


@given(st.lists(st.lists(small, max_size=6), max_size=5))
def test_the_scaler_has_the_moments_of_all_that_it_has_seen(batches):
    moments = Scaler()
    for batch in batches:
        moments = scaler.step(moments, np.array(batch))
    if seen := [value for batch in batches for value in batch]:
        assert (moments.mean, moments.variance) == pytest.approx(
            (np.mean(seen), np.var(seen)), abs=1e-9
        )
    assert scaler.scale(moments) > 0


@given(st.floats(1e-6, 10), st.floats(1e-6, 10), st.integers(1, 10**9), st.integers(0, 2 * 10**9))
def test_schedules_go_from_start_to_end_and_stay_there(start, end, over, now):
    at, way = Counters(env_steps=now), min(1, now / over)
    straight = schedules.value(Linear(start=start, end=end, over=over), at)
    assert straight == pytest.approx((1 - way) * start + way * end)
    assert schedules.value(Piecewise(points=((0, start), (over, end))), at) == pytest.approx(
        straight
    )
    curved = schedules.value(Geometric(start=start, end=end, over=over), at)
    assert math.log(curved) == pytest.approx(
        (1 - way) * math.log(start) + way * math.log(end), abs=1e-9
    )


@given(st.lists(st.floats(0, 0.2), max_size=40), st.integers(1, 4))
def test_backoff_cuts_only_after_patience_and_stays_between_its_floor_and_one(kls, patience):
    config, backoff = BackoffConfig(patience=patience), Backoff()
    for at, kl in enumerate(kls, 1):
        before, backoff = backoff, schedules.back_off(backoff, kl, config)
        assert config.floor <= backoff.scale <= 1
        if backoff.scale < before.scale:
            assert at >= patience and min(kls[at - patience : at]) > config.kl_limit
        if kl > config.kl_limit:
            assert backoff.scale <= before.scale
