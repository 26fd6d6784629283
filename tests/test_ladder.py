"""Worked examples of the gate, and the ladder's statistics in simulation."""

import numpy as np
import pytest
from msgspec.structs import replace

import royalelearn as rl
from benchmarks import ladder_simulation as simulation
from royalelearn.config.experiment import GateConfig
from royalelearn.kernels import gate, rating
from royalelearn.state import Gate, GateRules, Pair, Ratings
from royalelearn.tree import FrozenMap
from tests.support import advance, play, smoke, smoke_state

WON, LOST = (1.0, 1.0), (0.0, 0.0)


def decided(champion, anchor, rival, sure=False):
    terms = GateRules(
        config=GateConfig(),
        champion="c",
        anchors=FrozenMap({"a": 0.9}),
        rivals=FrozenMap({"r": 0.8}),
        sure_of_a_place=sure,
    )
    running, scores = (
        Gate(candidate=smoke_state(0).ladder.pool[0], terms=terms),
        {"c": champion, "a": anchor, "r": rival},
    )
    while wanted := gate.wanted(running, 1):
        ((name, seed),) = wanted
        running = replace(
            running, pairs=(*running.pairs, Pair(opponent=name, seed=seed, scores=scores[name]))
        )
    return gate.result(running, 0)


@pytest.mark.parametrize(
    ("scores", "verdict", "reason", "pairs"),
    [
        # A won pair adds log(0.64 / 0.5) to the ratio, a lost one log(0.36 / 0.5), and the bounds
        # are +-(log(19) - 0.1): 12 and 9 pairs.
        # The checks are 4 against the anchor and 6 against the pool.
        ((WON, WON, WON), "promoted", "beat the champion", 22),
        ((LOST, WON, WON), "rejected", "did not beat", 9),
        ((WON, LOST, WON), "rejected", "regressed against a", 22),
        ((WON, WON, LOST), "admitted", "worse across the pool", 22),
        ((LOST, WON, WON, True), "admitted", "due a place", 13),
    ],
)
def test_verdicts(scores, verdict, reason, pairs):
    decision = decided(*scores)
    assert (decision.verdict, len(decision.pairs)) == (verdict, pairs)
    assert reason in decision.reason


def test_the_live_rating_of_three_wins_in_four_is_191_above_the_opponent():
    ratings = Ratings(
        players=("a",),
        elo=np.array([500.0]),
        error=np.array([0.0]),
        error_to_champion=np.array([0.0]),
    )
    live = rating.live(
        [("a", 1.0), ("a", 1.0), ("a", 1.0), ("a", 0.0), ("unrated", 0.0)] * 100, ratings, 1000.0
    )
    assert live.elo == pytest.approx(500 + 400 * np.log10(3), abs=0.5)
    assert live.error == pytest.approx(rating.ELO / np.sqrt(400 * 0.75 * 0.25), abs=0.1)


def test_a_candidate_that_falls_due_during_a_gate_waits_for_it():
    state = rl.with_value(smoke_state(0), "config.ladder.candidate_every_env_steps", 1)
    first, second = advance(state), advance(state, 2)
    assert (first.ladder.gate.candidate.name, first.ladder.frozen) == ("snap:v0", 1)
    assert (second.ladder.decision.candidate, second.ladder.gate.candidate.name) == (
        "snap:v0",
        "snap:v1",
    )


def test_a_seeded_pool_plays_and_rates_its_seeds(tmp_path):
    rl.save(rl.init(smoke({"net.hidden": 4, "master_seed": 1})), tmp_path)
    state = rl.init(
        smoke(
            {
                "ladder.seed_bots": [{"path": str(tmp_path)}],
                "ladder.mix": {"mirror": 0, "scripted": 0},
            }
        )
    )
    assert [member.name for member in state.ladder.pool] == ["snap:v0", "seed:0"]
    assert "seed:0" in advance(state, 8).ladder.ratings.players
    assert all(
        (battle.learns(0) + battle.learns(1)) <= 1
        for table in rl.plan(state).tables
        for battle in table
    )


def test_probes_report_a_score_with_n_and_an_interval_and_give_no_rows():
    probing = {"probe_every_iterations": 1, "probe_games": 3, "probe_opponents": ["noop"]}
    state = rl.init(smoke({"ladder": probing}))
    batch = play(state)
    metrics = rl.step(state, batch).report.metrics
    score, low, high, n = (
        metrics[f"ladder/probe/noop/{name}"] for name in ("score", "low", "high", "n")
    )
    assert n == 4 and 0 <= low <= score <= high <= 1 and low < high
    assert set(batch.rows.battle) == {
        e.battle.ordinal for e in batch.episodes if e.battle.purpose == "train"
    }


@pytest.mark.slow
@pytest.mark.parametrize(("deck", "least"), [({}, 0.9), ({"env.deck": "random"}, 0.8)])
def test_the_tactician_beats_patient(deck, least):
    assert rl.evaluate("tactician", "patient", games=100, settings=deck).score >= least


@pytest.mark.slow
def test_the_gate_holds_its_error_rates_with_far_fewer_games_than_a_fixed_test():
    rng, trials = np.random.default_rng(0), 1500
    # Two standard errors of the simulation itself above 5%.
    assert max(simulation.error_rates(trials, rng)) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / trials)
    assert simulation.mean_pairs(600, rng) <= 0.6 * simulation.fixed_size_pairs()


@pytest.mark.slow
def test_intervals_of_rating_differences_cover_the_truth():
    assert 0.92 <= simulation.coverage(100, np.random.default_rng(0)) <= 0.98
