"""The pool, the matchmaker, the gate and the ratings."""

from collections import Counter

import choix
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.optimize import minimize

import royalelearn as rl
from royalelearn.config.experiment import GateConfig, LadderConfig, MixConfig
from royalelearn.kernels import gate, ladder, matchmaker, pool, rating, sprt
from royalelearn.kernels.plan import live_actor
from royalelearn.state import Gate, GateRules, Pair, Results
from royalelearn.tree import FrozenMap
from tests.support import on_the_engine, smoke_batch, smoke_state

points = st.sampled_from([0.0, 0.5, 1.0])
players = st.sampled_from("abcde")
games = st.lists(
    st.tuples(players, players, points, points).filter(lambda g: g[0] != g[1]),
    min_size=1,
    max_size=30,
)


def totals(played):
    results = Results()
    for one, other, *scores in played:
        results = rating.record(results, one, [Pair(opponent=other, seed=0, scores=tuple(scores))])
    return results


def fitted(results, pinned, prior=1000.0):
    ratings = rating.fit(results, pinned, pinned, prior)
    return dict(zip(ratings.players, ratings.elo, strict=True)), dict(
        zip(ratings.players, ratings.error, strict=True)
    )


def test_a_frozen_snapshot_never_changes():
    seen = {}
    for state in map(smoke_state, range(14)):
        running = [state.ladder.gate.candidate] if state.ladder.gate else []
        for member in (*state.ladder.pool, *running):
            assert seen.setdefault(member.name, member.digest) == rl.digest(member.actor)
            assert {weight.dtype.name for weight in member.actor.weights.values()} == {"float16"}
    assert len(set(seen.values())) == len(seen) >= 3


@given(st.lists(st.floats(-3000, 3000), min_size=3, max_size=12), st.integers(3, 8), st.data())
def test_eviction_keeps_the_first_the_champion_and_the_spread(ratings, size, data):
    first = smoke_state(0).ladder.pool[0]
    members = tuple(replace(first, name=str(at)) for at in range(len(ratings)))
    champion = data.draw(st.sampled_from(members)).name
    kept = [
        m.name
        for m in pool.evict(
            members, size, dict(zip(map(str, range(99)), ratings, strict=False)), {champion}
        )
    ]
    assert len(kept) == min(size, len(members))
    assert {"0", champion} <= set(kept)
    if size >= 5:
        left = [ratings[int(name)] for name in kept]
        assert (min(left), max(left)) == (min(ratings), max(ratings))


@given(st.lists(st.tuples(players, points), max_size=40), st.floats(0, 100), st.floats(0, 1))
def test_sampling_weights_sum_to_one_and_keep_the_floor(recent, power, floor):
    weights = matchmaker.pool_weights(
        "abcde", recent, LadderConfig(pfsp_power=power, pfsp_floor=floor)
    )
    assert weights.sum() == pytest.approx(1)
    assert weights.min() >= floor / 5


@given(st.integers(1, 20))
def test_an_opponent_that_wins_is_met_more_often(count):
    hard, easy = matchmaker.pool_weights("ab", [("a", 0.0), ("b", 1.0)] * count, LadderConfig())
    assert hard > easy


@given(st.tuples(*[st.integers(0, 5)] * 3).filter(any), st.integers(0, 10**9))
@on_the_engine(10)
def test_the_matchmaker_keeps_the_mix_and_alternates_seats(weights, first):
    mix = dict(zip(("mirror", "pool", "scripted"), weights, strict=True))
    state = rl.with_value(smoke_state(0), "config.ladder.mix", MixConfig(**mix))
    pairings = [matchmaker.pairing(state, ordinal) for ordinal in range(2 * first, 2 * first + 400)]
    assert pairings[::2] == [pairing[::-1] for pairing in pairings[1::2]]
    met = Counter(red.split(":")[0] for _, red in pairings[::2])
    found = [met[kind] / 200 for kind in ("live", "snap", "scripted")]
    assert found == pytest.approx(np.array(weights) / sum(weights), abs=0.02)


def test_the_log_likelihood_ratio_of_a_known_case():
    assert sprt.log_likelihood_ratio([13, 37, 50, 25, 3], 0, 2.716) == pytest.approx(
        -0.538, abs=5e-4
    )


@given(
    st.lists(st.integers(1, 60), min_size=5, max_size=5), st.floats(-100, 50), st.floats(60, 200)
)
def test_the_log_likelihood_ratio_equals_a_general_optimisers(counts, low, high):
    def best(elo):
        mean = {
            "type": "eq",
            "fun": lambda p: [p.sum() - 1, p @ sprt.SCORES - sprt.expected_score(elo)],
        }
        shares = np.array(counts) / sum(counts)
        found = minimize(
            lambda p: -shares @ np.log(p),
            np.full(5, 0.2),
            bounds=[(1e-9, 1)] * 5,
            constraints=mean,
            tol=1e-13,
        )
        return -found.fun * sum(counts)

    assert sprt.log_likelihood_ratio(counts, low, high) == pytest.approx(
        best(high) - best(low), abs=1e-3
    )


@given(st.randoms(use_true_random=True), st.floats(0, 1), st.booleans(), st.integers(1, 8))
def test_every_gate_ends_with_no_seed_played_twice_against_an_opponent(random, skill, sure, room):
    known = {"anchors": FrozenMap({"x": 0.5, "y": 0.9}), "rivals": FrozenMap({"r": 0.6, "s": 0.7})}
    terms = GateRules(config=GateConfig(max_pairs=20), champion="c", sure_of_a_place=sure, **known)
    running = Gate(candidate=smoke_state(0).ladder.pool[0], terms=terms)
    while wanted := gate.wanted(running, room):
        assert gate.result(running, 0) is None and len(wanted) <= room
        new = [
            Pair(opponent=name, seed=at, scores=(random.random() < skill, random.random() < skill))
            for name, at in wanted
        ]
        running = replace(running, pairs=(*running.pairs, *new))
    decision, met = gate.result(running, 0), Counter(pair.opponent for pair in running.pairs)
    assert len({(pair.opponent, pair.seed) for pair in running.pairs}) == len(running.pairs)
    assert met["c"] <= 20
    assert decision.verdict != "rejected" or not sure
    assert decision.verdict == "rejected" or met["x"] == met["y"] == 4
    assert decision.verdict != "promoted" or decision.log_likelihood_ratio > 0


@given(games, st.randoms(use_true_random=True))
def test_the_fit_ignores_the_order_of_games_and_who_recorded_them(played, random):
    turned = [
        (b, a, 1 - y, 1 - x) if random.random() < 0.5 else (a, b, x, y) for a, b, x, y in played
    ]
    random.shuffle(turned)
    for ours, theirs in zip(
        *(fitted(totals(each), played[0][0]) for each in (played, turned)), strict=True
    ):
        assert ours == pytest.approx(theirs, abs=0.01)


@given(st.lists(st.floats(-400, 400), min_size=2, max_size=6))
def test_the_fit_recovers_planted_ratings(planted):
    pairings = [(a, b) for b in range(len(planted)) for a in range(b)]
    chances = [sprt.expected_score(planted[a] - planted[b]) for a, b in pairings]
    counts = np.array([[(1 - p) ** 2, 0, 2 * p * (1 - p), 0, p**2] for p in chances]) * 100_000
    results = Results(
        players=tuple("abcdef"[: len(planted)]),
        pairings=np.array(pairings),
        counts=counts.round().astype(int),
    )
    ratings = rating.fit(results, "a", "a", 1000.0)
    assert ratings.elo == pytest.approx(np.array(planted) - planted[0], abs=1)
    assert (ratings.non_transitivity or 0) < 0.001


@given(st.integers(1, 10**6), st.integers(2, 60))
def test_the_fit_stays_finite_for_a_chain_of_unbeaten_players(pairs, length):
    results = Results(
        players=tuple(map(str, range(length))),
        pairings=np.array([(at, at + 1) for at in range(length - 1)]),
        counts=np.array([[pairs, 0, 0, 0, 0]] * (length - 1)),
    )
    ratings = rating.fit(results, "0", "0", 1000.0)
    assert np.isfinite([ratings.elo, ratings.error]).all()
    assert (np.diff(ratings.elo) > 0).all()


@given(games.map(lambda played: [(a, b, round(x), round(y)) for a, b, x, y in played]))
def test_the_fit_agrees_with_choix_where_there_are_no_draws(played):
    results = totals(played)
    place = results.players.index
    wins = [
        (place(a), place(b)) if won else (place(b), place(a))
        for a, b, *scores in played
        for won in scores
    ]
    theirs = choix.opt_pairwise(
        len(results.players), wins, alpha=(rating.ELO / 400) ** 2 / 2, tol=1e-10
    )
    ours = rating.fit(results, results.players[0], results.players[0], 400.0)
    assert ours.elo == pytest.approx(rating.ELO * (theirs - theirs[0]), abs=0.1)


def test_rock_paper_scissors_is_not_transitive():
    results = totals([(a, b, 1, 1) for a, b in ("ab", "bc", "ca")] * 50)
    assert rating.fit(results, "a", "a", 1000.0).non_transitivity == pytest.approx(0.5, abs=0.01)


@given(st.integers(0, 12))
@on_the_engine(8)
def test_the_live_policys_games_never_move_the_fit(iteration):
    batch = smoke_batch(iteration)
    episodes = [
        replace(e, sides=e.sides[::-1]) if "live" in e.battle.players else e for e in batch.episodes
    ]
    turned, straight = (
        rl.step(smoke_state(iteration), replace(batch, episodes=episodes)),
        smoke_state(iteration + 1),
    )
    assert turned.ladder.results == straight.ladder.results
    assert turned.ladder.ratings == straight.ladder.ratings


def test_each_gate_game_enters_the_results_once():
    games = sum(
        e.battle.purpose in ("gate", "rating") for at in range(14) for e in smoke_batch(at).episodes
    )
    ladder = smoke_state(14).ladder
    assert (
        games
        == 2 * (ladder.results.counts.sum() + len(ladder.gate.pairs if ladder.gate else ()))
        > 0
    )


@given(st.integers(0, 2**31), st.integers(2, 150))
@on_the_engine(15)
def test_errors_are_those_of_the_dense_inverse_of_the_curvature(seed, size):
    rng = np.random.default_rng(seed)
    links = {
        (int(rng.integers(max(0, b - 9), b) * rng.integers(2)), b) for b in [*range(1, size)] * 3
    }
    pairings = np.array(sorted(links))
    counts = rng.multinomial(6, [0.2, 0, 0.5, 0, 0.3], len(pairings))
    results = Results(players=tuple(map(str, range(size))), pairings=pairings, counts=counts)
    ratings = rating.fit(results, "0", "1", 400.0)
    curvature = np.eye(size) * (rating.ELO / 400) ** 2
    for a, b in pairings:
        chance = sprt.expected_score(ratings.elo[a] - ratings.elo[b])
        curvature[[a, b, a, b], [a, b, b, a]] += (
            12 * chance * (1 - chance) * np.array([1, 1, -1, -1])
        )
    inverse = np.linalg.inv(curvature)
    to_pin, to_champion = (
        np.sqrt(abs(inverse.diagonal() + inverse[at, at] - 2 * inverse[at])) for at in (0, 1)
    )
    scale = ratings.error[1] / to_pin[1]
    assert 0.5 < scale / rating.ELO < 1.5
    assert ratings.error == pytest.approx(scale * to_pin, rel=1e-3, abs=1e-3)
    assert ratings.error_to_champion == pytest.approx(scale * to_champion, rel=1e-3, abs=1e-3)


def test_a_gate_counts_only_its_own_candidates_games():
    state, games = smoke_state(0), smoke_batch(0).episodes
    assert any(episode.battle.purpose == "gate" for episode in games)

    def pairs_after(standings):
        return ladder.step(
            standings, games, live_actor(state), state.counters, state.config
        ).gate.pairs

    assert pairs_after(state.ladder)
    assert not pairs_after(rl.with_value(state.ladder, "gate.candidate.name", "snap:v7"))
