"""Ratings are not flattered by the games that won a promotion, and fresh games go where needed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from royalelearn.config.experiment import GateConfig
from royalelearn.kernels import ladder, rating, sprt
from royalelearn.state import Ladder, Pair, Results
from royalelearn.tree import FrozenMap


def played(results, one, other, won, pairs):
    scores = [(1.0, 1.0)] * won + [(0.0, 0.0)] * (pairs - won)
    return rating.record(results, one, [Pair(opponent=other, seed=0, scores=s) for s in scores])


def test_the_excess_of_a_gate_takes_away_the_bias_of_stopping_on_a_lead():
    """Over many gates of a better candidate the mean score is too high, by its mean excess."""
    rng, config, truth, raw, corrected = np.random.default_rng(0), GateConfig(), 0.68, [], []
    for _ in range(300):
        scores = []
        while (ended := sprt.decide(scores, config))[0] is None:
            scores += list(rng.binomial(2, truth, 5) / 2)
        raw.append(np.mean(scores))
        corrected.append(raw[-1] - sprt.excess(ended[1], config))
    assert np.mean(raw) > truth + 0.02
    assert np.mean(corrected) == pytest.approx(truth, abs=0.015)
    assert sprt.excess(-3.0, config) == -sprt.excess(3.0, config)


@given(st.booleans(), st.integers(0, 10))
def test_the_fit_takes_the_excess_off(is_first, percent):
    """A score of 0.75 with an excess of x is rated as 0.75 - x, whoever recorded it."""
    pairs = [Pair(opponent="b", seed=0, scores=(1.0, at % 2)) for at in range(100)]
    known = Results(players=("a", "b") if is_first else ("b", "a"))
    fit = rating.fit(rating.record(known, "a", pairs, {"b": percent / 100}), "b", "b", 1e6)
    assert sprt.expected_score(fit.elo[fit.players.index("a")]) == pytest.approx(
        0.75 - percent / 100
    )


@given(st.integers(0, 2))
def test_fresh_games_bridge_the_least_known_link(weak):
    """In a chain of equals with one thinly played link, the next games are across that link."""
    names, results = "abcd", Results()
    for at in range(3):
        results = played(results, names[at], names[at + 1], *((1, 2) if at == weak else (50, 100)))
    one, other = rating.least_known(results, rating.fit(results, "a", "a", 1000), names, "a")
    assert names.index(one) <= weak < names.index(other)


def test_no_games_are_spent_on_a_foregone_result():
    """Of two unknown links, the one between near equals is played."""
    results = played(played(Results(), "a", "b", 4, 8), "b", "c", 200, 200)
    results = played(results, "a", "c", 200, 200)
    assert rating.least_known(results, rating.fit(results, "a", "a", 1000), "abc", "a") == (
        "a",
        "b",
    )


def test_the_live_policy_gets_no_credit_for_its_deck():
    """Scoring just what its deck scores between equals, it is rated as its opponent's equal."""
    results = played(Results(), "a", "b", 5, 10)
    recent, ratings = [("a", 1.0)] * 3 + [("a", 0.0)], rating.fit(results, "a", "a", 1000)
    assert rating.live(recent * 50, ratings, 1000, edge=0.75).elo == pytest.approx(0, abs=1)


def test_a_changed_script_is_a_new_player():
    """Its games so far stay, under its old version. An unchanged script keeps its name."""
    results = played(played(Results(), "v1", "scripted:x", 3, 4), "v1", "scripted:y", 1, 4)
    before = Ladder(
        pool=(),
        champion="v1",
        results=results,
        ratings=rating.fit(results, "v1", "v1", 1000),
        recent=(("scripted:x", 1.0),),
        scripts=FrozenMap({"x": "1", "y": "1"}),
    )
    after = ladder.with_scripts(before, {"x": "2", "y": "1"})
    assert after.results.players == after.ratings.players == ("v1", "scripted:x (1)", "scripted:y")
    assert after.recent == (("scripted:x (1)", 1.0),)
    assert ladder.with_scripts(after, {"x": "2", "y": "1"}) == after
