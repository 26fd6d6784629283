import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import royalegym as rg
from royalegym.protocol import SpawnSpec

import royalelearn as rl
from royalelearn.config import settings, sizing
from royalelearn.config.profiles import PROFILES
from royalelearn.rollout.env import fingerprint
from royalelearn.rollout.observation import UnitObsBuilder
from tests import parts
from tests.support import ROOT, advance, rows, smoke, smoke_batch, smoke_state, wait_for

SMALL = PROFILES["smoke"] | {"rollout.executor": "inline"}


def test_it_trains_to_a_total_carries_on_and_saves_a_bot_whose_env_loads(tmp_path, invoke):
    def build_env():
        reward = rg.CombinedReward(
            [(rg.WinLossReward(), 1.0), (rg.TowerHPReward(king_weight=2), 0.5)]
        )
        return rg.make_env(
            reward=reward, obs_builder=rg.SpatialObsBuilder(card_identity=True), decision_ms=1000
        )

    def learner(folder, **keywords):
        return rl.Learner(
            build_env, save_dir=tmp_path / folder, opponent="push", settings=SMALL, **keywords
        )

    straight = learner("a").learn(600)
    learner("b").learn(200)
    assert learner("b").learn(600).state == straight.state
    assert [row["run/cumulative_timesteps"] >= 600 for row in rows(tmp_path / "b")][-2:] == [
        False,
        True,
    ]
    assert {name for name, _ in straight.state.ladder.recent} == {"scripted:push"}
    with pytest.raises(rl.Refusal, match="resume=True"):
        learner("b", resume=False).learn(900)
    path = learner("b").save(tmp_path / "bot")
    env = rl.Learner.load_env(path)
    assert fingerprint.describe(env) == rl.with_value(straight.state.layout, "components", {})
    assert rg.play_battle(env, rl.Learner.load_policy(path), "noop").winner == rg.Winner.BLUE


def test_an_opponent_object_and_a_reward_of_ones_own(tmp_path, invoke):
    learner = rl.Learner(
        lambda: rg.make_env(reward=parts.StreakReward()), opponent=parts.Counting(), settings=SMALL
    )
    assert {name for name, _ in learner.learn(1).state.ladder.recent} == {"scripted:<Counting>"}
    with pytest.raises(rl.Refusal, match="StreakReward came from Python code"):
        rl.Learner.load_env(learner.save_dir)
    assert "Verified" in invoke("replay", "--run", learner.save_dir, "--episode", 0)


@pytest.mark.parametrize(
    ("keyword", "value", "effect"),
    [
        ("n_envs", 6, {"rollout.battles": 6}),
        ("opponent", "self", {"ladder.mix.scripted": 0}),
        (
            "opponent",
            "first_affordable",
            {"ladder.scripted_opponents": ["first-affordable"], "ladder.mix.mirror": 0},
        ),
        ("device", "auto", {"device": "auto"}),
        ("threads", 3, {"rollout.workers": 3}),
        ("seed", 7, {"master_seed": 7}),
        ("timestep_limit", 99, {"timestep_limit": 99}),
        ("checkpoint_every", 0, {"checkpoint.every_env_steps": 0}),
        ("n_checkpoints_to_keep", 2, {"checkpoint.keep": 2}),
        ("trunk_channels", 8, {"net.kind": "residual", "net.trunk_channels": 8}),
        ("trunk_blocks", 0, {"net.kind": "residual", "net.trunk_blocks": 0}),
        ("critic_hidden", 5, {"net.critic_hidden": 5}),
        ("steps_per_update", 1, {"rollout.battles": 1}),
        ("ppo_epochs", 5, {"ppo.epochs": 5}),
        ("ppo_batch_size", 5, {"ppo.batch_size": 5}),
        ("ppo_minibatch_size", 5, {"ppo.minibatch_size": 5}),
        ("policy_lr", 0.5, {"ppo.learning_rate": 0.5}),
        ("critic_lr", 0.5, {"ppo.critic_learning_rate": 0.5}),
        (
            "ppo_ent_coef",
            0.5,
            {"ppo.entropy_wait": 0.5, "ppo.entropy_card": 0.5, "ppo.entropy_tile": 0.5},
        ),
        ("ppo_clip_range", 0.5, {"ppo.clip_range": 0.5}),
        ("gae_gamma", 0.5, {"ppo.gamma": 0.5}),
        ("gae_lambda", 0.5, {"ppo.gae_lambda": 0.5}),
        ("standardize_returns", False, {"ppo.scale_returns": False}),
        ("vram_fraction", 0.5, {"vram_fraction": 0.5}),
        ("viser", True, {"sinks.viser": True}),
        ("log_to_wandb", True, {"sinks.wandb": True}),
        ("wandb_project_name", "x", {"sinks.wandb_project": "x"}),
        ("wandb_group_name", "x", {"sinks.wandb_group": "x"}),
        ("wandb_run_name", "x", {"sinks.wandb_name": "x"}),
    ],
)
def test_each_keyword_reaches_its_setting(keyword, value, effect):
    assert (
        effect.items() <= settings(rl.Learner(parts.stock_env, **{keyword: value}).config).items()
    )


def cheap_env(**keywords):
    return rg.make_env(obs_builder=UnitObsBuilder(), **keywords)


def test_the_worker_count_changes_no_setting_that_changes_bytes():
    one, other = (rl.Learner(cheap_env, n_envs=8, threads=n).config.experiment for n in (1, 4))
    assert one == other


def test_tables_keep_their_size_on_a_machine_with_more_cores(tmp_path, monkeypatch):
    small = {"rollout.max_decisions": 20, "rollout.executor": "inline"}
    sizes = []
    for cores in (1, 2):
        monkeypatch.setattr(sizing, "cores_here", lambda cores=cores: cores)
        learner = rl.Learner(cheap_env, n_envs=2, save_dir=tmp_path, settings=small).learn(0)
        sizes.append(learner.state.config.rollout.table_size)
    assert sizes == [2, 2]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"settings": {"env.decision_ms": 250}}, "build_env makes the whole env"),
        ({"settings": {"env": {"reward": {"win": 2}}}}, "env.reward.win"),
        ({"settings": {"runs_dir": "x"}}, "save_dir names the folder"),
        ({"seed": 1, "settings": {"master_seed": 2}}, "different values"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(keywords, cause):
    with pytest.raises(rl.Refusal, match=cause):
        rl.Learner(cheap_env, **keywords)


@pytest.mark.slow
def test_a_new_deck_or_reward_carries_on_in_words_and_on_record_and_keeps_what_came_before(
    tmp_path, invoke, capsys
):
    def learn(steps, deck, draw, **keywords):
        def build_env():
            return cheap_env(deck=deck, reward=rg.WinLossReward(draw))

        quick = SMALL | {"checkpoint.keep": 1}
        return rl.Learner(
            build_env, save_dir="run", opponent="push", settings=quick, **keywords
        ).learn(steps)

    before = learn(1, rg.STARTER_DECK, 0).state
    assert re.search(r"push \d+% \([+-]\d\.\d crowns\)", capsys.readouterr().out)
    learn(300, [*rg.STARTER_DECK[1:], "Golem"], -1)
    said = capsys.readouterr().out
    assert "another deck" in said and "env.reward_fn.draw: 0 -> -1" in said and "'Golem']" in said
    assert "That reaches total_steps = 300" in said
    assert "env.deck" in rows(tmp_path / "run", "changes.jsonl")[0]["changed"]
    assert list(map(rl.load, (tmp_path / "run/before-change").iterdir())) == [before]
    with pytest.raises(rl.Refusal, match=r"(?s)master_seed: 0 -> 1.*allow_identity_drift=True"):
        learn(400, rg.STARTER_DECK, 0, seed=1)

    # What it wrote down of the env can be changed by commands, or is refused by them.
    match = "eval", "run", "noop", "--games=2", "--set=rollout.executor=inline", "--json"
    assert invoke(*match, "--set=rollout.max_decisions=9", "--set=env.deck=random")
    assert "does not read" in invoke(*match, "--set=env.reward.win=2", code=2)
    assert "no effect" in invoke("resume", "--run=run", "--set=env.reward.win=2", code=2)
    invoke(
        "resume",
        "--run=run",
        "--set=env.deck=random",
        "--allow-identity-drift",
        "--until-iterations=4",
    )
    dealt = {
        card
        for row in rows(tmp_path / "run", "episodes.jsonl")[-4:]
        for side in row["sides"]
        for *_, card in side["plays"]
    }
    assert len(dealt) > 9


@pytest.mark.slow
def test_one_with_a_warm_start_and_seed_bots_can_be_run_again(tmp_path):
    rl.save(smoke_state(1), tmp_path / "bot")
    bots = {"warm_start.bot": tmp_path / "bot", "ladder.seed_bots": [tmp_path / "bot"]}
    for steps in (0, 1):
        learner = rl.Learner(cheap_env, save_dir=tmp_path / "run", settings=SMALL | bots).learn(
            steps
        )
    assert learner.state.counters.iteration == 1


def late():
    return rg.MidGameStateMutator(
        (1000, 2000), (4000, 9000), (4824, 3052), decks=[rg.STARTER_DECK] * 2
    )


@pytest.mark.parametrize(
    "start",
    [
        lambda: rg.WeightedStateMutator(
            [(rg.DefaultStateMutator([rg.STARTER_DECK] * 2), 3), (late(), 1)]
        ),
        lambda: rg.ScriptedBoardStateMutator(
            [SpawnSpec(1, 0, 60_000, 330_000)], [rg.STARTER_DECK] * 2
        ),
    ],
)
def test_stock_mutators_and_numpy_weights_are_rebuilt(start, tmp_path):
    def build_env():
        reward = rg.CombinedReward([(rg.TowerHPReward(), np.float32(0.3))])
        return cheap_env(state_mutator=start(), reward=reward, decision_ms=5000)

    rl.Learner(build_env, save_dir=tmp_path, settings=SMALL).learn(0)
    ours, theirs = rl.Learner.load_env(tmp_path), build_env()
    for seed in range(8):
        assert not rl.diff(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0])


def test_the_critics_rate_moves_only_the_critic():
    after = rl.step(
        rl.with_value(smoke_state(0), "config.ppo.critic_learning_rate", 0), smoke_batch(0)
    )
    moved = {
        change.path for change in rl.diff(after.learner.weights, smoke_state(0).learner.weights)
    }
    assert set(after.learner.weights) - moved == {"critic_forecast", "critic_in", "critic_out"}


@pytest.mark.slow
def test_it_works_off_the_main_thread_and_twice_at_once(tmp_path):
    def learn(folder):
        return (
            rl.Learner(parts.stock_env, save_dir=tmp_path / folder, settings=SMALL).learn(300).state
        )

    with ThreadPoolExecutor(3) as threads:
        by_hand = threads.submit(lambda: advance(rl.init(smoke()), 3))
        one, other = threads.map(learn, "ab")
    assert one == other and by_hand.result() == smoke_state(3)


def test_trees_have_short_reprs_and_html_in_which_text_stays_text():
    state = rl.with_value(smoke_state(3), "ladder.champion", "<b>x")
    for value in (state, rl.plan(smoke_state(3)), smoke_batch(3), rl.diff(state, smoke_state(3))):
        assert 20 < len(repr(value)) < 700
        assert "<b>x" not in value._repr_html_()
    assert "&lt;b&gt;x" in state._repr_html_()
    with pytest.raises(rl.Refusal, match="did you mean 'epochs'"):
        rl.with_value(state, "config.ppo.epoch", 1)
    with pytest.raises(rl.Refusal, match="epochs cannot be 0"):
        rl.with_value(state, "config.ppo.epochs", 0)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_the_script_with_every_keyword_stops_on_ctrl_c_and_carries_on(tmp_path):
    run, lengths = tmp_path / "runs/every-keyword", [0]
    for _ in range(2):
        script = [sys.executable, ROOT / "examples/every_keyword.py"]
        with subprocess.Popen(
            script, cwd=tmp_path, start_new_session=True, stdout=subprocess.DEVNULL
        ) as process:
            try:
                wait_for(lambda: len(rows(run)) > lengths[-1])
            finally:
                os.killpg(process.pid, signal.SIGINT)
        assert process.returncode == 0
        lengths.append(rl.load(run).counters.iteration)
    assert [row["run/iteration"] for row in rows(run)] == list(range(1, lengths[-1] + 1))
    assert rl.Learner.load_env(tmp_path / "my-bot")


def test_free_memory_changes_no_setting_of_the_experiment(monkeypatch):
    def with_free(megabytes):
        free = SimpleNamespace(available=megabytes * 2**20)
        monkeypatch.setattr("psutil.virtual_memory", lambda: free)
        return rl.Learner(rg.make_env, n_envs=8).config.experiment

    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    assert with_free(100) == with_free(64_000)
