"""The PPO update: some epochs of gradient steps over one lesson, by Muon and Adam."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from royalelearn.config.experiment import Experiment, PPOConfig
from royalelearn.kernels import adam, muon, sampling
from royalelearn.kernels.lesson import Lesson
from royalelearn.kernels.objective import Objective, Tally, metrics
from royalelearn.kernels.sampling import Sample
from royalelearn.kernels.schedules import Rates
from royalelearn.layout import Layout
from royalelearn.nets.network import CRITIC
from royalelearn.nets.torch_ops import TorchOps, deterministic, has_bfloat16
from royalelearn.state import Adam, LearnerState
from royalelearn.tree import Array, FrozenMap

__all__ = ["Setting", "Update", "gradient", "step"]

_CHECKED_ROWS = 256


class Setting(NamedTuple):
    """What an update is told besides its data."""

    config: Experiment
    layout: Layout
    rates: Rates
    rng: np.random.Generator
    device: str = "cpu"
    played: Mapping[str, Array] | None = None
    """The weights that played the lesson, if they are not the learner's."""


class Update(Protocol):
    def __call__(
        self, learner: LearnerState, lesson: Lesson, setting: Setting
    ) -> tuple[LearnerState, dict[str, float]]:
        """The learner after this lesson, and metrics."""


def step(
    learner: LearnerState, lesson: Lesson, setting: Setting
) -> tuple[LearnerState, dict[str, float]]:
    """The default `Update`."""
    config, rates = setting.config.ppo, setting.rates
    if not (samples := list(sampling.epochs(lesson.rows, config, setting.rng))):
        return learner, {}
    with _working(learner, lesson, setting) as (objective, flat):
        checked = samples[0].at[: min(_CHECKED_ROWS, _at_once(config))]
        error = objective.ratio_error(setting.played or learner.weights, checked)
        weights, mean, square = map(
            flat.join, (learner.weights, learner.adam.mean, learner.adam.square)
        )
        is_critic = flat.join(
            {name: np.full(w.shape, name.startswith(CRITIC)) for name, w in flat.like.items()}
        )
        frozen = objective.network.frozen
        trains = flat.join({n: np.full(w.shape, n not in frozen) for n, w in flat.like.items()})
        learns = trains & (is_critic | (not rates.actor_frozen))
        rate = torch.where(is_critic, rates.critic, rates.actor) * learns
        matrices = flat.like.keys() & objective.network.matrices if config.muon else ()
        steps, sat_out, tallies = learner.adam.steps, learner.adam.frozen_steps, []
        for sample in samples:
            gradient, tally = _gradient(objective, flat, weights, sample)
            gradient *= learns
            tally["grad_norm"] = norm = gradient.norm()
            gradient *= (config.max_grad_norm / (norm + 1e-12)).clamp(max=1)
            steps += 1
            sat_out += rates.actor_frozen
            taken = torch.where(is_critic, steps, max(1, steps - sat_out)) if sat_out else steps
            down, mean, square = adam.direction(
                gradient, mean, square, taken, config.adam_betas, config.adam_eps
            )
            if matrices:
                momenta, ways = (
                    flat.split(mean.lerp(gradient, 1 - config.adam_betas[0])),
                    flat.split(down),
                )
                for name in matrices:
                    ways[name].copy_(config.muon * muon.direction(momenta[name]))
            weights = weights - rate * down
            tallies.append(tally)
        moments = Adam(
            steps=steps, frozen_steps=sat_out, mean=flat.freeze(mean), square=flat.freeze(square)
        )
        learner = replace(learner, weights=flat.freeze(weights), adam=moments)
    measured = metrics(tallies)
    if rates.actor_frozen:  # a policy that is held still says nothing about the learning rate
        measured.pop("ppo/kl@choice", None)
    return learner, measured | {"ppo/first_ratio_error@row": float(error)}


def gradient(
    learner: LearnerState, lesson: Lesson, setting: Setting, sample: Sample | None = None
) -> FrozenMap[Array]:
    """The gradient of the loss over a sample or the whole lesson, before clipping."""
    sample = sample or sampling.whole(lesson.rows)
    with _working(learner, lesson, setting) as (objective, flat):
        return flat.freeze(_gradient(objective, flat, flat.join(learner.weights), sample)[0])


class _Flat(NamedTuple):
    """All weights as one vector, so that clipping and Adam are a few operations in all."""

    ops: TorchOps
    like: Mapping[str, Array]

    def join(self, arrays: Mapping[str, Array]) -> Tensor:
        joined: Tensor = self.ops.tensor(np.concatenate([a.ravel() for a in arrays.values()]))
        return joined

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        parts = torch.split(flat, [array.size for array in self.like.values()])
        named = zip(self.like.items(), parts, strict=True)
        return {name: part.view(array.shape) for (name, array), part in named}

    def freeze(self, flat: Tensor) -> FrozenMap[Array]:
        return FrozenMap({name: part.numpy() for name, part in self.split(flat.cpu()).items()})


@contextmanager
def _working(
    learner: LearnerState, lesson: Lesson, setting: Setting
) -> Iterator[tuple[Objective, _Flat]]:
    config, device = setting.config, setting.device
    ops = TorchOps(device, config.ppo.bfloat16 and has_bfloat16(device))
    with deterministic(int(config.ppo.threads), device), torch.enable_grad():
        objective = Objective(ops, config, setting.layout, setting.rates, lesson, learner.teacher)
        yield objective, _Flat(ops, learner.weights)


def _at_once(config: PPOConfig) -> int:
    return int(config.batch_size if config.minibatch_size == "auto" else config.minibatch_size)


def _gradient(
    objective: Objective, flat: _Flat, weights: Tensor, sample: Sample
) -> tuple[Tensor, Tally]:
    """Sums over minibatches are divided by the whole sample's size, so their size is no matter."""
    config, rows = objective.config, float(sample.weight.sum())
    choices = max(1.0, float(sample.weight @ objective.lesson.rows.choice[sample.at]))
    actor_rows = choices if config.forced_rows == "critic_only_choice_mean" else rows
    weights = weights.detach().requires_grad_()
    tally: Tally = {}
    for part in sample.split(ceil(len(sample.at) / _at_once(config))):
        actor, critic, sums = objective.losses(flat.split(weights), part)
        torch.autograd.backward(actor / actor_rows + config.value_weight * critic / rows)
        tally = {name: tally.get(name, 0) + total for name, total in sums.items()}
    assert weights.grad is not None
    return weights.grad, tally
