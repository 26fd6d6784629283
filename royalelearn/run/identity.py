"""What makes a run the run that it is. A resume refuses when any of it has moved."""

from typing import Any

from msgspec import structs

from royalelearn.difference import diff
from royalelearn.state import State
from royalelearn.tree import digest

__all__ = ["context", "identity", "moved", "run_id"]

_OF_THE_LEARNER = ("network", "frame_stack", "master_seed", "objective")


def identity(state: State) -> dict[str, Any]:
    layout, config = state.layout, state.config
    return {
        "engine": layout.engine,
        "cards": layout.catalogue,
        "observation": digest(layout.form["observations"])[:16],
        "actions": structs.asdict(layout.actions),
        **{f"env.{aspect}": hashed for aspect, hashed in layout.behaviour.items()},
        "network": structs.asdict(config.net),
        "frame_stack": config.obs.frame_stack,
        "master_seed": config.master_seed,
        "objective": state.objective,
    }


def run_id(state: State) -> str:
    return digest(identity(state))[:16]


def context(state: State) -> str:
    """Names the conditions of play. Only games of one context are rated together."""
    return digest({k: v for k, v in identity(state).items() if k not in _OF_THE_LEARNER})[:16]


def moved(before: State, after: State) -> dict[str, list[Any]]:
    """The old and new value of each field that differs."""
    return {
        change.path: [change.old, change.new] for change in diff(identity(before), identity(after))
    }
