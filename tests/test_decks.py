"""Decks as people type them, and the commands that show them."""

import json
import re
from importlib.resources import files

import pytest
import royalegym

import royalelearn as rl
from royalelearn.config import decks
from royalelearn.rollout.env import cards, dealing
from tests.support import advance, play, rows, smoke

CARDS = royalegym.RustEngine().cards()
HOG = "Hog Rider, Musketeer, Ice Golem, Ice Spirit, Skeletons, Cannon, Fireball, The Log"
IDS = "26000021;26000014;26000038;26000030;26000010;27000000;28000000;28000011"
SHORT = "--set=rollout.executor=inline", "--set=rollout.max_decisions=40"


def settled(changes):
    return dealing.spelled(rl.config.override(rl.config.Config(), changes).experiment.env, CARDS)


def dealt(env):
    return [deck.name for deck in dealing.decks_dealt(dealing.dealer(env, CARDS), CARDS)]


@pytest.mark.parametrize("name", decks.shipped())
def test_a_shipped_deck_is_legal_and_under_the_games_names(name):
    deck = decks.shipped()[name].cards
    read = cards.read_deck(deck, CARDS)
    assert tuple(map(cards.written, read)) == deck and len(deck) == 8
    assert sum(form == cards.EVOLVED for _, form in read) <= 2
    assert sum(bool(card.champion) or form == cards.HERO for card, form in read) <= 2
    assert dealt(settled({"env.deck": name})) == [name]


@pytest.mark.parametrize(
    "typed",
    [
        *("hog-cycle", "Hog Cycle", "hog_cycle", HOG, HOG.lower() + ",", HOG.split(", ")),
        f"https://link.clashroyale.com/deck/en?deck={IDS}",
        f"https://link.clashroyale.com/en/?clashroyale://copyDeck?deck={IDS}&l=Royals&tt=159000000",
        f"https://link.clashroyale.com/deck/en?deck={IDS.replace(';', '%3B')}",
    ],
)
def test_a_deck_is_taken_as_players_write_it(typed):
    assert dealt(settled({"env.deck": typed})) == ["hog-cycle"]
    assert [d.name for d in settled({"env.opponent_decks": typed}).opponent_decks] == ["hog-cycle"]


@pytest.mark.parametrize("typed", ["Evo Skeletons", "evolved skeletons", "Skeletons (Evo)"])
def test_a_form_goes_with_its_card_and_its_deck(typed):
    env = settled({"env.deck": [HOG.replace("Skeletons", typed), HOG]})
    assert dealing.dealer(env, CARDS).forms == [[0, 0, 0, 0, 1, 0, 0, 0], [0] * 8]


def test_the_ids_of_a_link_are_those_that_royaleviser_has_from_the_game():
    pytest.importorskip("royaleviser")
    theirs = json.loads(files("royaleviser").joinpath("cards.json").read_text("utf-8"))
    for card in CARDS:
        assert decks.one(f"?deck={theirs[card.name][0]}") == [card.name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("meta.txt", f"\ufeff# mine\r\ngolem: 3\r\n\r\nfast: {HOG}\r\n"),
        ("meta.json", json.dumps({"golem": 3, "fast": HOG.split(", ")})),
        ("meta.json", json.dumps(["golem:3", {"name": "fast", "cards": f"?deck={IDS}"}])),
        ("META.TOML", f'golem = {{ weight = 3 }}\nfast = "{HOG}"'),
    ],
)
def test_a_file_of_decks_is_read_once_into_the_config(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    golem, fast = settled({"env.opponent_decks": tmp_path / name}).opponent_decks
    assert (golem.name, golem.weight, golem.cards[0]) == ("golem", 3, "Golem")
    assert (fast.name, fast.weight, ", ".join(fast.cards)) == ("fast", 1, HOG)
    with pytest.raises(rl.Refusal, match="opponent_decks cannot be"):
        rl.config.keys.stored({"env.opponent_decks": str(tmp_path / name)}, "a stored file")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"env.deck": "hog-cicle"}, "did you mean 'hog-cycle'"),
        ({"env.deck": HOG.replace("Hog", "Evo Hog")}, "Hog Rider has no evolution"),
        ({"env.deck": f"?deck={IDS[:-1]}99"}, "no card is called 'card 280000199'"),
        ({"env.opponent_decks": "golem,golem"}, "'golem' twice"),
        ({"env.opponent_decks": "golem:0"}, "weight"),
        ({"env.opponent_decks": [["Knight"]]}, "1 cards, not 8"),
        ({"env.opponent_decks": []}, "opponent_decks cannot be"),
        ({"env.opponent_decks": "nowhere.json"}, "cannot read nowhere.json"),
        ({"env.deck": ["golem", "x-bow"], "env.opponent_decks": "field"}, "a deck for each seat"),
    ],
)
def test_a_deck_that_cannot_be_dealt_is_refused_by_its_cause(changes, cause):
    with pytest.raises(rl.Refusal, match=re.escape(cause)):
        settled(changes)


def test_a_file_that_names_a_deck_twice_is_refused_as_a_config_would_be(tmp_path):
    (tmp_path / "meta.json").write_text('{"golem": 3, "golem": 1}')
    with pytest.raises(rl.Refusal, match="'golem' is given twice"):
        settled({"env.opponent_decks": tmp_path / "meta.json"})


def test_deck_means_against_the_field_and_the_setting_alone_means_mirrors(invoke):
    def against(*words):
        return json.loads(invoke("config", "--json", *words))["env"]["opponent_decks"]

    assert against("--deck", "golem") == "field"
    assert against("--set", "env.deck=golem") == against() == "same"
    assert against("--deck", "golem", "--set", "env.opponent_decks=modern") == "modern"
    assert "Hero Knight" in invoke("cards") and "Barbarian Barrel" in invoke("cards", "--json")


@pytest.mark.parametrize("against", ["same", "field", "random"])
def test_a_bot_for_all_decks_trains(against):
    episodes = play(rl.init(smoke({"env.deck": "field", "env.opponent_decks": against}))).episodes
    assert len({frozenset(side.deck) for each in episodes for side in each.sides}) > 2
    assert all(len({frozenset(s.deck) for s in e.sides}) == 1 for e in episodes) == (
        against == "same"
    )


@pytest.mark.slow
def test_learner_trains_a_deck_against_the_field_and_gives_it_buttons(tmp_path):
    settings = {"rollout": {"executor": "inline", "max_decisions": 30, "battles": 4}}
    rl.Learner(royalegym.make_env, deck="evo-bait", save_dir=tmp_path, settings=settings).learn(1)
    learner = rl.Learner(royalegym.make_env, save_dir=tmp_path, settings=settings).learn(200)
    assert learner.state.counters.iteration > 1 and not (tmp_path / "drift.json").exists()
    for row in rows(tmp_path, "episodes.jsonl"):
        assert ["Hero Knight" in side["deck"] for side in row["sides"]].count(True) == 1
    env = rl.Learner.load_env(learner.save(tmp_path / "bot"))
    assert env.action_parser.ability_buttons and env.reset(seed=0)


@pytest.mark.slow
def test_another_client_trains_and_its_bot_loads_and_plays(tmp_path, invoke):
    state = advance(rl.init(smoke({"env.client": "15.535.29"})))
    rl.save(state, "old")
    rl.save(rl.init(smoke(build_env=lambda: royalegym.make_env(client="15.535.29"))), "made")
    rl.save(rl.init(smoke()), "new")
    for name in ("old", "made"):
        assert rl.load_bot(name).make_env().engine.config()["calibration_overrides"]
    assert "Verified" in invoke("play", "--run", "old", "--opponent", "made", *SHORT)
    assert "--set env.client=" in invoke("eval", "old", "new", code=2).replace("'", "")
    with pytest.raises(rl.Refusal, match=r"env\.client cannot be '3'"):
        rl.init(smoke({"env.client": "3"}))


@pytest.mark.slow
def test_eval_lists_games_that_replay_and_the_report_has_scores_by_deck(invoke, tmp_path):
    invoke("train", "--profile=smoke", "--deck=field", "--until-iterations=7", SHORT[0])
    (run,) = (tmp_path / "runs").iterdir()
    rl.save(rl.init(smoke({"env.deck": "golem", "env.action_parser": "HalfTileActionParser"})), "b")
    printed = invoke("eval", f"{run}:champion", "patient", "--games=4", *SHORT)
    assert "held starter, hog-cycle" in printed and "The row's deck" in printed
    players = f"{run}:v1", "b", "royalegym:PushOpponent"
    listed = invoke("eval", *players, "--games=2", "--json", *SHORT)
    assert len(json.loads(listed)["table"]) == 3
    (tmp_path / "games.json").write_text(listed, encoding="utf-16")  # as PowerShell's > saves it
    for episode in (1, 4):
        assert "Verified" in invoke("replay", "--games", "games.json", "--episode", episode)
    assert "Verified" in invoke("replay", "--run", run, "--episode", 9)
    assert "no snapshot v9" in invoke("export", "--run", f"{run}:v9", code=2)
    invoke("report", "--run", run)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Score against each deck" in page and "Matchups" in page
