"""A state under other settings, on its env as that is today."""

from collections.abc import Callable, Mapping
from math import isclose
from typing import Any, NamedTuple

from msgspec.structs import replace

from royalelearn import advice
from royalelearn.batch import Episode
from royalelearn.config import Code, Config, Experiment, Runtime, keys, override
from royalelearn.config.experiment import UNNAMED, BotFile
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels import ladder
from royalelearn.layout import Layout
from royalelearn.nets.policy import misfits, network, resized
from royalelearn.rollout.env import building, replay
from royalelearn.run import create
from royalelearn.state import OBJECTIVE, Matchups, Scaler, Snapshot, State
from royalelearn.storage import bots, identity
from royalelearn.tree import FrozenMap, flatten

__all__ = ["Amended", "amend", "amended", "overridden", "refuse_drift"]


class Amended(NamedTuple):
    """A state under its new settings."""

    state: State
    moved: dict[str, list[Any]]
    """The old and new value of each field of the identity that differs."""


def amend(
    state: State,
    changes: Mapping[str, Any],
    *,
    build_env: Callable[[], Any] | None = None,
    allow_identity_drift: bool = False,
) -> State:
    """`state` under other settings, checked as a resume checks them.

    The env may change if `changes` has an `env.` key, or `build_env` is given. Then the pool is
    rated afresh. Any other move of the run's identity needs `allow_identity_drift`.
    """
    changes, runtime = keys.dotted(changes), Runtime(code=Code(build_env=build_env))
    refuse_if(changes.keys() & flatten(Runtime()), "A state does not hold", "Give it to collect.")
    if build_env or state.config.env.factory == UNNAMED:
        create.refuse_env_keys(changes)
    state, moved = amended(
        state, overridden(Config(experiment=state.config, runtime=runtime), changes)
    )
    new_env = bool(build_env) or any(key.startswith("env.") for key in changes)
    refuse_drift({} if allow_identity_drift else moved, new_env)
    return state


def overridden(stored: Config, changes: Mapping[str, Any]) -> Config:
    """A run's config with dotted `changes`. Its growth was fitted to its battles, and goes too."""
    refitted = {"rollout.growth": "auto"} if "rollout.battles" in changes else {}
    return override(stored, refitted | dict(changes))


def amended(stored: State, config: Config, logged: list[Episode] | None = None) -> Amended:
    """`logged` are battles of the state's last iteration, which must still be paid as they were."""
    wanted = _with_stored_bots(config.experiment, stored.config)
    experiment, layout = create.settle(wanted, config.runtime, stored.layout)
    state = replace(stored, config=experiment, layout=layout, objective=OBJECTIVE)
    moved = identity.moved(stored, state)
    if logged and not moved:
        moved = _repaid(stored, state, config, logged)

    heading = "The identity has moved so far that the weights no longer fit"
    bots.refuse_other_layout(stored.layout, layout, heading)
    shapes = network(experiment.net, stored.layout, experiment.obs.frame_stack).shapes()
    refuse_if(misfits(stored.learner.weights, shapes), heading)
    if _gains_buttons(experiment, layout):
        _, layout = create.settle(experiment, config.runtime, stored.layout, adds_buttons=True)
    if layout.actions != stored.layout.actions:
        state = _refitted(replace(state, layout=layout), stored.layout)
    if any(map(identity.is_of_the_env, moved)):
        state = replace(state, ladder=ladder.rate_afresh(state.ladder), matchups=Matchups())
    state = create.with_scripts(state, config.runtime)
    if any(name.startswith(("env.reward", "env.replays")) for name in moved):
        state = replace(state, scaler=Scaler())
    return Amended(state, moved)


def refuse_drift(moved: dict[str, list[Any]], new_env: bool = False) -> None:
    """Refuse if anything has moved, or with `new_env`, anything but the env."""
    allowed = ("env.", "actions.buttons") if new_env else ()
    moved = {name: pair for name, pair in moved.items() if not name.startswith(allowed)}
    way_on = advice.option("--allow-identity-drift", "allow_identity_drift=True")
    refuse_if(
        identity.in_words(moved),
        "The run's identity has moved",
        f"To go on all the same, add {way_on}",
    )


def _with_stored_bots(wanted: Experiment, stored: Experiment) -> Experiment:
    """The same bots may be named again, without the digests that the run has filled in."""

    def is_same(given: BotFile, known: BotFile) -> bool:
        return given.path == known.path and given.digest in ("", known.digest)

    given, known = wanted.named_files, stored.named_files
    as_many = len(given) == len(known) and bool(wanted.warm_start.bot) == bool(
        stored.warm_start.bot
    )
    if not (as_many and all(map(is_same, given, known))):
        raise Refusal("ladder.seed_bots and warm_start.bot are read only when a run is created.")
    return replace(
        wanted,
        ladder=replace(wanted.ladder, seed_bots=stored.ladder.seed_bots),
        warm_start=replace(wanted.warm_start, bot=stored.warm_start.bot),
    )


def _repaid(stored: State, state: State, config: Config, logged: list[Episode]) -> dict[str, Any]:
    parts = state.layout.components
    is_ours = "ShapedReward" in parts.values() or parts["termination_cond"] != "GameOverCondition"
    if parts["reward_fn"] == "ShapedReward" and stored.config.max_wait > 1:
        return {}  # it is none of the user's code, and a replay does not know how long waits were
    if is_ours and "rewards" not in stored.layout.behaviour:
        return {}  # a migration has said how this one changed
    env = building.make_env(
        state.config.env,
        config.runtime.code.build_env,
        state.layout,
        engine=building.spare_engine(),
    )
    guests = stored.ladder.guests.keys()
    for episode in (each for each in logged if guests.isdisjoint(each.battle.players)):
        paid = replay.rewards(env, episode, stored.report.metrics.get("ppo/gamma", 1))
        for side, now in zip(episode.sides, paid, strict=True):
            if not isclose(side.reward, now, rel_tol=1e-5, abs_tol=1e-6):
                return {"env.replays": [side.reward, now]}
    return {}


def _gains_buttons(experiment: Experiment, layout: Layout) -> bool:
    """Whether a champion or hero can now be dealt, and the network is one that we can widen."""
    if layout.actions.buttons or experiment.env.factory or ":" in experiment.net.kind:
        return False
    env = building.make_env(
        experiment.env, None, layout, adds_buttons=True, engine=building.spare_engine()
    )
    return bool(env.action_parser.space.n > layout.actions.size)


def _refitted(state: State, before: Layout) -> State:
    """The learner for the state's new layout. Frozen players keep the one that they learned on."""
    config, learner, standings = state.config, state.learner, state.ladder
    shapes = network(config.net, state.layout, config.obs.frame_stack).shapes()
    weights, average, mean, square = (
        FrozenMap(resized(arrays, shapes))
        for arrays in (learner.weights, state.average, learner.adam.mean, learner.adam.square)
    )

    def kept(member: Snapshot) -> Snapshot:
        return replace(member, actor=replace(member.actor, layout=member.actor.layout or before))

    teacher, gate = learner.teacher, standings.gate
    learner = replace(
        learner,
        weights=weights,
        adam=replace(learner.adam, mean=mean, square=square),
        teacher=teacher and replace(teacher, layout=teacher.layout or before),
    )
    standings = replace(
        standings,
        pool=tuple(map(kept, standings.pool)),
        gate=gate and replace(gate, candidate=kept(gate.candidate)),
    )
    state = replace(state, learner=learner, average=average, ladder=standings)
    return replace(state, upcoming=None, upcoming_basis="")
