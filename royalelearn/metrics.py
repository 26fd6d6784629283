"""What every metric means. The reference page is made from this table.

A name that could be taken over several populations ends in `@` and its own.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple

__all__ = ["METRICS", "POPULATIONS", "Metric", "declaration"]


class Metric(NamedTuple):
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
        ("ppo/forecast_loss@row", "loss", "row", "Squared error of foreseen tower damage."),
        ("ppo/kl@choice", "nats", "choice", "KL from the policy that played, over all epochs."),
        ("ppo/teacher_kl@choice", "nats", "choice", "KL from the bot of a warm start."),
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
        ("ladder/evaluation_share", "share", "run", "Battles that went to gates and probes."),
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
        ("health/gpu_memory_share", "share", "iteration", "Of the card's memory, in use."),
        ("health/worker_failures", "count", "iteration", "Times that workers were lost."),
        ("health/housekeeping_failures", "count", "run", "Failed deletes, in this process."),
        ("health/sink_failures", "count", "run", "Failed calls to sinks, in this process."),
        ("health/platform_changed", "flag", "run", "Resumed on other versions or hardware."),
    ]
}


def declaration(name: str) -> Metric | None:
    """What a key of a metrics row means."""
    return next((metric for pattern, metric in METRICS.items() if fnmatchcase(name, pattern)), None)
