"""Plans, gates and the pool, over many iterations of battles whose results are made up."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import royalelearn as rl
from properties.strategies import leagues, played, seeds
from royalelearn.kernels import ladder
from royalelearn.kernels.plan import live_actor, plan_ahead
from tests.support import on_the_engine

STEPS = 10
"""In each made-up battle."""


def battles(state):
    dealt = (battle for table in rl.plan(state).tables for battle in table)
    return sorted(dealt, key=lambda battle: battle.ordinal)


def made_up(battle, rng):
    """Candidates mostly beat older snapshots and scripts."""
    episode = played(False, "fold", 0)[1].episodes[0]
    blue, red = (int(name[6:]) if name.startswith("snap:v") else 0 for name in battle.players)
    won = rng.random() < 0.5 + 0.3 * np.sign(blue - red)
    sides = [replace(episode.sides[0], score=float(score)) for score in (won, not won)]
    return replace(episode, battle=battle, steps=STEPS, sides=tuple(sides))


def history(state, seed, iterations=16):
    """Each iteration's state, episodes and next state. Nothing is played, and nothing learned."""
    rng = np.random.default_rng(seed)
    for _ in range(iterations):
        episodes, now = [made_up(battle, rng) for battle in battles(state)], state.counters
        evaluation = sum(episode.battle.purpose != "train" for episode in episodes)
        counters = replace(
            now,
            iteration=now.iteration + 1,
            env_steps=now.env_steps + STEPS * len(episodes),
            battles=now.battles + len(episodes),
            evaluation_battles=now.evaluation_battles + evaluation,
            rating_battles=now.rating_battles + sum(e.battle.purpose == "rating" for e in episodes),
        )
        standings = ladder.step(state.ladder, episodes, live_actor(state), counters, state.config)
        after = replace(state, counters=counters, ladder=standings, upcoming=plan_ahead(state))
        yield state, episodes, after
        state = after


@given(leagues(), seeds)
@on_the_engine(6)
def test_a_plan_has_its_battles_its_probes_and_the_weights_of_all_who_play(league, seed):
    """Battles are numbered on from the last, each trains on a seed of its own, and probes come on
    their iterations with each seed played from both seats."""
    config, seen = league.config, set()
    for state, episodes, _ in history(league, seed, 8):
        plan, now, dealt = rl.plan(state), state.counters, [e.battle for e in episodes]
        training = [battle for battle in dealt if battle.purpose == "train"]
        assert [battle.ordinal - now.battles for battle in dealt] == list(range(len(dealt)))
        assert len(training) == max(1, config.rollout.battles - (len(dealt) - len(training)))
        for battle in training:
            assert "live" in battle.players and battle.seed not in seen
            seen.add(battle.seed)
        names = {name for battle in dealt for name in battle.players}
        assert set(plan.actors) == {name for name in names if not name.startswith("scripted:")}
        gamma = np.interp(now.env_steps, [0, 1_500_000], [0.992, 0.998])
        assert (plan.iteration, plan.gamma) == (now.iteration, pytest.approx(gamma, abs=1e-9))
        assert (plan.env, plan.max_decisions) == (config.env, config.rollout.max_decisions)
        assert plan.layout is state.layout
        assert plan.keeps_forced == (config.ppo.forced_rows != "fold")

        probes = [battle for battle in dealt if battle.purpose == "probe"]
        every, pairs = config.ladder.probe_every_iterations, (config.ladder.probe_games + 1) // 2
        seats = [("live", "scripted:push"), ("scripted:push", "live")]
        is_due = every and (now.iteration + 1) % every == 0
        assert [battle.players for battle in probes] == (seats * pairs if is_due else [])
        assert set(Counter(battle.seed for battle in probes).values()) <= {2}


@given(leagues(), seeds)
@on_the_engine(8)
def test_gate_games_keep_to_their_share_and_reach_their_gate(league, seed):
    """They never take evaluation past its share of all battles, and each two become one pair of
    the open gate, with the candidate's scores as blue and as red."""
    config, count = league.config, 0
    for state, episodes, after in history(league, seed):
        if not (games := [e for e in episodes if e.battle.purpose == "gate"]):
            continue
        count += len(games)
        total = state.counters.battles + config.rollout.battles
        assert after.counters.evaluation_battles <= config.ladder.evaluation_share * total
        assert len(games) <= max(2, config.rollout.battles // 3)
        running, closed = state.ladder.gate, after.ladder.decision != state.ladder.decision
        pairs = (after.ladder.decision if closed else after.ladder.gate).pairs[len(running.pairs) :]
        for pair, blue, red in zip(pairs, games[::2], games[1::2], strict=True):
            players = running.candidate.name, pair.opponent
            assert blue.battle.players == red.battle.players[::-1] == players
            assert blue.battle.seed == red.battle.seed == pair.seed
            assert pair.scores == (blue.sides[0].score, red.sides[1].score)
    assert count or config.ladder.probe_every_iterations


@given(leagues(), seeds)
@on_the_engine(8)
def test_a_verdict_decides_who_joins_the_pool_and_who_is_champion(league, seed):
    """A promoted candidate becomes champion, an admitted one joins the pool, and a rejected one
    does neither. All are rated, and without a verdict nothing moves."""
    for state, _, later in history(league, seed):
        before, after = state.ladder, later.ladder
        had, has = ([member.name for member in each.pool] for each in (before, after))
        if after.decision == before.decision:
            assert (has, after.champion) == (had, before.champion)
            continue
        name, verdict = before.gate.candidate.name, after.decision.verdict
        joins = verdict != "rejected" and name not in had
        assert (after.decision.candidate, after.decision.iteration) == (
            name,
            later.counters.iteration,
        )
        assert after.champion == (name if verdict == "promoted" else before.champion)
        assert after.promotions == before.promotions + (verdict == "promoted")
        assert after.admitted_at == (later.counters.env_steps if joins else before.admitted_at)
        assert (name in has) == (verdict != "rejected")
        assert {"snap:v0", after.champion} <= set(has)
        assert len(has) == min(len(had) + joins, league.config.ladder.pool_size)
        assert name in after.ratings.players
        assert after.ratings.elo[after.ratings.players.index("scripted:tactician")] == 0


@given(leagues(), seeds)
@on_the_engine(8)
def test_a_gate_opens_for_the_live_policy_as_soon_as_one_is_due_and_none_is_open(league, seed):
    """The candidate takes the next name, and meets the champion, the anchors and the newest others.
    It is due a place if none has been admitted for long enough."""
    config, made, last = league.config.ladder, 1, 0
    every, floor = config.candidate_every_env_steps, config.floor_admit_every_env_steps
    for state, _, later in history(league, seed):
        before, after, now = state.ladder, later.ladder, later.counters.env_steps
        if before.gate and after.decision == before.decision:
            assert after.gate.candidate is before.gate.candidate
            continue
        assert bool(after.gate) == (now // every > last // every)
        if after.gate:
            candidate, terms = after.gate.candidate, after.gate.terms
            others = [member.name for member in after.pool if member.name != after.champion]
            assert (candidate.name, candidate.env_steps) == (f"snap:v{made}", now)
            assert (terms.champion, terms.config) == (after.champion, config.gate)
            assert set(terms.anchors) == {f"scripted:{name}" for name in config.anchors}
            assert set(terms.rivals) == set(others[-1 - config.gate.pool_pairs // 2 :])
            assert terms.sure_of_a_place == (floor > 0 and now - after.admitted_at >= floor)
            made, last = made + 1, now


@given(leagues(), seeds)
@on_the_engine(4)
def test_the_live_policys_latest_games_against_others_are_remembered(league, seed):
    """`recent` is the opponent and the live policy's score in each of its last `live_games`."""
    met = []
    for _, episodes, after in history(league, seed, 6):
        for episode in episodes:
            if (players := episode.battle.players).count("live") == 1:
                seat = players.index("live")
                met.append((players[1 - seat], episode.sides[seat].score))
        assert list(after.ladder.recent) == met[-league.config.ladder.live_games :]


@given(leagues(), st.integers(1, 3))
@on_the_engine(4)
def test_reseeding_an_iteration_deals_it_other_battles_and_leaves_the_rest(league, iteration):
    """No seed of that iteration is played, and the iterations before it are as they were."""
    reseeded = rl.with_value(league, "config.rollout.reseed_iterations", [iteration])
    both = zip(history(league, 0, iteration), history(reseeded, 0, iteration), strict=True)
    for (_, usual, after), (_, other, _) in both:
        same = [a.battle.seed == b.battle.seed for a, b in zip(usual, other, strict=True)]
        assert set(same) == {after.counters.iteration != iteration}
