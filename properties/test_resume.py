"""A run is the same however it is stopped and resumed."""

import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import royalelearn as rl
from royalelearn.storage import logs
from tests.support import advance, cli, on_the_engine, rows, run_new, run_on, smoke, smoke_state

LENGTH = 24
BUSY_LADDER = {
    "ladder.candidate_every_env_steps": 500,
    "ladder.floor_admit_every_env_steps": 700,
    "ladder.anchors": ["noop"],
    "ladder.probe_every_iterations": 7,
    "ladder.probe_games": 2,
    "ladder.probe_opponents": ["push"],
    "ppo.learning_rate": {"kind": "linear", "start": 0.01, "end": 0.001, "over": 4000},
    "ppo.gamma": {"kind": "piecewise", "counter": "iteration", "points": [[2, 0.9], [9, 0.99]]},
    "ppo.backoff": {"kl_limit": 1e-4, "patience": 2},
    "checkpoint.every_env_steps": 1100,
}


@cache
def straight():
    with tempfile.TemporaryDirectory() as folder:
        state = run_new(Path(folder), LENGTH, BUSY_LADDER)
        return state, logs.comparable(Path(folder))


def test_the_straight_run_has_gates_admissions_evictions_probes_and_backoffs():
    state, written = straight()
    admitted = [row for row in written[logs.DECISIONS] if row["verdict"] != "rejected"]
    assert len(admitted) > len(state.ladder.pool) == 3
    assert any("ladder/probe/push/score" in row for row in written[logs.METRICS])
    assert state.backoff.scale < 1


@given(st.sets(st.integers(0, LENGTH - 1), min_size=1, max_size=3))
@on_the_engine(3)
def test_any_split_of_a_run_gives_the_straight_runs_digest_and_rows(stops):
    first, *later = sorted(stops)
    with tempfile.TemporaryDirectory() as folder:
        run_new(Path(folder), first, BUSY_LADDER)
        for limit in [*later, LENGTH]:
            state = run_on(Path(folder), limit)
        assert not rl.diff((state, logs.comparable(Path(folder))), straight())


def test_saving_and_loading_at_every_iteration_changes_nothing(tmp_path):
    state = rl.init(smoke(BUSY_LADDER))
    for _ in range(LENGTH):
        rl.save(state, tmp_path)
        state = advance(rl.load(tmp_path))
    assert not rl.diff(state, straight()[0])


@given(st.integers(1, 6))
@example(2)
@on_the_engine(1)
def test_the_next_iteration_of_a_loaded_state_is_the_same(iteration):
    with tempfile.TemporaryDirectory() as folder:
        rl.save(smoke_state(iteration), folder)
        assert not rl.diff(advance(rl.load(folder)), advance(smoke_state(iteration)))


@pytest.mark.slow
def test_a_resume_in_another_process_with_other_workers_is_the_four_line_loop(tmp_path):
    cli("train", "--profile", "smoke", "--workers", 1, "--until-iterations", 3, cwd=tmp_path)
    (run,) = (tmp_path / "runs").iterdir()
    cli("resume", "--run", run, "--workers", 2, "--until-iterations", 6, cwd=tmp_path)
    digests = [row["run/state_digest"] for row in rows(run)]
    assert digests == [rl.digest(smoke_state(iteration)) for iteration in range(1, 7)]
    assert not rl.diff(rl.load(run), smoke_state(6))
