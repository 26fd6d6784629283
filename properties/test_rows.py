"""A row's observation, action, reward, discount and end belong together."""

from functools import cache

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from msgspec.structs import replace

import royalelearn as rl
from royalelearn import packed
from royalelearn.batch import GOES_ON, TERMINATED, TRUNCATED
from royalelearn.kernels import advantage, lesson
from royalelearn.kernels.fold import fold
from royalelearn.kernels.plan import live_actor
from royalelearn.layout import MASK
from royalelearn.nets.policy import Policy
from royalelearn.state import Scaler
from royalelearn.tree import FrozenMap
from tests.support import on_the_engine, play, smoke, smoke_state

TICKS = 10
"""In a decision."""


@cache
def stamped(terminates):
    """A state whose observations and rewards name their tick."""
    env = {
        "reward_fn": {"name": "tests.parts:TickReward"},
        "obs_builder": {"name": "tests.parts:TickObs"},
    }
    env |= {"termination_cond": {"name": "tests.parts:TwentySeconds"}} if terminates else {}
    return rl.init(
        smoke({"env": env, "ppo.scale_returns": False, "obs.frame_stack": 3, "rollout.battles": 6})
    )


def varied(state, settings):
    for path, value in settings.items():
        state = rl.with_value(state, f"config.{path}", value)
    return state


def seats_of(batch):
    for episode in batch.episodes:
        for seat in (0, 1):
            (at,) = np.nonzero(
                (batch.rows.battle == episode.battle.ordinal) & (batch.rows.seat == seat)
            )
            yield episode, seat, at


@given(
    st.integers(0, 1000),
    st.sampled_from([0.5, 0.99, 1.0]),
    st.booleans(),
    st.sampled_from(["fold", "all"]),
)
@example(0, 0.99, True, "fold")
@on_the_engine(10)
def test_every_row_is_paid_for_the_ticks_that_its_action_led_to(
    seed, gamma, terminates, forced_rows
):
    state = varied(
        stamped(terminates),
        {"master_seed": seed, "ppo.gamma": gamma, "ppo.forced_rows": forced_rows},
    )
    batch = play(state)
    rows, obs = batch.rows, packed.unpack(batch.rows.obs, state.layout)
    _, taught = lesson.step(Scaler(), rows, state.config.ppo)
    assert obs[MASK][np.arange(len(rows)), rows.action].all()
    assert (obs[MASK][:, 1:].any(1) == rows.choice).all()
    for episode, seat, at in seats_of(batch):
        side = episode.sides[seat]
        if not episode.battle.learns(seat):
            assert not len(at)
            continue
        assert (np.diff(at) == 1).all()
        assert rows.choice[at].sum() == side.choices > 0
        assert len(at) == (episode.steps if forced_rows == "all" else side.choices)
        ticks, seats, openings = obs["stamp"][at].T
        assert (seats == seat).all() and len(set(openings)) == 1
        assert (ticks == TICKS * rows.decision[at]).all()
        plays = np.stack([rows.decision[at], rows.action[at]], 1)
        assert plays[plays[:, 1] > 0].tolist() == side.plays[:, :2].tolist()
        assert rows.end[at].tolist() == [GOES_ON] * (len(at) - 1) + [
            TERMINATED if terminates else TRUNCATED
        ]
        assert (rows.next_value[at][:-1] == rows.value[at][1:]).all()

        expected, stop = 0.0, episode.ticks
        for row, tick in zip(at[::-1], ticks[::-1].astype(int), strict=True):
            paid = [t + seat / 2 for t in range(tick + TICKS, stop + 1, TICKS)]
            discount = 0 if terminates and row == at[-1] else gamma ** len(paid)
            reward = sum(gamma**i * r for i, r in enumerate(paid))
            assert (rows.reward[row], rows.undiscounted[row]) == pytest.approx((reward, sum(paid)))
            assert rows.discount[row] == pytest.approx(discount)
            delta = reward + discount * rows.next_value[row] - rows.value[row]
            expected, stop = delta + discount * state.config.ppo.value_lambda * expected, tick
            assert taught.target[row] == pytest.approx(expected + rows.value[row], rel=1e-4)
        before_any_choice = sum(t + seat / 2 for t in range(TICKS, stop + 1, TICKS))
        assert before_any_choice + rows.undiscounted[at].sum() == pytest.approx(side.reward)


@given(st.integers(0, 1000))
@on_the_engine(3)
def test_a_frame_stack_stays_in_its_battle_and_stands_behind_a_truncations_bootstrap(seed):
    state = varied(stamped(False), {"master_seed": seed})
    batch, policy = play(state), Policy(live_actor(state), state.layout)
    _, taught = lesson.step(Scaler(), batch.rows, state.config.ppo)
    for episode, seat, at in seats_of(batch):
        if len(at):
            take = packed.taker(batch.rows.obs)
            frames = [packed.unpack(take(rows), state.layout) for rows in taught.stack(at, 3)]
            own = frames[0]["stamp"]
            for age, frame in enumerate(frames):
                assert (frame["stamp"] == own[np.maximum(np.arange(len(at)) - age, 0)]).all()
            assert policy.forward(frames).value == pytest.approx(batch.rows.value[at], abs=1e-6)
            final = [[episode.ticks, seat, own[0, 2]], own[-1], own[-2]]
            value = policy.forward([{"stamp": np.float32([stamp])} for stamp in final]).value
            assert value == pytest.approx(batch.rows.next_value[at[-1]], abs=1e-6)


@given(
    st.lists(st.tuples(st.floats(-10, 10), st.booleans()), min_size=1, max_size=30),
    st.floats(0, 1),
    st.booleans(),
    st.floats(-10, 10),
)
def test_folded_returns_equal_the_returns_of_single_decisions(decisions, gamma, terminated, last):
    rewards, is_row = map(np.array, zip(*decisions, strict=True))
    total, returns = 0 if terminated else last, []
    for reward in rewards[::-1]:
        total = reward + gamma * total
        returns.insert(0, total)
    reward, _, discount = fold(rewards, np.flatnonzero(is_row), gamma, terminated)
    folded = advantage.accumulate(np.append(reward, last), np.append(discount, 0))[:-1]
    assert folded == pytest.approx(np.array(returns)[is_row], abs=1e-9)


@given(st.integers(0, 1000))
@on_the_engine(3)
def test_folded_returns_equal_those_of_a_run_that_keeps_forced_rows(seed):
    def returns(forced_rows):
        changes = {"master_seed": seed, "ppo.forced_rows": forced_rows, "rollout.max_wait": 1}
        rows = play(varied(smoke_state(0), changes)).rows
        total = advantage.accumulate(rows.reward, np.where(rows.end == GOES_ON, rows.discount, 0))
        return rows.action[rows.choice].tolist(), total[rows.choice]

    (actions, folded), (same_actions, kept) = returns("fold"), returns("all")
    assert actions == same_actions
    assert folded == pytest.approx(kept)


@given(
    st.data(),
    st.sampled_from(["float32", "float64", "int16", "uint8"]),
    hnp.array_shapes(max_side=4),
)
def test_packing_loses_no_bit_in_any_order_of_rows(data, dtype, shape):
    usual = data.draw(hnp.arrays(dtype, shape))
    layout = replace(smoke_state(0).layout, usual=FrozenMap({"x": usual}))
    values = data.draw(st.lists(hnp.arrays(dtype, shape) | st.just(usual), min_size=1, max_size=5))
    masks = np.random.default_rng(len(values)).integers(2, size=(len(values), layout.actions.size))
    singles = [
        packed.stack([{"x": x, MASK: mask}], layout) for x, mask in zip(values, masks, strict=True)
    ]
    order = np.array(data.draw(st.lists(st.integers(0, len(values) - 1), max_size=8)), int)
    whole = packed.concatenate([packed.pack(single, layout) for single in singles])
    back = packed.unpack(packed.taker(whole)(order), layout)
    assert back["x"].tobytes() == np.array(values)[order].tobytes()
    assert (back[MASK] == masks[order]).all()
