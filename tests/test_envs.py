"""Any env trains and resumes exactly, and one that could not is named at start-up."""

import numpy as np
import pytest
import royalegym as rg

import royalelearn as rl
from royalelearn.config import Code
from royalelearn.rollout.env import building
from royalelearn.run.resume import Consent
from tests import parts
from tests.support import Notes, advance, play, run_new, run_on, smoke, smoke_state

DECK = ["Knight", "Archer", "Skeletons", "GoldenKnight", "Fireball", "Zap", "Cannon", "Musketeer"]
SWARM = [
    "SkeletonArmy",
    "GoblinGang",
    "MinionHorde",
    "Bats",
    "Graveyard",
    "Witch",
    "Tombstone",
    "Clone",
]
FORMS = {"deck": DECK, "evolved": ["Skeletons"], "heroes": ["Musketeer"]}
EVERY_OPTION = dict.fromkeys(
    [
        "card_identity",
        "evolutions",
        "evolution_progress",
        "heroes",
        "spell_identity",
        "effect_identity",
        "unit_status",
        "card_status",
        "unit_actions",
        "unit_identity",
        "button_index",
        "enemy_queue",
    ],
    True,
) | {"spell_aim_after_ticks": 5, "reveal": {"enemy_hand": True, "enemy_spell_aim": True}}
SMALL_RESIDUAL = {"kind": "residual", "trunk_channels": 4, "trunk_blocks": 1}


def named(name, **args):
    return {"name": name, "args": args}


def mine(name):
    return named(f"tests.parts:{name}")


CASES = {
    "two decks": {"env.deck": [DECK, SWARM]},
    "random decks": {"env.deck": "random"},
    "evolutions, heroes and buttons": {"env": FORMS},
    "command delay": {
        "env": FORMS
        | {"command_delay_ticks": 20, "obs_builder": named("SpatialObsBuilder", card_status=True)}
    },
    "decision rate": {"env.decision_ms": 2000},
    "half tiles": {"env.action_parser": named("HalfTileActionParser")},
    "flat parser": {"env.action_parser": mine("TwoSpots")},
    "every spatial option": {
        "env": FORMS | {"obs_builder": named("SpatialObsBuilder", **EVERY_OPTION)}
    },
    "entity list": {"env.obs_builder": named("EntityListObsBuilder"), "obs.frame_stack": 2},
    "user builder": {"env.obs_builder": mine("TickObs")},
    "user reward, end and start": {
        "env": {
            "reward_fn": named(
                "CombinedReward", terms=[[mine("StreakReward"), 1], [named("ShapedReward"), 1]]
            ),
            "termination_cond": mine("TwentySeconds"),
            "state_mutator": mine("RichStart"),
        }
    },
    "truncation": {"env.truncation_cond": named("StepLimitCondition", max_steps=30)},
    "user opponent": {
        "ladder.scripted_opponents": ["tests.parts:Counting"],
        "ladder.mix.scripted": 5,
    },
    "every script": {
        "ladder.scripted_opponents": [
            "noop",
            "random",
            "first-affordable",
            "defend",
            "push",
            "patient",
        ],
        "ladder.mix.scripted": 99,
        "rollout.battles": 16,
    },
    "factory": {"env.factory": "tests.parts:stock_env"},
    "residual": {"net": SMALL_RESIDUAL, "env": FORMS, "obs.frame_stack": 2},
    "residual apart, on half tiles": {
        "net": SMALL_RESIDUAL | {"separate_trunks": True},
        "env": {
            "obs_builder": named("SpatialObsBuilder"),
            "action_parser": named("HalfTileActionParser"),
        },
    },
    "residual on a flat parser": {
        "net": SMALL_RESIDUAL,
        "env": {"obs_builder": mine("TickObs"), "action_parser": mine("TwoSpots")},
    },
    "user network": {"net.kind": "tests.parts:Linear"},
    **{
        name: {"ppo.forced_rows": name, "obs.frame_stack": 2}
        for name in ("all", "critic_only", "critic_only_choice_mean")
    },
}
QUICK = (
    "evolutions, heroes and buttons",
    "flat parser",
    "every spatial option",
    "user opponent",
    "residual",
)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES],
)
def test_it_trains_and_resumes_exactly_and_its_bot_plays(tmp_path, name):
    first = rl.init(smoke(CASES[name]))
    straight = advance(first, 3)
    assert rl.diff(straight.learner.weights, first.learner.weights)
    assert straight.report.metrics["ppo/first_ratio_error@row"] < 1e-5
    assert straight.report.metrics["env/illegal_actions"] == 0
    run_new(tmp_path, 1, CASES[name])
    assert not rl.diff(run_on(tmp_path, 3, consent=Consent(imports=["tests.parts"])), straight)
    bot = rl.load_bot(tmp_path, imports=["tests.parts"])
    env, rng = bot.make_env(), np.random.default_rng(0)
    obs, _ = env.reset(seed=0)
    for _ in range(15):
        actions = {seat: bot.act(each, each["action_mask"], rng) for seat, each in obs.items()}
        assert all(obs[seat]["action_mask"][action] for seat, action in actions.items())
        obs, *_ = env.step(actions)


@pytest.mark.slow
def test_a_closure_trains_on_workers_and_resumes_only_when_it_is_passed_again(tmp_path):
    bonus = 0.25

    class Local(rg.RewardFunction):
        def get_reward(self, team, prev, state, results):
            return bonus * len(results)

    def build():
        return rg.make_env(reward=Local())

    config = smoke(build_env=build)
    straight = advance(rl.init(config), 2, config)
    run_new(tmp_path, 1, {"rollout.executor": "process"}, build_env=build)
    for attempt in (
        lambda: run_on(tmp_path, 2),
        lambda: play(rl.load(tmp_path)),
        rl.load_bot(tmp_path).make_env,
    ):
        with pytest.raises(rl.Refusal, match="Local came from Python code"):
            attempt()
    assert run_on(tmp_path, 2, code=Code(build_env=build)) == straight
    bonus = 0.5
    with pytest.raises(rl.Refusal, match="the reward pays otherwise"):
        run_on(tmp_path, 3, code=Code(build_env=build))


@pytest.mark.parametrize(
    ("changes", "culprit"),
    [
        ({"env.reward_fn": mine("ForgetfulReward")}, "ForgetfulReward carries state"),
        ({"env": {"state_mutator": mine("DiceStart")}}, "DiceStart carries state"),
        ({"env.obs_builder": mine("NoisyObs")}, "NoisyObs carries state"),
        (
            {"ladder.scripted_opponents": ["tests.parts:Dicey"]},
            "Dicey played one battle in two ways",
        ),
        ({"env.factory": "tests.parts:no_env"}, "must return a ClashParallelEnv"),
        ({"env.obs_builder": named("SpacialObsBuilder")}, "did you mean 'SpatialObsBuilder'"),
        ({"net.kind": "tests.parts:ColumnOfValues"}, r"values are \[3, 1\], and should be \[3\]"),
        ({"parts.update": "tests.parts:countin_update"}, "did you mean 'counting_update'"),
    ],
)
def test_what_would_break_a_run_is_named_at_start_up(changes, culprit):
    with pytest.raises(rl.Refusal, match=culprit):
        rl.init(smoke(changes))


def test_the_mock_engine_is_pointed_out():
    """The mock needs card tables that the engine's wheel lacks, so only its name is here."""
    namesake = type(rg.MockEngine.__name__, (rg.RustEngine,), {})
    with pytest.warns(UserWarning, match="MockEngine, which is not the game"):
        rl.init(smoke(build_env=lambda: rg.make_env(engine=namesake())))


def test_workers_that_would_idle_are_pointed_out(tmp_path):
    notes = Notes()
    run_new(tmp_path, 0, {"rollout": {"executor": "process", "workers": 5}}, notes)
    assert "3 workers would have no table" in notes


def test_a_forced_decision_builds_no_observation(monkeypatch):
    state, built = smoke_state(0), []
    state = rl.with_value(
        rl.with_value(state, "config.ladder.evaluation_share", 0),
        "config.ladder.mix",
        {"pool": 0, "scripted": 0},
    )
    play(state)
    build = building.UnitObsBuilder.view
    monkeypatch.setattr(
        building.UnitObsBuilder, "view", lambda *args: built.append(1) or build(*args)
    )
    batch = play(state)
    bootstraps = 2 * len(batch.episodes)
    assert len(built) - bootstraps == len(batch.rows) < 2 * sum(e.steps for e in batch.episodes)


def test_a_warm_start_begins_as_its_bot_and_can_hold_its_actor_still(tmp_path):
    rl.save(smoke_state(5), tmp_path)
    settings = {
        "master_seed": 9,
        "warm_start": {"bot": {"path": str(tmp_path)}, "frozen_iterations": 1},
    }
    first = rl.init(smoke(settings))
    assert first.config.warm_start.bot.digest == rl.digest(smoke_state(5))
    moved = {
        change.path
        for change in rl.diff(smoke_state(5).learner.weights, advance(first).learner.weights)
    }
    assert moved == {"critic_forecast", "critic_in", "critic_out"}
    loose, held = (
        advance(rl.with_value(first, "config.warm_start.kl_weight", w), 8) for w in (1e-9, 100)
    )
    assert (
        held.report.metrics["ppo/teacher_kl@choice"]
        < loose.report.metrics["ppo/teacher_kl@choice"] / 2
    )
    with pytest.raises(rl.Refusal, match="does not fit this run's network"):
        rl.init(smoke(settings | {"net.hidden": 4}))


def test_weights_that_a_users_network_freezes_stay_as_they_are():
    first = rl.init(smoke({"net.kind": "tests.parts:PartlyFrozen"}))
    moved = {
        change.path for change in rl.diff(first.learner.weights, advance(first).learner.weights)
    }
    assert set(first.learner.weights) - moved == {"options.bias", "options.weight"}


@pytest.mark.parametrize(
    ("env", "buttons"),
    [
        ({}, 0),
        ({"deck": DECK}, 3),
        ({"deck": "random"}, 3),
        ({"deck": DECK, "action_parser": "HalfTileActionParser"}, 3),
        ({"deck": DECK, "action_parser": named("TileActionParser", ability_buttons=False)}, 0),
        (
            {"state_mutator": named("DeckCurriculumStateMutator", deck=DECK, p=0.02, pool=[SWARM])},
            3,
        ),
    ],
)
def test_there_are_buttons_whenever_a_champion_can_be_dealt(env, buttons):
    config = smoke({"env": env}).experiment.env
    assert (
        building.make_env(config, engine=building.spare_engine()).action_parser.n_buttons == buttons
    )


def test_a_run_gains_buttons_with_a_champion_and_a_bot_without_any_can_start_or_seed_it(run):
    state = run_on(run, 14, {"env.deck": DECK}, consent=Consent(drift=True))
    assert state.layout.actions.buttons == 3 and not state.report.alarms
    bot = {"path": str(next((run / "before-change").iterdir()))}
    warm = {"warm_start": {"bot": bot, "kl_weight": 1}, "ladder.seed_bots": [bot], "env.deck": DECK}
    assert advance(rl.init(smoke(warm)), 3).report.metrics["ppo/teacher_kl@choice"] > 0


def test_a_users_matchmaker_rater_update_store_and_sink_plug_in(tmp_path):
    class Both:
        def __init__(self):
            self.names, self.rows = [], []

        def put(self, run, name, contents, keep):
            self.names.append(name)
            return 0

        def write(self, row, batch):
            self.rows.append(row)

        def close(self):
            self.rows.append(None)

    chosen = {
        "matchmaker": parts.always_push,
        "rater": parts.flat_ratings,
        "update": parts.counting_update,
    }
    both = Both()
    state = run_new(
        tmp_path,
        3,
        {"parts": {k: f"tests.parts:{f.__name__}" for k, f in chosen.items()}},
        store=both,
        sinks=[both],
    )
    assert {name for name, _ in state.ladder.recent} == {"scripted:push"}
    assert set(state.ladder.ratings.elo) == {1234}
    assert [row and row["mine/calls"] for row in both.rows] == [1, 2, 3, None]
    assert both.names == ["000000000000", "000000000720"]
