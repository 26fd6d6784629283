"""Settings. `Experiment` is whatever changes a run's bytes, and `Runtime` whatever does not."""

from royalelearn.config import experiment, runtime
from royalelearn.config.experiment import Experiment
from royalelearn.config.fields import document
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

document(experiment)
document(runtime)
