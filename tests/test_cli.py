import json
import re
import subprocess
import sys
from importlib import metadata

import pytest

import royalelearn as rl
import run as launcher
from royalelearn.storage import folders, logs
from tests.support import cli, contents, rows, run_new, smoke_state, way_on

SMOKE = "--profile", "smoke", "--set", "rollout.executor=inline"


def test_train_prints_a_line_an_iteration_and_the_way_on_and_then_refuses_its_folder(
    invoke, tmp_path
):
    printed = invoke("train", *SMOKE, "--run-name", "my bot", "--until-iterations", 2)
    (run,) = (tmp_path / "runs").iterdir()
    assert re.fullmatch("my bot-[0-9a-f]{16}", run.name)
    assert len(re.findall("^iteration", printed, re.M)) == 2 and "\x1b" not in printed
    assert re.search(r"royalelearn resume --run ['\"]runs.my bot-\w+['\"]\n$", printed)
    assert {
        "config.json",
        "identity.json",
        "metrics.jsonl",
        "episodes.jsonl",
        "control",
        "checkpoints/index.json",
    } <= {name.replace("\\", "/") for name in contents(run)}
    assert json.loads(invoke("identity", *SMOKE))["run_id"] == run.name[-16:]
    assert invoke("identity", "--run", run) == invoke("identity", "--config", run / "config.json")
    before, printed = contents(run), invoke("train", *SMOKE, "--run-name", "my bot", code=2)
    assert "--run-name" in printed and "resume --run" in printed and contents(run) == before


def test_limits_are_totals_and_the_printed_command_gets_past_a_stored_one(invoke, tmp_path):
    printed = invoke("train", *SMOKE, "--set", "timestep_limit=300")
    (run,) = (tmp_path / "runs").iterdir()
    assert [row["run/cumulative_timesteps"] >= 300 for row in rows(run)][-2:] == [False, True]
    invoke(*way_on(printed), "--until-timesteps", 900)
    assert [row["run/cumulative_timesteps"] >= 900 for row in rows(run)][-2:] == [False, True]
    count = len(rows(run))
    invoke("resume", "--run", run, "--minutes", 0)
    assert len(rows(run)) == count


def test_diff_state_lists_changes_by_part(invoke, run):
    first, *_, last = folders.checkpoints(run)
    assert invoke("diff-state", run, last) == "no differences\n"
    printed = invoke("diff-state", first, last, code=1)
    assert "counters\n  counters.battles: 0 -> 48\n" in printed
    assert re.search(
        r"learner\.weights\.wait: float32\[16, 1\], [\d.]+% changed, largest [\d.]+", printed
    )
    assert "ladder.recent.0: added" in printed
    changes = json.loads(invoke("diff-state", last, first, "--json", code=1))["changes"]
    assert {"path": "counters.iteration", "kind": "changed", "old": 12, "new": 0}.items() <= next(
        c for c in changes if c["path"] == "counters.iteration"
    ).items()
    assert "There is no folder" in invoke("diff-state", run, "nowhere", code=2)


@pytest.mark.parametrize(
    "words",
    ["'diff-state', run, run", "'--help'", "'rate', '--run', run", "'export', '--run', run"],
)
def test_looking_does_not_load_torch(run, tmp_path, words):
    script = (
        f"import sys; from royalelearn.cli import app; run = sys.argv[1]; "
        f"app([{words}], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script, run], cwd=tmp_path, capture_output=True
        ).returncode
        == 0
    )


def test_eval_rate_and_gate_change_nothing_and_work_beside_training(invoke, run):
    from royalelearn.run.resume import resume

    with resume(run):
        before, snapshot = contents(run), next((run / "snapshots").iterdir())
        words = "eval", run, snapshot, "--games", 3, "--json", "--set", "rollout.max_decisions=80"
        result = json.loads(invoke(*words, "--set", "rollout.executor=inline"))
        assert result["games"] == result["wins"] + result["draws"] + result["losses"] == 4
        assert (
            result["low"]
            <= result["score"]
            == (result["as_blue"] + result["as_red"]) / 2
            <= result["high"]
        )
        assert json.loads(invoke(*words)) == result
        board = json.loads(invoke("rate", "--run", run, "--json"))["players"]
        assert {each["player"]: each["elo"] for each in board}["scripted:tactician"] == 0
        assert "champion" in invoke("rate", "--run", run)
        recorded, again = invoke("gate", "--run", run, "--candidate", "snap:v1").splitlines()
        assert recorded.removeprefix("recorded") == again.removeprefix("played again")
        assert contents(run) == before
    assert "did you mean 'patient'" in invoke("eval", run, "scripted:patent", code=2)
    assert "no decision on" in invoke("gate", "--run", run, "--candidate", "snap:v99", code=2)


def test_play_and_replay_write_verified_pages(invoke, run, tmp_path):
    assert "Verified" in invoke(
        "play", "--checkpoint", run, "--opponent", "push", "--set", "rollout.max_decisions=50"
    )
    assert "<html" in (tmp_path / "battle.html").read_text()
    assert "Verified" in invoke("replay", "--run", run, "--episode", 17, "--out", "17.html")
    assert "has no battle 999" in invoke("replay", "--run", run, "--episode", 999, code=2)
    episodes = rows(run, logs.EPISODES)
    episodes[17]["ticks"] += 1
    (run / logs.EPISODES).write_bytes(logs.lines(episodes))
    assert "does not replay" in invoke("replay", "--run", run, "--episode", 17, code=2)


def test_a_report_is_one_page_in_which_names_stay_text(invoke, run, tmp_path):
    name = "$x^$ &amp" if sys.platform == "win32" else "<script>$x^$"
    other = run.rename(run.with_name(name))
    logs.append(other / logs.ALARMS, [{"iteration": 1, "alarm": "<img src=x>"}])
    run_new(tmp_path / "empty", 0)
    invoke("report", "--run", other, "--run", "empty")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;img src=x&gt;" in page and "snap:v0" in page
    assert len(re.findall('src="data:image/png', page)) == len(re.findall('src="', page)) == 6


def test_doctor_checks_the_env_masks_device_and_memory(invoke):
    printed = invoke("doctor", *SMOKE, "--device", "auto")
    assert [line.split(":")[0] for line in printed.splitlines()] == [
        "env",
        "masks",
        "device",
        "iteration",
        "memory",
    ]


def test_a_card_that_is_not_there_is_refused(invoke):
    assert "Cannot use the device cuda:99" in invoke("train", *SMOKE, "--device", "cuda:99", code=2)


@pytest.mark.slow
@pytest.mark.parametrize("source", [SMOKE, ("--checkpoint", "copy")])
def test_bench_compares_with_stock_in_a_folder_of_its_own(invoke, run, tmp_path, source):
    before, found = contents(run), json.loads(invoke("bench", *source, "--seconds", 1, "--json"))
    assert (
        found["engine"] > found["stock"] > 0
        and found["ratio"] == found["training"] / found["stock"]
    )
    assert 0 < found["forced_share"] < 1 and 0 < found["collect_share"] + found["step_share"] < 1
    assert [path.name[:6] for path in (tmp_path / "runs").iterdir()] == ["bench-"] and contents(
        run
    ) == before


@pytest.mark.slow
def test_verify_resume_proves_a_config(tmp_path):
    printed = cli(
        "verify-resume", "--profile", "smoke", "--iterations", 6, "--split", 3, cwd=tmp_path
    )
    assert rl.digest(smoke_state(6)) in printed


@pytest.mark.slow
def test_the_default_config_is_the_same_straight_on_one_worker_and_resumed_on_two(tmp_path):
    cli("train", "--run-name", "a", "--workers", 1, "--until-iterations", 6, cwd=tmp_path)
    cli("train", "--run-name", "b", "--workers", 2, "--until-iterations", 3, cwd=tmp_path)
    straight, resumed = sorted((tmp_path / "runs").iterdir())
    cli("resume", "--run", resumed, "--until-iterations", 6, cwd=tmp_path)
    assert cli("diff-state", straight, resumed, cwd=tmp_path) == "no differences\n"


def test_the_version_is_the_packages(invoke):
    assert invoke("--version") == f"royalelearn {metadata.version('royalelearn')}\n"


def test_run_py_asks_for_a_python_that_has_torch_or_says_that_there_is_none():
    assert launcher.python_wanted("Linux", "aarch64") == launcher.python_wanted("Darwin", "arm64")
    assert launcher.python_wanted("Windows", "ARM64").endswith("x86_64")
    with pytest.raises(SystemExit, match="Intel Macs"):
        launcher.python_wanted("Darwin", "x86_64")
