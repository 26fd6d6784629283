"""The tactician's advice at the start of a run, and the average of weights that is its bot."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from properties import reference
from royalelearn import packed
from royalelearn.config.experiment import WarmStartConfig
from royalelearn.kernels import average
from royalelearn.layout import MASK
from tests.support import advance, play, smoke, smoke_state

FADING = {"kind": "linear", "start": 3, "end": 0, "over": 3, "counter": "iteration"}


def test_advice_is_legal_changes_no_battle_and_ends_with_its_schedule():
    state = rl.init(smoke({"warm_start.imitation": FADING}))
    rows = play(state).rows
    masks = packed.unpack(rows.obs, state.layout)[MASK]
    assert masks[np.arange(len(rows)), rows.advice].all() and rows.advice.any()
    unadvised = play(rl.with_value(state, "config.warm_start.imitation", 0.0)).rows
    assert [change.path for change in rl.diff(rows, unadvised)] == ["advice"]
    assert len(play(advance(state, 2)).rows.advice)
    assert not len(play(advance(state, 3)).rows.advice)


def test_a_step_reports_the_surprise_of_the_advice_and_makes_it_likelier():
    once = {"epochs": 1, "batch_size": 10**4, "sure_wait_share": 1, "learning_rate": 0.02}
    state = rl.init(smoke({"warm_start.imitation": 30, "ppo": once}))
    batch = play(state)
    advised, after = replace(batch.rows, action=batch.rows.advice), rl.step(state, batch)
    before = -reference.log_probs(state, advised).mean()
    assert after.report.metrics["ppo/imitation_loss@choice"] == pytest.approx(before, rel=1e-4)
    unadvised = rl.step(state, replace(batch, rows=replace(batch.rows, advice=np.zeros(0, "i4"))))
    surprise = [-reference.log_probs(each, advised).mean() for each in (after, unadvised)]
    assert surprise[0] < min(before, surprise[1]) - 0.02


def test_a_run_that_starts_from_a_bot_takes_no_advice(tmp_path):
    rl.save(smoke_state(1), tmp_path / "bot")
    config = rl.with_value(smoke(), "experiment.warm_start", WarmStartConfig())
    assert len(play(rl.init(config)).rows.advice)
    config = rl.config.override(config, {"warm_start.bot": tmp_path / "bot"})
    assert not len(play(rl.init(config)).rows.advice)
    with pytest.raises(rl.Refusal, match=r"warm_start\.imitation has no effect"):
        rl.config.override(config, {"warm_start.imitation": 2})


@given(st.floats(0.02, 0.3))
def test_the_average_lags_by_its_share_of_the_run(share):
    """Weights that grow by one each iteration show how far back the average's centre lies."""
    mean = {}
    for iteration in range(1, 1001):
        mean = average.step(mean, {"w": np.float32([iteration])}, 1 / iteration, share)
    assert mean["w"][0] == pytest.approx(1000 / (1 + share), rel=0.002)


def test_the_bot_and_the_candidates_are_the_average_and_battles_are_played_by_the_newest():
    states = [rl.init(smoke({"ppo.average_share": 0.75}))]
    while len(states) < 3 or states[-1].ladder.frozen == 1:
        states.append(advance(states[-1]))
    first, second, last = states[1], states[2], states[-1]
    for name, mean in second.average.items():
        old, new = first.learner.weights[name], second.learner.weights[name]
        assert mean == pytest.approx(old / 3 + 2 * new / 3, abs=1e-6)
    assert rl.load_bot(last).saved.actor.weights == last.average != last.learner.weights
    candidate = last.ladder.gate.candidate.actor.weights
    assert (candidate["plan"] == last.average["plan"].astype(np.float16)).all()
    assert rl.plan(last).actors["live"].weights == last.learner.weights
    newest = advance(rl.with_value(last, "config.ppo.average_share", 0.0))
    assert rl.load_bot(newest).saved.actor.weights == newest.learner.weights
