"""`Runtime`: every setting that leaves a run's bytes alone. It is never in the state tree."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from royalelearn.config.experiment import Amount, Count, Experiment, Share, Size


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """A section of `Runtime`."""


class WorkerConfig(Settings, frozen=True, kw_only=True):
    """Where battles are played."""

    workers: Annotated[int, Meta(ge=1, le=4096)] | Literal["auto"] = "auto"
    """Worker processes. "auto" is one a core, here as memory allows, or of the cluster."""
    executor: Literal["inline", "process", "ray"] = "process"
    """Where tables are played: in this process, on workers here, or on a Ray cluster."""
    ray_address: str = ""
    """The cluster to join, as `host:port` or "auto". If empty, one is started on this machine."""
    hang_seconds: Size = 300
    """Workers that finish nothing for this long, sleep aside, are replaced."""


class CheckpointConfig(Settings, frozen=True, kw_only=True):
    """When checkpoints are saved, and how many stay."""

    every_env_steps: Count = 5_000_000
    """How often a checkpoint is saved to keep. 0 turns all periodic saves off."""
    every_seconds: Amount = 60.0
    """How often one of two rotating checkpoints is saved. 0 is never."""
    keep: Size = 10
    """Checkpoints that stay, besides the two that rotate."""
    strict_load: bool = True
    """Refuse a checkpoint that lacks a part of the tree. If false, that part starts afresh."""


class SinkConfig(Settings, frozen=True, kw_only=True):
    """Where metrics go besides the run folder."""

    tensorboard: bool = False
    """Write TensorBoard events into the run folder."""
    wandb: bool = False
    """Log to Weights & Biases."""
    wandb_project: str = "royalelearn"
    """Its project."""
    wandb_group: str = ""
    """Its group."""
    wandb_name: str = ""
    """The run's name there, if not the folder's."""
    viser: bool = False
    """Stream battles to royaleviser. Setting ROYALEVISER=host:port does the same."""


class Code(Settings, frozen=True, kw_only=True):
    """Python objects that have no importable name. They are never written to a file."""

    build_env: Callable[[], Any] | None = None
    opponents: Mapping[str, Any] = {}
    """Opponent objects, by the names that `ladder.scripted_opponents` uses for them."""
    executor: Any = None
    """A `royalelearn.rollout.executors.Executor`."""
    store: Any = None
    """A `royalelearn.run.store.Store`."""
    sinks: Sequence[Any] = ()
    """Each a `royalelearn.run.sinks.Sink`."""


class Runtime(Settings, frozen=True, kw_only=True):
    """Every setting that leaves a run's bytes alone."""

    run_name: str = "run"
    """The start of the run folder's name."""
    runs_dir: str = "runs"
    """Where run folders are made."""
    timestep_limit: Count = 0
    """Stop at this many timesteps in all. 0 is never."""
    device: Annotated[str, Meta(pattern=r"\A(auto|cpu|cuda(:\d+)?)\Z")] = "cpu"
    """Where the update runs: "cpu", "cuda", "cuda:N", or "auto" for whichever is faster."""
    vram_fraction: Share = 1.0
    """The share of a GPU's memory that the update may take."""
    rollout: WorkerConfig = WorkerConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    sinks: SinkConfig = SinkConfig()
    code: Code = Code()


class Config(Settings, frozen=True, kw_only=True):
    """Both halves. A config file holds their keys side by side."""

    experiment: Experiment = Experiment()
    runtime: Runtime = Runtime()
