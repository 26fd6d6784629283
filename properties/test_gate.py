"""A gate plays the games that its terms ask for, and gives the verdict that they lead to."""

from collections import Counter
from math import log, sqrt
from statistics import NormalDist, fmean

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from properties.strategies import between, gate_configs, gates, seeds
from royalelearn.config.experiment import GateConfig
from royalelearn.kernels import gate, sprt
from royalelearn.state import Pair
from royalelearn.tree import FrozenMap
from tests.support import on_the_engine

pair_scores = st.sampled_from([0.0, 0.25, 0.5, 0.75, 1.0])
more_examples = settings(max_examples=3 * settings().max_examples)


def chance(elo):
    return 1 / (1 + 10 ** (-elo / 400))


def log_likelihood(scores, mean):
    """Of the likeliest distribution with this mean, by bisection on its Lagrange multiplier."""
    counts = {at / 4 - mean: scores.count(at / 4) or 1e-6 for at in range(5)}
    low, high = -1 / (1 - mean), 1 / mean
    for _ in range(45):
        tilt = (low + high) / 2
        rises = sum(count * gap / (1 + tilt * gap) for gap, count in counts.items()) > 0
        low, high = (tilt, high) if rises else (low, tilt)
    return -sum(count * log(1 + tilt * gap) for gap, count in counts.items())


def wald(scores, config):
    """The sequential test's answer so far, and its log-likelihood ratio."""
    low, high = chance(config.elo_low), chance(config.elo_high)
    ratio = log_likelihood(scores, high) - log_likelihood(scores, low) if scores else 0
    allowance = (high - low) * sqrt(8) / 4
    upper = max(0, log((1 - config.false_fail) / config.false_pass) - allowance)
    lower = min(0, log(config.false_fail / (1 - config.false_pass)) + allowance)
    undecided = lower <= ratio <= upper and len(scores) < config.max_pairs
    return None if undecided else ratio > 0, ratio


@given(st.lists(pair_scores, min_size=4, max_size=20), gate_configs)
def test_the_duel_stops_at_walds_bounds_or_at_the_cap(scores, config):
    """After each pair it passes above the upper bound, fails below the lower, and otherwise plays
    on. At `max_pairs` the likelier side wins."""
    for count in range(len(scores) + 1):
        passed, ratio = wald(scores[:count], config)
        assert sprt.decide(scores[:count], config) == (passed, pytest.approx(ratio, abs=1e-4))


@given(st.lists(pair_scores, min_size=1, max_size=30))
@example([0.0] * 30)
@example([1.0] * 30)
def test_a_scores_interval_is_agresti_and_coulls(scores):
    """It is the normal 95% interval after z**2 / 2 imagined pairs at each extreme, cut to 0..1."""
    z = NormalDist().inv_cdf(0.975)
    count = len(scores) + z**2
    centre = (sum(scores) + z**2 / 2) / count
    variance = (sum(score**2 for score in scores) + z**2 / 2) / count - centre**2
    half = z * sqrt(variance / count)
    expected = fmean(scores), max(0, centre - half), min(1, centre + half)
    assert sprt.interval(scores) == pytest.approx(expected, abs=1e-6)


def run(running, seed, skill, room):
    """The gate at its end, for a candidate with this chance of each game against the champion."""
    rng, terms = np.random.default_rng(seed), running.terms
    skills = {name: rng.choice([rng.random(), 1]) for name in (*terms.anchors, *terms.rivals)}
    while wanted := gate.wanted(running, room):
        assert len(wanted) <= room
        assert gate.result(running, 0) is None
        for name, at in wanted:
            assert at == len(against(running, [name]))
            games = tuple(float(rng.random() < skills.get(name, skill)) for _ in range(2))
            pair = Pair(opponent=name, seed=at, scores=games)
            running = replace(running, pairs=(*running.pairs, pair))
    return running


def against(ended, names):
    return [fmean(pair.scores) for pair in ended.pairs if pair.opponent in names]


def duel(ended):
    scores = against(ended, [ended.terms.champion])
    return wald(scores, ended.terms.config) if ended.terms.champion else (True, None)


def is_worse(ended, champions):
    """A one-sided test of two proportions at 5%, with two games in each pair."""
    if not (ours := against(ended, champions)):
        return False
    theirs = fmean(champions[p.opponent] for p in ended.pairs if p.opponent in champions)
    pooled = (fmean(ours) + theirs) / 2
    return theirs - fmean(ours) > 1.645 * sqrt(2 * pooled * (1 - pooled) / (2 * len(ours)))


@given(gates(), seeds, between(1, 0.3), st.integers(1, 5))
def test_a_gate_plays_the_champion_then_the_anchors_then_the_pool(opened, seed, skill, room):
    """The duel goes on until it is decided. A candidate that passed or is due a place then meets
    each anchor, and only one that passed meets the rest of the pool, evenly."""
    ended, terms = run(opened, seed, skill, room), opened.terms
    config, met = terms.config, Counter(pair.opponent for pair in ended.pairs)
    passed, _ = duel(ended)
    assert passed is not None
    assert met[terms.champion] <= config.max_pairs
    if terms.champion:
        assert len(gate.wanted(opened, room)) == min(room, config.max_pairs)
    for anchor in terms.anchors:
        assert met[anchor] == (config.anchor_pairs if passed or terms.sure_of_a_place else 0)
    if rivals := [met[name] for name in terms.rivals]:
        assert sum(rivals) == (config.pool_pairs if passed else 0)
        assert max(rivals) - min(rivals) <= 1


@given(gates(), seeds, between(1, 0.3), st.integers(0, 100))
@more_examples
def test_a_candidate_is_promoted_if_it_beats_the_champion_and_is_no_worse_elsewhere(
    opened, seed, skill, iteration
):
    """Worse across the pool, it is only admitted. Beaten, or worse against an anchor, it is
    rejected unless it is due a place. The decision says why, and holds the evidence."""
    ended, terms = run(opened, seed, skill, 5), opened.terms
    passed, ratio = duel(ended)
    regressed = [name for name, score in terms.anchors.items() if is_worse(ended, {name: score})]
    if terms.champion is None:
        verdict, reason = "admitted", "the champion is only rated"
    elif passed and not regressed and is_worse(ended, terms.rivals):
        verdict, reason = "admitted", "beat the champion, but did worse across the pool"
    elif passed and not regressed:
        verdict, reason = "promoted", "beat the champion"
    else:
        verdict, reason = "rejected", "did not beat the champion"
        if passed:
            reason = f"regressed against {', '.join(regressed)}"
        if terms.sure_of_a_place:
            verdict, reason = "admitted", f"{reason}, but was due a place"
    found, candidate = gate.result(ended, iteration), opened.candidate
    assert (found.verdict, found.reason) == (verdict, reason)
    assert (found.candidate, found.digest) == (candidate.name, candidate.digest)
    assert (found.iteration, found.terms, found.pairs) == (iteration, terms, ended.pairs)
    assert found.log_likelihood_ratio == pytest.approx(ratio, abs=1e-4)
    if terms.champion:
        assert found.score[0] == pytest.approx(fmean(against(ended, [terms.champion])))
    else:
        assert found.score is None


@given(gates(), st.integers(0, 7))
@on_the_engine(8)
def test_a_regression_is_a_shortfall_beyond_chance_against_an_anchor(opened, wins):
    """The line between promotion and rejection lies where a one-sided test at 5% puts it."""
    games = [float(at < wins) for at in range(8)]
    pairs = [Pair(opponent="champion", seed=at, scores=(1.0, 1.0)) for at in range(20)]
    pairs += [
        Pair(opponent=n, seed=at, scores=tuple(games[at::4])) for n in "xy" for at in range(4)
    ]
    terms = replace(opened.terms, config=GateConfig(), champion="champion", rivals=FrozenMap())
    for score in np.linspace(0, 1, 21):
        anchors = FrozenMap({"x": score, "y": score})
        ended = replace(opened, terms=replace(terms, anchors=anchors), pairs=tuple(pairs))
        expected = (
            "regressed against x, y" if is_worse(ended, {"x": score}) else "beat the champion"
        )
        assert gate.result(ended, 0).reason.startswith(expected)


@given(gates())
@on_the_engine(1)
def test_beating_the_champion_and_losing_to_the_pool_earns_only_a_place(opened):
    """A candidate that beats the champion and loses to the pool is admitted, and no more."""
    rules = {"champion": "champion", "anchors": FrozenMap(), "rivals": FrozenMap({"rival": 0.9})}
    terms = replace(opened.terms, config=GateConfig(), **rules)
    pairs = [Pair(opponent="champion", seed=0, scores=(1.0, 1.0))] * 20
    pairs += [Pair(opponent="rival", seed=0, scores=(0.0, 0.0))] * 6
    ended = gate.result(replace(opened, terms=terms, pairs=tuple(pairs)), 1)
    assert ended.verdict == "admitted"
    assert ended.reason == "beat the champion, but did worse across the pool"
