"""`step`: one iteration of learning. It only composes the other kernels."""

from msgspec.structs import replace

from royalelearn import names
from royalelearn.batch import LIVE, Batch, Plan
from royalelearn.errors import Refusal
from royalelearn.kernels import alarms, ladder, lesson, metrics, ppo, schedules
from royalelearn.kernels.plan import hold, live_actor, plan, plan_ahead
from royalelearn.kernels.rng import stream
from royalelearn.nets.blas import one_thread
from royalelearn.state import Counters, Report, State
from royalelearn.tree import digest

__all__ = ["step"]


@one_thread()
def step(state: State, batch: Batch, device: str = "cpu") -> State:
    """The state after learning from `batch`, which must have been played for `state`."""
    config, played, upcoming = state.config, plan(state), plan_ahead(state)
    _check(batch, played)

    # Scale the rewards and estimate advantages.
    scaler, material = lesson.step(state.scaler, batch.rows, config.ppo)

    # Improve the policy and the critic, and slow down if that moved the policy too far.
    rates = schedules.rates(config, state.counters, state.backoff)
    rng = stream(config.master_seed, "update", state.counters.iteration)
    update: ppo.Update = names.resolve(config.parts.update) if config.parts.update else ppo.step
    setting = ppo.Setting(config, state.layout, rates, rng, device, played.actors[LIVE].weights)
    learner, learning = update(state.learner, material, setting)
    backoff = state.backoff
    if "ppo/kl@choice" in learning:
        backoff = schedules.back_off(backoff, learning["ppo/kl@choice"], config.ppo.backoff)
    counters = _advance(state.counters, batch)
    state = replace(state, counters=counters, scaler=scaler, learner=learner, backoff=backoff)

    # Move the gate, the pool and the ratings on.
    standings = ladder.step(state.ladder, batch.episodes, live_actor(state), counters, config)
    state = replace(state, ladder=standings)

    # Describe the iteration, and see whether anything about it is alarming.
    measured = metrics.measure(state, batch, material, rates, learning)
    streaks, tripped = alarms.step(state.streaks, measured, config.alarms)
    state = replace(state, streaks=streaks, report=Report(metrics=measured, alarms=tripped))
    return hold(state, upcoming)


def _check(batch: Batch, played: Plan) -> None:
    if batch.plan_digest == digest(played):
        return
    cause = "other weights, opponents or seeds, or another env, gamma or ppo.forced_rows"
    if batch.iteration != played.iteration:
        cause = f"iteration {batch.iteration}, and the state is at {played.iteration}"
    raise Refusal(
        f"This batch was not played for this state: its plan had {cause}. "
        "Collect one with collect(plan(state))."
    )


def _advance(counters: Counters, batch: Batch) -> Counters:
    episodes = batch.episodes
    timesteps = sum(e.steps * (e.battle.learns(0) + e.battle.learns(1)) for e in episodes)
    evaluation = sum(e.battle.purpose != "train" for e in episodes)
    return Counters(
        iteration=counters.iteration + 1,
        env_steps=counters.env_steps + sum(e.steps for e in episodes),
        timesteps=counters.timesteps + timesteps,
        battles=counters.battles + len(episodes),
        evaluation_battles=counters.evaluation_battles + evaluation,
    )
