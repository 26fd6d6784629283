"""Train Clash Royale bots by self-play PPO.

state = royalelearn.init(royalelearn.config.profile("default"))
while True:
    state = royalelearn.step(state, royalelearn.collect(royalelearn.plan(state)))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from royalelearn import config, kernels
    from royalelearn.difference import diff
    from royalelearn.errors import Refusal
    from royalelearn.kernels.plan import plan
    from royalelearn.kernels.step import step
    from royalelearn.rollout.collect import collect
    from royalelearn.run.bots import load_bot
    from royalelearn.run.checkpoint import load, save
    from royalelearn.run.create import init
    from royalelearn.run.learner import Learner
    from royalelearn.run.validity import with_value
    from royalelearn.tree import digest

__all__ = [
    "Learner",
    "Refusal",
    "collect",
    "config",
    "diff",
    "digest",
    "init",
    "kernels",
    "load",
    "load_bot",
    "plan",
    "save",
    "step",
    "with_value",
]
__version__ = "1.1.0"

# Imported on first use, so that a command that needs no torch does not wait for it.
_HOMES = {
    "Learner": "run.learner",
    "Refusal": "errors",
    "collect": "rollout.collect",
    "diff": "difference",
    "digest": "tree",
    "init": "run.create",
    "load": "run.checkpoint",
    "load_bot": "run.bots",
    "plan": "kernels.plan",
    "save": "run.checkpoint",
    "step": "kernels.step",
    "with_value": "run.validity",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
