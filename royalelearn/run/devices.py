"""Choosing where the update runs."""

import os

from royalelearn.config.runtime import Runtime
from royalelearn.errors import Refusal

__all__ = ["choose", "memory_share"]


def choose(runtime: Runtime) -> tuple[str, str | None]:
    """The device, and why it is not the GPU if "auto" looked for one."""
    if runtime.device == "cpu":
        return "cpu", None
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is repeatable only so
    import torch

    name = "cuda" if runtime.device == "auto" else runtime.device
    try:
        if not torch.cuda.is_available():
            raise RuntimeError(
                "torch finds no CUDA card" if torch.version.cuda else "torch is a CPU build"
            )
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


def memory_share(device: str) -> float | None:
    """How full the card is. A full one makes Windows spill into system memory, unannounced."""
    if device == "cpu":
        return None
    import torch

    free, total = torch.cuda.mem_get_info(device)
    return 1 - free / total
