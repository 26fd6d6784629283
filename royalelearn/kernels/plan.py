"""`plan`: the battles of the next iteration."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil

from royalelearn import names
from royalelearn.batch import LIVE, SCRIPTED, Actor, Battle, Plan, Purpose
from royalelearn.errors import Refusal
from royalelearn.kernels import gate, matchmaker, schedules
from royalelearn.kernels.rng import battle_seed
from royalelearn.state import State
from royalelearn.tree import FrozenMap

__all__ = ["live_actor", "plan", "tables"]

type _Entry = tuple[Purpose, int, tuple[str, str]]


def live_actor(state: State) -> Actor:
    config = state.config
    return Actor(net=config.net, frame_stack=config.obs.frame_stack, weights=state.learner.weights)


def plan(state: State) -> Plan:
    """Which battles to play next, with their seeds, seats and weights."""
    config, counters, ladder = state.config, state.counters, state.ladder
    salt = config.rollout.reseed_iterations.count(counters.iteration + 1)
    evaluation = _probes(state, salt)
    evaluation += _gate_games(state, salt, len(evaluation))
    pair = names.resolve(config.parts.matchmaker) if config.parts.matchmaker else matchmaker.pairing
    training = max(1, int(config.rollout.battles) - len(evaluation))
    entries: list[_Entry] = [
        ("train", battle_seed(config.master_seed, "train", ordinal, salt), pair(state, ordinal))
        for ordinal in range(counters.battles, counters.battles + training)
    ]
    battles = [
        Battle(ordinal=ordinal, seed=seed, players=players, purpose=purpose)
        for ordinal, (purpose, seed, players) in enumerate(entries + evaluation, counters.battles)
    ]
    frozen = [*ladder.pool, *([ladder.gate.candidate] if ladder.gate else [])]
    actors = {snapshot.name: snapshot.actor for snapshot in frozen} | {LIVE: live_actor(state)}
    playing = {
        name for battle in battles for name in battle.players if not name.startswith(SCRIPTED)
    }
    if unknown := playing - set(actors):
        raise Refusal(f"The matchmaker chose {min(unknown)!r}; the players are {list(actors)}")
    return Plan(
        iteration=counters.iteration,
        env=config.env,
        layout=state.layout,
        actors=FrozenMap({name: actors[name] for name in playing | {LIVE}}),
        tables=tables(battles, config.rollout.table_size),
        gamma=schedules.value(config.ppo.gamma, counters),
        max_decisions=config.rollout.max_decisions,
        keeps_forced=config.ppo.forced_rows != "fold",
    )


def tables(battles: Sequence[Battle], table_size: int) -> tuple[tuple[Battle, ...], ...]:
    """Seat battles at tables of nearly one size, with much the same work at each.

    Every network at a table costs a forward pass each round, so battles with the same frozen
    players sit together. The others are dealt round like cards.
    """

    def frozen(battle: Battle) -> list[str]:
        return sorted(
            name for name in battle.players if name != LIVE and not name.startswith(SCRIPTED)
        )

    count = ceil(len(battles) / table_size)
    seated: list[list[Battle]] = [[] for _ in range(count)]
    in_order = sorted(battles, key=lambda b: (frozen(b), sorted(b.players)), reverse=True)
    for networks, group in groupby(in_order, frozen):
        table = min(seated, key=len)
        for battle in group:
            if not networks or len(table) >= len(battles) // count:
                table = min(seated, key=len)
            table.append(battle)
    return tuple(map(tuple, seated))


def _both_seats(purpose: Purpose, seed: int, one: str, other: str) -> list[_Entry]:
    return [(purpose, seed, (one, other)), (purpose, seed, (other, one))]


def _probes(state: State, salt: int) -> list[_Entry]:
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
        for entry in _both_seats("probe", seed, LIVE, SCRIPTED + script)
    ]


def _gate_games(state: State, salt: int, probes: int) -> list[_Entry]:
    """A third of the iteration at once, which shares passes, whenever evaluation's share allows."""
    config, counters, running = state.config, state.counters, state.ladder.gate
    if running is None:
        return []
    battles = int(config.rollout.battles)
    allowed = config.ladder.evaluation_share * (counters.battles + battles)
    wanted = gate.wanted(running, max(1, battles // 6))
    if counters.evaluation_battles + probes + 2 * len(wanted) > allowed:
        return []
    return [
        entry
        for opponent, at in wanted
        for entry in _both_seats(
            "gate",
            battle_seed(config.master_seed, "gate", at, salt),
            running.candidate.name,
            opponent,
        )
    ]
