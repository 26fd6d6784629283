"""An iteration grows as its run matures, and all else stays exact."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from royalelearn.state import Counters
from tests.support import advance, run_new, run_on, smoke, smoke_state

BATTLES, BATCH_SIZE = 4, 128
"""The smoke profile's."""


def aged(battles, changes):
    return replace(rl.amend(smoke_state(0), changes), counters=Counters(battles=battles))


def planned(state):
    return sum(map(len, rl.plan(state).tables))


@given(played=st.integers(0, 10_000), growth=st.integers(1, 5))
@example(played=3199, growth=2)
@example(played=3200, growth=2)
def test_an_iteration_is_the_largest_multiple_that_the_battles_so_far_would_fill_400_times(
    played, growth
):
    """It is `rollout.battles` at least, and `rollout.growth` times that at most."""
    state = rl.with_value(smoke_state(0), "config.rollout.growth", growth)
    sizes = [times * BATTLES for times in range(1, growth + 1)]
    expected = max((size for size in sizes if 400 * size <= played), default=BATTLES)
    assert planned(replace(state, counters=Counters(battles=played))) == expected


def test_a_grown_iteration_learns_as_one_that_was_given_its_sizes():
    """The rows of a gradient step grow with the battles."""
    grown = aged(3200, {"rollout.growth": 2})
    sized = aged(3200, {"rollout.battles": 2 * BATTLES, "ppo.batch_size": 2 * BATCH_SIZE})
    after = advance(grown)
    assert not rl.diff(after.learner, advance(sized).learner)
    assert after.config == grown.config


@pytest.mark.parametrize("overlap", [False, True])
def test_a_run_grows_at_the_same_battle_with_overlap_and_across_a_checkpoint(tmp_path, overlap):
    """The size follows from the tree alone, so a plan that was made ahead has it too."""
    fresh = rl.init(smoke({"rollout.growth": 2, "rollout.overlap": overlap}))
    before = replace(fresh, counters=Counters(battles=3200 - BATTLES))
    after = advance(before)
    rl.save(after, tmp_path / "checkpoint")
    assert (planned(before), planned(after)) == (BATTLES, 2 * BATTLES)
    assert rl.plan(rl.load(tmp_path / "checkpoint")) == rl.plan(after)


@pytest.mark.parametrize(("also", "growth"), [({}, 1), ({"rollout.growth": 3}, 3)])
def test_battles_that_are_given_later_are_not_multiplied_by_the_old_growth(tmp_path, also, growth):
    """A resume and `amend` keep the growth only while they leave `rollout.battles` alone."""
    state, changes = run_new(tmp_path, 0, {"rollout.growth": 3}), {"rollout.battles": 6} | also
    assert run_on(tmp_path, 0, {"ppo.epochs": 2}).config.rollout.growth == 3
    assert run_on(tmp_path, 0, changes).config.rollout.growth == growth
    assert rl.amend(state, changes).config.rollout.growth == growth
