"""The code that a GPU runs. All but the last two run it without one."""

from functools import partial

import numpy as np
import pytest
import torch

import royalelearn as rl
from properties.test_update import setting
from royalelearn.config.experiment import NetConfig
from royalelearn.kernels import lesson, ppo, sampling
from royalelearn.kernels.loss import ppo_loss
from royalelearn.kernels.minibatch import Reader
from royalelearn.nets import timing
from royalelearn.nets.footprint import rows_within
from royalelearn.nets.torch_ops import TorchOps
from royalelearn.rollout.collect import parcels
from royalelearn.rollout.executors.pool import WorkerPool
from royalelearn.rollout.executors.process import ProcessWorker
from royalelearn.rollout.table import play_table
from royalelearn.run import devices
from royalelearn.state import Scaler
from tests.support import INLINE, advance, play, rows, run_new, run_on, smoke

RESIDUAL = {"net": {"kind": "residual", "trunk_channels": 8, "trunk_blocks": 1}}
SPATIAL = {"env.obs_builder": {"name": "SpatialObsBuilder", "args": {"card_identity": True}}}
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def taught(changes):
    state = advance(rl.init(smoke(changes)))
    return state, lesson.step(Scaler(), play(state).rows, state.config.ppo)[1]


@pytest.mark.parametrize("changes", [{}, RESIDUAL | SPATIAL | {"obs.frame_stack": 2}])
def test_the_loss_reads_nothing_back_from_a_device(changes):
    state, material = taught(changes)

    # A meta tensor has a shape and no data, so whatever would wait for a GPU raises on one.
    ops, rates = TorchOps("meta"), setting(state).rates
    weights = {name: ops.tensor(w).requires_grad_() for name, w in state.learner.weights.items()}
    reader, every = (
        Reader(ops, state.config, state.layout, rates, material),
        sampling.whole(material.rows),
    )
    ppo_loss(*reader.read(weights, every, every, {}))[0].backward()
    assert all(weight.grad.is_meta for weight in weights.values())


@pytest.mark.parametrize("changes", [{}, SPATIAL, RESIDUAL | SPATIAL])
def test_a_row_takes_a_few_kilobytes_to_a_device_and_constants_go_once(changes, monkeypatch):
    (state, material), sent, plain = taught(changes), [], TorchOps.tensor
    ops, every = TorchOps("meta"), sampling.whole(material.rows)
    weights = {name: ops.tensor(w) for name, w in state.learner.weights.items()}
    reader = Reader(ops, state.config, state.layout, setting(state).rates, material)
    reader.read(weights, every, every, {})
    monkeypatch.setattr(TorchOps, "tensor", lambda ops, x: sent.append(x) or plain(ops, x))
    ppo_loss(*reader.read(weights, every, every, {}))
    sent = [each for each in sent if isinstance(each, np.ndarray)]
    vector = 2 * state.layout.usual["vector"].nbytes
    assert sum(each.nbytes for each in sent) / len(material.rows) < vector + 4000
    assert not any(each is state.layout.card_facts for each in sent)


def test_bfloat16_blocks_give_nearly_the_gradient_and_leave_the_ratio_check_exact(monkeypatch):
    monkeypatch.setattr(ppo, "has_bfloat16", lambda device: True)
    state, material = taught(RESIDUAL)
    exact, rounded = (
        np.concatenate([w.ravel() for w in ppo.gradient(state.learner, material, told).values()])
        for told in (setting(state, bfloat16=False), setting(state, bfloat16=True))
    )
    assert 0 < np.linalg.norm(exact - rounded) < 0.02 * np.linalg.norm(exact)
    _, metrics = ppo.step(state.learner, material, setting(state, bfloat16=True))
    assert metrics["ppo/first_ratio_error@row"] < 1e-5


def test_a_worker_that_is_served_plays_the_same_battles_and_never_loads_torch():
    plan = rl.plan(advance(rl.init(smoke(RESIDUAL | {"rollout.table_size": 4}))))
    code, pool = parcels(plan, INLINE), WorkerPool(ProcessWorker, lambda: 1, 300)
    (served,) = pool.map(partial(play_table, code=code, gpu="cpu"), [plan])
    assert list(pool.map(eval, ["'torch' in __import__('sys').modules"])) == [False]
    pool.close()
    alone = play_table(plan, code).rows
    assert served.rows.action.tolist() == alone.action.tolist()
    assert served.rows.log_prob == pytest.approx(alone.log_prob, abs=1e-5)
    assert served.rows.next_value == pytest.approx(alone.next_value, abs=1e-5)
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_minibatch_grows_with_memory_and_shrinks_with_the_network():
    layout = rl.init(smoke()).layout
    small, large = (NetConfig(kind="residual", trunk_channels=width) for width in (64, 128))
    assert rows_within(2**33, small, layout, 1) == 2 * rows_within(2**32, small, layout, 1)
    assert rows_within(2**32, small, layout, 1) > rows_within(2**32, large, layout, 1) >= 256
    assert rows_within(0, large, layout, 1) == 1


@pytest.mark.parametrize(
    ("on_gpu", "before", "wanted"),
    [(0.5, None, "cuda"), (2, None, "cpu"), (0.5, "cpu", "cpu"), (2, "cuda", "cuda")],
)
def test_auto_takes_the_faster_device_and_then_keeps_it(monkeypatch, on_gpu, before, wanted):
    state = rl.init(smoke())
    monkeypatch.setattr(devices, "_usable", lambda runtime: ("cuda", None))
    monkeypatch.setattr(timing, "pass_seconds", lambda *given: {"cpu": 1, "cuda": on_gpu}[given[2]])
    device, why_not = devices.choose(smoke({"device": "auto"}).runtime, state, before)
    assert device == wanted and bool(why_not) == (wanted == "cpu")


@pytest.mark.parametrize("changes", [{}, RESIDUAL | SPATIAL | {"obs.frame_stack": 2}])
def test_a_pass_of_any_network_can_be_timed(changes):
    state = rl.init(smoke(changes))
    assert timing.pass_seconds(state.config, state.layout, "cpu") > 0


@needs_a_gpu
@pytest.mark.parametrize("net", [{}, RESIDUAL])
def test_a_run_on_a_gpu_is_the_same_inline_and_on_workers(tmp_path, net):
    one, other = (
        run_new(tmp_path / name, 3, net | {"device": "cuda", "rollout.executor": name})
        for name in ("inline", "process")
    )
    assert not rl.diff(one, other)


@needs_a_gpu
def test_a_run_moves_to_a_gpu_and_back(tmp_path):
    run_new(tmp_path, 1, RESIDUAL)
    run_on(tmp_path, 2, {"device": "cuda"})
    assert not run_on(tmp_path, 3, {"device": "cpu"}).report.alarms
    assert ["health/gpu_memory_share" in row for row in rows(tmp_path)] == [False, True, False]
