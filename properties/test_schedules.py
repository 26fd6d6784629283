"""Rates follow their schedules and the backoff."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from properties.strategies import backoff_configs, backoffs, between, counters
from royalelearn.config.experiment import (
    Constant,
    Experiment,
    Geometric,
    Linear,
    Piecewise,
    PPOConfig,
    WarmStartConfig,
)
from royalelearn.kernels import schedules
from royalelearn.state import Backoff

amounts = between(0.01, 2)
clocks = st.sampled_from(["env_steps", "timesteps", "iteration"])
ramp = {"start": amounts, "end": amounts, "over": st.integers(1, 1000), "counter": clocks}
curves = st.one_of(
    amounts,
    st.builds(Constant, value=amounts),
    st.builds(Linear, **ramp),
    st.builds(Geometric, **ramp),
    st.builds(
        Piecewise,
        points=st.tuples(st.tuples(st.just(5), amounts), st.tuples(st.just(900), amounts)),
        counter=clocks,
    ),
)


def scheduled(curve, now):
    match curve:
        case Constant():
            return curve.value
        case Linear() | Geometric():
            way = min(1, getattr(now, curve.counter) / curve.over)
            if isinstance(curve, Geometric):
                return curve.start ** (1 - way) * curve.end**way
            return curve.start * (1 - way) + curve.end * way
        case Piecewise(points=((begin, start), (finish, end))):
            way = min(1, max(0, (getattr(now, curve.counter) - begin) / (finish - begin)))
            return start * (1 - way) + end * way
    return curve


@given(st.tuples(*[curves] * 5), st.none() | curves, counters, backoffs)
def test_each_rate_follows_its_own_schedule_and_only_learning_rates_back_off(
    drawn, critic, now, backoff
):
    """Every schedule is read at its own counter. The critic has the actor's unless given one."""
    actor, wait, card, tile, teacher = drawn
    ppo = PPOConfig(
        learning_rate=actor,
        critic_learning_rate=critic,
        entropy_wait=wait,
        entropy_card=card,
        entropy_tile=tile,
    )
    config = Experiment(ppo=ppo, warm_start=WarmStartConfig(kl_weight=teacher))
    rates = schedules.rates(config, now, backoff)
    assert rates.actor == pytest.approx(backoff.scale * scheduled(actor, now))
    assert rates.critic == pytest.approx(backoff.scale * scheduled(critic or actor, now))
    assert (*rates.entropy, rates.teacher) == pytest.approx([scheduled(c, now) for c in drawn[1:]])


@given(backoff_configs, backoffs, st.integers(1, 3))
def test_high_kl_cuts_the_rate_once_for_each_spell_of_patience(config, backoff, cuts):
    """The rate holds until `patience` iterations above the limit, and then falls by `factor`."""
    for _ in range(cuts):
        scale = backoff.scale
        for _ in range(config.patience):
            assert backoff.scale == scale
            backoff = schedules.back_off(backoff, 1.01 * config.kl_limit, config)
        assert backoff == Backoff(scale=max(config.floor, scale * config.factor))


@given(backoff_configs, backoffs)
def test_low_kl_ends_a_streak_and_under_half_the_limit_the_rate_recovers(config, backoff):
    """KL within the limit clears the streak. Under half of it, the rate grows back towards 1."""
    for share in (0, 0.49, 0.5, 0.75, 1):
        after = schedules.back_off(replace(backoff, streak=1), share * config.kl_limit, config)
        growth = config.recovery if share < 0.5 else 1
        assert after == Backoff(scale=min(1, backoff.scale * growth))
