"""The state before any battle."""

from collections.abc import Sequence

import numpy as np

from royalelearn.batch import Actor
from royalelearn.config.experiment import Experiment
from royalelearn.errors import refuse_if
from royalelearn.kernels import adam, ladder, pool
from royalelearn.kernels.rng import stream
from royalelearn.layout import Layout
from royalelearn.nets.policy import misfits, network, without_critic
from royalelearn.state import Backoff, Counters, Learner, Report, Scaler, State
from royalelearn.tree import FrozenMap

__all__ = ["init"]


def init(
    config: Experiment, layout: Layout, seeds: Sequence[Actor] = (), start: Actor | None = None
) -> State:
    """`seeds` join the pool, and `start` is the actor of a warm start."""
    frame_stack = config.obs.frame_stack
    weights = network(config.net, layout, frame_stack).init(stream(config.master_seed, "weights"))
    if start:
        refuse_if(
            misfits(start.weights, without_critic(weights)),
            "warm_start.bot does not fit this run's network",
        )
        weights |= {name: value.astype(np.float32) for name, value in start.weights.items()}
    actor = Actor(net=config.net, frame_stack=frame_stack, weights=FrozenMap(weights))
    members = [pool.freeze(seed, f"seed:{at}", 0) for at, seed in enumerate(seeds)]
    return State(
        config=config,
        layout=layout,
        counters=Counters(),
        learner=Learner(weights=actor.weights, adam=adam.init(weights), teacher=start),
        backoff=Backoff(),
        scaler=Scaler(),
        ladder=ladder.init(actor, members, config.ladder),
        streaks=FrozenMap(),
        report=Report(),
    )
