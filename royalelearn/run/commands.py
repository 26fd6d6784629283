"""The command that goes on with a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from royalelearn import advice
from royalelearn.config.runtime import Config, Runtime
from royalelearn.run.opened import Run
from royalelearn.state import State
from royalelearn.storage import trust

__all__ = ["go_on", "resume"]


def resume(
    run: Path, state: State, runtime: Runtime, changes: Mapping[str, Any], *flags: str
) -> str:
    """With `changes`, and all that the run's own files cannot vouch for."""
    words = ["resume", "--run", str(run)]
    words += [word for module in trust.modules(state) for word in ("--import", module)]
    words += [word for file in state.config.named_files for word in ("--file", file.path)]
    values = trust.outward(Config(runtime=runtime)) | dict(changes)
    if 0 < runtime.timestep_limit <= state.counters.timesteps:
        values["timestep_limit"] = 0
    for key, value in values.items():
        if key not in ("runs_dir", "run_name", "checkpoint.strict_load"):
            words += advice.setting_words(key, value)
    return advice.command(*words, *flags)


def go_on(run: Run, changes: Mapping[str, Any] | None = None) -> str:
    """For an open run. What this process was told and has not saved yet is said again."""
    unsaved = run.unsaved
    return resume(
        run.folder.path,
        run.state,
        run.runtime,
        {**unsaved.settings, **(changes or {})},
        *unsaved.flags,
    )
