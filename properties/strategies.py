"""Hypothesis strategies for configs, states, rows, batches and gates."""

from functools import cache

import numpy as np
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from properties import reference
from royalelearn import packed
from royalelearn.batch import GOES_ON, TERMINATED, TRUNCATED, Actor
from royalelearn.config.experiment import BackoffConfig, GateConfig, PPOConfig, RewardConfig
from royalelearn.layout import MASK
from royalelearn.state import Backoff, Counters, Gate, GateRules, Scaler
from royalelearn.tree import FrozenMap
from tests.support import play, smoke

FORCED_ROWS = ("fold", "all", "critic_only", "critic_only_choice_mean")
ONE_STEP = {"epochs": 1, "batch_size": 10**6, "minibatch_size": 10**6, "sure_wait_share": 1.0}
"""Settings under which an update is one gradient step on every row."""

WHOLE_BATTLES = {
    "env.decision_ms": 3000,
    "rollout": {"battles": 2, "max_decisions": 1000},
    "ladder.candidate_every_env_steps": 0,
}
"""Few decisions, far apart, so that playing to the end is cheap."""

seeds = st.integers(0, 2**31)


def between(low, high):
    """Evenly spaced values, which keep clear of the subnormals that `st.floats` likes."""
    return st.integers(0, 64).map(lambda at: low + (high - low) * at / 64)


def configured(state, **ppo):
    """The state with these `ppo` settings."""
    return rl.with_value(state, "config.ppo", replace(state.config.ppo, **ppo))


def ppo_configs(**fixed):
    """Configs of one gradient step, with constant schedules. `fixed` has values or strategies."""
    drawn = {
        "learning_rate": between(1e-3, 1e-2),
        "critic_learning_rate": st.none() | between(1e-3, 1e-2),
        "gae_lambda": between(0, 1),
        "value_lambda": between(0, 1),
        "entropy_wait": between(0.01, 0.5),
        "entropy_card": between(0.01, 0.5),
        "entropy_tile": between(0.01, 0.5),
        "card_floor": between(0, 0.5),
        "clip_range": between(0.05, 0.5),
        "dual_clip": between(1.6, 3),
        "value_weight": between(0.1, 2),
        "forecast_weight": st.sampled_from([0.7, 0.0, 2.0]),
        "muon": st.sampled_from([0.2, 0.0, 0.5]),
        "max_grad_norm": st.sampled_from([0.05, 1000.0]),
        "adam_betas": st.tuples(between(0.5, 0.95), between(0.5, 0.999)),
        "adam_eps": st.sampled_from([1e-4, 1e-3]),
        "scale_returns": st.booleans(),
        "reward_clip": st.sampled_from([20.0, 0.75]),
        "forced_rows": st.sampled_from(FORCED_ROWS),
        "threads": 1,
    }
    fields = drawn | ONE_STEP | fixed
    return st.builds(
        PPOConfig,
        **{k: v if isinstance(v, st.SearchStrategy) else st.just(v) for k, v in fields.items()},
    )


backoff_configs = st.builds(
    BackoffConfig,
    kl_limit=between(0.01, 0.2),
    patience=st.integers(1, 4),
    factor=between(0.1, 0.9),
    floor=between(0.01, 0.5),
    recovery=between(1.01, 2),
)
backoffs = st.builds(Backoff, scale=between(0.5, 1))
scalers = st.builds(
    Scaler, count=st.integers(0, 50), mean=between(-1, 1), variance=between(0.25, 4)
)
kl_weights = st.sampled_from([0.5, 0.0, 2.0])
counters = st.builds(
    Counters,
    iteration=st.integers(0, 12),
    env_steps=st.integers(0, 1200),
    timesteps=st.integers(0, 1200),
)
reward_configs = st.builds(
    RewardConfig, **dict.fromkeys(RewardConfig.__struct_fields__, between(0.125, 4))
)


@cache
def new_state(frame_stack=1):
    return rl.init(smoke(WHOLE_BATTLES | {"obs.frame_stack": frame_stack}))


@cache
def played(overlap, forced_rows, iteration):
    """A state of a real run whose battles reach their end, and the batch played for it."""
    if iteration:
        state = rl.step(*played(overlap, forced_rows, iteration - 1))
    else:
        state = configured(new_state(), forced_rows=forced_rows)
        state = rl.with_value(state, "config.rollout.overlap", overlap)
    batch = play(state)
    assert not any(episode.truncated for episode in batch.episodes)
    return state, batch


turns = st.tuples(st.sampled_from(["fold", "critic_only"]), st.sampled_from([2, 1, 0]))
"""The `forced_rows` and the iteration to give to `played`."""


def _shaken(weights, seed):
    """Far enough from a new network that no head is uniform, and no weight is 0."""
    rng = np.random.default_rng(seed)
    return FrozenMap(
        {name: np.float32(w + rng.normal(0, 0.1, w.shape)) for name, w in weights.items()}
    )


@st.composite
def states(draw, teachers=True, **ppo):
    """States with any weights, settings, scaler and backoff, and at times a teacher."""
    state = new_state(draw(st.sampled_from([1, 2])))
    config, weights = state.config, state.learner.weights
    state = rl.with_value(state, "config.ppo", draw(ppo_configs(**ppo)))
    state = rl.with_value(state, "learner.weights", _shaken(weights, draw(seeds)))
    if teachers and draw(st.booleans()):
        theirs = _shaken(weights, 2**32 + draw(seeds))
        teacher = Actor(net=config.net, frame_stack=config.obs.frame_stack, weights=theirs)
        state = rl.with_value(state, "learner.teacher", teacher)
        state = rl.with_value(state, "config.warm_start.kl_weight", draw(kl_weights))
    return replace(state, backoff=draw(backoffs), scaler=draw(scalers))


@st.composite
def rows(draw, state, staleness=0.6):
    """Rows of a few short battles: real observations, with any legal actions, rewards and ends.

    The first row plays a card and the second waits by choice. Log-probabilities are the state's
    own, give or take about `staleness`.
    """
    real = played(False, "critic_only", 0)[1].rows
    lengths = draw(st.lists(st.integers(1, 5), min_size=2, max_size=3))
    size, rng = sum(lengths), np.random.default_rng(draw(seeds))

    def column(elements, size=size):
        return np.array(draw(st.lists(elements, min_size=size, max_size=size)))

    kinds = ["play", "wait"] + ["forced"] * (state.config.ppo.forced_rows != "fold")
    kind = np.array(["play", "wait", *column(st.sampled_from(kinds), size - 2)])
    choice = kind != "forced"
    picked = np.array([rng.choice(np.flatnonzero(real.choice == each)) for each in choice])
    obs, action = packed.unpack(packed.taker(real.obs)(picked), state.layout), np.zeros(size)
    for at in np.flatnonzero(choice):
        mask, actions = obs[MASK][at], state.layout.actions
        planes = mask[1 : actions.first_button].reshape(actions.slots, actions.cells)
        affordable = rng.permutation(np.flatnonzero(planes.any(1)))
        planes[affordable[rng.integers(2, 5) :]] = 0  # real hands here are mostly all affordable
        if kind[at] == "play":
            action[at] = rng.choice(np.flatnonzero(mask)[1:])
    end = np.full(size, GOES_ON, np.int8)
    end[np.cumsum(lengths) - 1] = column(st.sampled_from([TERMINATED, TRUNCATED]), len(lengths))
    reward = column(between(-2, 2))
    made = replace(
        real,
        obs=packed.pack(obs, state.layout),
        action=np.int32(action),
        value=np.float32(rng.normal(size=size)),
        next_value=np.float32(rng.normal(size=size)),
        reward=reward,
        undiscounted=reward,
        discount=np.where(end == TERMINATED, 0, column(between(0.5, 1))),
        end=end,
        battle=np.repeat(np.arange(len(lengths)), lengths),
        seat=np.zeros(size, np.int8),
        decision=np.int32(np.concatenate([np.cumsum(rng.integers(1, 4, n)) for n in lengths])),
        choice=choice,
    )
    noise = choice * rng.normal(0, staleness, size)
    return replace(made, log_prob=np.float32(reference.log_probs(state, made) + noise))


@st.composite
def states_with_rows(draw, staleness=0.6, **settings):
    state = draw(states(**settings))
    return state, draw(rows(state, staleness))


gate_configs = st.builds(
    GateConfig,
    elo_low=between(-50, 50),
    elo_high=between(100, 300),
    false_pass=between(0.01, 0.49),
    false_fail=between(0.01, 0.49),
    max_pairs=st.integers(1, 20),
    anchor_pairs=st.sampled_from([4, 3, 1, 0]),
    pool_pairs=st.sampled_from([7, 6, 3, 0]),
)


@st.composite
def gates(draw):
    """Gates that have just opened."""

    def scores(*names):
        return FrozenMap({name: draw(between(1, 0)) for name in names[draw(st.integers(0, 2)) :]})

    terms = GateRules(
        config=draw(gate_configs),
        champion=draw(st.sampled_from(["champion"] * 7 + [None])),
        anchors=scores("x", "y", "z"),
        rivals=scores("r", "s"),
        sure_of_a_place=draw(st.booleans()),
    )
    return Gate(candidate=new_state().ladder.pool[0], terms=terms)


@st.composite
def leagues(draw):
    """New states whose gates are short and come often."""
    state = new_state()
    settings = {
        "master_seed": seeds,
        "ppo.forced_rows": st.sampled_from(FORCED_ROWS),
        "rollout.overlap": st.booleans(),
        "rollout.battles": st.integers(5, 14),
        "ladder.candidate_every_env_steps": st.integers(50, 400),
        "ladder.floor_admit_every_env_steps": st.sampled_from([300, 0, 1]),
        "ladder.evaluation_share": st.sampled_from([0.5, 0.3]),
        "ladder.live_games": st.integers(1, 20),
        "ladder.probe_every_iterations": st.sampled_from([3, 0, 5]),
        "ladder.probe_games": st.integers(1, 4),
        "ladder.probe_opponents": st.just(["push"]),
        "ladder.gate.pool_pairs": st.integers(0, 2),
    }
    for path, values in settings.items():
        state = rl.with_value(state, f"config.{path}", draw(values))
    return replace(state, ladder=_gated_ladder())


@cache
def _gated_ladder():
    return rl.init(smoke(WHOLE_BATTLES | {"ladder.candidate_every_env_steps": 1000})).ladder
