"""Bots on disk: in a checkpoint, as a snapshot, or exported."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from royalelearn.batch import LIVE, Valuation
from royalelearn.errors import Refusal, nearest, needs_extra, refuse_if
from royalelearn.kernels import scaler, schedules
from royalelearn.kernels.plan import best_actor
from royalelearn.layout import Layout
from royalelearn.nets.policy import without_critic
from royalelearn.paths import Where, expanded
from royalelearn.rollout.bot import Bot
from royalelearn.state import SavedBot, Snapshot, State
from royalelearn.storage import checkpoint, folders, formats, logs, outputs, trust, validity
from royalelearn.storage.trust import Imports
from royalelearn.tree import FrozenMap, digest, sha256
from royalelearn.tree.diff import diff

SNAPSHOT = re.compile(r"(.+?):(?:snap:)?(champion|v\d+|seed:\d+)")

__all__ = ["SNAPSHOT", "bot_of", "export", "load_bot", "locate", "read_bot", "refuse_other_layout"]


def bot_of(state: State, snapshot: Snapshot | None = None) -> SavedBot:
    """One of a state's actors with its env. By default, the live one's average in float32."""
    name, actor = (snapshot.name, snapshot.actor) if snapshot else (LIVE, best_actor(state))
    env = (snapshot and snapshot.env) or state.config.env
    if snapshot and snapshot.deck and not snapshot.env:
        own: dict[str, Any] = {"deck": snapshot.deck.cards, "evolved": (), "heroes": ()}
        env = replace(env, state_mutator=None, replaces_deck=bool(env.factory), **own)
    odds = None if snapshot or not state.odds else state.odds.weights
    weights = without_critic(actor.weights) if odds is None else actor.weights
    return SavedBot(
        name=name,
        env=env,
        layout=actor.layout or state.layout,
        actor=replace(actor, weights=FrozenMap(weights), layout=None),
        odds=odds,
        valuation=None if odds is None else _valuation(state),
        source=digest((name, state.config, state.layout)),
        env_steps=state.counters.env_steps,
    )


def _valuation(state: State) -> Valuation | None:
    """None unless a battle can be set up from one observation, and paid as it was in training."""
    config, env = state.config, state.config.env
    is_custom = env.factory or env.action_parser or env.reward_fn or env.termination_cond
    has_memory = config.obs.frame_stack > 1 or env.command_delay_ticks
    if is_custom or has_memory or config.parts.advantage or not state.layout.has_details:
        return None
    return Valuation(
        reward=env.reward,
        scale=scaler.scale(state.scaler) if config.ppo.scale_returns else 1.0,
        gamma=schedules.value(config.ppo.gamma, state.counters),
        decision_ms=env.decision_ms,
        client=env.client,
    )


def locate(where: Where) -> Path:
    """As `folders.locate`, and the snapshot's folder for `RUN:champion` or `RUN:v3`."""
    named = SNAPSHOT.fullmatch(str(where))
    if not named or expanded(where).exists():
        return folders.locate(where)
    newest = folders.locate(named[1])
    if not (run := folders.run_of(newest)):
        raise Refusal(f"{named[1]} is not a run, so it has no snapshots.")
    ladder = checkpoint.peek(newest).ladder
    gated = (row for _, row in logs.backwards(run / logs.DECISIONS))
    digests = {str(row.get("candidate")): str(row.get("digest")) for row in gated}
    digests |= {member.name: member.digest for member in ladder.snapshots}
    digests = {name.removeprefix("snap:"): each for name, each in digests.items()}
    name = ladder.champion.removeprefix("snap:") if named[2] == "champion" else named[2]
    if not re.fullmatch("[0-9a-f]{64}", digests.get(name, "")):
        raise Refusal(f"{run} has no snapshot {name}{nearest('', digests)}")
    return folders.locate(run / folders.SNAPSHOTS / digests[name])


def read_bot(where: Where | State, imports: Imports = ()) -> SavedBot:
    """What `load_bot` makes its bot from."""
    if isinstance(where, State):
        return bot_of(where)
    folder = locate(where)
    if formats.manifest(folder).get("kind") != "bot":
        return bot_of(checkpoint.load(folder, imports))
    saved = checkpoint.typed(formats.read(folder)[1], SavedBot, folder / formats.TREE)
    trust.refuse_unnamed(saved, imports, folder)
    refuse_if(
        validity.bot_problems(saved),
        f"The weights in {folder} do not fit its network",
    )
    return saved


def load_bot(
    folder: Where | State,
    *,
    temperature: float | None = None,
    lookahead: bool | None = None,
    greedy: bool = False,
    imports: Imports = (),
    build_env: Callable[[], Any] | None = None,
) -> Bot:
    """The bot of a state, a run, a checkpoint, a snapshot or an export.

    It looks ahead if it is able to, unless `lookahead` is false or it is given a `temperature`. At
    a temperature of 1 it explores as in training, and if `greedy` it draws no random number.
    `imports` names the modules that it may use, and `build_env` is for an env that came from a
    Python function.
    """
    return Bot(read_bot(folder, imports), greedy, build_env, temperature, lookahead)


def export(saved: SavedBot, folder: Where, onnx: bool = False) -> str:
    """Write a bot folder, and say what became of the bot that was there, if it was moved aside."""
    problems = validity.bot_problems(saved)
    refuse_if(problems, "This bot could not be loaded again, so it is not saved")
    fields, more = {"name": saved.name, "source": saved.source, "env_steps": saved.env_steps}, {}
    if onnx:
        with needs_extra("onnx"):
            from royalelearn.nets.onnx import model

            more[outputs.ONNX] = model(saved.actor, saved.layout)
        fields["onnx"] = sha256(more[outputs.ONNX])

    def follows(theirs: dict[str, Any]) -> bool:
        is_earlier = theirs.get("env_steps") in range(saved.env_steps)
        same_run = bool(saved.source) and theirs.get("source") == saved.source
        return (same_run and is_earlier) or theirs.get("state_digest") == digest(saved)

    stored = formats.contents(saved, "bot", fields) | more
    aside = outputs.write_tree(expanded(folder), "bot", stored, follows)
    return f"{folder} held another run's bot or a later one. It is now in {aside}" if aside else ""


def refuse_other_layout(theirs: Layout, ours: Layout, heading: str) -> None:
    """Weights mean something only on observations and actions that are laid out as theirs were."""
    differing = dict.fromkeys(change.path.split(".")[0] for change in diff(theirs.form, ours.form))
    refuse_if((f"the {name} are laid out otherwise" for name in differing), heading)
