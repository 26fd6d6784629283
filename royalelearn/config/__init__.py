"""Settings. `Experiment` is whatever changes a run's bytes, and `Runtime` whatever does not."""

from royalelearn.config import experiment, runtime
from royalelearn.config.experiment import Experiment
from royalelearn.config.fields import Documented
from royalelearn.config.keys import nested, override, settings
from royalelearn.config.profiles import profile
from royalelearn.config.reading import load
from royalelearn.config.runtime import Code, Config, Runtime
from royalelearn.config.sizing import geometry

__all__ = [
    "Code",
    "Config",
    "Experiment",
    "Runtime",
    "geometry",
    "load",
    "nested",
    "override",
    "profile",
    "settings",
]

for _section in (*vars(experiment).values(), *vars(runtime).values()):
    if isinstance(_section, type) and _section.__module__.startswith(__name__):
        _section.__doc__ = Documented(_section.__doc__ or "")  # type: ignore[assignment]
