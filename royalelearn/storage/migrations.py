"""From each stored format to the next. A new field that has a default needs nothing here."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

__all__ = ["FORMAT", "MIGRATIONS"]

FORMAT = 2

type _Tree = dict[str, Any]


class Migration(NamedTuple):
    """The way from one format to the next."""

    apply: Callable[[_Tree], None]
    """Edits the verified tree of a checkpoint or bot, as plain dicts and lists."""
    notes: tuple[str, ...]
    """What a run of the older format does differently from here on."""


def _from_1(tree: _Tree) -> None:
    env = tree["env"] if "actor" in tree else tree["config"]["env"]
    env["evolved"] = [card for card in env["evolved"] if card not in env["heroes"]]

    # An aspect of the fixed battle that is left out is not compared with today's env.
    ends_as_the_game = not env["termination_cond"] or (
        env["termination_cond"]["name"] in ("GameOverCondition", "FirstCrownCondition")
    )
    behaviour = tree["layout"]["behaviour"]
    for aspect in ["rewards"] if ends_as_the_game else set(behaviour) - {"start"}:
        del behaviour[aspect]

    for net in _networks(tree):
        net |= {"move_blocks": 0}
    if "actor" in tree:
        tree["actor"]["stacks_forced"] = tree.pop("stacks_forced")
        return
    config, ladder, adam = tree["config"], tree["ladder"], tree["learner"]["adam"]
    for snapshot in ladder["pool"] + ([ladder["gate"]["candidate"]] if ladder["gate"] else []):
        actor = snapshot["actor"]
        actor["stacks_forced"] = config["ppo"]["forced_rows"] != "fold" and actor["frame_stack"] > 1
    # Through a warm start's frozen iterations, only the critic's weights are stepped.
    is_frozen = tree["counters"]["iteration"] <= config["warm_start"]["frozen_iterations"]
    adam["steps"] = {
        name: 0 if is_frozen and not name.startswith("critic") else adam["steps"]
        for name in adam["mean"]
    }
    tree["counters"]["rating_battles"] = tree["counters"]["evaluation_battles"] // 3  # none is owed
    ladder["scripts"] = {"tactician": "1.0"}
    tree["upcoming"] = None
    config["rollout"]["max_wait"] = config["rollout"]["growth"] = 1
    config["warm_start"]["imitation"] = config["ppo"]["value_lambda"] = 0.0


def _networks(tree: Any) -> Iterator[_Tree]:
    """Every `net` in a tree: the config's, and each actor's."""
    if isinstance(tree, dict) and "net" in tree:
        yield tree["net"]
    for branch in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(branch, dict | list):
            yield from _networks(branch)


MIGRATIONS = {
    1: Migration(
        _from_1,
        (
            "A battle that a termination condition ends is paid as a win, a loss or a draw.",
            "The elixir potential prices each unit by what it is.",
            "A third of evaluation goes to fresh games for the ratings.",
            "A freak reward no longer moves the scale of returns.",
            "With overlap, ratios are clipped around the newest weights, not those that played.",
            "The bot and the candidates are an average of recent weights.",
        ),
    ),
}
