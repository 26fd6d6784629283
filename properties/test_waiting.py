"""A long wait is a run of single waits, and a bot plays at the rate at which it did in training."""

from functools import cache

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import royalelearn as rl
from royalelearn import packed
from royalelearn.nets import waiting
from royalelearn.nets.policy import Policy
from royalelearn.rollout.env.wrapper import BattleEnv
from tests.support import on_the_engine, play, smoke

seeds = st.integers(0, 2**31)


@cache
def new_state(deck="field"):
    changes = {"env.deck": deck, "rollout": {"battles": 2, "max_decisions": 1000, "max_wait": 8}}
    changes |= {"ladder.mix.pool": 0, "ladder.evaluation_share": 0, "env.reward.damage": 0}
    return rl.init(smoke(changes))


def wait_of(chance, max_wait):
    return max(n for n in (1, 2, 4, 8, 16) if n == 1 or (n <= max_wait and n * chance <= 0.4))


@pytest.mark.parametrize("deck", ["field", "modern"])
@given(seeds)
@on_the_engine(1)
def test_taking_a_wait_as_one_env_step_changes_only_when_damage_is_paid(deck, seed):
    state = rl.with_value(new_state(deck), "config.master_seed", seed)
    with pytest.MonkeyPatch.context() as patch:
        spans, leap = [], BattleEnv.leap
        patch.setattr(BattleEnv, "leap", lambda *a, **k: spans.append(k) or leap(*a, **k))
        fast = play(state)
        assert len(spans) > 100
        patch.setattr(BattleEnv, "can_leap", False)
        plain = play(state)
    differing = {change.path.split(".")[0] for change in rl.diff(fast.rows, plain.rows)}
    assert differing <= {"reward", "undiscounted"}
    # The win is paid up to seven decisions early.
    assert fast.rows.reward == pytest.approx(plain.rows.reward, abs=0.06)
    goes_on = fast.rows.end == 0
    assert fast.rows.reward[goes_on] == pytest.approx(plain.rows.reward[goes_on], abs=1e-9)
    for one, other in zip(fast.episodes, plain.episodes, strict=True):
        assert (one.steps, one.ticks) == (other.steps, other.ticks)
        assert [s.tower_health for s in one.sides] == [s.tower_health for s in other.sides]


@given(seeds)
@on_the_engine(1)
def test_a_wait_lasts_as_long_as_it_was_sure_unless_the_enemy_plays(seed):
    state = rl.with_value(new_state(), "config.master_seed", seed)
    batch, gaps = play(state), set()
    rows, episodes = batch.rows, {episode.battle.ordinal: episode for episode in batch.episodes}
    for at in np.flatnonzero((rows.action == 0) & (rows.end == 0)):
        now, then = rows.decision[at : at + 2]
        wait = wait_of(-np.expm1(rows.log_prob[at]), 8)
        theirs = episodes[rows.battle[at]].sides[1 - rows.seat[at]].plays[:, 0]
        due = [t for t in range(now + 1, now + 9) if t % wait == 0]
        due += [t + 2 - t % 2 for t in theirs if t >= now]
        assert then == min(due)
        gaps.add(then - now)
    assert gaps >= {2, 4, 8}


@given(st.floats(1e-4, 0.999), st.sampled_from([1, 2, 4, 16]))
@example(0.05, 16)  # its logarithm comes back a hair above the bound for a wait of 8
def test_spreading_divides_the_chance_of_playing_by_the_wait(chance, max_wait):
    head = np.log([[1 - chance, chance]])
    each = chance / wait_of(np.exp(head[0, 1]), max_wait)
    assert np.exp(waiting.spread(np, head, max_wait)[0]) == pytest.approx([1 - each, each])


def test_a_bot_spreads_the_chance_that_it_had_in_training():
    state = new_state()
    obs = packed.unpack(packed.taker(play(state).rows.obs)(np.array([3])), state.layout)
    trained = Policy(rl.plan(state).actors["live"], state.layout, long_waits=True)
    chance = 1 - trained.probabilities([obs])[0, 0]
    now = 1 - rl.load_bot(state).probabilities({key: each[0] for key, each in obs.items()})[0]
    assert wait_of(chance, 8) > 1
    assert now == pytest.approx(chance / wait_of(chance, 8), rel=1e-3)
