"""What each metric means, and how it is measured. The reference page is made from the table.

A name that could be taken over several populations ends in `@` and its own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from royalelearn.batch import Batch, Episode, script_of
from royalelearn.kernels import ladder, rating, scaler, sprt
from royalelearn.kernels.lesson import Lesson
from royalelearn.kernels.schedules import Rates
from royalelearn.state import State
from royalelearn.tree import FrozenMap

__all__ = ["METRICS", "POPULATIONS", "Metric", "declaration", "measure"]

type _Metrics = Iterator[tuple[str, float]]

_OBJECTIVE_TERMS = ("win", "WinLossReward")
_SIGNIFICANT_PLAYS = 100


class Metric(NamedTuple):
    """What one key of a metrics row means."""

    unit: str
    population: str
    meaning: str


POPULATIONS = {
    "run": "the run so far",
    "iteration": "this iteration as a whole",
    "decision": "all decisions of learning seats, forced or not",
    "choice": "those decisions where something other than waiting was legal",
    "play": "those choices where a card or button was played",
    "row": "the stored rows, which by default are the choices",
    "seat": "learning seats, one for each battle that they sat in",
    "battle": "training battles",
    "mirror": "battles of the live policy against itself that were played to their end",
    "recent": "the live policy's latest games against rated players",
    "probe": "this iteration's probe games against one script",
}

METRICS = {
    name: Metric(*fields)
    for name, *fields in [
        ("run/iteration", "count", "run", "Iterations."),
        ("run/cumulative_env_steps", "count", "run", "Decisions of battles, evaluation's too."),
        ("run/cumulative_timesteps", "count", "run", "Decisions of learning seats."),
        ("run/cumulative_battles", "count", "run", "Battles, evaluation's too."),
        ("run/state_digest", "hash", "run", "Digest of the state after this iteration."),
        ("run/resumed_with_drift", "flag", "run", "The identity has moved at some resume."),
        ("ppo/policy_loss@choice", "loss", "choice", "The clipped objective, negated."),
        ("ppo/value_loss@row", "loss", "row", "Half the critic's squared error."),
        ("ppo/forecast_loss@row", "loss", "row", "Squared error of forecast tower damage."),
        ("ppo/kl@choice", "nats", "choice", "KL from the start of the update, over all epochs."),
        ("ppo/teacher_kl@choice", "nats", "choice", "KL from the bot of a warm start."),
        ("ppo/imitation_loss@choice", "nats", "choice", "-log p of the tactician's advice."),
        ("ppo/clip_fraction@choice", "share", "choice", "Ratios outside the clip range."),
        ("ppo/first_ratio_error@row", "ratio", "row", "Mean gap to 1, by the weights that played."),
        ("ppo/explained_variance@row", "share", "row", "Of the targets, by the critic."),
        ("ppo/clipped_rewards@row", "share", "row", "Scaled rewards that were clipped."),
        ("ppo/largest_reward@row", "reward", "row", "Its size, scaled but not yet clipped."),
        ("ppo/grad_norm", "norm", "iteration", "Mean of the gradients before clipping."),
        ("ppo/weight_norm", "norm", "iteration", "Of all weights together."),
        ("ppo/learning_rate", "rate", "iteration", "The actor's, after backoff."),
        ("ppo/gamma", "factor", "iteration", "The discount for each decision."),
        ("ppo/return_scale", "reward", "run", "What rewards are divided by."),
        ("ppo/rows", "count", "iteration", "Rows learned from."),
        ("policy/entropy_wait@choice", "nats", "choice", "Entropy of waiting or playing."),
        ("policy/entropy_card@play", "nats", "play", "Entropy of the card."),
        ("policy/entropy_tile@play", "nats", "play", "Entropy of the tile, given the card."),
        ("policy/play_share@choice", "share", "choice", "Choices that were plays."),
        ("policy/forced_share@decision", "share", "decision", "Decisions with no choice."),
        ("policy/top_tile_share@play", "share", "play", "Plays on the most used tile."),
        ("policy/plays@seat", "count", "seat", "Cards and buttons played in a battle."),
        ("env/episode_steps@battle", "decisions", "battle", "Length of a battle."),
        ("env/episode_ticks@battle", "ticks", "battle", "Length of a battle."),
        ("env/truncated@battle", "share", "battle", "Battles that were cut short."),
        ("env/draws@battle", "share", "battle", "Draws, of the battles not cut short."),
        ("env/blue_score@mirror", "score", "mirror", "Blue's score."),
        ("env/illegal_actions", "count", "iteration", "Actions masked or refused, by any player."),
        ("env/reward@seat", "reward", "seat", "Total in a battle, undiscounted and unscaled."),
        ("env/reward/*@seat", "reward", "seat", "The same for one term."),
        ("env/shaping_share@seat", "share", "seat", "Of the terms' sizes, all but winning's."),
        ("env/score/*@seat", "score", "seat", "Against one script, or against the pool."),
        ("env/crown_lead/*@seat", "crowns", "seat", "Taken less given up, against the same."),
        ("env/own_deck_edge", "score", "run", "Of the user's deck, with one policy on both sides."),
        ("env/crowns@seat", "crowns", "seat", "Taken."),
        ("env/crowns_lost@seat", "crowns", "seat", "Given up."),
        ("env/tower_health@seat", "share", "seat", "Left of the own towers at the end."),
        ("env/enemy_tower_health@seat", "share", "seat", "Left of the enemy's."),
        ("env/elixir_leak_steps@seat", "decisions", "seat", "Spent with a full bar."),
        ("ladder/live_elo*", "Elo", "recent", "The live rating, and its 95% `_low` and `_high`."),
        ("ladder/live_above_champion*", "Elo", "recent", "The same, against the champion."),
        ("ladder/rating_above_v0", "Elo", "recent", "The live rating less the first snapshot's."),
        ("ladder/live_games", "count", "recent", "Games behind the live rating."),
        ("ladder/champion_elo", "Elo", "run", "The champion's rating."),
        ("ladder/promotions", "count", "run", "Champions crowned after the first."),
        ("ladder/pool_size", "count", "run", "Snapshots in the working pool."),
        ("ladder/evaluation_share", "share", "run", "Battles that were not for training."),
        ("ladder/candidate_age", "periods", "run", "Since the last candidate was frozen."),
        ("ladder/non_transitivity", "score", "run", "How far results depart from the ratings."),
        ("ladder/probe/*/score", "score", "probe", "The live policy's."),
        ("ladder/probe/*/low", "score", "probe", "The low end of its 95% interval."),
        ("ladder/probe/*/high", "score", "probe", "The high end."),
        ("ladder/probe/*/n", "count", "probe", "Games."),
        ("throughput/env_steps_per_second", "1/s", "iteration", "Over `time/iteration`."),
        ("throughput/ticks_per_second", "1/s", "iteration", "Over `time/iteration`."),
        ("time/iteration", "s", "iteration", "All of it, with `time/checkpoint`."),
        ("time/collect", "s", "iteration", "Planning, and waiting for the batch."),
        ("time/step", "s", "iteration", "The update, the ladder and the alarms."),
        ("time/checkpoint", "s", "iteration", "Saving since the row before."),
        ("health/memory_mb", "MB", "iteration", "Resident memory of the main process."),
        ("health/gpu_memory_share", "share", "iteration", "Of the GPU's memory, in use."),
        ("health/worker_failures", "count", "iteration", "Times that workers were lost."),
        ("health/housekeeping_failures", "count", "run", "Failed deletes, in this process."),
        ("health/sink_failures", "count", "run", "Failed calls to sinks, in this process."),
        ("health/platform_changed", "flag", "run", "Resumed on other versions or hardware."),
    ]
}


def declaration(name: str) -> Metric | None:
    """What a key of a metrics row means."""
    return next((metric for pattern, metric in METRICS.items() if fnmatchcase(name, pattern)), None)


def measure(
    state: State, batch: Batch, lesson: Lesson, rates: Rates, learning: Mapping[str, float]
) -> FrozenMap[float]:
    """`state` is the one after the iteration, and `learning` what the update reported."""
    training = [episode for episode in batch.episodes if episode.battle.purpose == "train"]
    metrics = {
        **learning,
        "ppo/learning_rate": 0.0 if rates.actor_frozen else rates.actor,
        "ppo/gamma": batch.gamma,
        **dict(_update(state, lesson)),
        **dict(_battles(training)),
        **dict(_learning_seats(training, state)),
        **dict(_standings(state)),
        **dict(_probes([e for e in batch.episodes if e.battle.purpose == "probe"])),
        "env/illegal_actions": sum(side.illegal for e in batch.episodes for side in e.sides),
    }
    return FrozenMap({name: float(value) for name, value in metrics.items()})


def _means(records: Iterable[Mapping[str, float]]) -> _Metrics:
    """Each name's mean over the records that have it."""
    values = defaultdict(list)
    for record in records:
        for name, value in record.items():
            values[name].append(value)
    return ((name, sum(each) / len(each)) for name, each in values.items())


def _update(state: State, lesson: Lesson) -> _Metrics:
    rows, target = lesson.rows, lesson.target.astype(float)
    yield "ppo/rows", len(rows)
    yield "ppo/return_scale", scaler.scale(state.scaler) if state.config.ppo.scale_returns else 1
    yield "ppo/weight_norm", np.sqrt(sum(np.vdot(w, w) for w in state.learner.weights.values()))
    if len(rows):
        yield "ppo/clipped_rewards@row", lesson.clipped.mean()
        if state.config.ppo.scale_returns:
            yield "ppo/largest_reward@row", abs(rows.reward).max() / scaler.scale(state.scaler)
        if target.var() > 0:
            yield "ppo/explained_variance@row", 1 - (target - rows.value).var() / target.var()
    if rows.choice.any():
        yield "policy/play_share@choice", (rows.action[rows.choice] > 0).mean()


def _battles(episodes: Sequence[Episode]) -> _Metrics:
    def record(episode: Episode) -> dict[str, float]:
        blue, (one, other) = episode.sides[0].score, episode.battle.players
        found = {
            "env/episode_steps@battle": episode.steps,
            "env/episode_ticks@battle": episode.ticks,
            "env/truncated@battle": episode.truncated,
        }
        if episode.truncated:
            return dict(found)
        mirror = {"env/blue_score@mirror": blue} if one == other else {}
        return found | {"env/draws@battle": blue == 0.5} | mirror

    return _means(map(record, episodes))


def _learning_seats(episodes: Sequence[Episode], state: State) -> _Metrics:
    seats = [(e, seat) for e in episodes for seat in (0, 1) if e.battle.learns(seat)]
    if not seats:
        return

    def record(episode: Episode, seat: int) -> dict[str, float]:
        own, enemy = episode.sides[seat], episode.sides[1 - seat]
        opponent = episode.battle.players[1 - seat]
        kind = script_of(opponent) or "pool"
        results = {
            f"env/score/{kind}@seat": own.score,
            f"env/crown_lead/{kind}@seat": own.crowns - enemy.crowns,
        }
        return {
            "env/reward@seat": own.reward,
            "env/crowns@seat": own.crowns,
            "env/crowns_lost@seat": enemy.crowns,
            "env/tower_health@seat": own.tower_health,
            "env/enemy_tower_health@seat": enemy.tower_health,
            "env/elixir_leak_steps@seat": own.leak_steps,
            "policy/plays@seat": len(own.plays),
            **{f"env/reward/{term}@seat": paid for term, paid in own.reward_terms.items()},
            **({} if episode.battle.learns(1 - seat) else results),
        }

    yield from _means(record(*seat) for seat in seats)
    sides = [episode.sides[seat] for episode, seat in seats]
    choices, decisions = sum(side.choices for side in sides), sum(e.steps for e, _ in seats)
    yield "policy/forced_share@decision", 1 - choices / decisions

    actions = state.layout.actions
    options, cells = actions.decode(np.concatenate([side.plays[:, 1] for side in sides]))
    tiles = Counter(cells[options < actions.slots].tolist())
    if actions.is_grid and tiles.total() >= _SIGNIFICANT_PLAYS:
        yield "policy/top_tile_share@play", max(tiles.values()) / tiles.total()

    paid = [(term, abs(value)) for side in sides for term, value in side.reward_terms.items()]
    objective = sum(value for term, value in paid if term in _OBJECTIVE_TERMS)
    if objective:
        yield "env/shaping_share@seat", 1 - objective / sum(value for _, value in paid)


def _standings(state: State) -> _Metrics:
    standings, config, counters = state.ladder, state.config.ladder, state.counters
    ratings = standings.ratings
    if state.matchups.recent:
        yield "env/own_deck_edge", state.matchups.edge
    yield "ladder/pool_size", len(standings.pool)
    yield "ladder/promotions", standings.promotions
    yield "ladder/evaluation_share", counters.evaluation_battles / max(1, counters.battles)
    if config.candidate_every_env_steps:
        waited = counters.env_steps - standings.frozen_at
        yield "ladder/candidate_age", waited / config.candidate_every_env_steps
    if ratings.non_transitivity is not None:
        yield "ladder/non_transitivity", ratings.non_transitivity
    elo = dict(zip(ratings.players, ratings.elo.tolist(), strict=True))
    if standings.champion in elo:
        yield "ladder/champion_elo", elo[standings.champion]
    if not (live := rating.live(standings.recent, ratings, config.prior_elo, state.matchups.edge)):
        return
    yield "ladder/live_games", live.games
    yield from _with_interval("ladder/live_elo", live.elo, live.error)
    if ladder.FIRST in elo:
        yield "ladder/rating_above_v0", live.elo - elo[ladder.FIRST]
    if standings.champion in elo:
        gap = live.elo - elo[standings.champion]
        yield from _with_interval("ladder/live_above_champion", gap, live.error_to_champion)


def _with_interval(name: str, value: float, error: float) -> _Metrics:
    yield name, value
    yield f"{name}_low", value - sprt.Z * error
    yield f"{name}_high", value + sprt.Z * error


def _probes(episodes: Sequence[Episode]) -> _Metrics:
    scores = defaultdict(list)
    for pair in ladder.pairs(episodes):
        scores[script_of(pair.opponent)].append(sum(pair.scores) / 2)
    for script, each in scores.items():
        figures = (*sprt.interval(each), 2 * len(each))
        for name, figure in zip(("score", "low", "high", "n"), figures, strict=True):
            yield f"ladder/probe/{script}/{name}", figure
