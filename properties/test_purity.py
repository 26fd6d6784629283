"""Kernels are functions: of their inputs alone, and with no other effect."""

import pickle
import random
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import royalelearn as rl
from tests.support import INLINE, on_the_engine, play, smoke, smoke_batch, smoke_state


def global_state():
    numpy_global = np.random.get_state()  # noqa: NPY002
    generators = (
        random.getstate(),
        numpy_global[1].tobytes(),
        numpy_global[2:],
        torch.get_rng_state().tolist(),
    )
    return generators, torch.get_num_threads()


def disturb(seed):
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)
    torch.set_num_threads(1 + seed % 2)


@pytest.mark.parametrize("net", [{}, {"kind": "residual", "trunk_channels": 4, "trunk_blocks": 1}])
@given(st.integers(0, 2**31))
@on_the_engine(2)
def test_no_kernel_reads_or_moves_a_global_generator(net, seed):
    def everything(seed):
        disturb(seed)
        before = global_state()
        state = rl.init(smoke({"net": net}))
        digest = rl.digest(rl.step(state, play(state)))
        assert global_state() == before
        return digest

    assert everything(seed) == everything(seed + 1)


@given(st.integers(0, 9))
@on_the_engine(5)
def test_no_kernel_changes_its_inputs_and_equal_inputs_give_equal_bytes(iteration):
    inputs = state, plan, batch = (
        smoke_state(iteration),
        rl.plan(smoke_state(iteration)),
        smoke_batch(iteration),
    )
    before = rl.digest(inputs)
    results = rl.plan(state), rl.collect(plan, INLINE), rl.step(state, batch)
    assert rl.digest(inputs) == before
    state, plan, batch = pickle.loads(pickle.dumps(inputs))
    assert not rl.diff(results, (rl.plan(state), rl.collect(plan, INLINE), rl.step(state, batch)))


@given(st.integers(0, 5), st.integers(0, 5))
@on_the_engine(10)
def test_a_batch_fits_only_the_state_it_was_played_for(played, given_to):
    if played == given_to:
        fork = rl.with_value(smoke_state(played), "config.ppo.learning_rate", 0.5)
        assert rl.step(fork, smoke_batch(played)).counters == smoke_state(played + 1).counters
    else:
        with pytest.raises(rl.Refusal, match="not played for this state"):
            rl.step(smoke_state(given_to), smoke_batch(played))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("config.ppo.gamma", 0.5),
        ("learner.weights.wait", np.ones((16, 1), np.float32)),
        ("config.env.reward.damage", 2),
        ("config.ppo.forced_rows", "all"),
        ("config.master_seed", 1),
    ],
)
def test_a_batch_fits_no_state_that_would_have_played_otherwise(path, value):
    with pytest.raises(rl.Refusal, match="not played for this state"):
        rl.step(rl.with_value(smoke_state(0), path, value), smoke_batch(0))


@contextmanager
def torch_set_to(setter, odd, usual):
    setter(odd)
    try:
        yield
    finally:
        setter(usual)


CALLERS_SETTINGS = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "anomaly": lambda: torch.autograd.set_detect_anomaly(True),
    "device": lambda: torch.device("meta"),
    "float64": lambda: torch_set_to(torch.set_default_dtype, torch.float64, torch.float32),
    "matmul": lambda: torch_set_to(torch.set_float32_matmul_precision, "medium", "highest"),
    "denormals": lambda: torch_set_to(torch.set_flush_denormal, True, False),
    "traps": lambda: np.errstate(all="raise"),
}


@pytest.mark.parametrize("net", [{}, {"kind": "residual", "trunk_channels": 4, "trunk_blocks": 1}])
def test_the_callers_settings_of_torch_and_numpy_change_nothing(net):
    def trained():
        state = rl.init(smoke({"net": net}))
        return rl.step(state, play(state))

    plain = trained()
    with ExitStack() as all_at_once:
        for setting in CALLERS_SETTINGS.values():
            all_at_once.enter_context(setting())
        odd = trained()
        assert torch.get_default_dtype() == torch.float64 and torch.is_inference_mode_enabled()
    assert not rl.diff(odd, plain)
