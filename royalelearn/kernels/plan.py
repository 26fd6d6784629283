"""`plan`: the battles of the next iteration."""

from collections.abc import Sequence
from math import ceil

from msgspec.structs import replace

from royalelearn import names
from royalelearn.batch import LIVE, SCRIPTED, Actor, Batch, Battle, Plan, script_of
from royalelearn.errors import Refusal
from royalelearn.kernels import gate, ladder, matchmaker, matchups, rating, schedules
from royalelearn.kernels.rng import battle_seed
from royalelearn.kernels.seating import Entry, both_seats, numbered, tables
from royalelearn.state import Counters, State
from royalelearn.tree import FrozenMap, digest

__all__ = ["best_actor", "counted", "live_actor", "plan", "plan_ahead", "played", "step"]

_RATING_SHARE = 1 / 3
"""Of evaluation's battles, the share that goes to the ratings' least known links."""


def live_actor(state: State) -> Actor:
    """The policy that is being trained."""
    config = state.config
    return Actor(
        net=config.net,
        frame_stack=config.obs.frame_stack,
        weights=state.learner.weights,
        stacks_forced=config.stacks_forced,
        max_wait=config.max_wait,
    )


def best_actor(state: State) -> Actor:
    """The policy with the average of its recent weights, if the run keeps one."""
    return replace(live_actor(state), weights=state.average or state.learner.weights)


def plan(state: State) -> Plan:
    """Which battles to play next, with their seeds, seats and weights."""
    if state.upcoming and state.upcoming_basis == _basis(state):
        return state.upcoming
    return _new_plan(state, state.counters)


def plan_ahead(state: State) -> Plan | None:
    """With `rollout.overlap`, the plan that the next state will give, whatever the batch holds."""
    if not state.config.rollout.overlap:
        return None
    before = [battle for table in plan(state).tables for battle in table]
    # What a gate plays next depends on its results, so it sits out while some are still to come.
    gate_plays = all(battle.purpose != "gate" for battle in before)
    return _new_plan(state, counted(state.counters, before), gate_plays)


def counted(counters: Counters, battles: Sequence[Battle]) -> Counters:
    """The counters one iteration on, with its battles. Their lengths are not yet known."""
    purposes = [battle.purpose for battle in battles]
    return replace(
        counters,
        iteration=counters.iteration + 1,
        battles=counters.battles + len(battles),
        evaluation_battles=counters.evaluation_battles + len(battles) - purposes.count("train"),
        rating_battles=counters.rating_battles + purposes.count("rating"),
    )


def step(before: State, after: State) -> State:
    """`after`, holding the plan that `before` made ahead of it, which `plan` will then give."""
    upcoming = plan_ahead(before)
    return replace(after, upcoming=upcoming, upcoming_basis=_basis(after) if upcoming else "")


def played(state: State, batch: Batch) -> Plan:
    """The state's plan, or a refusal if `batch` was played from another."""
    expected = plan(state)
    if batch.plan_digest == digest(expected):
        return expected
    cause = "other weights, opponents or seeds, or another env, gamma or ppo.forced_rows"
    if batch.iteration != expected.iteration:
        cause = f"iteration {batch.iteration}, and the state is at {expected.iteration}"
    raise Refusal(
        f"This batch was not played for this state: its plan had {cause}. "
        "Collect one with collect(plan(state))."
    )


def _basis(state: State) -> str:
    """All but the settings that only the update reads, so that a fork of those keeps its plan."""
    config, standings = state.config, state.ladder
    players = live_actor(state), [each.digest for each in standings.snapshots], standings.champion
    settings = (
        config.master_seed,
        config.env,
        config.rollout,
        config.ladder,
        config.parts.matchmaker,
    )
    rows = config.ppo.gamma, config.ppo.forced_rows == "fold", config.warm_start.imitation
    gate = standings.gate and (standings.gate.terms, standings.gate.pairs)
    return digest((players, gate, settings, rows, state.layout, state.counters))


def _new_plan(state: State, cursor: Counters, gate_plays: bool = True) -> Plan:
    config = schedules.grown(state.config, cursor)
    state = replace(state, config=config, counters=cursor)
    salt = config.rollout.reseed_iterations.count(cursor.iteration + 1)
    evaluation = _probes(state, salt)
    games = _rating_games(state, salt) or (_gate_games(state, salt) if gate_plays else [])
    allowed = config.ladder.evaluation_share * (cursor.battles + int(config.rollout.battles))
    if cursor.evaluation_battles + len(evaluation) + len(games) <= allowed:
        evaluation += games
    pair = names.part(config.parts.matchmaker, matchmaker.pairing)
    training = max(1, int(config.rollout.battles) - len(evaluation))
    entries: list[Entry] = [
        ("train", battle_seed(config.master_seed, "train", ordinal, salt), pair(state, ordinal))
        for ordinal in range(cursor.battles, cursor.battles + training)
    ]
    battles = matchups.deal(state, numbered(entries + evaluation, cursor.battles))
    actors = {each.name: each.actor for each in state.ladder.snapshots} | {LIVE: live_actor(state)}
    playing = {name for battle in battles for name in battle.players if not script_of(name)}
    if unknown := playing - set(actors):
        raise Refusal(f"The matchmaker chose {min(unknown)!r}; the players are {list(actors)}")
    return Plan(
        iteration=cursor.iteration,
        env=config.env,
        layout=state.layout,
        max_decisions=config.rollout.max_decisions,
        keeps_forced=config.ppo.forced_rows != "fold",
        long_waits=config.max_wait > 1,
        is_advised=schedules.imitation(config, cursor) > 0 and state.layout.actions.is_grid,
        actors=FrozenMap({name: actors[name] for name in playing | {LIVE}}),
        tables=tables(battles, int(config.rollout.table_size)),
        guests=state.ladder.guests,
        gamma=schedules.value(config.ppo.gamma, cursor),
    )


def _probes(state: State, salt: int) -> list[Entry]:
    config, iteration = state.config.ladder, state.counters.iteration + 1
    if not config.probe_every_iterations or iteration % config.probe_every_iterations:
        return []
    seeds = [
        battle_seed(state.config.master_seed, "probe", at, salt)
        for at in range(ceil(config.probe_games / 2))
    ]
    return [
        entry
        for script in dict.fromkeys(config.probe_opponents)
        for seed in seeds
        for entry in both_seats("probe", seed, LIVE, SCRIPTED + script)
    ]


def _pairs_at_once(state: State) -> int:
    """Evaluation takes a third of an iteration or none, so that its games share forward passes."""
    return max(1, int(state.config.rollout.battles) // 6)


def _gate_games(state: State, salt: int) -> list[Entry]:
    running, seed = state.ladder.gate, state.config.master_seed
    if running is None:
        return []
    return [
        entry
        for opponent, at in gate.wanted(running, _pairs_at_once(state))
        for entry in both_seats(
            "gate", battle_seed(seed, "gate", at, salt), running.candidate.name, opponent
        )
    ]


def _rating_games(state: State, salt: int) -> list[Entry]:
    """Fresh games between the two rated players whose result would tell the most."""
    config, counters, standings, pairs = (
        state.config,
        state.counters,
        state.ladder,
        _pairs_at_once(state),
    )
    if counters.rating_battles + 2 * pairs > _RATING_SHARE * counters.evaluation_battles:
        return []
    players = [member.name for member in standings.pool]
    players += [SCRIPTED + name for name in config.ladder.anchors]
    link = rating.least_known(
        standings.results, standings.ratings, players, ladder.pinned(config.ladder)
    )
    seeds = (
        battle_seed(config.master_seed, "rating", counters.battles + at, salt)
        for at in range(pairs)
    )
    return [entry for seed in seeds for entry in both_seats("rating", seed, *link)] if link else []
