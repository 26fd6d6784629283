"""Train Clash Royale bots by self-play PPO.

state = royalelearn.init(royalelearn.config.profile("default"))
while True:
    state = royalelearn.step(state, royalelearn.collect(royalelearn.plan(state)))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from royalelearn import config, kernels
    from royalelearn.errors import Refusal
    from royalelearn.kernels.plan import plan
    from royalelearn.kernels.step import step
    from royalelearn.learner import Learner
    from royalelearn.rollout.collect import collect
    from royalelearn.run.create import init
    from royalelearn.storage.bots import load_bot
    from royalelearn.storage.checkpoint import load, save
    from royalelearn.storage.validity import with_value
    from royalelearn.tree import digest
    from royalelearn.tree.diff import diff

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
    "Learner": "learner",
    "Refusal": "errors",
    "collect": "rollout.collect",
    "diff": "tree.diff",
    "digest": "tree",
    "init": "run.create",
    "load": "storage.checkpoint",
    "load_bot": "storage.bots",
    "plan": "kernels.plan",
    "save": "storage.checkpoint",
    "step": "kernels.step",
    "with_value": "storage.validity",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
