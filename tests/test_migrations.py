"""What release 1.0 stored, which `stored/make.py` made with that release."""

import shutil
import warnings

import numpy as np
import pytest

import royalelearn as rl
from royalelearn.storage import folders, formats, logs, migrations
from tests.stored import make
from tests.support import ROOT, advance, rewrite, rows, smoke, smoke_state, way_on

QUICK = "overlap", "random-decks", "first-crown", "warm-start", "ignored-keys"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    home = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(ROOT / "tests/stored/format-1.zip", home)
    return home


@pytest.mark.parametrize("name", [*make.RUNS, "learner"])
def test_its_bots_give_its_probabilities(release, name):
    then = np.load(release / f"probabilities/{name}.npy")
    for kind in ("bots", "runs"):
        assert make.probabilities(rl.load_bot(release / kind / name)) == pytest.approx(
            then, abs=1e-5
        )


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in make.RUNS]
)
def test_its_runs_resume_with_no_flag_and_say_and_record_what_has_changed(
    release, invoke, tmp_path, name
):
    run = shutil.copytree(release / "runs" / name, tmp_path / "run")
    before = rl.load(run)
    assert before.ladder.gate.pairs and before.config.rollout.overlap
    following = before.counters.iteration + 1
    assert advance(before).counters.iteration == following
    printed = invoke("resume", "--run", run, "--until-iterations", following)
    (record,) = rows(run, logs.CHANGES)
    assert "since format 1" in printed and "since format 1" in record["changed"]
    assert ("ability buttons" in record["changed"]) == (
        name in ("random-decks", "spatial-residual", "ignored-keys")
    )
    after = rl.load(run)
    assert after.ladder.results.counts.sum() >= before.ladder.results.counts.sum() > 0
    assert max(after.learner.adam.steps.values()) > max(before.learner.adam.steps.values())
    assert not after.report.alarms
    assert "since format" not in invoke(*way_on(printed)[:3], "--until-iterations", following + 1)
    assert "Verified" in invoke("replay", "--run", run, "--episode", 5)


def test_its_learner_carries_on(release, tmp_path):
    run = shutil.copytree(release / "runs/learner", tmp_path / "run")
    with warnings.catch_warnings(action="error"):
        state = make.learner(run).learn(1200).state
    assert state.counters.timesteps >= 1200 and not (run / "drift.json").exists()


def test_a_setting_that_a_checkpoint_is_older_than_takes_its_default_on_record(invoke, run):
    def older(plain):
        del (
            plain["config"]["ppo"]["dual_clip"],
            plain["ladder"]["pool"][0]["actor"]["net"]["trunk_blocks"],
        )

    (run / logs.METRICS).unlink()
    rewrite(folders.locate(run), older)
    assert rl.load(run) == smoke_state(12)
    assert "ppo.dual_clip: 3" in invoke("resume", "--run", run, "--until-iterations", 13)
    assert rows(run, logs.CHANGES)[0]["changed"] == {"ppo.dual_clip": [None, 3]}


def test_a_checkpoint_is_verified_as_stored_and_only_then_migrated(release, tmp_path, monkeypatch):
    stored, migrated = shutil.copytree(release / "bots/overlap", tmp_path / "bot"), []
    monkeypatch.setitem(migrations.MIGRATIONS, 1, migrations.Migration(migrated.append, ()))
    assert formats.read(stored)[1] is migrated[0]
    (stored / formats.TREE).write_text("{}")
    with pytest.raises(rl.Refusal, match="does not match"):
        formats.read(stored)
    assert len(migrated) == 1


def test_its_bots_start_a_new_run_and_join_its_pool(release):
    bot = release / "bots/overlap"
    sizes = {"rollout": {"battles": 4, "max_decisions": 40, "executor": "inline"}}
    started = rl.init(rl.config.override(rl.config.Config(), sizes | {"warm_start.bot": bot}))
    then = np.load(release / "probabilities/overlap.npy")
    assert make.probabilities(rl.load_bot(started)) == pytest.approx(then, abs=1e-5)
    assert not advance(started).report.alarms

    only_the_pool = {"ladder.seed_bots": [bot], "ladder.mix": {"mirror": 0, "scripted": 0}}
    seeded = advance(rl.init(smoke(only_the_pool)), 4)
    assert seeded.layout.has_details and "seed:0" in dict(seeded.ladder.recent)
