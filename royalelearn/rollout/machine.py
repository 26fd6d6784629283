"""What a machine's results depend on, beyond the plan."""

import platform
from importlib import metadata

import numpy as np

import royalelearn
from royalelearn.nets.blas import one_thread
from royalelearn.rollout.env.internals import build_digest
from royalelearn.tree import sha256

__all__ = ["arithmetic", "engine_build", "processor", "versions"]


def versions() -> dict[str, str]:
    """Of the packages that battles and updates depend on."""
    packages = "numpy", "scipy", "torch", "royalegym", "royalesim"
    return {"royalelearn": royalelearn.__version__} | {n: metadata.version(n) for n in packages}


def engine_build() -> str:
    """A hash of the engine's code and data."""
    return str(build_digest())


def processor() -> str:
    """The architecture, and the vector instructions that numpy uses on it."""
    vector_units = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return " ".join([platform.machine(), *vector_units])


@one_thread()
def arithmetic() -> str:
    """A hash of some sums like a network's. Processors that round otherwise give another."""
    x, weights = np.random.default_rng(0).random((2, 128, 128), np.float32) - 0.5
    products = [x[:rows] @ weights for rows in (1, 7, 128)]
    return sha256(np.log1p(np.exp(np.concatenate(products))).sum(1))
