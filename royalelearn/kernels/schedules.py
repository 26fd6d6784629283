"""Values that follow the counters, and the learning rate's backoff."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from royalelearn.config.experiment import (
    BackoffConfig,
    Constant,
    Experiment,
    Linear,
    Piecewise,
    Schedule,
)
from royalelearn.state import Backoff, Counters

__all__ = ["Rates", "back_off", "grown", "imitation", "rates", "value"]

_MATURE_ITERATIONS = 400
"""An iteration grows only so far that the run's battles would still fill this many."""


class Rates(NamedTuple):
    """What the schedules give for one update."""

    actor: float
    critic: float
    entropy: tuple[float, float, float]
    """For the wait, card and tile heads."""
    teacher: float = 0.0
    actor_frozen: bool = False
    imitation: float = 0.0


def value(schedule: Schedule, counters: Counters) -> float:
    """The schedule now. It holds its first value before its start, and its last after its end."""
    if isinstance(schedule, float | int):
        return float(schedule)
    if isinstance(schedule, Constant):
        return schedule.value
    now = getattr(counters, schedule.counter)
    if isinstance(schedule, Piecewise):
        times, values = zip(*schedule.points, strict=True)
        return float(np.interp(now, times, values))
    if now >= schedule.over:
        return schedule.end
    if isinstance(schedule, Linear):
        return float(schedule.start + (schedule.end - schedule.start) * now / schedule.over)
    return float(schedule.start * (schedule.end / schedule.start) ** (now / schedule.over))


def rates(config: Experiment, counters: Counters, backoff: Backoff) -> Rates:
    """The schedules now, with the backoff applied to the learning rates."""
    ppo = config.ppo
    critic = ppo.learning_rate if ppo.critic_learning_rate is None else ppo.critic_learning_rate
    wait, card, tile = (
        value(head, counters) for head in (ppo.entropy_wait, ppo.entropy_card, ppo.entropy_tile)
    )
    return Rates(
        actor=backoff.scale * value(ppo.learning_rate, counters),
        critic=backoff.scale * value(critic, counters),
        entropy=(wait, card, tile),
        teacher=value(config.warm_start.kl_weight, counters),
        actor_frozen=counters.iteration < config.warm_start.frozen_iterations,
        imitation=imitation(config, counters),
    )


def grown(config: Experiment, counters: Counters) -> Experiment:
    """`config` with the sizes that an iteration has now.

    A young policy learns from few battles, and a mature one needs more to tell its gradient from
    noise. The gradient steps grow with the iteration, so that their number stays the same.
    """
    rollout, ppo, battles = config.rollout, config.ppo, int(config.rollout.battles)
    times = min(int(rollout.growth), max(1, counters.battles // (_MATURE_ITERATIONS * battles)))
    return replace(
        config,
        rollout=replace(rollout, battles=times * battles, growth=1),
        ppo=replace(ppo, batch_size=times * int(ppo.batch_size)),
    )


def imitation(config: Experiment, counters: Counters) -> float:
    """The weight of the tactician's advice. A run that starts from a bot needs none."""
    return 0.0 if config.warm_start.bot else value(config.warm_start.imitation, counters)


def back_off(backoff: Backoff, kl: float, config: BackoffConfig) -> Backoff:
    """Cut the rate when KL stays above its limit, and let it creep back while KL is low."""
    if kl > config.kl_limit:
        if backoff.streak + 1 < config.patience:
            return replace(backoff, streak=backoff.streak + 1)
        return Backoff(scale=max(config.floor, backoff.scale * config.factor))
    recovery = config.recovery if kl < config.kl_limit / 2 else 1.0
    return Backoff(scale=min(1.0, backoff.scale * recovery))
