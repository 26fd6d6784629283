"""PPO's loss: a plain function from a prediction and a minibatch to a scalar and metrics."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from royalelearn.config.experiment import PPOConfig
from royalelearn.kernels.minibatch import Minibatch, Prediction
from royalelearn.nets.distribution import Heads

__all__ = ["Loss", "Mean", "approx_kl", "entropy", "ppo_loss", "surrogate", "value_error"]


class Mean(NamedTuple):
    """A metric over some of the rows. Totals and counts add up over an update's minibatches."""

    total: Tensor
    size: Tensor | float


class Loss(Protocol):
    """What `parts.loss` names. Its own arguments come as keywords."""

    def __call__(self, prediction: Prediction, batch: Minibatch) -> tuple[Any, ...]:
        """(loss, metrics), or (loss, metrics, state) to replace `batch.state` from now on.

        Average with `batch.mean`, so that a gradient step's minibatches add up. A metric is a
        number or a `Mean`.
        """


def ppo_loss(
    prediction: Prediction,
    batch: Minibatch,
    policy_loss: Callable[[Tensor, Tensor, PPOConfig], Tensor] | None = None,
) -> tuple[Tensor, dict[str, Mean]]:
    """The default `Loss`: policy - entropy + card floor + teachers + value_weight * critic.

    `policy_loss(log_ratio, advantage, config)` gives [rows], and replaces `surrogate`.
    """
    config, heads, choices = batch.config, prediction.heads, batch.weight * batch.is_choice
    log_ratio = prediction.log_prob - batch.old_log_prob

    def by_choice(values: Tensor) -> Mean:
        return Mean(values @ choices, choices.sum())

    def by_head(of: Heads, against: Heads) -> list[Mean]:
        wait, card, tile = map(entropy, of, against)
        return [by_choice(wait), Mean(card.sum(), len(card)), Mean(tile.sum(), len(tile))]

    policy = by_choice((policy_loss or surrogate)(log_ratio, batch.advantage, config))
    wait, card, tile = entropies = by_head(heads, heads)
    value = value_error(prediction.value, batch.target)
    metrics = {
        "ppo/policy_loss@choice": policy,
        "ppo/value_loss@row": Mean(value @ batch.weight, batch.weight.sum()),
        "ppo/kl@choice": by_choice(approx_kl(log_ratio)),
        "ppo/clip_fraction@choice": by_choice(
            (log_ratio.expm1().abs() > config.clip_range).float()
        ),
        "policy/entropy_wait@choice": wait,
        "policy/entropy_card@play": card,
        "policy/entropy_tile@play": tile,
    }

    actor = policy.total + config.card_floor * _uniform_kl(heads.card).sum()
    for bonus, head in zip(batch.rates.entropy, entropies, strict=True):
        actor = actor - bonus * head.total
    if teacher := batch.teacher:
        pairs = zip(by_head(teacher, heads), by_head(teacher, teacher), strict=True)
        kl = torch.stack([cross.total - own.total for cross, own in pairs]).sum()
        metrics["ppo/teacher_kl@choice"] = Mean(kl, choices.sum())
        actor = actor + batch.rates.teacher * kl

    if prediction.advice_log_prob is not None:
        surprise = metrics["ppo/imitation_loss@choice"] = by_choice(-prediction.advice_log_prob)
        actor = actor + batch.rates.imitation * surprise.total

    critic = value
    if batch.forecast is not None and "forecast" in prediction.extra:
        miss = (prediction.extra["forecast"] - batch.forecast).square().mean(1)
        metrics["ppo/forecast_loss@row"] = Mean(miss @ batch.weight, batch.weight.sum())
        critic = critic + config.forecast_weight * miss

    by_choices = config.forced_rows == "critic_only_choice_mean"
    actor_rows = batch.step_choices if by_choices else batch.step_rows
    return actor / actor_rows + config.value_weight * batch.mean(critic), metrics


def surrogate(log_ratio: Tensor, advantage: Tensor, config: PPOConfig) -> Tensor:
    """[rows]: -min(r A, clip(r) A), and for a negative A no more than -dual_clip * A."""
    ratio = log_ratio.clamp(max=20).exp()  # far beyond any clip, and keeps the gradient finite
    clipped = ratio.clamp(1 - config.clip_range, 1 + config.clip_range)
    gain = torch.minimum(ratio * advantage, clipped * advantage)
    return -torch.where(advantage < 0, torch.maximum(gain, config.dual_clip * advantage), gain)


def value_error(value: Tensor, target: Tensor) -> Tensor:
    """[rows]: half the squared error."""
    return (value - target).square() / 2


def approx_kl(log_ratio: Tensor) -> Tensor:
    """[rows]: r - 1 - log r, whose mean estimates KL(old || new) and is never negative."""
    return log_ratio.clamp(max=20).expm1() - log_ratio


def entropy(log_probs: Tensor, against: Tensor) -> Tensor:
    """[rows]: the cross-entropy of two heads with one mask, which for one head is its entropy."""
    return -(log_probs.exp() * torch.where(log_probs > -torch.inf, against, 0)).sum(1)


def _uniform_kl(log_probs: Tensor) -> Tensor:
    """[rows]: the mean of -log p over the legal entries: KL(uniform || p), but for a constant."""
    legal = log_probs > -torch.inf
    return -torch.where(legal, log_probs, 0).sum(1) / legal.sum(1)
