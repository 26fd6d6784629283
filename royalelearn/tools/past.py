"""A run's past battles and gates, under the settings that it had then."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any

from royalelearn.batch import Battle, Episode, script_of
from royalelearn.config import Config, Experiment, keys, override
from royalelearn.config.experiment import SCRIPTS
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.kernels import gate, ladder
from royalelearn.rollout import players
from royalelearn.rollout.env import building, fingerprint
from royalelearn.rollout.env.recipe import for_playing
from royalelearn.rollout.opponents import scripts
from royalelearn.rollout.players import Player
from royalelearn.state import Gate, GateResult, Pair, Snapshot, State
from royalelearn.storage import bots, checkpoint, folders, logs, trust
from royalelearn.storage.trust import Imports
from royalelearn.tools import matches
from royalelearn.tools.matches import Match
from royalelearn.tree import FrozenMap, with_value

__all__ = ["config_at", "recorded", "replay_gate"]

_OF_PLAY = "env.", "rollout.max_decisions"
_IN_THE_ENVS_CODE = [f"identity.env.{aspect}" for aspect in ("start", "masks", "boards", "ends")]


def config_at(run: Path, state: State, iteration: int, imports: Imports) -> Config:
    """The env and `max_decisions` of the battles of `iteration`. `state` is any of the run's."""
    source, values = run / logs.CHANGES, keys.settings(Config(experiment=state.config))
    for _, row in logs.backwards(source):
        changed, is_later = row.get("changed"), row.get("iteration", 0) > iteration
        if not isinstance(changed, dict):
            continue
        of_play = {key: pair for key, pair in changed.items() if key.startswith(_OF_PLAY)}
        if is_later and not of_play and any(key in changed for key in _IN_THE_ENVS_CODE):
            raise Refusal(
                f"The env's code changed at iteration {row['iteration']}, so the battles of "
                f"iteration {iteration} cannot be played again."
            )
        if is_later:
            usual = keys.settings(Config())  # for a key that did not exist yet
            values |= {
                k: usual.get(k) if pair[0] is None else pair[0] for k, pair in of_play.items()
            }
        elif row.get("iteration", 0) > state.counters.iteration:  # not saved yet
            values |= {key: pair[1] for key, pair in of_play.items()}
    config = keys.stored({k: v for k, v in values.items() if k.startswith(_OF_PLAY)}, source)
    trust.refuse_unnamed(config.experiment, imports, source)
    return with_value(config, "experiment.env", for_playing(config.experiment.env))


def recorded(run: Path, ordinal: int, imports: Imports) -> tuple[Match, Episode]:
    """One battle from a run's log, and the env that it was played in."""
    state, source = checkpoint.load(run, imports), run / logs.EPISODES
    if (row := logs.battle(source, ordinal)) is None:
        played = state.counters.battles
        raise Refusal(f"{source} has no battle {ordinal}. The run has played {played}.")
    config = config_at(run, state, row["iteration"], imports)
    return Match(config, state.layout, (), state.ladder.guests), logs.episode(row, source)


def replay_gate(
    run: Path, candidate: str, changes: Mapping[str, Any], imports: Imports
) -> tuple[GateResult, GateResult | None]:
    """A gate's recorded result, and the one that its games lead to when played again.

    Games against a script that has changed since cannot be played again, and stay as they were.
    """
    state, source = checkpoint.load(run, imports), run / logs.DECISIONS
    results = [checkpoint.typed(row, GateResult, source) for _, row in logs.backwards(source)]
    wanted = candidate, f"snap:{candidate}"
    written = next((r for r in results if r.candidate in wanted or r.digest == candidate), None)
    if written is None:
        hint = nearest(candidate, [result.candidate for result in results])
        raise Refusal(f"{source} has no decision on {candidate!r}{hint}")
    digests = {result.candidate: result.digest for result in results}
    digests |= {member.name: member.digest for member in state.ladder.pool}
    names = dict.fromkeys([written.candidate, *(pair.opponent for pair in written.pairs)])
    trust.refuse_unnamed(list(names), imports, source)
    frozen = [name for name in names if not script_of(name)]
    refuse_if((name for name in frozen if name not in digests), f"{source} names unknown snapshots")
    saved = {
        name: bots.read_bot(run / folders.SNAPSHOTS / digests[name], imports) for name in frozen
    }

    pairs, to_play = _gate_games(run, state, written, imports)
    playing = [players.of_bot(name, bot) for name, bot in saved.items()]
    for experiment, games in to_play.items():
        config = override(Config(experiment=experiment), changes)
        pairs += ladder.pairs(matches.play(_gate_match(config, playing, state), games))
    actor = saved[written.candidate].actor
    snapshot = Snapshot(name=written.candidate, env_steps=0, digest=written.digest, actor=actor)
    again = Gate(candidate=snapshot, terms=written.terms, pairs=tuple(pairs))
    return written, gate.result(again, written.iteration)


def _gate_games(
    run: Path, state: State, written: GateResult, imports: Imports
) -> tuple[list[Pair], dict[Experiment, list[Battle]]]:
    """The pairs that must stay as recorded, and the others' games by the settings that they had."""
    source, changed_at = run / logs.GAMES, _script_changes(run, state)
    logged = {
        (tuple(row.get("players", ())), row.get("seed")): row
        for _, row in reversed(list(logs.backwards(source)))
        if row["iteration"] <= written.iteration
    }
    kept: list[Pair] = []
    to_play: dict[Experiment, list[Battle]] = defaultdict(list)
    for pair in written.pairs:
        seatings = (written.candidate, pair.opponent), (pair.opponent, written.candidate)
        rows = [logged.get((seats, pair.seed), {}) for seats in seatings]
        at = rows[0].get("iteration", written.iteration)
        if at < changed_at.get(script_of(pair.opponent) or "", 0):
            kept.append(pair)
            continue
        games = to_play[config_at(run, state, at, imports).experiment]
        for seats, row in zip(seatings, rows, strict=True):
            fields = {"ordinal": len(games), "seed": pair.seed, "players": seats, "purpose": "gate"}
            fields["decks"] = row.get("decks", [None, None])
            games.append(checkpoint.typed(fields, Battle, source))
    return kept, to_play


def _gate_match(config: Config, playing: Sequence[Player], state: State) -> Match:
    """The env as it was then, which had ability buttons only if one of the run's players did."""
    env, own = config.experiment.env, [each for each in playing if each.name.startswith("snap:")]
    layouts = [each.layout for each in own if each.layout] or [state.layout]
    like = max(layouts, key=lambda layout: layout.actions.size)
    layout = fingerprint.describe(
        building.make_env(env, None, like, engine=building.spare_engine())
    )
    host = Player("", env, layout)
    guests = {each.name: each.env for each in playing if each.env and not each.sees_as(host)}
    return Match(config, layout, playing, FrozenMap(guests))


def _script_changes(run: Path, state: State) -> dict[str, float]:
    """For each script that has changed, the first iteration that today's form of it played."""
    changed: dict[str, float] = {}
    for _, row in reversed(list(logs.backwards(run / logs.CHANGES))):
        names = (key for key in row.get("changed") or () if key.startswith("script "))
        changed |= {key.removeprefix("script "): row["iteration"] for key in names}
    for name, version in state.ladder.scripts.items():
        if name in SCRIPTS and scripts.version(name, {}) != version:
            changed[name] = inf
    return changed
