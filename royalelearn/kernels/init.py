"""The state before any battle."""

from collections.abc import Sequence

from msgspec.structs import replace

from royalelearn.batch import Actor
from royalelearn.config.experiment import Experiment
from royalelearn.errors import refuse_if
from royalelearn.kernels import ladder, optim
from royalelearn.kernels.rng import stream
from royalelearn.layout import Layout
from royalelearn.nets.policy import misfits, network, resized, without_critic
from royalelearn.state import Backoff, Counters, LearnerState, Report, Scaler, Snapshot, State
from royalelearn.tree import FrozenMap

__all__ = ["init"]


def init(
    config: Experiment, layout: Layout, seeds: Sequence[Snapshot] = (), start: Actor | None = None
) -> State:
    """`seeds` join the pool, and `start` is the actor of a warm start."""
    frame_stack = config.obs.frame_stack
    net = network(config.net, layout, frame_stack)
    weights = net.init(stream(config.master_seed, "weights"))
    if start:
        own = network(config.net, start.layout or layout, frame_stack).shapes()
        start = replace(start, weights=FrozenMap(without_critic(start.weights)))
        refuse_if(
            misfits(start.weights, without_critic(own)),
            "warm_start.bot does not fit this run's network",
        )
        weights |= resized(start.weights, net.shapes())
    actor = Actor(
        net=config.net,
        frame_stack=frame_stack,
        weights=FrozenMap(weights),
        stacks_forced=config.stacks_forced,
        max_wait=config.max_wait,
    )
    return State(
        config=config,
        layout=layout,
        counters=Counters(),
        learner=LearnerState(weights=actor.weights, adam=optim.init(weights), teacher=start),
        backoff=Backoff(),
        scaler=Scaler(),
        ladder=ladder.init(actor, seeds, config.ladder),
        streaks=FrozenMap(),
        report=Report(),
    )
