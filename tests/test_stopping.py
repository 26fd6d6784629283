"""Stops, saves, failures and halts."""

import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import pytest
from royalegym import RustEngine, load_trace, verify_trace

import royalelearn as rl
from royalelearn.rollout.env import building
from royalelearn.rollout.executors.pool import WorkerPool
from royalelearn.rollout.executors.process import ProcessWorker
from royalelearn.run import loop
from royalelearn.run.control import Control
from royalelearn.run.resume import resume
from royalelearn.storage import folders, formats, logs
from tests.support import (
    At,
    cli,
    command,
    contents,
    play,
    rows,
    run_new,
    run_on,
    smoke,
    smoke_batch,
    smoke_state,
    wait_for,
    way_on,
)

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def saved(run):
    return [formats.manifest(folder)["iteration"] for folder in folders.checkpoints(run)]


@pytest.mark.parametrize(
    "spell",
    [
        lambda s: f"{s}\n".encode(),
        lambda s: f'"{s.upper()}" \r\n'.encode(),
        lambda s: f"{s}\r\n".encode("utf-16"),
    ],
)
def test_letters_save_pause_and_stop(tmp_path, spell):
    def write(letter):
        return lambda: (tmp_path / "control").write_bytes(spell(letter))

    def pause():
        write("p")()
        threading.Timer(0.6, lambda: paused_at.append(len(rows(tmp_path))) or write("p")()).start()

    paused_at, observer = [], At({1: write("x"), 2: write("c"), 4: pause, 6: write("q")})
    assert run_new(tmp_path, 99, observer=observer) == smoke_state(6)
    assert (saved(tmp_path), paused_at) == ([0, 2, 4, 6], [4])
    assert "not 'x'" in observer


def test_timed_saves_rotate_beside_the_kept_ones(tmp_path):
    state = run_new(
        tmp_path, 11, {"checkpoint": {"every_env_steps": 720, "every_seconds": 1e-6, "keep": 3}}
    )
    assert saved(tmp_path) == [6, 8, 9, 10, 11]
    assert state == smoke_state(11)


def test_zero_turns_all_periodic_saves_off(tmp_path):
    run_new(tmp_path, 4, {"checkpoint": {"every_env_steps": 0, "every_seconds": 1e-6}})
    assert saved(tmp_path) == [0, 4]


def test_a_failed_delete_is_counted_and_retried(tmp_path, monkeypatch):
    def held_open(path, ignore_errors=False, rmtree=shutil.rmtree):
        if not ignore_errors:
            raise PermissionError
        rmtree(path, ignore_errors)

    observer = At(
        {1: lambda: monkeypatch.setattr(shutil, "rmtree", held_open), 2: monkeypatch.undo}
    )
    run_new(tmp_path, 3, {"checkpoint": {"every_env_steps": 1, "keep": 1}}, observer)
    assert [row["health/housekeeping_failures"] for row in rows(tmp_path)] == [0, 1, 1]
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {
        "000000000720",
        "index.json",
    }


@pytest.mark.parametrize("interrupts", [0, 1, 2])
def test_an_error_or_ctrl_c_during_the_update_saves_the_last_finished_iteration(
    tmp_path, monkeypatch, interrupts
):
    def troubled(state, batch, device):
        if state.counters.iteration == 2:
            for _ in range(interrupts):
                signal.raise_signal(signal.SIGINT)
            assert interrupts, "a bug in the update"
        return rl.step(state, batch, device)

    monkeypatch.setattr(loop, "step", troubled)
    handler = signal.getsignal(signal.SIGINT)
    with nullcontext() if interrupts else pytest.raises(AssertionError, match="a bug"):
        run_new(tmp_path, 99)
    assert rl.load(tmp_path) == smoke_state(3 if interrupts == 1 else 2)
    assert signal.getsignal(signal.SIGINT) is handler


def doom(monkeypatch, trouble):
    """Settings under which one battle of iteration 3 goes wrong, and that battle."""
    battle = min(
        (b for table in rl.plan(smoke_state(2)).tables for b in table), key=lambda b: b.ordinal
    )
    env = building.make_env(smoke_state(0).config.env)
    env.reset(seed=battle.seed)
    monkeypatch.setenv(
        "TROUBLE_HAND", str(env.battle_state.players[0].hand + env.battle_state.players[1].hand)
    )
    monkeypatch.setenv("TROUBLE", trouble)
    settings = "env.reward_fn={name='tests.parts:Trouble'}", "rollout.executor=inline"
    return ["--profile", "smoke", *(f"--set={each}" for each in settings)], battle


def test_an_env_that_fails_ends_the_run_with_its_traceback_the_seed_and_a_way_past(
    invoke, monkeypatch, tmp_path
):
    settings, battle = doom(monkeypatch, "raise")
    printed = invoke("train", *settings, code=2)
    assert f"seed {battle.seed}" in printed and "ZeroDivisionError: the user's own bug" in printed
    (run,) = (tmp_path / "runs").iterdir()
    assert saved(run) == [0, 2]
    assert f"seed {battle.seed}" in invoke(
        "resume", "--run", run, "--import", "tests.parts", code=2
    )
    invoke(*way_on(printed), "--until-iterations", 4)
    assert rows(run, logs.CHANGES) == [
        {"iteration": 3, "changed": {"rollout.reseed_iterations": [[], [3]]}}
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_halt_saves_the_last_good_state_and_a_bundle_with_a_true_replay(
    invoke, monkeypatch, tmp_path
):
    settings, battle = doom(monkeypatch, "nan")
    printed = invoke("train", *settings, code=2)
    (run,) = (tmp_path / "runs").iterdir()
    bundle = run / "halts/00000003"
    assert "Halted on non_finite" in printed and "Traceback" not in printed
    assert saved(run) == [0, 2] and len(rows(run)) == 2 and len(rows(bundle)) == 3
    assert ("non_finite", 3) in [(row["alarm"], row["iteration"]) for row in rows(run, logs.ALARMS)]
    assert f"Battle {battle.ordinal}" in (bundle / "replay.html").read_text()
    assert verify_trace(load_trace(bundle / "replay.msgpack"), RustEngine()) == []
    invoke(*way_on(printed), "--until-iterations", 4)
    assert saved(run)[-1] == 4


@pytest.mark.slow
@pytest.mark.parametrize("accident", ["die", pytest.param("hang", marks=pytest.mark.slow)])
def test_a_lost_worker_has_its_table_played_again(tmp_path, accident):
    reward = {"env.reward_fn": {"name": "tests.parts:Accident", "args": {"folder": str(tmp_path)}}}
    undisturbed = run_new(tmp_path / "calm", 2, reward)
    pool = {"rollout.executor": "process", "rollout.workers": 1, "rollout.hang_seconds": 20}
    assert (
        run_new(tmp_path / "run", 2, reward | pool, At({1: (tmp_path / accident).touch}))
        == undisturbed
    )
    assert [row["health/worker_failures"] for row in rows(tmp_path / "run")] == [0, 1]
    assert [row["alarm"] for row in rows(tmp_path / "run", logs.ALARMS)] == ["worker_failures"]


def hear_hangups():
    """Even if the tests themselves run under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@contextmanager
def training(*words, cwd):
    process = psutil.Popen(
        command(*words),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=None if os.name == "nt" else hear_hangups,
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()
        process.stdout.close()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@posix
@pytest.mark.parametrize(
    "number",
    ["SIGINT", *(pytest.param(name, marks=pytest.mark.slow) for name in ("SIGTERM", "SIGHUP"))],
)
def test_a_signal_to_the_whole_group_saves_and_prints_the_way_on(run, tmp_path, number):
    with training(
        "resume", "--run", run, "--set", "rollout.executor=process", cwd=tmp_path
    ) as process:
        wait_for(lambda: len(rows(run)) > 13)
        os.killpg(process.pid, getattr(signal, number))
        printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0 and "Traceback" not in printed
    assert printed.endswith(f"royalelearn resume --run {run}\n")
    assert rl.digest(rl.load(run)) == rows(run)[-1]["run/state_digest"]


@pytest.mark.slow
def test_idle_workers_use_no_cpu_and_none_outlives_a_killed_parent(run, tmp_path):
    with training(
        "resume", "--run", run, "--set", "rollout.executor=process", cwd=tmp_path
    ) as process:
        wait_for(lambda: len(rows(run)) > 13)
        (run / "control").write_text("p")
        next(line for line in process.stdout if line.startswith("Paused"))
        workers = process.children(recursive=True)
        before = [sum(worker.cpu_times()[:2]) for worker in workers]
        time.sleep(2)
        assert [sum(worker.cpu_times()[:2]) for worker in workers] == pytest.approx(
            before, abs=0.05
        )
        process.kill()
        assert workers and wait_for(lambda: not any(map(alive, workers)), 30)


@posix
@pytest.mark.slow
def test_fifty_kills_at_random_moments_leave_a_run_byte_identical(tmp_path):
    settings = {
        "rollout.executor": "process",
        "rollout.workers": 2,
        "checkpoint.every_env_steps": 500,
        "checkpoint.every_seconds": 0,
        "checkpoint.keep": 3,
    }
    run, rng, kills = tmp_path / "killed", random.Random(0), 0
    run_new(run, 0, settings)
    while kills < 50:
        with training("resume", "--run", run, "--workers", 2, cwd=tmp_path) as process:
            if rng.random() < 0.3:
                time.sleep(rng.uniform(0.3, 2))  # while it opens the run and winds the logs back
            else:
                next(line for line in process.stdout if line.startswith("iteration"))
                while rng.random() < 0.5 and kills < 49:
                    time.sleep(rng.uniform(0, 0.1))
                    workers = [
                        child
                        for child in process.children()
                        if "tracker" not in str(child.cmdline())
                    ]
                    rng.choice(workers).kill()
                    kills, count = kills + 1, len(rows(run))
                    wait_for(lambda count=count: len(rows(run)) > count + 1)
                time.sleep(rng.uniform(0, 0.3))
            assert process.poll() is None
            kills += 1
    length = len(rows(run)) + 2
    cli("resume", "--run", run, "--workers", 2, "--until-iterations", length, cwd=tmp_path)
    run_new(tmp_path / "calm", length, settings)
    assert logs.comparable(run) == logs.comparable(tmp_path / "calm")

    def lasting(folder):
        return {
            name: data
            for name, data in contents(folder).items()
            if not name.startswith(("set-aside", logs.METRICS, logs.ALARMS))
        }

    assert lasting(run) == lasting(tmp_path / "calm")
    assert (run / logs.METRICS).read_bytes().count(b"\n") == length


@posix
def test_a_worker_that_dies_half_way_through_sending_its_result_is_replaced(tmp_path):
    def job(fuse):
        def torn(connection, data, send=Connection._send):
            send(connection, data[:500])
            if len(data) > 500:
                os._exit(9)

        if fuse.exists():
            fuse.unlink()
            Connection._send = torn
        return bytes(100_000)

    (tmp_path / "lit").touch()
    pool = WorkerPool(ProcessWorker, lambda: 2, hang_seconds=300)
    assert list(pool.map(job, [tmp_path / "lit", tmp_path / "unlit"])) == [bytes(100_000)] * 2
    assert pool.failures == 1
    pool.close()


def test_the_next_batch_starts_on_spare_cores_while_this_one_is_played(tmp_path):
    def meet(name):
        (tmp_path / name).touch()
        deadline = time.monotonic() + 60
        while len(present := list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        return len(present)

    pool = WorkerPool(ProcessWorker, lambda: 2, hang_seconds=300)
    first, second = pool.map(meet, ["first"]), pool.map(meet, ["second"])
    assert [*first, *second] == [2, 2]
    pool.close()


def test_a_worker_that_cannot_be_started_is_reported_with_the_cause():
    def start_worker():
        raise OSError(24, "Too many open files")

    with pytest.raises(rl.Refusal, match=r"could not be started.*Too many open files"):
        list(WorkerPool(start_worker, lambda: 2, hang_seconds=300).map(abs, [1, 2]))


LEARNS = """
import royalelearn as rl, royalegym
settings = rl.config.profiles.PROFILES["smoke"] | {"rollout.executor": "inline"}
learner = rl.Learner(royalegym.make_env, save_dir="run", settings=settings).learn()
print("done")
learner.save("bot")
"""


@pytest.mark.slow
@posix
@pytest.mark.parametrize("reader", ["pipe", "terminal"])
def test_a_run_whose_reader_has_gone_saves_and_learn_returns(tmp_path, reader):
    ours, theirs = os.pipe() if reader == "pipe" else os.openpty()
    script = [sys.executable, "-c", LEARNS]
    options = {"stdout": theirs, "stderr": theirs, "preexec_fn": hear_hangups}
    with subprocess.Popen(script, cwd=tmp_path, **options) as process:
        try:
            os.close(theirs)
            wait_for(lambda: rows(tmp_path / "run"))
            os.close(ours)
            process.send_signal(signal.SIGINT if reader == "pipe" else signal.SIGHUP)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert rl.load(tmp_path / "run").counters.iteration == len(rows(tmp_path / "run"))
    assert rl.load_bot(tmp_path / "bot")


def test_a_windows_console_that_closes_saves_before_its_handler_returns(run):
    with resume(run) as opened:
        opened.state, control = smoke_state(13), Control(run, print, opened.save)
        assert not control.on_console_event(0) and saved(run)[-1] == 12  # Ctrl-C is Python's
        assert control.on_console_event(2) and saved(run)[-1] == 13 and control.stop


def test_a_rename_that_is_denied_for_a_moment_is_tried_again(run, monkeypatch):
    denied = set()

    def scanned(source, target, replace=Path.replace):
        if source not in denied:
            denied.add(source)
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", scanned)
    assert run_on(run, 13) == rl.load(run) == smoke_state(13) and denied


def workers():
    children = psutil.Process().children()
    return {child for child in children if alive(child) and "tracker" not in str(child.cmdline())}


def test_workers_end_with_the_thread_or_the_run_that_started_them(run):
    before, during = workers(), []
    one = {"rollout.executor": "process", "rollout.workers": 1}

    def collect():
        during.append(
            (play(smoke_state(0), smoke(one).runtime) == smoke_batch(0), workers() - before)
        )

    thread = threading.Thread(target=collect)
    thread.start()
    thread.join()
    assert wait_for(lambda: workers() <= before, 20)
    run_on(run, 13, one, observer=At({13: lambda: during.append((True, workers() - before))}))
    assert [(same, len(started)) for same, started in during] == [(True, 1)] * 2
    assert workers() <= before


IN_A_POOL = """
import multiprocessing, sys
import royalelearn as rl

def trial(_):
    config = rl.config.override(rl.config.profile("smoke"), {"rollout.workers": 1})
    return rl.digest(rl.collect(rl.plan(rl.init(config)), config))

if __name__ == "__main__":
    ours = trial(0)
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        assert pool.map(trial, [0]) == [ours]
    assert trial(0) == ours
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_can_be_started_inside_a_pool(tmp_path, method):
    (tmp_path / "sweep.py").write_text(IN_A_POOL)
    subprocess.run([sys.executable, "sweep.py", method], cwd=tmp_path, check=True, timeout=120)
