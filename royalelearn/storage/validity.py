"""What makes a state or a bot whole. Loading, saving and `with_value` all hold it to this."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from royalelearn import tree
from royalelearn.batch import Actor
from royalelearn.config import keys
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels.odds import FEATURES
from royalelearn.layout import Layout
from royalelearn.nets.policy import misfits, network, without_critic
from royalelearn.state import LearnerState, SavedBot, State

__all__ = ["actor_problems", "bot_problems", "learner_problems", "problems", "with_value"]

_SETTLED = (
    "rollout.battles",
    "rollout.growth",
    "rollout.table_size",
    "ppo.batch_size",
    "ppo.minibatch_size",
    "ppo.threads",
)


def _shapes(actor: Actor, layout: Layout) -> dict[str, tuple[int, ...]]:
    try:
        return network(actor.net, actor.layout or layout, actor.frame_stack).shapes()
    except Refusal:
        raise
    except (LookupError, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
        raise Refusal(f"The network cannot be built for its env's layout: {error!r}") from error


def actor_problems(actor: Actor, layout: Layout) -> list[str]:
    """Why these weights are not its network's. Nothing is built at the sizes that it claims."""
    return misfits(without_critic(actor.weights), without_critic(_shapes(actor, layout)))


def bot_problems(bot: SavedBot) -> list[str]:
    """The same for a bot, which has a critic if it has odds."""
    is_able = bot.odds is not None and bot.layout.has_details and bot.actor.frame_stack == 1
    if bot.valuation and not is_able:
        return ["a bot that looks ahead needs a critic, and one frame of the default observation"]
    if bot.odds is None:
        return actor_problems(bot.actor, bot.layout)
    shapes = _shapes(bot.actor, bot.layout) | {"its odds": (FEATURES,)}
    return misfits({**bot.actor.weights, "its odds": bot.odds}, shapes)


def learner_problems(learner: LearnerState, actor: Actor, layout: Layout) -> Iterator[str]:
    """The same for the weights and moments of a learner whose network is that of `actor`."""
    shapes, adam = _shapes(actor, layout), learner.adam
    held = {"weights": learner.weights, "adam.mean": adam.mean, "adam.square": adam.square}
    if adam.steps.keys() != shapes.keys():
        yield "learner.adam.steps must have a count for each weight"
    for part, arrays in held.items():
        yield from (f"learner.{part}.{problem}" for problem in misfits(arrays, shapes))
        for name, array in arrays.items():
            if array.dtype != np.float32:
                yield f"learner.{part}.{name} is {array.dtype}, and should be float32"


def problems(state: State) -> Iterator[str]:
    """What is wrong with a state although each of its fields has the right type."""
    config, ladder = keys.check(state.config), state.ladder
    values = tree.flatten(config)
    yield from (f'{key} must be a number, not "auto"' for key in _SETTLED if values[key] == "auto")
    live = Actor(net=config.net, frame_stack=config.obs.frame_stack, weights=tree.FrozenMap())
    yield from learner_problems(state.learner, live, state.layout)
    if state.average:
        shapes = _shapes(live, state.layout)
        yield from (f"average.{problem}" for problem in misfits(state.average, shapes))
    actors = {each.name: each.actor for each in ladder.snapshots}
    actors |= state.upcoming.actors if state.upcoming else {}
    actors |= {"learner.teacher": state.learner.teacher} if state.learner.teacher else {}
    for name, actor in actors.items():
        yield from (f"{name}: {problem}" for problem in actor_problems(actor, state.layout))
    if state.odds:
        shapes = {"weights": (FEATURES,), "precision": (FEATURES, FEATURES)}
        yield from (f"odds.{each}" for each in misfits(tree.children(state.odds) or {}, shapes))
    if not ladder.pool or not set(ladder.unrated) <= {member.name for member in ladder.pool}:
        yield "ladder.pool lacks a member that the ladder needs"


def with_value[T](root: T, path: str, value: Any) -> T:
    """A copy of the tree `root` with `value` at the dotted `path`. All else is shared.

    A state is refused if it could not be trained, saved and loaded as it then is.
    """
    changed: Any = tree.with_value(root, path, value)
    if isinstance(root, State) and isinstance(changed, State):
        heading = f"Cannot set {path}"
        if changed.learner.weights != root.learner.weights and changed.average == root.average:
            changed = tree.with_value(changed, "average", {})  # the bot is to have the new weights
        refuse_if(problems(changed), heading)
        if changed.config.named_files != root.config.named_files:
            raise Refusal(f"{heading}: saved bots are read only by init.")
        if root.config.env.factory and changed.config.env != root.config.env:
            raise Refusal(f"{heading}: a function builds this state's whole env.")
    return cast(T, changed)
