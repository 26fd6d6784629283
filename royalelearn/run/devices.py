"""Choosing where the update runs."""

from msgspec.structs import replace

from royalelearn.config.experiment import Experiment
from royalelearn.config.runtime import Runtime
from royalelearn.errors import Refusal
from royalelearn.layout import Layout
from royalelearn.state import State

__all__ = ["choose", "fitted", "memory_share"]

_MOST_ROWS = 4096


def choose(runtime: Runtime, state: State, before: str | None = None) -> tuple[str, str | None]:
    """The device, and why it is not the GPU if "auto" looked for one.

    A change of device changes a run's bytes, so "auto" keeps the one that it had `before`.
    """
    device, why_not = _usable(runtime)
    if runtime.device != "auto" or device == "cpu" or before == "cuda":
        return device, why_not
    if before:
        return "cpu", "The update stays on the CPU. The device cuda would move it."
    from royalelearn.nets.timing import pass_seconds

    on_cpu, on_gpu = (pass_seconds(state.config, state.layout, each) for each in ("cpu", device))
    if on_gpu < on_cpu:
        return device, None
    return "cpu", f"The update runs on the CPU: the GPU took {on_gpu / on_cpu:.1f} times as long."


def _usable(runtime: Runtime) -> tuple[str, str | None]:
    if runtime.device == "cpu":
        return "cpu", None
    import torch

    from royalelearn.nets.torch_ops import exact_gpu

    name = "cuda" if runtime.device == "auto" else runtime.device
    try:
        if not torch.cuda.is_available():
            raise RuntimeError(
                "torch finds no CUDA GPU" if torch.version.cuda else "torch is a CPU build"
            )
        with exact_gpu:
            (torch.ones(2, 2, device=name) @ torch.ones(2, 2, device=name)).cpu()
        torch.cuda.set_per_process_memory_fraction(
            float(runtime.vram_fraction), torch.device(name).index
        )
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        if runtime.device != "auto":
            raise Refusal(f"Cannot use the device {name}: {reason}. Try --device cpu.") from error
        return "cpu", f"The update runs on the CPU: {reason}."
    return name, None


def fitted(experiment: Experiment, layout: Layout, runtime: Runtime) -> Experiment:
    """With an "auto" minibatch settled: the whole batch, or what the GPU has room for."""
    ppo = experiment.ppo
    if ppo.minibatch_size != "auto":
        return experiment
    rows = min(int(ppo.batch_size) * int(experiment.rollout.growth), _MOST_ROWS)
    device, _ = _usable(runtime)
    if device != "cpu":
        import torch

        from royalelearn.nets.footprint import rows_within

        room = torch.cuda.mem_get_info(device)[0] * runtime.vram_fraction
        rows = min(rows, rows_within(room, experiment.net, layout, experiment.obs.frame_stack))
    return replace(experiment, ppo=replace(ppo, minibatch_size=rows))


def memory_share(device: str) -> float | None:
    """How full the GPU is. A full one makes Windows spill into system memory, unannounced."""
    if device == "cpu":
        return None
    import torch

    free, total = torch.cuda.mem_get_info(device)
    return 1 - free / total
