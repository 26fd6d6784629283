"""Games outside a run: `eval`, `play` and playing a gate again. None of it writes to a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from royalelearn.batch import MATCH_TEMPERATURE, SCRIPTED, Actor, Episode, Plan
from royalelearn.config import Config, Experiment, keys, override
from royalelearn.config.experiment import SCRIPTS
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.kernels import gate, ladder, sprt
from royalelearn.kernels.rng import battle_seed
from royalelearn.kernels.seating import Entry, both_seats, numbered, tables
from royalelearn.layout import Layout
from royalelearn.paths import expanded
from royalelearn.rollout.bot import checked_temperature
from royalelearn.rollout.collect import collect
from royalelearn.rollout.env import building, fingerprint
from royalelearn.rollout.env.recipe import for_playing
from royalelearn.state import Gate, GateResult, Pair, SavedBot, Snapshot, State
from royalelearn.storage import bots, checkpoint, folders, logs, trust
from royalelearn.storage.trust import Imports
from royalelearn.tools import past
from royalelearn.tree import FrozenMap, with_value

__all__ = ["Match", "Score", "evaluate", "match", "play", "player", "recorded", "replay_gate"]

_TABLE_SIZE = 10
"""Fixed, so that a result does not depend on the number of workers."""
_READ = (
    *("env.", "rollout.max_decisions", "rollout.workers", "rollout.executor"),
    *("rollout.ray_address", "rollout.hang_seconds"),
)
"""The keys that a match reads."""


class Match(NamedTuple):
    """An env, and the bots that can play in it by name."""

    config: Config
    layout: Layout
    actors: Mapping[str, Actor]

    def make_env(self) -> Any:
        return building.make_env(self.config.experiment.env, None, self.layout)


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


def player(text: str) -> str:
    """A player as typed, with `scripted:` put before a script's bare name."""
    if text in SCRIPTS and not any(expanded(text).glob("*.json")):
        return SCRIPTED + text
    script = text.removeprefix(SCRIPTED)
    is_script = text.startswith(SCRIPTED) or (text.isidentifier() and not expanded(text).exists())
    if is_script and script not in SCRIPTS and ":" not in script:
        raise Refusal(f"There is no folder or script {script!r}{nearest(script, SCRIPTS)}")
    return text


def match(players: Sequence[str], changes: Mapping[str, Any], imports: Imports = ()) -> Match:
    """Each player is a folder or `scripted:NAME`. The env is the first bot's, with `changes`."""
    refuse_if(
        (
            key
            for key in keys.dotted(changes)
            if key in keys.settings(Config()) and (not key.startswith(_READ) or "reward" in key)
        ),
        "A match does not read these settings",
    )
    saved = {n: bots.read_bot(n, imports) for n in players if not n.startswith(SCRIPTED)}
    first = next(iter(saved.values()), None)
    config = Config(experiment=Experiment(env=for_playing(first.env))) if first else Config()
    return _match(saved, override(config, changes))


def _match(saved: Mapping[str, SavedBot], config: Config, adds_buttons: bool = True) -> Match:
    like = max((bot.layout for bot in saved.values()), key=lambda a: a.actions.size, default=None)
    env = building.make_env(
        config.experiment.env, None, like, adds_buttons=adds_buttons, engine=building.spare_engine()
    )
    layout = fingerprint.describe(env)
    for name, bot in saved.items():
        bots.refuse_other_layout(bot.layout, layout, f"{name} cannot play in this env")
    actors = {name: replace(bot.actor, layout=bot.layout) for name, bot in saved.items()}
    return Match(config, layout, actors)


def _config_at(run: Path, state: State, iteration: int, imports: Imports) -> Config:
    config = past.config_at(run, state, iteration, imports)
    return with_value(config, "experiment.env", for_playing(config.experiment.env))


def recorded(run: Path, ordinal: int, imports: Imports) -> tuple[Match, Episode]:
    """One battle from a run's log, and the env that it was played in."""
    state, source = checkpoint.load(run, imports), run / logs.EPISODES
    if (row := logs.battle(source, ordinal)) is None:
        played = state.counters.battles
        raise Refusal(f"{source} has no battle {ordinal}. The run has played {played}.")
    config = _config_at(run, state, row["iteration"], imports)
    return Match(config, state.layout, {}), logs.episode(row, source)


def play(
    place: Match, games: Sequence[Entry], temperature: float = MATCH_TEMPERATURE
) -> tuple[Episode, ...]:
    """Play games through the very function that plays training's battles."""
    plan = Plan(
        iteration=0,
        env=place.config.experiment.env,
        layout=place.layout,
        actors=FrozenMap(place.actors),
        tables=tables(numbered(games), _TABLE_SIZE),
        gamma=1.0,
        max_decisions=place.config.experiment.rollout.max_decisions,
        temperature=checked_temperature(temperature),
    )
    return collect(plan, place.config.runtime).episodes


def evaluate(
    place: Match,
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
    run: Path, candidate: str, changes: Mapping[str, Any], imports: Imports
) -> tuple[GateResult, GateResult | None]:
    """A gate's recorded decision, and the one that its games lead to when played again."""
    state = checkpoint.load(run, imports)
    source = run / logs.DECISIONS
    decisions = [checkpoint.typed(row, GateResult, source) for _, row in logs.backwards(source)]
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
    # A gate can last through a change of settings, so each pair is played under those it had.
    played_at = {
        (tuple(row.get("players", ())), row.get("seed")): row["iteration"]
        for _, row in reversed(list(logs.backwards(run / logs.GAMES)))
        if row["iteration"] <= written.iteration
    }
    groups: dict[Experiment, list[Entry]] = defaultdict(list)
    for pair in written.pairs:
        at = played_at.get(((written.candidate, pair.opponent), pair.seed), written.iteration)
        games = both_seats("gate", pair.seed, written.candidate, pair.opponent)
        groups[_config_at(run, state, at, imports).experiment] += games
    pairs: tuple[Pair, ...] = ()
    for experiment, games in groups.items():
        place = _match(saved, override(Config(experiment=experiment), changes), adds_buttons=False)
        pairs += ladder.pairs(play(place, games, temperature=1))
    actor = saved[written.candidate].actor
    snapshot = Snapshot(name=written.candidate, env_steps=0, digest=written.digest, actor=actor)
    again = Gate(candidate=snapshot, terms=written.terms, pairs=pairs)
    return written, gate.result(again, written.iteration)
