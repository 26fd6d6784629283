"""Addressed randomness: a stream is a function of a seed, a purpose and counters."""

import zlib

import numpy as np

__all__ = ["battle_seed", "stream"]


def stream(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """The generator at this address. No two addresses share numbers."""
    key = (zlib.crc32(purpose.encode()), *counters)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


def battle_seed(seed: int, purpose: str, *counters: int) -> int:
    """A seed for `env.reset`, small enough for every JSON reader to keep whole."""
    return int(stream(seed, purpose, *counters).integers(2**53))
