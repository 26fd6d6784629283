"""The metrics of one iteration. `royalelearn.metrics` says what each means."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from royalelearn.batch import SCRIPTED, Batch, Episode
from royalelearn.kernels import ladder, rating, scaler, sprt
from royalelearn.kernels.lesson import Lesson
from royalelearn.kernels.schedules import Rates
from royalelearn.state import State
from royalelearn.tree import FrozenMap

__all__ = ["measure"]

type _Metrics = Iterator[tuple[str, float]]

_OBJECTIVE_TERMS = ("win", "WinLossReward")
_SIGNIFICANT_PLAYS = 100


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
        kind = opponent.removeprefix(SCRIPTED) if opponent.startswith(SCRIPTED) else "pool"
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
    played = np.concatenate([side.plays[:, 1] for side in sides])
    tiles = Counter(((played[played < actions.first_button] - 1) % actions.cells).tolist())
    if actions.is_grid and tiles.total() >= _SIGNIFICANT_PLAYS:
        yield "policy/top_tile_share@play", max(tiles.values()) / tiles.total()

    paid = [(term, abs(value)) for side in sides for term, value in side.reward_terms.items()]
    objective = sum(value for term, value in paid if term in _OBJECTIVE_TERMS)
    if objective:
        yield "env/shaping_share@seat", 1 - objective / sum(value for _, value in paid)


def _standings(state: State) -> _Metrics:
    standings, config, counters = state.ladder, state.config.ladder, state.counters
    ratings = standings.ratings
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
    if not (live := rating.live(standings.recent, ratings, config.prior_elo)):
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
        scores[pair.opponent.removeprefix(SCRIPTED)].append(sum(pair.scores) / 2)
    for script, each in scores.items():
        figures = (*sprt.interval(each), 2 * len(each))
        for name, figure in zip(("score", "low", "high", "n"), figures, strict=True):
            yield f"ladder/probe/{script}/{name}", figure
