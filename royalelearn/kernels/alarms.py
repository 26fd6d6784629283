"""Alarms: conditions on an iteration's metrics that have held for long enough to mean trouble."""

from collections.abc import Callable, Mapping
from math import isfinite
from typing import NamedTuple

from royalelearn.config.experiment import AlarmConfig
from royalelearn.tree import FrozenMap

__all__ = ["ALARMS", "NON_FINITE", "Alarm", "step"]

NON_FINITE = "non_finite"


class Alarm(NamedTuple):
    """A condition on one metric, with what it means and what to try."""

    metric: str
    """What it watches. An iteration that did not measure it leaves the streak as it is."""
    is_bad: Callable[[float], bool]
    patience: int
    """Bad iterations running before it trips."""
    meaning: str
    advice: str
    halts: bool = False


ALARMS = {
    NON_FINITE: Alarm(
        "", lambda value: not isfinite(value), 1,
        "a metric or a weight is NaN or infinite",
        "Look for a reward or observation that is not finite, or lower ppo.learning_rate.",
        halts=True,
    ),
    "illegal_actions": Alarm(
        "env/illegal_actions", lambda count: count > 0, 3,
        "actions were outside the mask, or the engine refused them",
        "Check that your opponents keep to the mask, and that your parser's mask is right.",
        halts=True,
    ),
    "first_ratio": Alarm(
        "ppo/first_ratio_error@row", lambda error: not error < 1e-3, 1,
        "the update does not find the probabilities that the battles were played with",
        "Check your network for dropout, batch statistics or other state.",
        halts=True,
    ),
    "kl_high": Alarm(
        "ppo/kl@choice", lambda kl: kl > 0.1, 5,
        "the policy moves too far in each update",
        "Lower ppo.learning_rate or ppo.epochs.",
    ),
    "kl_dead": Alarm(
        "ppo/kl@choice", lambda kl: kl < 1e-6, 20,
        "the policy is not moving",
        "Raise ppo.learning_rate, and check that the reward is not always 0.",
    ),
    "clip_pinned": Alarm(
        "ppo/clip_fraction@choice", lambda share: share > 0.4, 5,
        "much of each batch is clipped and teaches nothing",
        "Lower ppo.learning_rate or ppo.epochs.",
    ),
    "explained_variance": Alarm(
        "ppo/explained_variance@row", lambda share: share < 0, 20,
        "the critic predicts worse than a constant",
        "Keep ppo.scale_returns on, or change ppo.critic_learning_rate.",
    ),
    "noop_collapse": Alarm(
        "policy/play_share@choice", lambda share: share < 0.01, 5,
        "the policy has all but stopped playing cards",
        "Check that the reward does not charge for playing, or raise ppo.entropy_wait.",
    ),
    "entropy_collapse": Alarm(
        "policy/entropy_tile@play", lambda nats: nats < 0.2, 10,
        "the policy has stopped trying other tiles",
        "Raise ppo.entropy_tile, or lower ppo.learning_rate.",
    ),
    "tile_spam": Alarm(
        "policy/top_tile_share@play", lambda share: share > 0.5, 10,
        "most cards go on one tile",
        "Raise ppo.entropy_tile, and look for a reward that pays for that tile.",
    ),
    "draw_equilibrium": Alarm(
        "env/draws@battle", lambda share: share > 0.5, 10,
        "most battles are drawn",
        "Raise env.reward.damage, or ladder.mix.scripted.",
    ),
    "seat_bias": Alarm(
        "env/blue_score@mirror", lambda score: abs(score - 0.5) > 0.3, 15,
        "one seat wins most mirror battles",
        "That is natural with two decks. Otherwise check that the env treats the seats alike.",
    ),
    "clipped_rewards": Alarm(
        "ppo/clipped_rewards@row", lambda share: share > 0.001, 5,
        "rewards are being clipped",
        "Raise ppo.reward_clip, or shrink the reward's rare large term.",
    ),
    "huge_reward": Alarm(
        "ppo/largest_reward@row", lambda size: size > 100, 1,
        "one reward was over a hundred times the usual return, and was clipped",
        "Look in your reward for a division by a tiny number, or a term in the wrong unit.",
    ),
    "shaping_dominates": Alarm(
        "env/shaping_share@seat", lambda share: share > 0.9, 20,
        "shaping outweighs winning more than nine to one",
        "Lower the weights of the shaping terms.",
    ),
    "gate_starved": Alarm(
        "ladder/candidate_age", lambda periods: periods > 20, 1,
        "one gate has lasted twenty candidate periods",
        "Raise ladder.evaluation_share or ladder.candidate_every_env_steps.",
    ),
    "non_transitive": Alarm(
        "ladder/non_transitivity", lambda gap: gap > 0.15, 50,
        "the snapshots beat each other in circles, so one rating each says little",
        "Raise ladder.mix.pool and ladder.pfsp_floor.",
    ),
    # The shell watches these two, since what they measure is not in the tree.
    "worker_failures": Alarm(
        "health/worker_failures", lambda count: count > 0, 1,
        "a worker died or hung, and its table was played again",
        "If it keeps happening, look at free memory, or lower rollout.workers.",
    ),
    "gpu_spill": Alarm(
        "health/gpu_memory_share", lambda share: share > 0.97, 3,
        "the GPU is full, so the update may be spilling into far slower memory",
        "Lower ppo.minibatch_size or vram_fraction.",
    ),
}  # fmt: skip


def step(
    streaks: Mapping[str, int], metrics: Mapping[str, float], config: AlarmConfig
) -> tuple[FrozenMap[int], tuple[str, ...]]:
    """The new streaks, and the alarms that trip. A warning trips once in a streak."""
    after, tripped = {}, []
    for name, alarm in ALARMS.items():
        values = [value for metric, value in metrics.items() if alarm.metric in ("", metric)]
        streak = streaks.get(name, 0)
        if name in config.ignore and name != NON_FINITE:
            continue
        if values:
            streak = streak + 1 if any(map(alarm.is_bad, values)) else 0
            if streak == alarm.patience or (alarm.halts and streak > alarm.patience):
                tripped.append(name)
        if streak:
            after[name] = streak
    return FrozenMap(after), tuple(tripped)
