from collections import Counter
from itertools import product

import numpy as np
import pytest
import royalegym as rg
from msgspec.structs import replace

import royalelearn as rl
from properties.test_waiting import wait_of
from royalelearn import packed
from royalelearn.batch import Battle
from royalelearn.layout import MASK
from royalelearn.rollout.bot import Bot
from royalelearn.rollout.game import Seat
from royalelearn.storage import bots
from royalelearn.tools import entrants, matches
from tests.support import advance, play, smoke, smoke_batch, smoke_state
from tests.test_envs import CASES


def singles(batch, layout):
    obs = packed.unpack(batch.rows.obs, layout)
    return [{key: value[at] for key, value in obs.items()} for at in range(len(batch.rows))]


def test_an_exported_bot_plays_with_the_trainers_own_probabilities(invoke, run):
    invoke("export", "--run", run, "--out", "bot")
    state = smoke_state(12)
    bot, batch = rl.load_bot("bot"), play(rl.with_value(state, "learner.weights", state.average))
    rows = batch.rows
    found = np.array([bot.probabilities(obs) for obs in singles(batch, state.layout)], float)
    # A bot is asked at every decision, so its chance of playing is spread over a long wait.
    trained, waits = np.exp(rows.log_prob, dtype=float), rows.action == 0
    lengths = np.array([wait_of(1 - chance, 4) for chance in trained[waits]])
    assert found[waits, 0] == pytest.approx(1 - (1 - trained[waits]) / lengths, abs=1e-5)
    shares = found[~waits, rows.action[~waits]] / trained[~waits]
    assert set(shares.round(3)) <= {1, 0.5, 0.25} and len(shares) > 5 and lengths.max() == 4
    assert "Open it with load_bot" in invoke("resume", "--checkpoint", "bot", code=2)


def test_an_exported_bot_looks_ahead_and_eval_says_which_players_did(invoke, run):
    invoke("export", "--run", run, "--out", "bot")
    short = "--games=2", "--set=rollout.max_decisions=30", "--set=rollout.executor=inline"
    assert "Looked ahead: bot." in invoke("eval", "bot", f"{run}:v0", *short)
    assert "Looked ahead: bot." in invoke("eval", "bot", "noop", "push", *short)
    assert "Looked ahead" not in invoke("eval", "bot", "noop", "--no-lookahead", *short)
    assert "cannot look ahead" in invoke("eval", f"{run}:v0", "noop", "--lookahead", code=2)


def test_a_bot_works_in_royalegyms_tools(pristine_run):
    bot = rl.load_bot(pristine_run)
    assert rg.evaluate(bot, rg.NoopOpponent(), bot.make_env, games=2).score_rate == 1
    assert rg.play_battle(bot.make_env(), "noop", lambda obs: bot(obs)).winner == rg.Winner.RED
    with pytest.raises(rl.Refusal, match=r"(?s)'units' is absent.*bot\.make_env"):
        rg.play_battle(rg.make_env(), bot)


def test_a_bot_plays_as_often_as_in_training_and_mostly_its_likeliest_card():
    state = rl.with_value(
        smoke_state(0), "learner.weights.plan_worth", np.full((8, 1), 0.2, np.float32)
    )
    saved, rng = bots.bot_of(state), np.random.default_rng(0)
    obs = max(singles(smoke_batch(0), state.layout), key=lambda obs: obs["vector"][0])
    chances = Bot(saved).probabilities(obs)
    cards = chances[1:].reshape(4, -1).sum(1, dtype=float)
    for bot, power in ((Bot(saved), 10), (Bot(saved, temperature=1), 1)):
        options = [-(-bot.act(obs, obs[MASK], rng) // 576) for _ in range(1500)]
        expected = [chances[0], *cards.sum() * cards**power / (cards**power).sum()]
        assert np.bincount(options, minlength=5) / 1500 == pytest.approx(expected, abs=0.04)
    assert max(cards**10 / (cards**10).sum()) * cards.sum() > cards.max() + 0.1
    with pytest.raises(rl.Refusal, match="temperature"):
        Bot(saved, temperature=float("nan"))


def test_a_greedy_bot_plays_as_often_as_a_sampling_one_and_always_its_likeliest_card_and_tile():
    saved, plays = bots.bot_of(smoke_state(0)), {True: [], False: []}
    for greedy, seed in product(plays, range(3)):
        bot, rng = Bot(saved, greedy), None if greedy else np.random.default_rng(seed)
        env = bot.make_env()
        obs = env.reset(seed=seed)[0]["blue"]
        for _ in range(200):
            if env.agents and (action := bot.act(obs, obs[MASK], rng)):
                plays[greedy].append((obs, action))
            obs = env.step({"blue": action})[0]["blue"] if env.agents else obs
    assert len(plays[True]) == pytest.approx(len(plays[False]), rel=0.2) and len(plays[True]) > 20
    bot = Bot(saved, greedy=True)
    for obs, action in plays[True]:
        planes = bot.probabilities(obs)[1:].reshape(4, -1)
        slot = planes.sum(1).argmax()
        assert action == bot(obs) == 1 + slot * 576 + planes[slot].argmax()


def test_in_a_match_a_bot_stacks_the_frames_that_it_learned_with_whatever_its_opponent_did(
    tmp_path,
):
    for name in ("fold", "all"):
        state = rl.init(smoke({"obs.frame_stack": 2, "ppo.forced_rows": name}))
        rl.save(state, tmp_path / name)
    players, seen = (str(tmp_path / "fold"), str(tmp_path / "all")), Counter()
    match = matches.arrange(
        list(map(entrants.entrant, players)),
        {"rollout.executor": "inline", "rollout.max_decisions": 60},
    )
    with pytest.MonkeyPatch.context() as patch:
        see = Seat.see
        patch.setattr(Seat, "see", lambda seat, obs: seen.update([seat.index]) or see(seat, obs))
        (episode,) = matches.play(
            match, [Battle(ordinal=0, seed=0, players=players, purpose="eval")]
        )
    assert seen[0] == episode.sides[0].choices < episode.steps == seen[1]


def test_the_default_observation_can_be_snapshotted():
    env = Bot(bots.bot_of(smoke_state(0))).make_env()
    env.reset(seed=0)
    for _ in range(20):
        obs, *_ = env.step({})
    assert not rl.diff(env.reset(options={"snapshot": env.snapshot()})[0], obs)


def test_a_bot_that_stacks_frames_plays_as_in_training_and_notices_a_new_battle():
    state = rl.init(smoke({"obs.frame_stack": 3, "ladder.mix": {"pool": 0, "scripted": 0}}))
    batch, bot = play(state), Bot(bots.bot_of(state))
    seen, choose = [], bot._policy.choose

    def watched(frames, *others):
        seen.append(bot._policy.probabilities(frames)[0])
        return choose(frames, *others)

    bot._policy.choose = watched
    for obs in singles(batch, state.layout):  # one seat after another, with nothing between
        bot(obs)
    assert np.log(np.array(seen)[np.arange(len(seen)), batch.rows.action]) == pytest.approx(
        batch.rows.log_prob, abs=1e-5
    )


def test_a_bot_keeps_its_own_numbering_of_cards_or_refuses():
    saved = bots.bot_of(smoke_state(0))
    turned = rl.with_value(saved, "layout.cards", saved.layout.cards[::-1])
    hands = [Bot(each).make_env().reset(seed=0)[0]["blue"]["hand"] for each in (saved, turned)]
    assert [saved.layout.cards[n - 1] for n in hands[0]] == [
        turned.layout.cards[n - 1] for n in hands[1]
    ]
    with pytest.raises(rl.Refusal, match="numbers its cards otherwise"):
        Bot(
            replace(
                turned, env=rl.with_value(saved.env, "obs_builder", {"name": "SpatialObsBuilder"})
            )
        ).make_env()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "random decks",
        "evolutions, heroes and buttons",
        "every spatial option",
        "entity list",
        "residual",
        "flat parser",
        "user builder",
        "user network",
    ],
)
def test_an_onnx_model_agrees_under_onnxruntime(tmp_path, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    state = advance(rl.init(smoke(CASES[name] | {"ppo.learning_rate": 0.02})), 2)
    bots.export(bots.bot_of(state), tmp_path, onnx=True)
    bot, session = (
        rl.load_bot(tmp_path, imports=["tests.parts"]),
        onnxruntime.InferenceSession(tmp_path / "bot.onnx"),
    )
    depth, needed = state.config.obs.frame_stack, [each.name for each in session.get_inputs()]
    for obs in singles(play(state), state.layout)[::3]:
        inputs = {key: np.stack([obs[key]] * (1 if key == MASK else depth)) for key in needed}
        assert np.allclose(
            session.run(None, inputs)[0][0], bot.probabilities(obs), atol=1e-5, rtol=1e-3
        )
