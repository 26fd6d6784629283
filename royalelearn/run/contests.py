"""Games outside a run: `eval`, `play` and playing a gate again. None of it writes to a run."""

from collections.abc import Collection, Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from royalelearn.batch import MATCH_TEMPERATURE, SCRIPTED, Episode, Plan
from royalelearn.config import Config, Experiment, override
from royalelearn.config.experiment import SCRIPTS
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.kernels import gate, ladder, sprt
from royalelearn.kernels.rng import battle_seed
from royalelearn.kernels.seating import Entry, both_seats, numbered, tables
from royalelearn.layout import Layout
from royalelearn.rollout import envs, probe
from royalelearn.rollout.bot import checked_temperature
from royalelearn.rollout.collect import collect
from royalelearn.rollout.recipe import for_playing
from royalelearn.run import bots, checkpoint, folders, logs, trust
from royalelearn.state import Decision, Gate, SavedBot, Snapshot
from royalelearn.tree import FrozenMap

__all__ = ["Score", "Venue", "evaluate", "play", "recorded", "replay_gate", "venue"]

_TABLE_SIZE = 10
"""Fixed, so that a result does not depend on the number of workers."""


class Venue(NamedTuple):
    """An env, and the bots that can play in it by name."""

    config: Config
    layout: Layout
    bots: Mapping[str, SavedBot]

    def make_env(self) -> Any:
        return envs.make_env(self.config.experiment.env, None, self.layout.cards)


class Score(NamedTuple):
    games: int
    score: float
    low: float
    high: float
    wins: int
    draws: int
    losses: int
    as_blue: float
    as_red: float


def venue(
    players: Sequence[str], changes: Mapping[str, Any], imports: Collection[str] = ()
) -> Venue:
    """Each player is a folder or `scripted:NAME`. The env is the first bot's, with `changes`."""
    for script in (name.removeprefix(SCRIPTED) for name in players if name.startswith(SCRIPTED)):
        if script not in SCRIPTS and ":" not in script:
            raise Refusal(f"There is no script {script!r}{nearest(script, SCRIPTS)}")
    return _venue(
        {n: bots.read_bot(n, imports) for n in players if not n.startswith(SCRIPTED)}, changes
    )


def _venue(saved: Mapping[str, SavedBot], changes: Mapping[str, Any]) -> Venue:
    first = next(iter(saved.values()), None)
    config = override(
        Config(experiment=Experiment(env=for_playing(first.env))) if first else Config(), changes
    )
    layout = probe.describe(
        envs.make_env(config.experiment.env, None, first.layout.cards if first else ())
    )
    for name, bot in saved.items():
        bots.refuse_other_layout(bot.layout, layout, f"{name} cannot play in this env")
    return Venue(
        config, replace(layout, card_facts=first.layout.card_facts) if first else layout, saved
    )


def recorded(run: Path, ordinal: int, imports: Collection[str]) -> tuple[Venue, Episode]:
    """One battle from a run's log, and the env that it was played in."""
    state, source = checkpoint.load(run, imports), run / logs.EPISODES
    for _, row in logs.backwards(source):
        if isinstance(row.get("battle"), dict) and row["battle"].get("ordinal") == ordinal:
            config = Config(experiment=Experiment(env=for_playing(state.config.env)))
            return Venue(config, state.layout, {}), logs.episode(row, source)
    raise Refusal(f"{source} has no battle {ordinal}. The run has played {state.counters.battles}.")


def play(
    place: Venue, games: Sequence[Entry], temperature: float = MATCH_TEMPERATURE
) -> tuple[Episode, ...]:
    """Play games through the very function that plays training's battles."""
    plan = Plan(
        iteration=0,
        env=place.config.experiment.env,
        layout=place.layout,
        actors=FrozenMap({name: bot.actor for name, bot in place.bots.items()}),
        tables=tables(numbered(games), _TABLE_SIZE),
        gamma=1.0,
        max_decisions=place.config.experiment.rollout.max_decisions,
        keeps_forced=any(bot.stacks_forced for bot in place.bots.values()),
        temperature=checked_temperature(temperature),
    )
    return collect(plan, place.config.runtime).episodes


def evaluate(
    place: Venue,
    one: str,
    other: str,
    games: int,
    seed: int,
    temperature: float = MATCH_TEMPERATURE,
) -> Score:
    """The score of `one`, over `games` rounded up to pairs."""
    seeds = [battle_seed(seed, "eval", at) for at in range(ceil(games / 2))]
    entries = [entry for each in seeds for entry in both_seats("eval", each, one, other)]
    scores = np.array([pair.scores for pair in ladder.pairs(play(place, entries, temperature))])
    outcomes = (int((scores == points).sum()) for points in (1, 0.5, 0))
    return Score(
        scores.size, *sprt.interval(scores.mean(1).tolist()), *outcomes, *scores.mean(0).tolist()
    )


def replay_gate(
    run: Path, candidate: str, changes: Mapping[str, Any], imports: Collection[str]
) -> tuple[Decision, Decision | None]:
    """A gate's recorded decision, and the one that its games lead to when played again."""
    state = checkpoint.load(run, imports)
    source = run / logs.DECISIONS
    decisions = [checkpoint.typed(row, Decision, source) for _, row in logs.backwards(source)]
    digests = {d.candidate: d.digest for d in decisions} | {
        m.name: m.digest for m in state.ladder.pool
    }
    written = next((d for d in decisions if candidate in (d.candidate, d.digest)), None)
    if written is None:
        hint = nearest(candidate, [decision.candidate for decision in decisions])
        raise Refusal(f"{source} has no decision on {candidate!r}{hint}")
    names = dict.fromkeys([written.candidate, *(pair.opponent for pair in written.pairs)])
    scripts = [name.removeprefix(SCRIPTED) for name in names if name.startswith(SCRIPTED)]
    trust.refuse_unnamed(scripts, imports, source)
    frozen = [name for name in names if not name.startswith(SCRIPTED)]
    refuse_if((name for name in frozen if name not in digests), f"{source} names unknown snapshots")
    saved = {
        name: bots.read_bot(run / folders.SNAPSHOTS / digests[name], imports) for name in frozen
    }
    place = _venue(saved, {**changes, "rollout.max_decisions": state.config.rollout.max_decisions})
    games = [
        entry
        for pair in written.pairs
        for entry in both_seats("gate", pair.seed, written.candidate, pair.opponent)
    ]
    pairs = ladder.pairs(play(place, games, temperature=1)) if games else ()
    actor = saved[written.candidate].actor
    snapshot = Snapshot(name=written.candidate, env_steps=0, digest=written.digest, actor=actor)
    again = Gate(candidate=snapshot, terms=written.terms, pairs=pairs)
    return written, gate.decision(again, written.iteration)
