"""Fitting a fresh network to a source's rows, by PPO's own update with another loss."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from royalelearn import packed
from royalelearn.config import Config, decks, override, settings
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels import lesson, ppo, schedules
from royalelearn.kernels.imitation import imitation_loss
from royalelearn.kernels.lesson import Lesson
from royalelearn.kernels.rng import stream
from royalelearn.nets.blas import one_thread
from royalelearn.rollout.collect import own_workers
from royalelearn.rollout.demonstrations import Student
from royalelearn.run import create, devices
from royalelearn.state import LearnerState, Scaler, State
from royalelearn.tools.clone.sources import Source

__all__ = ["Clone", "clone", "with_defaults"]

_SETTINGS = {
    "ppo.learning_rate": 1e-2,
    "ppo.epochs": 10,
    "ppo.batch_size": 1024,
    "ppo.sure_wait_share": 0.2,
    "rollout.max_wait": 1,
}
"""What cloning starts from in place of training's. The rate falls to 0 as it goes.

Its source is asked at every decision, so a clone learns waits of one.
"""
_READ = (
    *("master_seed", "env.", "obs.", "net.", "device", "vram_fraction", "ppo.adam_", "ppo.muon"),
    *("ppo.learning_rate", "ppo.epochs", "ppo.batch_size", "ppo.minibatch_size", "ppo.threads"),
    *("ppo.sure_wait_share", "ppo.max_grad_norm", "ppo.bfloat16", "rollout.workers"),
    *("rollout.executor", "rollout.ray_address", "rollout.hang_seconds"),
)
_GATHERING = 0.55
"""The share of a time limit that goes to playing battles."""


class Clone(NamedTuple):
    """A fitted state, whose live actor is the clone."""

    state: State
    agreement: dict[str, float]
    """On held-out battles: how often its likeliest `wait`, `card` and `tile` were those taken."""


@one_thread()
def clone(
    source: Source,
    config: Config,
    battles: int = 1000,
    seconds: float = inf,
    say: Callable[[str], None] = lambda _: None,
) -> Clone:
    """Gather up to `battles`, hold out a tenth, and make `ppo.epochs` passes over the rest.

    With a limit of `seconds` it may do less of both, and so cannot be repeated exactly.
    """
    began, state = time.monotonic(), create.init(config)
    experiment, lessons = state.config, []
    with own_workers():
        for rows in source.portions(Student(experiment.env, state.layout), config.runtime, battles):
            lessons.append(lesson.step(Scaler(), rows, experiment.ppo)[1])
            if len(lessons) > 1 and time.monotonic() - began > _GATHERING * seconds:
                break
    if len(lessons) < 2:
        raise Refusal("A clone needs two battles or more in which there was a choice to make.")
    held_out = lessons[::10]
    del lessons[::10]
    say(f"Learning from {sum(len(each.rows) for each in lessons):,} choices")

    once = replace(experiment.ppo, epochs=1, forecast_weight=0)
    rng, rates = (
        stream(experiment.master_seed, "clone"),
        schedules.rates(experiment, state.counters, state.backoff),
    )
    loss = partial(imitation_loss, actions=state.layout.actions)
    setting = ppo.Setting(
        replace(experiment, ppo=once),
        state.layout,
        rates,
        rng,
        devices.choose(config.runtime, state)[0],
        loss=loss,
    )
    order = np.concatenate([rng.permutation(len(lessons)) for _ in range(experiment.ppo.epochs)])
    learner, started = state.learner, time.monotonic()
    for taken, at in enumerate(order):
        done = max(
            taken / len(order),
            (time.monotonic() - started) / max(1e-9, began + 0.96 * seconds - started),
        )
        if done >= 1 and taken:
            break
        now = rates._replace(actor=rates.actor * max(0, 1 - done))
        learner, metrics = ppo.step(learner, lessons[at], setting._replace(rates=now))
        if (taken + 1) % len(lessons) == 0:
            say(f"epoch {(taken + 1) // len(lessons)}  loss {metrics['loss']:.3f}")
    return Clone(replace(state, learner=learner), _agreement(learner, held_out, setting))


def with_defaults(config: Config, source: Source, typed: Collection[str]) -> Config:
    """Keys that were not `typed`, nor changed by a file, take the source's values or cloning's."""
    refuse_if((key for key in typed if not key.startswith(_READ)), "Cloning does not read")
    usual = settings(Config())
    chosen = {*typed, *(key for key, value in settings(config).items() if value != usual[key])}
    if chosen & {*decks.DECK_KEYS, "env.state_mutator"}:
        chosen |= {*decks.DECK_KEYS}
    found = {} if "env.factory" in chosen else source.settings()
    return override(config, {k: v for k, v in (_SETTINGS | found).items() if k not in chosen})


def _agreement(
    learner: LearnerState, held_out: Sequence[Lesson], setting: ppo.Setting
) -> dict[str, float]:
    rows = packed.concatenate([each.rows for each in held_out])
    material = lesson.step(Scaler(), rows, setting.config.ppo)[1]
    _, metrics = ppo.step(
        learner, material, setting._replace(rates=setting.rates._replace(actor=0, critic=0))
    )
    return {name: metrics[name] for name in ("wait", "card", "tile") if name in metrics}
