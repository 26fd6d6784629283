"""What a resume says, and each of its refusals."""

import json
import shutil
import subprocess
import sys

import pytest

import royalelearn as rl
from royalelearn.run.resume import Consent, resume
from royalelearn.storage import folders, formats, logs, provenance
from royalelearn.tools import past
from tests.support import (
    At,
    Notes,
    advance,
    cli,
    contents,
    rewrite,
    rows,
    run_new,
    run_on,
    smoke_state,
    way_on,
)


def refused(invoke, run, *words):
    before = contents(run)
    printed = invoke("resume", "--run", run, *words, code=2)
    assert contents(run) == before
    return printed


def test_it_says_where_from_what_changed_and_where_it_is(invoke, run):
    printed = invoke(
        "resume", "--run", run, "--set", "ppo.learning_rate=0.01", "--until-iterations", 13
    )
    first, second, third, *_ = printed.splitlines()
    assert first == f"Resuming from {run / 'checkpoints' / '000000002880'}"
    assert second.startswith("  ppo.learning_rate: ") and second.endswith("-> 0.01")
    assert third == f"Iteration 12, 2,880 env steps, digest {rl.digest(smoke_state(12))}"
    assert rows(run)[-1]["ppo/learning_rate"] == 0.01
    assert [(row["iteration"], list(row["changed"])) for row in rows(run, logs.CHANGES)] == [
        (13, ["ppo.learning_rate"])
    ]
    assert rl.load(run) == advance(rl.with_value(smoke_state(12), "config.ppo.learning_rate", 0.01))


def test_an_amended_state_is_not_saved_until_it_has_a_row(run):
    run_on(run, 12, {"ppo.epochs": 9})
    assert rl.load(run) == smoke_state(12)


def test_a_damaged_checkpoint_is_refused_with_a_command_that_works(invoke, run):
    *_, sound, newest = folders.checkpoints(run)
    (newest / formats.ARRAYS).write_bytes(b"")
    printed = refused(invoke, run)
    assert f"{newest / formats.ARRAYS} does not match" in printed
    assert way_on(printed) == ["resume", "--checkpoint", str(sound)]
    invoke(*way_on(printed), "--until-iterations", 12)
    assert rl.load(run) == smoke_state(12)
    assert (run / "set-aside/0001/checkpoints" / newest.name).is_dir()


@pytest.mark.parametrize(
    ("lose", "named", "part"),
    [
        (lambda tree: tree.pop("scaler"), "scaler", "scaler"),
        (lambda tree: tree["backoff"].pop("streak"), "backoff.streak", "backoff"),
        (
            lambda tree: tree["ladder"]["pool"][0].pop("env_steps"),
            "ladder.pool.0.env_steps",
            "ladder",
        ),
        (lambda tree: tree["learner"]["adam"]["mean"].pop("wait"), "adam.mean.wait", "learner"),
    ],
)
def test_a_missing_part_is_refused_or_starts_afresh(invoke, run, lose, named, part):
    (run / logs.METRICS).unlink()
    rewrite(folders.locate(run), lose)
    assert named in refused(invoke, run)
    notes = Notes()
    with resume(run, {"checkpoint.strict_load": False}, notes) as opened:
        assert opened.state == rl.with_value(smoke_state(12), part, getattr(smoke_state(0), part))
    assert f"`{part}`" in notes and "no metrics row to compare" in notes


@pytest.mark.parametrize(
    ("edits", "named"),
    [
        ({"edit_tree": lambda tree: tree.update(novelty=1)}, "novelty"),
        ({"edit_tree": lambda tree: tree["scaler"].update(novelty=1)}, "novelty"),
        ({"edit_manifest": lambda fields: fields.update(novelty=1)}, "novelty"),
        ({"edit_manifest": lambda fields: fields.update(format_version=99)}, "format_version 99"),
    ],
)
def test_an_unknown_field_or_format_is_refused(invoke, run, edits, named):
    rewrite(folders.locate(run), **edits)
    assert named in refused(invoke, run)


def test_a_moved_identity_is_refused_field_by_field_or_recorded(invoke, run):
    changes = "--set", "master_seed=5", "--set", "env.reward.elixir=0.5"
    printed = refused(invoke, run, *changes)
    assert (
        "master_seed: 0 -> 5" in printed
        and "the reward pays otherwise" in printed
        and "env.reward_fn.elixir: 0.08 -> 0.5" in printed
        and "legal" not in printed
    )
    invoke("resume", "--run", run, *changes, "--allow-identity-drift", "--until-iterations", 13)
    assert set(json.loads((run / "drift.json").read_text())["moved"]) == {
        "master_seed",
        "env.rewards",
        "env.reward_fn.elixir",
    }
    assert not rl.load(run).ladder.results.players  # games of another context are not rated
    run_on(run, 14)
    assert ["run/resumed_with_drift" in row for row in rows(run)[-3:]] == [False, True, True]


@pytest.mark.parametrize("change", ["net.hidden=8", "env.obs_builder={name='SpatialObsBuilder'}"])
def test_drift_is_refused_where_the_shapes_no_longer_fit(invoke, run, change):
    assert "no longer fit" in refused(invoke, run, "--set", change, "--allow-identity-drift")


@pytest.mark.parametrize(
    ("part", "field", "named"),
    [
        ("layout", "engine", "engine"),
        ("layout", "catalogue", "cards"),
        (None, "objective", "objective"),
    ],
)
def test_another_engine_catalogue_or_objective_is_another_identity(invoke, run, part, field, named):
    (run / logs.METRICS).unlink()
    rewrite(
        folders.locate(run),
        lambda tree: (tree[part] if part else tree).update({field: "old" if part else 0}),
    )
    assert f"- {named}: " in refused(invoke, run)


def test_a_log_that_was_cut_short_is_no_obstacle(invoke, run):
    (run / logs.METRICS).write_bytes((run / logs.METRICS).read_bytes()[:-5000])
    assert "no metrics row" in invoke("resume", "--run", run, "--until-iterations", 13)
    assert rl.load(run) == smoke_state(13) and rows(run)[-1]["run/iteration"] == 13


def test_a_checkpoint_of_another_history_is_refused_with_a_command_that_works(invoke, run):
    (run / logs.METRICS).write_bytes(logs.lines([rows(run)[-1] | {"run/state_digest": "x"}]))
    before = contents(run)
    invoke(*way_on(refused(invoke, run)), "--until-iterations", 13)
    (recovered,) = run.parent.glob("recovered-*")
    assert rl.load(recovered) == smoke_state(13) and contents(run) == before


def test_the_printed_command_repeats_what_no_iteration_has_used(invoke, run):
    changes = "--set", 'ppo.gamma={kind="constant", value=0.9}', "--set", "master_seed=3"
    printed = invoke("resume", "--run", run, *changes, "--allow-identity-drift", "--minutes", 0)
    printed = invoke(*way_on(printed), "--until-iterations", 13)
    assert (rows(run)[-1]["ppo/gamma"], rl.load(run).config.master_seed) == (0.9, 3)
    assert way_on(printed) == ["resume", "--run", str(run)]


def edit_config(run, section, **values):
    tables = json.loads((run / "config.json").read_text())
    tables[section] |= values
    (run / "config.json").write_text(json.dumps(tables))


def test_an_edit_to_config_json_takes_effect_at_the_next_resume(invoke, run):
    edit_config(run, "ppo", epochs=3)
    during = At({13: lambda: edit_config(run, "ppo", clip_range=0.5)})
    state = run_on(run, 14, {"ppo.gae_lambda": 0.5}, observer=during)
    assert (state.config.ppo.epochs, state.config.ppo.clip_range) == (3, 0.2)
    ppo = run_on(run, 15).config.ppo
    assert (ppo.epochs, ppo.clip_range, ppo.gae_lambda) == (3, 0.5, 0.5)
    assert rows(run, logs.CHANGES)[-1]["changed"] == {"ppo.clip_range": [0.2, 0.5]}
    run_on(folders.checkpoints(run)[1], 0)
    assert run_on(run, 4) == smoke_state(4)


@pytest.mark.parametrize(
    ("section", "values", "cause"),
    [
        ("ppo", {"epoch": 1}, "did you mean 'ppo.epochs'"),
        ("rollout", {"workers": 64}, "--set rollout.workers=64"),
        ("parts", {"update": "trap:go"}, "--import trap"),
    ],
)
def test_an_edit_to_config_json_that_cannot_take_effect_is_refused(
    invoke, run, section, values, cause
):
    edit_config(run, section, **values)
    assert cause in refused(invoke, run)


@pytest.mark.slow
def test_gates_and_battles_from_before_a_change_replay_under_the_settings_that_they_had(
    invoke, run
):
    deck = "Golem,Witch,Bats,Arrows,Tesla,Miner,Goblins,Monk"
    run_on(run, 13, {"rollout.max_decisions": 25})
    run_on(run, 19, {"env.deck": deck}, consent=Consent(drift=True))
    for ordinal in (3, 50, 70):
        assert "Verified" in invoke("replay", "--run", run, "--episode", ordinal)
    for candidate in {row["candidate"] for row in rows(run, logs.DECISIONS)}:
        recorded, again = past.replay_gate(run, candidate, {"rollout.executor": "inline"}, ())
        assert recorded == again


def test_a_battle_is_found_in_a_long_log_without_reading_it_all(tmp_path, monkeypatch):
    log, decoded = tmp_path / "log", []
    battles = [{"iteration": 1, "battle": {"ordinal": at}} for at in range(5, 20_000)]
    log.write_bytes(logs.lines(battles[:9000]) + b"torn\n" + logs.lines(battles[9000:]) + b"{")
    decode = logs._decoded
    monkeypatch.setattr(logs, "_decoded", lambda *place: decoded.append(1) or decode(*place))
    wanted = [4, 5, 9004, 9005, 19_999, 20_000]
    found = [row and row["battle"]["ordinal"] for row in (logs.battle(log, at) for at in wanted)]
    assert found == [None, *wanted[1:-1], None] and len(decoded) < 200


def test_another_platform_resumes_and_marks_its_rows(run, monkeypatch):
    here = provenance.this_platform("cpu")
    monkeypatch.setattr(provenance, "this_platform", lambda device: here | {"torch": "9"})
    notes = Notes()
    assert run_on(run, 13, observer=notes) == smoke_state(13)
    assert "not be bit-identical" in notes
    run_on(run, 14)
    assert ["health/platform_changed" in row for row in rows(run)[-3:]] == [False, True, True]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_new_uncommitted_changes_to_code_that_runs_are_refused(invoke, tmp_path):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@t", *words],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )

    module, unused = tmp_path / "my_dirty_env.py", tmp_path / "plots.py"
    module.write_text("import royalegym\n\ndef build():\n    return royalegym.make_env()\n")
    git("init"), git("add", "."), git("commit", "-m", "env")
    module.write_text(module.read_text() + "# dirty from the start\n")
    printed = invoke(
        "train",
        "--profile",
        "smoke",
        "--set",
        "env.factory=my_dirty_env:build",
        "--set",
        "rollout.executor=inline",
        "--until-iterations",
        0,
    )
    _, _, run, *flag = way_on(printed)
    assert flag == ["--import", "my_dirty_env"]
    unused.write_text("# never imported")
    invoke("resume", "--run", run, *flag, "--until-iterations", 0)
    module.write_text(module.read_text() + "# and again\n")
    assert str(module) in refused(invoke, tmp_path / run, *flag)
    invoke("resume", "--run", run, *flag, "--allow-dirty", "--until-iterations", 0)
    del sys.modules["my_dirty_env"]


def test_a_named_file_that_has_changed_is_refused_and_is_read_only_if_the_user_names_it(
    invoke, tmp_path
):
    rl.save(smoke_state(1), "seed")
    run_new(tmp_path / "run", 1, {"ladder.seed_bots": [{"path": "seed"}]})
    assert "--file seed" in invoke(
        "resume", "--run", "run", "--file", "seed", "--until-iterations", 1
    )
    rl.save(smoke_state(2), "seed")
    assert "seed has changed" in refused(invoke, tmp_path / "run", "--file", "seed")
    assert "is not read" in invoke("resume", "--run", "run", "--until-iterations", 1)


def test_resuming_from_an_older_checkpoint_sets_the_rest_aside(run):
    before, older = contents(run), folders.checkpoints(run)[1]
    run_on(older, 0)
    after = contents(run)
    assert folders.checkpoints(run)[-1] == older
    for name, data in before.items():
        if name != "checkpoints/index.json":
            assert after.get(name, b"") + after.get(f"set-aside/0001/{name}", b"") == data


def test_a_checkpoint_on_its_own_resumes_into_a_new_folder_with_its_opponents(
    invoke, run, tmp_path
):
    alone = shutil.move(folders.locate(run), tmp_path / "alone")
    shutil.rmtree(run)
    invoke("resume", "--checkpoint", alone, "--until-iterations", 13)
    (new,) = (tmp_path / "runs").iterdir()
    assert rl.load(new) == smoke_state(13)
    assert all(
        rl.load_bot(new / "snapshots" / member.digest) for member in smoke_state(12).ladder.pool
    )
    assert "no metrics row" in invoke(
        "resume", "--checkpoint", folders.checkpoints(new)[0], "--until-iterations", 0
    )


def test_a_second_process_is_refused(run, tmp_path):
    with resume(run):
        assert "Another process is training" in cli("resume", "--run", run, cwd=tmp_path, code=2)
