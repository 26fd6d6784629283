"""PPO's loss, row by row."""

import torch
from torch import Tensor

from royalelearn.config.experiment import PPOConfig

__all__ = ["drift", "policy", "uniform_kl", "value"]


def policy(log_ratio: Tensor, advantage: Tensor, config: PPOConfig) -> Tensor:
    """-min(r A, clip(r) A), and for a negative A no more than -dual_clip * A."""
    ratio = log_ratio.clamp(max=20).exp()  # far beyond any clip, and keeps the gradient finite
    clipped = ratio.clamp(1 - config.clip_range, 1 + config.clip_range)
    gain = torch.minimum(ratio * advantage, clipped * advantage)
    return -torch.where(advantage < 0, torch.maximum(gain, config.dual_clip * advantage), gain)


def value(estimate: Tensor, target: Tensor) -> Tensor:
    return (estimate - target).square() / 2


def drift(log_ratio: Tensor) -> Tensor:
    """r - 1 - log r, whose mean estimates KL(old || new) and is never negative."""
    return log_ratio.clamp(max=20).expm1() - log_ratio


def uniform_kl(log_probs: Tensor) -> Tensor:
    """The mean of -log p over each row's legal entries: KL(uniform || p), but for a constant."""
    legal = log_probs > -torch.inf
    return -torch.where(legal, log_probs, 0).sum(1) / legal.sum(1)
