"""What the update minimises on one lesson, and the metrics that come of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from royalelearn import packed
from royalelearn.batch import Actor
from royalelearn.config.experiment import Experiment
from royalelearn.kernels import forecast, loss
from royalelearn.kernels.lesson import Lesson, framer
from royalelearn.kernels.sampling import Sample
from royalelearn.kernels.schedules import Rates
from royalelearn.layout import MASK, Layout, Obs
from royalelearn.nets import device_rows, distribution
from royalelearn.nets.distribution import Heads, Likelihoods
from royalelearn.nets.network import Output
from royalelearn.nets.policy import Policy, network
from royalelearn.nets.torch_ops import TorchOps
from royalelearn.tree import Array

__all__ = ["Objective", "Tally", "metrics"]

type Tally = dict[str, Any]
"""Sums by name. Tensors among them stay on the device until the update is over."""

_MEANS = {
    "ppo/policy_loss@choice": ("policy", "choices"),
    "ppo/value_loss@row": ("value", "rows"),
    "ppo/forecast_loss@row": ("forecast", "rows"),
    "ppo/kl@choice": ("kl", "choices"),
    "ppo/clip_fraction@choice": ("clipped", "choices"),
    "ppo/teacher_kl@choice": ("teacher", "choices"),
    "policy/entropy_wait@choice": ("wait", "choices"),
    "policy/entropy_card@play": ("card", "plays"),
    "policy/entropy_tile@play": ("tile", "placements"),
}


class Objective:
    def __init__(
        self,
        ops: TorchOps,
        config: Experiment,
        layout: Layout,
        rates: Rates,
        lesson: Lesson,
        teacher: Actor | None,
    ) -> None:
        self.ops, self.config, self.rates, self.lesson = ops, config.ppo, rates, lesson
        self.actions = layout.actions
        self.network = network(config.net, layout, config.obs.frame_stack)
        observer = (
            packed.observer if ops.device.type == "cpu" else partial(device_rows.observer, ops)
        )
        self.frames = framer(lesson, observer(lesson.rows.obs, layout), config.obs.frame_stack)
        self.forecasts = (
            forecast.targets(lesson.rows, layout) if config.ppo.forecast_weight else None
        )
        self.teacher = Policy(teacher, layout, ops) if teacher and rates.teacher else None

    def losses(self, weights: Mapping[str, Tensor], sample: Sample) -> tuple[Tensor, Tensor, Tally]:
        """The actor's and the critic's loss summed over a sample, and sums for the metrics."""
        ops, config, lesson, at = self.ops, self.config, self.lesson, sample.at
        frames, choices = self.frames(at), sample.weight * lesson.rows.choice[at]
        output = self.network.forward(ops, weights, frames)
        chosen = self._likelihoods(output, frames, at)
        each_row, each_choice = ops.tensor(sample.weight), ops.tensor(choices)
        log_ratio = chosen.log_prob - ops.tensor(lesson.rows.log_prob[at])

        def by_head(against: Heads | None = None, heads: Heads = chosen.heads) -> list[Tensor]:
            """Each head's summed entropy, or its cross-entropy against other heads."""
            pairs = zip(heads, against or heads, strict=True)
            wait, card, tile = (distribution.entropy(ops, *pair) for pair in pairs)
            return [wait @ each_choice, card.sum(), tile.sum()]

        sums = {
            "policy": loss.policy(log_ratio, ops.tensor(lesson.advantage[at]), config)
            @ each_choice,
            "value": loss.value(output.value, ops.tensor(lesson.target[at])) @ each_row,
            "kl": loss.drift(log_ratio.detach()) @ each_choice,
            "clipped": (log_ratio.detach().expm1().abs() > config.clip_range).float() @ each_choice,
            **dict(zip(Heads._fields, by_head(), strict=True)),
        }
        actor = sums["policy"] + config.card_floor * loss.uniform_kl(chosen.heads.card).sum()
        for head, bonus in zip(Heads._fields, self.rates.entropy, strict=True):
            actor = actor - bonus * sums[head]
        if self.teacher:
            advice = self.teacher.forward(frames)
            # It has no view on buttons that it never had, so there it agrees with the policy.
            unknown = output.options[:, advice.options.shape[1] :].detach()
            options = ops.join([advice.options, unknown])[:, : output.options.shape[1]]
            advice = advice._replace(options=options)
            taught = self._likelihoods(advice, frames, at).heads
            gaps = torch.stack(by_head(chosen.heads, taught)) - torch.stack(by_head(None, taught))
            sums["teacher"] = gaps.sum()
            actor = actor + self.rates.teacher * sums["teacher"]
        critic = sums["value"]
        if self.forecasts is not None and output.forecast:
            misses = (output.forecast() - ops.tensor(self.forecasts[at])).square()
            sums["forecast"] = misses.mean(1) @ each_row
            critic = critic + config.forecast_weight * sums["forecast"]
        counts = {
            "rows": sample.weight.sum(dtype=float),
            "choices": choices.sum(dtype=float),
            "plays": len(chosen.heads.card),
            "placements": len(chosen.heads.tile),
        }
        return actor, critic, {name: sums[name].detach() for name in sums} | counts

    def ratio_error(self, played: Mapping[str, Array], at: Array) -> Tensor:
        """The mean gap to 1 of these rows' ratios, under the weights that played them."""
        ops, frames = (
            TorchOps(str(self.ops.device)),
            self.frames(at),
        )  # battles are played in float32
        weights = {name: ops.tensor(value) for name, value in played.items()}
        chosen = self._likelihoods(self.network.forward(ops, weights, frames), frames, at)
        log_ratio: Tensor = chosen.log_prob - ops.tensor(self.lesson.rows.log_prob[at])
        return log_ratio.clamp(-20, 20).expm1().abs().mean()

    def _likelihoods(self, output: Output, frames: Sequence[Obs], at: Array) -> Likelihoods:
        action = self.lesson.rows.action[at]
        return distribution.likelihoods(self.ops, output, frames[0][MASK], action, self.actions)


def metrics(tallies: Sequence[Tally]) -> dict[str, float]:
    """From one tally for each gradient step."""
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update({name: float(value) for name, value in tally.items()})
    means = {
        name: total[top] / total[n]
        for name, (top, n) in _MEANS.items()
        if top in total and total[n]
    }
    return means | {"ppo/grad_norm": total["grad_norm"] / len(tallies)}
