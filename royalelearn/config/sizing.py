"""How a config fits this machine."""

from math import ceil
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from royalelearn.config.experiment import Experiment
from royalelearn.config.runtime import Config, Runtime

__all__ = ["Geometry", "cores_here", "geometry", "resolved", "workers"]

_TYPICAL_BATTLE_MS = 190_000
_FEW_BATTLES = 24
"""Learning goes by iterations, so more cores first make one of this size shorter."""
_LEAST_TABLE = 4
"""At a smaller table the fixed cost of a forward pass outweighs the battles."""
_MOST_TABLES = 16
"""A run of the default network starts with no more, since their update would take longer."""
_TRAINER_BYTES, _WORKER_BYTES = 600 * 2**20, 200 * 2**20
"""What the training process has yet to take, and what a worker of the default network takes."""


class Geometry(NamedTuple):
    """The shape of a full-grown iteration on this machine."""

    workers: int
    """The workers that have a table to play. With overlap, two iterations are played at once."""
    n_battles: int
    cycles: int
    """The decisions that a battle is expected to last."""
    tables: int


def cores_here() -> int:
    """The cores that this process may use."""
    from loky import cpu_count  # knows of affinity and container limits; slow to import

    return int(cpu_count())


def resolved(experiment: Experiment, cores: int | None = None) -> Experiment:
    """With each "auto" settled for this machine, or for `cores`. A run does so when created."""
    rollout, ppo, cores = experiment.rollout, experiment.ppo, cores or cores_here()
    if rollout.table_size == "auto":
        rollout = replace(rollout, table_size=max(_LEAST_TABLE, _FEW_BATTLES // max(2, cores)))
    tables = min(cores, _MOST_TABLES) if experiment.net.kind == "lanes" else cores
    if rollout.growth == "auto":  # a number of battles that the user gave stays as it is
        rollout = replace(rollout, growth=cores // tables if rollout.battles == "auto" else 1)
    if rollout.battles == "auto":
        rollout = replace(rollout, battles=int(rollout.table_size) * max(2, tables))
    if ppo.batch_size == "auto":
        ppo = replace(ppo, batch_size=min(10**6, max(512, 16 * int(rollout.battles))))
    if ppo.threads == "auto":
        ppo = replace(ppo, threads=min(8, ceil(cores / 4) if rollout.overlap else cores))
    return replace(experiment, rollout=rollout, ppo=ppo)


def workers(runtime: Runtime) -> int:
    """The workers that are asked for. "auto" is one a core, as far as free memory goes."""
    if runtime.rollout.executor == "inline":
        return 1
    if runtime.rollout.workers != "auto":
        return runtime.rollout.workers
    room = (psutil.virtual_memory().available - _TRAINER_BYTES) // _WORKER_BYTES
    return max(1, min(cores_here(), room))


def geometry(config: Config) -> Geometry:
    """How a config's battles would be spread over tables and workers here."""
    rollout = resolved(config.experiment).rollout
    battles = int(rollout.battles) * int(rollout.growth)
    tables = ceil(battles / int(rollout.table_size))
    cycles = min(rollout.max_decisions, _TYPICAL_BATTLE_MS // config.experiment.env.decision_ms)
    at_once = 2 * tables if rollout.overlap else tables
    return Geometry(min(workers(config.runtime), at_once), battles, cycles, tables)
