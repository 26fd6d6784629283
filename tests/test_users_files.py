"""Nothing that we did not write is replaced, and no bot or run is lost by accident."""

import shutil

import pytest
import royalegym as rg

import royalelearn as rl
from royalelearn.storage import bots, folders
from royalelearn.tools.report import page
from tests.support import advance, contents, smoke_state


def test_a_project_with_its_own_config_is_not_taken_for_a_run(invoke, run, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(folders.locate(run), project / "checkpoints/000000002880")
    (project / "config.json").write_text('{"mine": true}')
    before = contents(project)
    with pytest.raises(rl.Refusal, match=r"would overwrite .*config\.json"):
        rl.Learner(rg.make_env, save_dir=project).learn(1)
    invoke("resume", "--checkpoint", project / "checkpoints/000000002880", "--until-iterations", 13)
    assert contents(project) == before and rl.load(next(tmp_path.glob("runs/*"))) == smoke_state(13)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [["report"], ["replay", "--episode", 0], ["play", "--set", "rollout.max_decisions=20"]],
)
def test_a_page_replaces_only_a_page_of_ours_that_nobody_has_edited(invoke, run, tmp_path, words):
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    for _ in range(2):
        invoke(*words, "--run", run, "--out", "ours.html")
    (tmp_path / "ours.html").write_bytes(b"<!-- note -->" + (tmp_path / "ours.html").read_bytes())
    before = contents(tmp_path)
    for out in ("mine.html", "ours.html", run / "episodes.jsonl"):
        assert "would be replaced" in invoke(*words, "--run", run, "--out", out, code=2)
    assert contents(tmp_path) == before


def test_a_trace_that_was_never_named_is_not_replaced(invoke, run, tmp_path):
    (tmp_path / "battle.msgpack").write_text("mine")
    assert "battle.msgpack would be" in invoke("replay", "--run", run, "--episode", 0, code=2)
    assert (tmp_path / "battle.msgpack").read_text() == "mine"
    assert not (tmp_path / "battle.html").exists()


def test_a_report_that_cannot_be_written_leaves_the_old_one(invoke, run, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(page, "report", lambda *_: "old")
    invoke("report", "--run", run)
    before = contents(tmp_path)
    monkeypatch.setattr(page, "report", lambda *_: "new")
    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in invoke("report", "--run", run, code=2)
    assert contents(tmp_path) == before


def test_a_bot_replaces_an_earlier_one_of_its_run_and_moves_any_other_aside(tmp_path):
    other = advance(rl.with_value(smoke_state(3), "config.ppo.epochs", 3))
    states = smoke_state(1), smoke_state(2), smoke_state(2), smoke_state(1), other
    notes = [bots.export(bots.bot_of(state), tmp_path / "bot") for state in states]
    assert list(map(bool, notes)) == [False, False, False, True, True]
    assert "bot-earlier-2" in notes[-1]
    kept = [rl.load_bot(folder).saved for folder in sorted(tmp_path.iterdir())]
    assert kept == list(map(bots.bot_of, (other, smoke_state(2), smoke_state(1))))


def test_save_moves_another_runs_checkpoint_aside(tmp_path):
    rl.save(smoke_state(1), tmp_path / "saved")
    with pytest.warns(UserWarning, match="saved-earlier-1"):
        rl.save(rl.with_value(smoke_state(2), "config.ppo.epochs", 3), tmp_path / "saved")
    assert rl.load(tmp_path / "saved-earlier-1") == smoke_state(1)


def test_an_archived_snapshot_is_never_replaced(invoke, run):
    before, snapshot = contents(run), next((run / "snapshots").iterdir())
    assert "inside a run's own" in invoke("export", "--run", run, "--out", snapshot, code=2)
    assert contents(run) == before


def test_what_a_file_browser_leaves_neither_blocks_a_save_nor_is_lost(tmp_path):
    for iteration, litter in enumerate([".DS_Store", "Thumbs.db", "._tree.json", "desktop.ini"]):
        (tmp_path / litter).write_text(litter)
        rl.save(smoke_state(iteration), tmp_path)
    assert rl.load(tmp_path) == smoke_state(3) and (tmp_path / ".DS_Store").read_text()


def test_a_bot_whose_line_ends_git_has_changed_opens(tmp_path):
    bots.export(saved := bots.bot_of(smoke_state(1)), tmp_path)
    for text in tmp_path.glob("*.json"):
        text.write_bytes(text.read_bytes().replace(b"\n", b"\r\n"))
    assert rl.load_bot(tmp_path).saved == saved


def test_a_tilde_is_the_home_folder_in_every_path(invoke, run, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "c.toml").write_text('profile = "smoke"\nwarm_start.bot = "~/bot"')
    rl.save(rl.load("~/copy"), "~/saved")
    invoke("export", "--run", "~/saved", "--out", "~/bot")
    invoke("replay", "--run", "~/copy", "--episode", 0, "--out", "~/page.html")
    invoke("train", "--config", "~/c.toml", "--runs-dir", "~/runs", "--until-iterations", 0)
    made = {path.name for path in tmp_path.iterdir()}
    assert made == {"copy", "c.toml", "saved", "bot", "page.html", "page.msgpack", "runs"}
