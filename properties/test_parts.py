"""The small kernels around the update, each against its definition."""

from math import ceil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from properties.strategies import between, new_state, played, seeds, states
from properties.test_learning import taught, updated
from royalelearn import packed
from royalelearn.config.experiment import LadderConfig, PPOConfig
from royalelearn.kernels import init, matchmaker, pool, sampling
from royalelearn.kernels.fold import fold
from royalelearn.kernels.plan import live_actor
from tests.support import on_the_engine


@given(st.lists(st.tuples(between(-2, 2), st.booleans()), max_size=12), between(0.5, 1))
def test_a_folded_row_holds_the_decisions_up_to_the_next_row(decisions, gamma):
    """Its reward is their discounted sum. Its discount is gamma for each, or 0 at the end."""
    rewards = np.array([reward for reward, _ in decisions])
    starts = [at for at, (_, is_row) in enumerate(decisions) if is_row]
    spans = np.split(rewards, starts)[1:]
    for terminated in (False, True):
        reward, undiscounted, discount = fold(rewards, np.array(starts, int), gamma, terminated)
        discounts = [
            gamma ** len(span) * (not (terminated and span is spans[-1])) for span in spans
        ]
        assert reward == pytest.approx([gamma ** np.arange(len(span)) @ span for span in spans])
        assert undiscounted == pytest.approx([span.sum() for span in spans])
        assert discount == pytest.approx(discounts)


@given(between(0.05, 1), st.integers(20, 200), st.integers(1, 3), seeds)
@on_the_engine(15)
def test_an_epoch_takes_every_play_and_each_wait_by_its_doubt(share, batch_size, epochs, seed):
    """A wait's chance is the chance of playing over 0.4, and `sure_wait_share` at least. It then
    stands for 1 / chance rows. The rows are shuffled into one step for each `batch_size`."""
    rng, rows = np.random.default_rng(seed), played(False, "fold", 0)[1].rows
    playing = rng.random(len(rows)) ** 4
    rows = replace(rows, log_prob=np.float32(np.log1p(-playing)))
    chance = np.where(rows.action > 0, 1, np.clip(playing / 0.4, share, 1))
    config = PPOConfig(sure_wait_share=share, batch_size=batch_size, epochs=epochs)
    samples, steps = list(sampling.epochs(rows, config, rng)), ceil(len(rows) / batch_size)
    assert len(samples) == epochs * steps
    for first in range(0, len(samples), steps):
        at, weight = map(np.concatenate, zip(*samples[first : first + steps], strict=True))
        assert len(set(at)) == len(at) and (np.diff(at) < 0).any()
        assert weight == pytest.approx(1 / chance[at], rel=1e-4)
        taken_so_far = np.cumsum(np.isin(np.arange(len(rows)), at))
        assert abs(taken_so_far - np.cumsum(chance)).max() < 1.001
        assert set(np.flatnonzero(chance == 1)) <= set(at)


@given(states())
@on_the_engine(2)
def test_an_update_on_no_rows_changes_nothing(state):
    """The learner is as it was, and nothing is reported."""
    rows, none = played(False, "fold", 0)[1].rows, np.arange(0)
    columns = {name: getattr(rows, name)[none] for name in rows.__struct_fields__ if name != "obs"}
    empty = replace(rows, obs=packed.taker(rows.obs)(none), **columns)
    after, metrics = updated(state, taught(state, empty))
    assert not rl.diff(after.learner, state.learner)
    assert not metrics


@given(states(teachers=False), seeds, st.integers(0, 2))
@on_the_engine(4)
def test_a_new_state_has_its_seeds_weights_and_any_warm_start_and_seed_bots(bot, seed, count):
    """Weights follow `master_seed`. A warm start replaces all but the critic's and is the teacher,
    and seed bots join the pool."""
    config, layout = replace(bot.config, master_seed=seed), bot.layout
    actor = pool.freeze(live_actor(bot), "bot", 0).actor
    members = [pool.freeze(actor, f"seed:{at}", 0) for at in range(count)]
    cold, warm = init.init(config, layout), init.init(config, layout, members, actor)
    other = init.init(replace(config, master_seed=seed + 1), layout)
    assert (cold.learner.weights["plan"] != other.learner.weights["plan"]).any()
    for name, weight in warm.learner.weights.items():
        source = cold.learner.weights if name.startswith("critic") else actor.weights
        assert weight.dtype == np.float32 and (weight == source[name]).all()
    assert (cold.learner.teacher, warm.learner.teacher) == (None, actor)
    names = ["snap:v0", *(f"seed:{at}" for at in range(count))]
    assert [(m.name, m.env_steps) for m in warm.ladder.pool] == [(name, 0) for name in names]
    assert {member.digest for member in warm.ladder.pool} == {rl.digest(actor)}


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([0, 0.5, 1])), max_size=12),
    between(0, 4),
    between(0, 1),
)
def test_a_snapshot_is_met_by_the_chance_of_losing_to_it(recent, power, floor):
    """That chance counts one imagined win and one loss, and is raised to `pfsp_power`. A share
    `pfsp_floor` is spread evenly."""
    scores = [[score for met, score in recent if met == name] for name in "abc"]
    priority = np.array([(1 - (1 + sum(each)) / (2 + len(each))) ** power for each in scores])
    config = LadderConfig(pfsp_power=power, pfsp_floor=floor)
    expected = floor / 3 + (1 - floor) * priority / priority.sum()
    assert matchmaker.pool_weights("abc", recent, config) == pytest.approx(expected)


@given(st.lists(st.integers(0, 10), min_size=4, max_size=8, unique=True))
@on_the_engine(25)
def test_eviction_drops_the_member_whose_neighbours_are_closest(powers):
    """Of those between the weakest and the strongest, and other than the first snapshot."""
    elo = {str(power): 3.0**power for power in powers}
    members = tuple(replace(new_state().ladder.pool[0], name=name) for name in elo)
    crowded = next(name for name in sorted(elo, key=elo.get)[1:-1] if name != members[0].name)
    kept = pool.evict(members, len(members) - 1, elo, ())
    assert [member.name for member in kept] == [name for name in elo if name != crowded]
