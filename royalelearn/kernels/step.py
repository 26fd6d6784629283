"""`step`: one iteration of learning. It only composes the other kernels."""

from msgspec.structs import replace

from royalelearn.batch import LIVE, Batch
from royalelearn.kernels import (
    advantage,
    alarms,
    average,
    ladder,
    lesson,
    matchups,
    metrics,
    odds,
    plan,
    ppo,
    schedules,
)
from royalelearn.kernels.loss import ppo_loss
from royalelearn.kernels.rng import stream
from royalelearn.names import part
from royalelearn.nets.blas import one_thread
from royalelearn.state import Counters, Report, State

__all__ = ["step"]

_OF_MOVEMENT = "ppo/kl@choice", "ppo/clip_fraction@choice"


@one_thread()
def step(state: State, batch: Batch, device: str = "cpu") -> State:
    """The state after learning from `batch`, which must have been played for `state`."""
    before, config, parts = state, state.config, state.config.parts
    played = plan.played(state, batch).actors[LIVE].weights

    # Scale the rewards and estimate advantages.
    estimator = part(parts.advantage, advantage.estimate)
    scaler, material = lesson.step(state.scaler, batch.rows, config.ppo, estimator)

    # Improve the policy and the critic, and slow down if that moved the policy too far.
    rates = schedules.rates(config, state.counters, state.backoff)
    rng = stream(config.master_seed, "update", state.counters.iteration)
    loss, update = part(parts.loss, ppo_loss), part(parts.update, ppo.step)
    sized = schedules.grown(config, state.counters)
    setting = ppo.Setting(sized, state.layout, rates, rng, device, played, loss)
    learner, learning = update(state.learner, material, setting)
    backoff, imitates = state.backoff, len(batch.rows.advice) > 0  # which is meant to move it far
    if "ppo/kl@choice" in learning and not imitates:
        backoff = schedules.back_off(backoff, learning["ppo/kl@choice"], config.ppo.backoff)
    counters = _advance(state.counters, batch)
    state = replace(state, counters=counters, scaler=scaler, learner=learner, backoff=backoff)

    # The bot is an average of the recent weights.
    newest = len(batch.episodes) / counters.battles
    mean = average.step(state.average, learner.weights, newest, config.ppo.average_share)
    state = replace(state, average=mean)

    # Move the gate, the pool and the ratings on. Note which decks win, and which positions.
    standings = ladder.step(state.ladder, batch.episodes, plan.best_actor(state), counters, config)
    decks = matchups.step(state.matchups, batch.episodes, config.env)
    chances = odds.step(state.odds, batch, state.layout)
    state = replace(state, ladder=standings, matchups=decks, odds=chances)

    # Describe the iteration, and see whether anything about it is alarming.
    measured = metrics.measure(state, batch, material, rates, learning)
    watched = {k: v for k, v in measured.items() if not (imitates and k in _OF_MOVEMENT)}
    streaks, tripped = alarms.step(state.streaks, watched, config.alarms)
    state = replace(state, streaks=streaks, report=Report(metrics=measured, alarms=tripped))
    return plan.step(before, state)


def _advance(counters: Counters, batch: Batch) -> Counters:
    episodes = batch.episodes
    timesteps = sum(e.steps * (e.battle.learns(0) + e.battle.learns(1)) for e in episodes)
    return replace(
        plan.counted(counters, [episode.battle for episode in episodes]),
        env_steps=counters.env_steps + sum(e.steps for e in episodes),
        timesteps=counters.timesteps + timesteps,
    )
