"""`step`: one iteration of learning. It only composes the other kernels."""

from collections.abc import Mapping

from msgspec.structs import replace

from royalelearn import names
from royalelearn.batch import LIVE, Batch
from royalelearn.errors import refuse_if
from royalelearn.kernels import alarms, ladder, lesson, ppo, report, schedules
from royalelearn.kernels.plan import deal_ahead, held, live_actor
from royalelearn.kernels.rng import stream
from royalelearn.nets.blas import one_thread
from royalelearn.state import Counters, Report, State
from royalelearn.tree import Array, digest

__all__ = ["step"]


@one_thread()
def step(state: State, batch: Batch, device: str = "cpu") -> State:
    """The state after learning from `batch`, which must have been played for `state`."""
    config, (played, gamma) = state.config, _as_played(state)
    _check(state, batch, played, gamma)

    # With overlap, the next battles are already being played, so they are dealt from this state.
    state = replace(state, upcoming=deal_ahead(state))

    # Scale the rewards and estimate advantages.
    scaler, material = lesson.step(state.scaler, batch.rows, config.ppo)

    # Improve the policy and the critic, and slow down if that moved the policy too far.
    rates = schedules.rates(config, state.counters, state.backoff)
    rng = stream(config.master_seed, "update", state.counters.iteration)
    update: ppo.Update = names.resolve(config.parts.update) if config.parts.update else ppo.step
    setting = ppo.Setting(config, state.layout, rates, rng, device, played)
    learner, learning = update(state.learner, material, setting)
    backoff = schedules.back_off(
        state.backoff, learning.get("ppo/kl@choice", 0), config.ppo.backoff
    )
    counters = _advance(state.counters, batch)
    state = replace(state, counters=counters, scaler=scaler, learner=learner, backoff=backoff)

    # Move the gate, the pool and the ratings on.
    standings = ladder.step(state.ladder, batch.episodes, live_actor(state), counters, config)
    state = replace(state, ladder=standings)

    # Describe the iteration, and see whether anything about it is alarming.
    metrics = report.measure(state, batch, material, rates, learning)
    streaks, tripped = alarms.step(state.streaks, metrics, config.alarms)
    return replace(state, streaks=streaks, report=Report(metrics=metrics, alarms=tripped))


def _as_played(state: State) -> tuple[Mapping[str, Array], float]:
    """The weights and the discount of this state's plan."""
    if deal := held(state):
        return deal.actors[LIVE].weights, deal.gamma
    return state.learner.weights, schedules.value(state.config.ppo.gamma, state.counters)


def _check(state: State, batch: Batch, played: Mapping[str, Array], gamma: float) -> None:
    fits = {"iteration": state.counters.iteration, "weights_digest": digest(played), "gamma": gamma}
    refuse_if(
        (
            f"its {name} is {getattr(batch, name)}, and the state's is {value}"
            for name, value in fits.items()
            if getattr(batch, name) != value
        ),
        "This batch was not played for this state",
        "Collect one with collect(plan(state)).",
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
