"""Decks belong to players, in runs and in matches, and any two bots can meet."""

import json
from collections import Counter
from functools import cache

import pytest
import royalegym
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from properties.strategies import seeds
from properties.test_league import history
from royalelearn.batch import Battle
from royalelearn.config.experiment import MixConfig
from royalelearn.kernels import matchups
from royalelearn.kernels.rng import stream
from royalelearn.rollout.env.cards import read_deck
from royalelearn.state import Matchups
from tests.support import ROOT, advance, on_the_engine, play, rows, run_new, run_on, smoke

FIELDS = json.loads((ROOT / "royalelearn/config/decks.json").read_text(encoding="utf-8"))
DECKS = {
    name: sorted(cards) for field in ("field", "modern") for name, cards in FIELDS[field].items()
}
HOG = {"env.deck": "hog-cycle", "env.opponent_decks": "golem,evo-bait,x-bow"}
SHORT = {"rollout.executor": "inline", "rollout.max_decisions": 50}
BOTS = {
    "hog": HOG,
    "stock": {"env.deck": "x-bow", "env.obs_builder": "SpatialObsBuilder", "obs.frame_stack": 2},
    "half tiles": {"env.deck": "evo-bait", "env.action_parser": "HalfTileActionParser"},
    "any deck": {"env.deck": "field", "env.opponent_decks": "field"},
}


@cache
def bot(name):
    return rl.init(smoke(BOTS[name]))


def held(episode):
    """By what the engine says, and not by what the plan asked for."""
    return [next(n for n in DECKS if DECKS[n] == sorted(side.deck)) for side in episode.sides]


def test_decks_follow_players_through_seats_gates_and_resumes(tmp_path):
    """The live policy holds the user's deck in either seat, and its opponent one of the others.
    Over a gate's pair each player holds each side of one matchup. A resume changes none of it."""
    run_new(tmp_path, 3, HOG)
    assert run_on(tmp_path, 7) == advance(bot("hog"), 7)
    seats, gates = set(), []
    for row in rows(tmp_path, "episodes.jsonl"):
        names = [
            next(n for n in DECKS if DECKS[n] == sorted(side["deck"])) for side in row["sides"]
        ]
        players, own = row["battle"]["players"], names.index("hog-cycle")
        assert names[1 - own] in ("golem", "evo-bait", "x-bow")
        if "live" in players:
            assert players[own] == "live"
            seats.add((own, players[1 - own] == "live"))
        else:
            gates.append((players, names))
    assert len(seats) == 4 and gates
    for (players, names), (swapped, again) in zip(gates[::2], gates[1::2], strict=True):
        assert (swapped, again) == (players[::-1], names)


def test_the_opponents_decks_are_learned_too():
    """Both seats of a self-play battle give rows, whichever deck they hold."""
    batch = play(rl.with_value(bot("hog"), "config.ladder.mix", MixConfig(pool=0, scripted=0)))
    episodes = {episode.battle.ordinal: episode for episode in batch.episodes}
    learned = {
        held(episodes[at])[seat]
        for at, seat in zip(batch.rows.battle, batch.rows.seat, strict=True)
    }
    assert "hog-cycle" in learned and len(learned) > 1


@given(st.sampled_from(["golem", "evo-bait", "x-bow"]), seeds)
@on_the_engine(3)
def test_a_deck_that_wins_comes_up_more_often_in_training_and_not_in_gates(winner, seed):
    """After losses to one deck and wins against the others, that one is dealt most. Gates keep to
    the decks' own weights."""
    state, played = bot("hog"), play(bot("hog")).episodes[0]

    def dealt(state, purpose):
        battles = [
            Battle(ordinal=0, seed=seed + at, players=("live", "x"), purpose=purpose)
            for at in range(300)
        ]
        return matchups.deal(state, battles)

    def result(battle):
        lost = battle.decks[1].name == winner
        sides = [replace(played.sides[0], score=float(score)) for score in (not lost, lost)]
        return replace(played, battle=battle, sides=tuple(sides))

    after = matchups.step(Matchups(), list(map(result, dealt(state, "train"))), state.config.env)
    training, gates = (
        Counter(battle.decks[1].name for battle in dealt(replace(state, matchups=after), purpose))
        for purpose in ("train", "probe")
    )
    assert training[winner] > 230 and len(training) == 3
    assert all(60 < count < 140 for count in gates.values())


def test_a_decks_weight_is_how_often_it_comes_up():
    """Until there are results, decks are dealt in proportion to their weights."""
    state = rl.amend(bot("hog"), {"env.opponent_decks": "golem:3,x-bow"})
    assert matchups.weights(state.matchups, state.config) == pytest.approx([0.75, 0.25])


def test_rating_games_keep_to_a_third_of_evaluation_and_enter_the_results():
    """Between gates, rated players meet on fresh seeds, and every such pair is counted once."""
    state = rl.with_value(bot("hog"), "config.ladder.candidate_every_env_steps", 100)
    rated = decided = 0
    for before, episodes, after in history(state, 0, 40):
        rated += sum(episode.battle.purpose == "rating" for episode in episodes)
        if after.ladder.decision is not before.ladder.decision:
            decided += 2 * len(after.ladder.decision.pairs)
        assert 2 * after.ladder.results.counts.sum() == rated + decided
    assert (
        after.counters.evaluation_battles / 4 < rated <= after.counters.evaluation_battles / 3 + 2
    )


@pytest.mark.parametrize("names", [("hog", "stock"), ("half tiles", "any deck")])
def test_a_match_gives_the_same_games_whichever_player_is_named_first(names):
    """Only the point of view changes."""
    one, other = (
        rl.evaluate(*map(bot, order), 4, settings=SHORT) for order in (names, names[::-1])
    )
    assert [game.episode for game in one.games] == [game.episode for game in other.games]
    assert [game.seat for game in one.games] == [1 - game.seat for game in other.games]
    assert one.score == 1 - other.score
    for game in one.games:
        assert held(game.episode)[game.seat] == game.deck == BOTS[names[0]]["env.deck"]


@pytest.mark.parametrize(
    ("name", "rival"), [("stock", "hog"), ("hog", "stock"), ("half tiles", "hog")]
)
def test_a_bot_acts_in_a_mixed_match_exactly_as_on_its_own_env(name, rival):
    """Given the same deal and the same taps of its opponent, it takes the same actions."""
    player, other = rl.load_bot(bot(name), temperature=1), rl.load_bot(bot(rival))
    for game in rl.evaluate(player, other, 2, settings=SHORT | {"rollout.max_decisions": 90}).games:
        log = dict(game.episode.sides[game.seat].plays[:, :2].tolist())
        assert len(log) > 2
        assert own_actions(player, other, game) == [log.get(at, 0) for at in range(90)]


def own_actions(player, other, game):
    """What the bot does on its own env, as its opponent taps what it tapped in the game."""
    env, theirs, battle = player.make_env(), other.make_env().action_parser, game.episode.battle
    decks = [read_deck(deck.cards, env.engine.cards()) for deck in battle.decks]
    setup = royalegym.MatchSetup(
        decks=[[card.card_id for card, _ in deck] for deck in decks],
        forms=[[form for _, form in deck] for deck in decks],
    )
    obs, _ = env.reset(seed=battle.seed, options={"setup": setup})
    parsers = {game.seat: env.action_parser.parse, 1 - game.seat: theirs.parse}
    env.action_parser.parse = lambda action, state, team: parsers[team](action, state, team)
    own, opponent = env.agents[game.seat], env.agents[1 - game.seat]
    taps = dict(game.episode.sides[1 - game.seat].plays[:, :2].tolist())
    rng, actions = stream(battle.seed, "actions", game.seat), []
    for decision in range(game.episode.steps):
        actions.append(player.act(obs[own], obs[own]["action_mask"], rng))
        obs, *_ = env.step({own: actions[-1], opponent: taps.get(decision, 0)})
    return actions


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stock", ["x-bow"] * 3),
        ("hog", ["golem", "evo-bait", "x-bow"]),
        ("any deck", ["hog-cycle", "log-bait", "golem"]),
    ],
)
def test_a_script_takes_the_field_in_turn_or_the_deck_of_a_bot_that_knows_no_other(name, expected):
    """The field is the one that the bot trained against."""
    result = rl.evaluate(bot(name), "noop", 6, settings=SHORT | {"rollout.max_decisions": 1})
    found = [held(game.episode)[1 - game.seat] for game in result.games]
    assert set(found) >= set(expected) and (name == "any deck" or set(found) == set(expected))


def test_told_to_hold_the_same_a_script_mirrors_each_deck():
    """Every game is then a mirror match."""
    short = SHORT | {"rollout.max_decisions": 1}
    games = rl.evaluate(bot("any deck"), "noop", 6, against="same", settings=short).games
    assert {tuple(held(game.episode)) for game in games} == {
        (name, name) for name in ("starter", "hog-cycle", "log-bait")
    }


def test_a_seed_bot_keeps_its_deck_and_its_observation(tmp_path):
    """It does so in training battles and in gates, where its opponent holds the user's deck."""
    rl.save(bot("stock"), tmp_path)
    seeded = {"ladder.seed_bots": [tmp_path], "ladder.mix": {"mirror": 0, "scripted": 0}}
    state, met = rl.init(smoke(HOG | seeded)), set()
    for _ in range(7):
        batch = play(state)
        for episode in (each for each in batch.episodes if "seed:0" in each.battle.players):
            seat = episode.battle.players.index("seed:0")
            assert (held(episode)[seat], held(episode)[1 - seat]) == ("x-bow", "hog-cycle")
            met.add(episode.battle.purpose)
        state = rl.step(state, batch)
    assert met >= {"train", "gate"}
