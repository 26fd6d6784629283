"""Bots on disk: in a checkpoint, as a snapshot, or exported."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from royalelearn.batch import LIVE, MATCH_TEMPERATURE, Actor
from royalelearn.difference import diff
from royalelearn.errors import needs_extra, refuse_if
from royalelearn.kernels.plan import live_actor
from royalelearn.kernels.rng import stream
from royalelearn.layout import Layout
from royalelearn.nets.policy import misfits, network, without_critic
from royalelearn.rollout.bot import Bot
from royalelearn.run import checkpoint, folders, sealed, trust
from royalelearn.state import SavedBot, State
from royalelearn.tree import FrozenMap

__all__ = ["bot_of", "export", "load_bot", "read_bot", "refuse_other_layout"]


def bot_of(state: State, name: str = LIVE, actor: Actor | None = None) -> SavedBot:
    """One of a state's actors with its env. By default, the live one at full precision."""
    actor = actor or live_actor(state)
    return SavedBot(
        name=name,
        env=state.config.env,
        layout=state.layout,
        actor=replace(actor, weights=FrozenMap(without_critic(actor.weights))),
        stacks_forced=state.config.ppo.forced_rows != "fold" and actor.frame_stack > 1,
    )


def read_bot(where: folders.Where, imports: Collection[str] = ()) -> SavedBot:
    folder = folders.locate(where)
    if sealed.manifest(folder).get("kind") != "bot":
        return bot_of(checkpoint.load(folder, imports))
    saved = checkpoint.typed(sealed.read(folder)[1], SavedBot, folder / sealed.TREE)
    trust.refuse_unnamed(saved, imports, folder)
    with checkpoint.senseless(folder / sealed.TREE):
        wanted = network(saved.actor.net, saved.layout, saved.actor.frame_stack).init(stream(0, ""))
    problems = misfits(saved.actor.weights, without_critic(wanted))
    refuse_if(problems, f"The weights in {folder} do not fit its network")
    return saved


def load_bot(
    folder: folders.Where,
    *,
    temperature: float = MATCH_TEMPERATURE,
    greedy: bool = False,
    imports: Collection[str] = (),
    build_env: Callable[[], Any] | None = None,
) -> Bot:
    """The bot of a run, a checkpoint, a snapshot or an export.

    At a `temperature` of 1 it explores as in training, and if `greedy` it draws no random number.
    `imports` names the modules that it may use, and `build_env` is for an env that came from a
    Python function.
    """
    return Bot(read_bot(folder, imports), greedy, build_env, temperature)


def export(saved: SavedBot, folder: Path, onnx: bool = False) -> None:
    """Write a bot folder. An earlier bot in that folder is replaced."""
    folders.refuse_foreign(folder)
    stored = sealed.contents(saved, "bot", {"name": saved.name})
    if onnx:
        with needs_extra("onnx"):
            from royalelearn.nets.onnx import model

            stored["bot.onnx"] = model(saved.actor, saved.layout)
    sealed.overwrite(folder, stored)


def refuse_other_layout(theirs: Layout, ours: Layout, heading: str) -> None:
    """Weights mean something only on observations and actions that are laid out as theirs were."""
    differing = dict.fromkeys(change.path.split(".")[0] for change in diff(theirs.form, ours.form))
    refuse_if((f"the {name} are laid out otherwise" for name in differing), heading)
