"""The settings that a run had at an earlier iteration, from its record of changes."""

from pathlib import Path

from royalelearn.config import Config, keys
from royalelearn.errors import Refusal
from royalelearn.state import State
from royalelearn.storage import logs, trust
from royalelearn.storage.trust import Imports

__all__ = ["config_at"]

_OF_PLAY = "env.", "rollout.max_decisions"
_IN_THE_ENVS_CODE = [f"identity.env.{aspect}" for aspect in ("start", "masks", "boards", "ends")]


def config_at(run: Path, state: State, iteration: int, imports: Imports) -> Config:
    """The env and `max_decisions` of the battles of `iteration`. `state` is any of the run's."""
    source, values = run / logs.CHANGES, keys.settings(Config(experiment=state.config))
    for _, row in logs.backwards(source):
        changed, is_later = row.get("changed"), row.get("iteration", 0) > iteration
        if not isinstance(changed, dict):
            continue
        of_play = {key: pair for key, pair in changed.items() if key.startswith(_OF_PLAY)}
        if is_later and not of_play and any(key in changed for key in _IN_THE_ENVS_CODE):
            raise Refusal(
                f"The env's code changed at iteration {row['iteration']}, so the battles of "
                f"iteration {iteration} cannot be played again."
            )
        if is_later:
            values |= {key: pair[0] for key, pair in of_play.items()}
        elif row.get("iteration", 0) > state.counters.iteration:  # not saved yet
            values |= {key: pair[1] for key, pair in of_play.items()}
    config = keys.stored({k: v for k, v in values.items() if k.startswith(_OF_PLAY)}, source)
    trust.refuse_unnamed(config.experiment, imports, source)
    return config
