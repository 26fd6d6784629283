import json
import re
from pathlib import Path
from types import SimpleNamespace

import loky
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import royalelearn as rl
from royalelearn import config
from royalelearn.config import sizing
from royalelearn.config.profiles import PROFILES
from royalelearn.config.reading import assignments
from royalelearn.tree import flatten
from tests.support import ROOT, smoke

CLEAN = 'run_name = "a"\n[rollout]\nbattles = 1000\n[ppo]\nlearning_rate = 1.0\n'


def loaded(tmp_path, data, name="config.toml"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return config.load(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("1000", "1e3"),
        CLEAN.replace("1000", "1_000"),
        CLEAN.replace("1.0", "1"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert loaded(tmp_path, text) == loaded(tmp_path, CLEAN)


def test_json_with_dotted_keys_is_the_same_as_toml(tmp_path):
    values = {"run_name": "a", "rollout.battles": 1e3, "ppo": {"learning_rate": 1}}
    assert loaded(tmp_path, json.dumps(values), "c.JSON") == loaded(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("c.toml", CLEAN.encode("utf-16"), "not UTF-8"),
        ("c.toml", "a = ", "Invalid value"),
        ("c.toml", "#" * 1_000_001, "limit"),
        ("c.json", "[" * 100_000, "recursion"),
        ("c.json", "[]", "table of settings"),
        ("c.json", '{"master_seed": 1, "master_seed": 2}', "given twice"),
        ("c.json", '{"ppo.clip_range": NaN}', "finite"),
        ("c.toml", 'profile = "laptpo"', "did you mean 'laptop'"),
        ("c.toml", 'run_name = "../elsewhere"', "run_name cannot be"),
        ("c.toml", "rollout.battles = 1.5", "rollout.battles cannot be 1.5"),
        ("c.toml", 'env.deck = ["Knight"]', "8 card names"),
        ("c.toml", 'env = {factory = "a:b", decision_ms = 250}', "only the decks can be set"),
        ("c.toml", "ppo.gamma = 1.01", "above 1"),
        ("c.toml", 'ppo.gamma = {kind = "piecewise", points = [[5, 1], [1, 0]]}', "rising order"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, data, cause):
    with pytest.raises(rl.Refusal, match=cause):
        loaded(tmp_path, data, name)


def test_all_problems_are_listed_at_once_with_the_nearest_names(tmp_path):
    with pytest.raises(rl.Refusal) as refusal:
        loaded(tmp_path, 'master_sed = 1\nppo.epochs = 0\nladder.anchors = ["patent"]')
    for part in ("did you mean 'master_seed'", "ppo.epochs cannot be 0", "did you mean 'patient'"):
        assert part in str(refusal.value)


def test_card_names_may_be_typed_as_the_game_shows_them():
    typed = [
        "mini P.E.K.K.A",
        "Archers",
        "the log",
        "HOG RIDER",
        "Ice Golem",
        "x-bow",
        "Guards",
        "elixir collector",
    ]
    exact = (
        "MiniPekka",
        "Archer",
        "Log",
        "HogRider",
        "IceGolemite",
        "Xbow",
        "SkeletonWarriors",
        "Elixir Collector",
    )
    assert rl.init(smoke({"env.deck": typed})).config.env.deck == exact
    with pytest.raises(rl.Refusal, match=r"(?s)did you mean 'Knight'.*did you mean 'Fireball'"):
        rl.init(smoke({"env.deck": ["Knigt", "Firebal", *typed[2:]]}))
    with pytest.raises(rl.Refusal, match="Archers is in a deck twice"):
        rl.init(smoke({"env.deck": ["archer", *typed[1:]]}))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e6", 1e6),
        ("true", True),
        ("False", False),
        ("random", "random"),
        ('["a", "b"]', ["a", "b"]),
        ("[a, b]", ["a", "b"]),
        ('{"a": [1]}', {"a": [1]}),
        ("{a = 1}", {"a": 1}),
        ("null", None),
    ],
)
def test_set_reads_values_as_shells_pass_them(text, value):
    assert assignments([f"key={text}"]) == {"key": value}


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["auto", "linear", "random"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["kind", "name", "args", "points", "path", "x"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(sorted(config.settings(config.Config()))) | st.text(max_size=9), values
        ),
        max_size=12,
    )
)
def test_fuzzed_settings_are_taken_whole_or_refused(pairs):
    for key, value in pairs:
        try:
            taken = config.override(config.Config(), {key: value})
        except rl.Refusal as refusal:
            assert str(refusal).startswith("Cannot use")
        else:
            assert (
                config.override(config.Config(), json.loads(json.dumps(config.nested(taken))))
                == taken
            )


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_what_the_config_command_prints_reads_back(invoke, tmp_path, name, suffix):
    printed = invoke("config", "--profile", name, *["--json"] * (suffix == "json"))
    assert loaded(tmp_path, printed, f"c.{suffix}") == config.profile(name)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").iterdir()), ids=lambda path: path.name)
def test_every_example_makes_a_state(path):
    assert rl.init(config.load(path)).counters.iteration == 0


def test_every_key_is_read_by_something():
    source = "".join(
        path.read_text()
        for path in (ROOT / "royalelearn").rglob("*.py")
        if path.parent.name != "config" or path.name == "sizing.py"
    )
    names = {path.rpartition(".")[2] for path in config.settings(config.Config())}
    by_slot = {
        "obs_builder",
        "action_parser",
        "reward_fn",
        "termination_cond",
        "truncation_cond",
        "state_mutator",
    }
    assert [name for name in names - by_slot if not re.search(rf"\.{name}\b", source)] == []


@pytest.mark.parametrize(("megabytes", "workers"), [(100, 1), (1700, 5), (64_000, 16)])
def test_no_more_workers_start_than_free_memory_holds(monkeypatch, megabytes, workers):
    monkeypatch.setattr(loky, "cpu_count", lambda: 16)
    free = SimpleNamespace(available=megabytes * 2**20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: free)
    shape = config.geometry(config.profile())
    assert (shape.workers, shape.tables) == (workers, 16)


@pytest.mark.parametrize(
    ("overlap", "growth", "workers", "battles"),
    [(False, "auto", 3, 20), (True, "auto", 6, 20), (True, 2, 10, 40), (True, 9, 16, 180)],
)
def test_geometry_counts_only_workers_that_have_a_table(overlap, growth, workers, battles):
    rollout = {"battles": 20, "table_size": 8, "workers": 16, "overlap": overlap, "growth": growth}
    shape = config.geometry(config.override(config.profile(), {"rollout": rollout}))
    assert (shape.workers, shape.n_battles, shape.cycles) == (workers, battles, 380)
    assert (
        "auto"
        not in flatten(
            rl.init(smoke({"rollout.battles": "auto", "ppo.threads": "auto"})).config
        ).values()
    )


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("env.evolved", "Knight", ["Knight"]),
        ("env.evolved", "Knight, Archer", ["Knight", "Archer"]),
        ("rollout.reseed_iterations", 3, [3]),
        ("run_name", 2027, "2027"),
        ("run_name", "a,b", "a,b"),
        ("runs_dir", Path("x"), "x"),
        ("warm_start.bot", Path("my-bot"), {"path": "my-bot", "digest": ""}),
        ("ladder.seed_bots", "a,b", [{"path": name, "digest": ""} for name in "ab"]),
        ("env.obs_builder", "SpatialObsBuilder", {"name": "SpatialObsBuilder", "args": {}}),
        ("master_seed", np.arange(3)[1], 1),
        ("ppo.gamma", np.float32(0.5), 0.5),
        ("ppo.adam_betas", np.array([0.5, 0.25]), [0.5, 0.25]),
        ("ppo.scale_returns", np.False_, False),
    ],
)
def test_what_is_clear_is_accepted(key, typed, meant):
    assert config.settings(config.override(config.Config(), {key: typed}))[key] == meant


@pytest.mark.parametrize(
    "changes",
    [
        {"env.evolved": "Knight", "env.state_mutator": "DefaultStateMutator"},
        {"env.deck": "random", "env.state_mutator": "DefaultStateMutator"},
        {"env.reward.win": 2, "env.reward_fn": "CrownReward"},
        {"net.trunk_blocks": 2},
        {"net.hidden": 512, "net.kind": "residual"},
        {"warm_start.kl_weight": 1},
        {"rollout.ray_address": "auto"},
    ],
)
def test_a_key_that_nothing_would_read_is_refused(changes):
    with pytest.raises(rl.Refusal, match=f"{next(iter(changes))} has no effect"):
        config.override(config.Config(), changes)


def test_did_you_mean_is_only_for_a_near_miss(tmp_path):
    for key, hint in [("learning_rate", "'ppo.learning_rate'"), ("ppo.banana", ""), ("zzz", "")]:
        with pytest.raises(rl.Refusal) as refusal:
            config.override(config.Config(), {key: 1})
        assert str(refusal.value).partition("did you mean ")[2].rstrip("?") == hint
    old = {"format_version": 1, "advantage": {"gamma": 0.99}, "ppo": {"n_epochs": 3}}
    with pytest.raises(rl.Refusal, match=r"is a config of royalelearn 0\.5") as refusal:
        loaded(tmp_path, json.dumps(old), "old.json")
    assert "did you mean" not in str(refusal.value)


def test_cards_that_the_engine_knows_by_other_names_are_taken():
    typed = "Barbarian Barrel,Giant Snowball,Heal Spirit,Magic Archer,Mother Witch,Royal Ghost"
    decks = [f"{typed},{last}".split(",") for last in ("Rune Giant,Void", "Spirit Empress,Zappies")]
    blue, red = rl.init(smoke({"env.deck": decks})).config.env.deck
    assert blue[:6] == ("BarbLog", "Snowball", "Heal", "EliteArcher", "WitchMother", "Ghost")
    assert blue[6:] + red[6:] == ("GiantBuffer", "DarkMagic", "MergeMaiden", "MiniSparkys")


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"evolved": "Fireball"}, "Fireball has no evolution"),
        ({"heroes": "Zap"}, "Zap has no hero form"),
        ({"evolved": "knight", "heroes": "Knight"}, "both evolved and a hero"),
        ({"deck": "Monk,Archer Queen,Golden Knight,Skeleton King,Zap,Log,Bats,Tesla"}, "at most 3"),
        (
            {"state_mutator": {"name": "DefaultStateMutator", "args": {"forms": [[1] * 8] * 2}}},
            "cannot start a battle.*no evolution",
        ),
    ],
)
def test_a_deck_that_cannot_be_dealt_is_refused_with_the_cause(env, cause):
    with pytest.raises(rl.Refusal, match=cause):
        rl.init(smoke({"env": env}))


@pytest.mark.parametrize(
    ("cores", "kind", "battles", "table_size", "growth"),
    [
        (1, "lanes", 24, 12, 1),
        (4, "lanes", 24, 6, 1),
        (8, "lanes", 32, 4, 1),
        (16, "lanes", 64, 4, 1),
        (24, "lanes", 64, 4, 1),
        (64, "lanes", 64, 4, 4),
        (64, "residual", 256, 4, 1),
    ],
)
def test_more_cores_shorten_an_iteration_then_enlarge_it_and_then_let_it_grow(
    cores, kind, battles, table_size, growth
):
    config = rl.config.override(rl.config.profile(), {"net.kind": kind})
    rollout = sizing.resolved(config.experiment, cores).rollout
    assert (rollout.battles, rollout.table_size, rollout.growth) == (battles, table_size, growth)


def test_a_number_of_battles_that_was_given_does_not_grow_by_itself():
    config = rl.config.override(rl.config.profile(), {"rollout.battles": 24})
    assert sizing.resolved(config.experiment, 64).rollout.growth == 1
