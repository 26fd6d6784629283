"""Sinks, with their real clients."""

import socket

import pytest

from tests.support import At, Notes, rows, run_new, run_on, smoke_state, wait_for


def test_a_failing_sink_neither_stops_nor_changes_a_run(tmp_path):
    class Broken:
        def write(self, row, batch):
            row.clear()
            raise ConnectionError("no route")

        def close(self):
            raise ConnectionError

    notes = Notes()
    assert run_new(tmp_path, 3, observer=notes, sinks=[Broken()]) == smoke_state(3)
    assert sum("Broken failed" in note for note in notes) == 1
    assert [row["health/sink_failures"] for row in rows(tmp_path)] == [0, 1, 2]


@pytest.mark.slow
def test_tensorboard_shows_one_curve_after_a_rewind(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run_new(tmp_path, 4, {"sinks.tensorboard": True, "checkpoint.every_env_steps": 480})
    run_on(tmp_path / "checkpoints/000000000480", 5)
    points = (
        events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("ppo/grad_norm")
    )
    assert [point.step for point in points] == [
        row["run/cumulative_env_steps"] for row in rows(tmp_path)
    ]
    assert [point.value for point in points] == pytest.approx(
        [row["ppo/grad_norm"] for row in rows(tmp_path)]
    )


@pytest.mark.slow
def test_weights_and_biases_continues_one_run_after_a_resume(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "client"))
    seen, run = [], tmp_path / "run"

    def look():
        seen.append(
            (
                wandb.run.id,
                wandb.run.project,
                wandb.run.group,
                wandb.run.name,
                wandb.run.summary["run/iteration"],
            )
        )

    sinks = {"sinks": {"wandb": True, "wandb_project": "p", "wandb_group": "g", "wandb_name": "n"}}
    run_new(run, 2, sinks, At({2: look}))
    run_on(run, 3, sinks, observer=At({3: look}))
    wandb.teardown()
    same = (run / "wandb-id").read_text(), "p", "g", "n"
    assert seen == [(*same, 2), (*same, 3)]
    assert rows(run)[-1]["health/sink_failures"] == 0


@pytest.mark.slow
def test_royaleviser_sees_a_battle_and_the_learning_panel(tmp_path, monkeypatch):
    sources = pytest.importorskip("royaleviser.sources")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    monkeypatch.setenv("ROYALEVISER", f"127.0.0.1:{port}")
    viewer = sources.StreamSource("127.0.0.1", port, ("127.0.0.1", port + 1))

    def watch():
        wait_for(lambda: (frame := viewer.frame()) and frame.tick > 20 and viewer.learning, 60)

    assert run_new(tmp_path, 3, observer=At({2: watch})) == smoke_state(3)
    assert viewer.learning.iteration == 2
    viewer.close()
