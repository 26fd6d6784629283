import pytest

import royalelearn as rl
from royalelearn.config.experiment import AlarmConfig
from royalelearn.kernels import alarms
from royalelearn.kernels.metrics import METRICS, POPULATIONS, declaration
from tests.support import advance, rows, smoke, smoke_state

HEALTHY_AND_BAD = {
    "non_finite": ("ppo/weight_norm", 30, float("inf")),
    "illegal_actions": ("env/illegal_actions", 0, 1),
    "first_ratio": ("ppo/first_ratio_error@row", 1e-7, 0.01),
    "kl_high": ("ppo/kl@choice", 0.01, 0.3),
    "kl_dead": ("ppo/kl@choice", 0.01, 7e-8),
    "clip_pinned": ("ppo/clip_fraction@choice", 0.1, 0.6),
    "explained_variance": ("ppo/explained_variance@row", 0.5, -0.2),
    "noop_collapse": ("policy/play_share@choice", 0.1, 0.001),
    "entropy_collapse": ("policy/entropy_tile@play", 3, 0.05),
    "tile_spam": ("policy/top_tile_share@play", 0.1, 0.8),
    "draw_equilibrium": ("env/draws@battle", 0.05, 0.9),
    "seat_bias": ("env/blue_score@mirror", 0.55, 0.1),
    "clipped_rewards": ("ppo/clipped_rewards@row", 0, 0.02),
    "huge_reward": ("ppo/largest_reward@row", 5, 1e4),
    "shaping_dominates": ("env/shaping_share@seat", 0.5, 0.97),
    "gate_starved": ("ladder/candidate_age", 2, 30),
    "non_transitive": ("ladder/non_transitivity", 0.03, 0.3),
    "worker_failures": ("health/worker_failures", 0, 1),
    "gpu_spill": ("health/gpu_memory_share", 0.5, 0.99),
}


def history(metric, values, config=None):
    streaks, tripped = {}, []
    for value in values:
        streaks, now = alarms.step(
            streaks, {} if value is None else {metric: value}, config or AlarmConfig()
        )
        tripped.append(now)
    return tripped


@pytest.mark.parametrize("name", alarms.ALARMS)
def test_each_alarm_trips_after_its_patience_and_not_before(name):
    (metric, healthy, bad), patience = HEALTHY_AND_BAD[name], alarms.ALARMS[name].patience
    assert metric in METRICS
    almost = [bad] * (patience - 1)
    *before, last = history(metric, [*[healthy] * 60, *almost, healthy, *almost, None, bad])
    assert not any(before) and last == (name,)


def test_a_warning_trips_once_in_a_streak_and_only_non_finite_cannot_be_ignored():
    assert sum(map(len, history("ppo/kl@choice", [1.0] * 30))) == 1
    ignoring = AlarmConfig(ignore=("kl_high", "non_finite"))
    assert history("ppo/kl@choice", [*[1.0] * 9, float("nan")], ignoring) == [()] * 9 + [
        ("non_finite",)
    ]
    with pytest.raises(rl.Refusal, match="did you mean 'kl_high'"):
        rl.init(smoke({"alarms.ignore": ["kl_hihg"]}))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("kl_dead", {"ppo.learning_rate": 0}),
        ("clipped_rewards", {"ppo.reward_clip": 0.01}),
        (
            "illegal_actions",
            {
                "ladder.scripted_opponents": ["tests.parts:Cheat"],
                "ladder.mix": {"mirror": 0, "pool": 0},
            },
        ),
        ("gate_starved", {"ladder.evaluation_share": 0, "ladder.candidate_every_env_steps": 10}),
    ],
)
def test_real_trouble_trips_its_alarm(name, changes):
    state = advance(rl.init(smoke(changes)), alarms.ALARMS[name].patience)
    assert name in state.report.alarms


def test_every_metric_of_a_run_is_declared_with_its_population(pristine_run):
    for name in {name for row in rows(pristine_run) for name in row}:
        metric = declaration(name)
        assert metric and metric.population in POPULATIONS, name
        assert name.partition("@")[2] in ("", metric.population)


def test_what_has_not_been_measured_is_absent():
    assert not [name for name in smoke_state(1).report.metrics if "elo" in name or "probe" in name]
    metrics = smoke_state(8).report.metrics
    assert (
        metrics["ladder/live_elo_low"]
        < metrics["ladder/live_elo"]
        < metrics["ladder/live_elo_high"]
    )
    assert "ladder/rating_above_v0" in metrics
