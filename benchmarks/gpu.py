"""Check and time the update on a GPU, beside this machine's CPU: python -m benchmarks.gpu

Each network learns from one real batch. The GPU's gradient must be the CPU's but for rounding, and
its step must give the same bytes twice.
"""

import os
import time

import numpy as np
import torch

import royalelearn as rl
from royalelearn.kernels import lesson, ppo, sampling, schedules
from royalelearn.state import Scaler

RESIDUAL = {"net.kind": "residual", "ppo.learning_rate": 5e-4}
NETWORKS = {
    "default": {},
    "wide": {"net": {"token_width": 128, "hidden": 384, "critic_hidden": 128}},
    "default, stock observation": {"env.obs_builder": {"name": "SpatialObsBuilder"}},
    "residual": RESIDUAL,
}


def fastest(function, *arguments):
    """The result, and the shorter of two times. A first call warms up."""
    results, seconds = [function(*arguments)], []
    for _ in range(2):
        began = time.perf_counter()
        results.append(function(*arguments))
        seconds.append(time.perf_counter() - began)
    assert len(set(map(rl.digest, results))) == 1, "two steps from one state differ"
    return results[0], min(seconds)


def gradient(state, batch, device):
    material = lesson.step(Scaler(), batch.rows, state.config.ppo)[1]
    rates = schedules.rates(state.config, state.counters, state.backoff)
    setting = ppo.Setting(state.config, state.layout, rates, np.random.default_rng(0), device)
    few = sampling.Sample(*(column[:1000] for column in sampling.whole(batch.rows)))
    found = ppo.gradient(state.learner, material, setting, few)
    return np.concatenate([each.ravel() for each in found.values()])


def measure(name, changes):
    sizes = {"rollout.battles": 16, "rollout.table_size": 1, "warm_start.imitation": 0}
    config = rl.config.override(rl.config.profile(), sizes | changes)
    state = rl.init(config)
    batch = rl.collect(rl.plan(state), config)
    on_cpu, on_gpu = (gradient(state, batch, device) for device in ("cpu", "cuda"))
    error = np.linalg.norm(on_gpu - on_cpu) / np.linalg.norm(on_cpu)
    assert error < (0.05 if state.config.net.kind == "residual" else 1e-3), error
    for rows in (1024, 4096):
        cells = []
        for device, threads in (("cpu", 1), ("cpu", min(4, os.cpu_count())), ("cuda", 1)):
            if (name, device, threads) == ("residual", "cpu", 1):
                cells.append("")
                continue
            sized = state
            for key, value in (
                ("threads", threads),
                ("batch_size", rows),
                ("minibatch_size", rows),
            ):
                sized = rl.with_value(sized, f"config.ppo.{key}", value)
            after, seconds = fastest(rl.step, sized, batch, device)
            assert not after.report.alarms, after.report.alarms
            cells.append(f"{1e6 * seconds / len(batch.rows):.0f}")
        print(f"| {name} | {rows} | {' | '.join(cells)} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}")
    print("| Network | Batch | µs a row, 1 thread | 4 threads | GPU | Gradient's error |")
    for each in NETWORKS.items():
        measure(*each)
