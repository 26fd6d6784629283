"""`compare` and `clone`."""

import json

import numpy as np
import pytest
import royalegym
from scipy import stats

import royalelearn as rl
from royalelearn import packed
from royalelearn.config.experiment import EnvConfig
from royalelearn.rollout import demonstrations
from royalelearn.rollout.demonstrations import Demonstration, Student
from royalelearn.run import loop
from royalelearn.tools.compare.verdicts import over_seeds
from tests.support import contents, play, smoke, smoke_state

SMOKE = "--profile=smoke", "--set=rollout.executor=inline"


def test_an_interval_over_seeds_is_students_and_no_narrower_than_the_games_allow():
    gaps = [0.1, 0.25, 0.3, 0.12]
    assert over_seeds(gaps, 0)[1:] == pytest.approx(
        stats.ttest_1samp(gaps, 0).confidence_interval()
    )
    assert over_seeds([0.1] * 3, 0.01)[1] < 0


@pytest.mark.slow
def test_compare_can_be_stopped_and_run_again_and_labels_what_differs(
    invoke, tmp_path, monkeypatch
):
    words = "compare", "default", "ppo.epochs=2 ppo.gamma=0.9", *SMOKE, "--seeds=2", "--games=2"
    words += "--battles=8", "--set=ladder.anchors=noop"
    with monkeypatch.context() as patch:
        train = loop.train
        patch.setattr(loop, "train", lambda run, _: train(run, loop.Limits(iterations=1)) or True)
        assert "The same command goes on" in invoke(*words)
    assert "Resuming" in invoke(*words)
    runs = list((tmp_path / "runs").iterdir())
    assert sorted(
        (rl.load(run).config.master_seed, rl.load(run).counters.battles) for run in runs
    ) == [(0, 8), (0, 8), (1, 8), (1, 8)]
    before = contents(tmp_path / "runs")
    duel, anchor = json.loads(invoke(*words, "--json"))
    assert (duel["a"], duel["b"], anchor["playing"]) == (
        "ppo.gamma=0.9 ppo.epochs=2",
        "default",
        "noop",
    )
    assert duel["low"] < duel["difference"] < duel["high"] or abs(duel["difference"]) == 1
    assert contents(tmp_path / "runs") == before
    assert "ppo.gamma=0.9" in (tmp_path / "compare.html").read_text(encoding="utf-8")
    assert "all differ" in invoke("compare", "default", "ppo.epochs=1", code=2)


def test_a_replayed_battle_gives_the_rows_that_it_was_played_with():
    state = rl.with_value(smoke_state(0), "config.rollout.max_wait", 1)
    batch = play(state)
    episode = next(each for each in batch.episodes if each.battle.learns(1))
    student = Student(state.config.env, state.layout)
    found = demonstrations.rows([Demonstration(episode, (1,), *student)], student)
    (at,) = np.nonzero((batch.rows.battle == episode.battle.ordinal) & (batch.rows.seat == 1))
    assert found.action.tolist() == batch.rows.action[at].tolist() and found.action.any()
    assert found.obs == packed.taker(batch.rows.obs)(at)


@pytest.mark.slow
def test_a_clone_of_traces_learns_their_play_and_can_start_a_run(invoke, tmp_path):
    env = royalegym.make_env(
        truncation_cond=royalegym.StepLimitCondition(150),
        action_parser=royalegym.HalfTileActionParser(),
    )
    for seed in range(4):
        royalegym.play_battle(env, "first-affordable", "noop", seed, tmp_path / f"{seed}.msgpack")
    printed = invoke("clone", "--traces", ".", "--seat=blue", *SMOKE, "--set=ppo.epochs=40")
    assert "wait 100%" in printed and "tile 100%" in printed
    state = rl.init(smoke({"warm_start.bot": "clone"}))
    assert (state.learner.weights["wait"] == rl.load_bot("clone").saved.actor.weights["wait"]).all()
    assert "decisions of 500 ms" in invoke(
        "clone", "--traces", ".", *SMOKE, "--set=env.decision_ms=250", code=2
    )
    assert "does not replay" in invoke(
        "clone", "--traces", ".", *SMOKE, "--set=env.command_delay_ticks=9", code=2
    )
    (tmp_path / "0.msgpack").write_text("no trace")
    assert "as a royalegym trace" in invoke("clone", "--traces", ".", *SMOKE, code=2)


@pytest.mark.slow
@pytest.mark.parametrize("source", [("--run", "copy"), ("--bot", "copy"), ("--bot", "stock")])
def test_a_run_and_a_bot_with_any_observation_can_be_cloned(invoke, run, source):
    rl.save(rl.init(smoke({"env.deck": "golem", "env.obs_builder": "SpatialObsBuilder"})), "stock")
    assert "Agreement on held-out" in invoke("clone", *source, "--battles=2", *SMOKE)
    assert rl.load_bot("clone").saved.env == EnvConfig(
        **{"deck": "golem"} if "stock" in source else {}
    )
