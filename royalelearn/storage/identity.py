"""What makes a run the run that it is. A resume refuses when any of it has moved."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from royalelearn.config.keys import plain
from royalelearn.introspect import HASHED
from royalelearn.state import State
from royalelearn.tree import digest
from royalelearn.tree.diff import diff

__all__ = ["context", "identity", "in_words", "is_of_the_env", "moved", "run_id"]

_OF_THE_LEARNER = ("network", "frame_stack", "master_seed", "objective")
_ASPECTS = {
    "env.start": "battles start otherwise, as with another deck",
    "env.masks": "other actions are legal",
    "env.boards": "the same actions lead to another battle",
    "env.ends": "battles end at another time",
    "env.observations": "the observation shows other values",
    "env.rewards": "the reward pays otherwise",
    "env.replays": "the reward pays otherwise for battles that this run has played",
}


def identity(state: State) -> dict[str, Any]:
    """The fields that a resume compares."""
    layout, config, against = state.layout, state.config, state.config.env.opponent_decks
    return {
        "engine": layout.engine,
        "cards": layout.catalogue,
        "observation": digest(layout.form["observations"])[:16],
        "actions": structs.asdict(layout.actions),
        **{f"env.{aspect}": hashed for aspect, hashed in layout.behaviour.items()},
        "env.client": config.env.client,
        "env.opponent_decks": against
        if isinstance(against, str)
        else HASHED + digest(against)[:12],
        "network": plain(config.net),
        "frame_stack": config.obs.frame_stack,
        "master_seed": config.master_seed,
        "objective": state.objective,
    }


def run_id(state: State) -> str:
    """Names a run's folder. Runs that differ in their identity or in any setting get other ids."""
    return digest((identity(state), state.config))[:16]


def context(state: State) -> str:
    """Names the conditions of play. Only games of one context are rated together."""
    return digest({k: v for k, v in identity(state).items() if k not in _OF_THE_LEARNER})[:16]


def moved(before: State, after: State) -> dict[str, list[Any]]:
    """The old and new value of each field that differs."""
    old, new = identity(before), identity(after)
    known = {name: new.get(name) for name in old}
    found = {change.path: [change.old, change.new] for change in diff(old, known)}
    parts = after.layout.components
    return found | {
        f"env.{path}": [text, parts[path]]
        for path, text in before.layout.components.items()
        if parts.get(path, text) != text
    }


def is_of_the_env(field: str) -> bool:
    """Whether a field that has moved changes the conditions of play."""
    return not field.startswith(_OF_THE_LEARNER)


def in_words(moved: Mapping[str, Sequence[Any]]) -> list[str]:
    """What has moved. Of the fixed battle only the first cause is told, since the rest follows."""
    lines = [words for aspect, words in _ASPECTS.items() if aspect in moved][:1]
    for name, (old, new) in moved.items():
        if name not in _ASPECTS:
            is_hash = str(new).startswith(HASHED)
            lines.append(f"{name} has changed" if is_hash else f"{name}: {old} -> {new}")
    return lines
