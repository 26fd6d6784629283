"""A batch depends on its plan and on today's code, and a resume notices when that has changed."""

import importlib
import sys
import threading

import pytest
import royalegym as rg

import royalelearn as rl
from royalelearn.config import Code
from royalelearn.rollout.observation import UnitObsBuilder
from royalelearn.run.resume import Consent
from tests.support import play, run_new, run_on, smoke

ON_A_WORKER = {"rollout.executor": "process", "rollout.workers": 1, "rollout.battles": 2}
CONSENT = Consent(imports=["mine"], dirty=True)

MODULE = """
import pathlib, threading
import numpy, royalegym
from royalelearn.rollout.observation import UnitObsBuilder

COST, LOCK = {cost}, {lock}

class Mine(royalegym.RewardFunction):
    def get_reward(self, team, prev, state, results):
        assert LOCK is not False
        if state.game_over and state.winner == royalegym.Winner.DRAW:
            return {draw}
        return COST

class Rival:
    def act(self, obs, mask, rng):
        return int(numpy.flatnonzero(mask)[{pick}])

def build_env():
    return royalegym.make_env(reward=Mine(), obs_builder=UnitObsBuilder())
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Write the module `mine`, and import or reload it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def edit(comment="", **values):
        usual = {"cost": 1, "lock": None, "draw": 0, "pick": 0}
        (tmp_path / "mine.py").write_text(comment + MODULE.format(**usual | values))
        importlib.invalidate_caches()
        return (
            importlib.reload(sys.modules["mine"]) if "mine" in sys.modules else __import__("mine")
        )

    yield edit
    sys.modules.pop("mine", None)


def on_warm_workers(changes, **code):
    config = smoke(ON_A_WORKER | changes, **code)
    return play(rl.init(config), config).episodes


@pytest.mark.parametrize("lock", [None, "threading.Lock()"], ids=["by value", "by import"])
def test_warm_workers_play_the_reward_and_opponent_of_the_latest_reload(edit, lock):
    changes = {
        "env.reward_fn": "mine:Mine",
        "ladder": {"scripted_opponents": ["mine:Rival"], "evaluation_share": 0},
        "ladder.mix": {"mirror": 0, "pool": 0},
    }
    for cost, pick in ((1, 0), (2, -1), (3, 0)):
        edit(cost=cost, pick=pick, lock=lock)
        rival = on_warm_workers(changes)[0].sides[1]
        assert (rival.reward, len(rival.plays) > 0) == (60 * cost, pick == -1)


def test_warm_workers_see_a_variable_that_was_set_since_and_no_edit_that_was_not_loaded(edit):
    module = edit()
    for module.COST in (1, 100):
        (episode, _) = on_warm_workers({}, build_env=module.build_env)
        assert episode.sides[0].reward == 60 * module.COST
        with open(module.__file__, "a") as file:  # noqa: PTH123
            file.write("half an edit(")


def test_a_resume_notices_an_edit_that_no_battle_has_met_but_not_a_comment(edit, tmp_path):
    edit()
    run_new(tmp_path / "run", 1, {"env.reward_fn": "mine:Mine"})
    edit(comment="# a note\n\n")
    run_on(tmp_path / "run", 2, consent=CONSENT)
    edit(draw=-1)
    with pytest.raises(rl.Refusal, match=r"env\.reward_fn\.get_reward code .* has changed"):
        run_on(tmp_path / "run", 3, consent=CONSENT)


def test_a_resume_notices_a_reward_that_pays_a_logged_battle_otherwise(tmp_path):
    prices = tmp_path / "prices"

    class ByOpening(rg.RewardFunction):
        def reset(self, state):
            self.pay = float(str(state.players[0].hand) in prices.read_text())

        def get_reward(self, team, prev, state, results):
            return self.pay

    def build_env():
        return rg.make_env(reward=ByOpening(), obs_builder=UnitObsBuilder())

    prices.write_text("")
    run_new(tmp_path / "run", 1, build_env=build_env)
    env, state = build_env(), rl.init(smoke(build_env=build_env))
    for battle in (each for table in rl.plan(state).tables for each in table):
        env.reset(seed=battle.seed)
        prices.write_text(prices.read_text() + str(env.battle_state.players[0].hand))
    with pytest.raises(rl.Refusal, match="battles that this run has played"):
        run_on(tmp_path / "run", 2, code=Code(build_env=build_env))


def test_no_text_that_a_reward_holds_is_stored():
    secret = "hunter2"

    class Chatty(rg.RewardFunction):
        def get_reward(self, team, prev, state, results):
            return len(secret)

    state = rl.init(smoke(build_env=lambda: rg.make_env(reward=Chatty())))
    assert "reward_fn.get_reward.secret" in state.layout.components
    assert secret not in str(dict(state.layout.components))


def test_an_env_that_cannot_travel_is_refused_before_a_folder_is_made(tmp_path):
    lock = threading.Lock()
    learner = rl.Learner(lambda: lock and rg.make_env(), save_dir=tmp_path / "run")
    with pytest.raises(rl.Refusal, match=r"lock.*settings=\{'rollout.executor': 'inline'\}"):
        learner.learn(1)
    assert not (tmp_path / "run").exists()


def test_envs_that_share_a_part_are_refused():
    builder = UnitObsBuilder()
    with pytest.raises(rl.Refusal, match="share one obs_builder"):
        rl.init(smoke(build_env=lambda: rg.make_env(obs_builder=builder)))
