"""The PPO update: some epochs of gradient steps over one lesson. It composes `loss` and `optim`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from royalelearn.config.experiment import Experiment, PPOConfig
from royalelearn.errors import Refusal
from royalelearn.kernels import optim, sampling
from royalelearn.kernels.lesson import Lesson
from royalelearn.kernels.loss import Loss, Mean, ppo_loss
from royalelearn.kernels.minibatch import Reader
from royalelearn.kernels.sampling import Sample
from royalelearn.kernels.schedules import Rates
from royalelearn.layout import Layout
from royalelearn.nets.network import CRITIC
from royalelearn.nets.torch_ops import TorchOps, deterministic, has_bfloat16
from royalelearn.state import LearnerState
from royalelearn.tree import Array, FrozenMap

__all__ = ["Setting", "Update", "gradient", "step"]

_CHECKED_ROWS = 256
_MOST_IMPORTANCE = 2.0
"""The largest factor by which a row that older weights played is weighted up."""

type _Tensors = Mapping[str, Tensor]
type _Metrics = list[tuple[str, Mean]]


class Setting(NamedTuple):
    """What an update is told besides its data."""

    config: Experiment
    layout: Layout
    rates: Rates
    rng: np.random.Generator
    device: str = "cpu"
    played: Mapping[str, Array] | None = None
    """The weights that played the lesson, if they are not the learner's."""
    loss: Loss = ppo_loss


class Update(Protocol):
    """What `parts.update` names. Its own arguments come as keywords."""

    def __call__(
        self, learner: LearnerState, lesson: Lesson, setting: Setting
    ) -> tuple[LearnerState, dict[str, float]]:
        """The learner after this lesson, and metrics."""


def step(
    learner: LearnerState, lesson: Lesson, setting: Setting
) -> tuple[LearnerState, dict[str, float]]:
    """The default `Update`."""
    config, rates = setting.config.ppo, setting.rates
    samples = list(sampling.epochs(lesson.rows, config, setting.rng))
    if not samples:
        return learner, {}
    with _reading(learner, lesson, setting) as reader:
        ops, network = reader.ops, reader.network
        metrics = [_ratio_error(reader, setting.played or learner.weights, samples[0])]
        weights, extra = _thawed(learner.weights, ops), _thawed(learner.extra, ops)
        if setting.played and setting.played != learner.weights:
            reader.lesson = _as_if_played_by(weights, reader, samples)
        moments = optim.thaw(learner.adam, ops)
        learning_rates = {
            name: rates.critic if name.startswith(CRITIC) else rates.actor
            for name in weights
            if name not in network.frozen and (name.startswith(CRITIC) or not rates.actor_frozen)
        }
        for sample in samples if learning_rates else ():
            gradients, measured, extra = _gradients(reader, setting.loss, weights, extra, sample)
            gradients = {name: gradients[name] for name in learning_rates}
            updates, moments, norm = optim.update(gradients, moments, config, network.matrices)
            weights |= {n: weights[n] - learning_rates[n] * updates[n] for n in updates}
            metrics += [*measured, ("ppo/grad_norm", Mean(norm, 1))]
    if rates.actor_frozen:  # a policy that is held still says nothing about the learning rate
        metrics = [(name, mean) for name, mean in metrics if name != "ppo/kl@choice"]
    learner = replace(
        learner,
        weights=_frozen(weights, ops),
        adam=optim.freeze(moments, ops),
        extra=_frozen(extra, ops),
    )
    return learner, _means(metrics)


def gradient(
    learner: LearnerState, lesson: Lesson, setting: Setting, sample: Sample | None = None
) -> FrozenMap[Array]:
    """The gradient of the loss over a sample or the whole lesson, before clipping."""
    with _reading(learner, lesson, setting) as reader:
        weights, extra = _thawed(learner.weights, reader.ops), _thawed(learner.extra, reader.ops)
        sample = sample or sampling.whole(lesson.rows)
        return _frozen(_gradients(reader, setting.loss, weights, extra, sample)[0], reader.ops)


@contextmanager
def _reading(learner: LearnerState, lesson: Lesson, setting: Setting) -> Iterator[Reader]:
    config, device = setting.config, setting.device
    ops = TorchOps(device, config.ppo.bfloat16 and has_bfloat16(device))
    with deterministic(int(config.ppo.threads), device), torch.enable_grad():
        yield Reader(ops, config, setting.layout, setting.rates, lesson, learner.teacher)


def _gradients(
    reader: Reader, loss: Loss, weights: _Tensors, extra: dict[str, Tensor], sample: Sample
) -> tuple[dict[str, Tensor], _Metrics, dict[str, Tensor]]:
    """The gradient over one sample, taken a minibatch at a time, with metrics and the new state."""
    leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    metrics: _Metrics = []
    for part in sample.split(ceil(len(sample.at) / _at_once(reader.config.ppo))):
        match loss(*reader.read(leaves, part, sample, extra)):
            case (Tensor(ndim=0) as total, {**measured}, *state):
                torch.autograd.backward(total)
            case _:
                raise Refusal("parts.loss must return a scalar tensor and a dict of metrics.")
        for kept in state:
            extra = extra | {name: torch.as_tensor(value).detach() for name, value in kept.items()}
        rows = float(part.weight.sum())
        for name, value in measured.items():
            mean = value if isinstance(value, Mean) else Mean(torch.as_tensor(value) * rows, rows)
            metrics.append((str(name), Mean(mean.total.detach(), mean.size)))
    found = {
        n: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for n, leaf in leaves.items()
    }
    return found, metrics, extra


def _as_if_played_by(weights: _Tensors, reader: Reader, samples: Sequence[Sample]) -> Lesson:
    """The lesson with the log-probabilities of `weights`, and importance-weighted advantages.

    Clipping holds a policy near the one that its ratios are taken against. Were that the older one
    that played, each update would undo the last, and odd and even iterations would drift apart.
    """
    lesson, log_prob = reader.lesson, reader.lesson.rows.log_prob.copy()
    taken = np.unique(np.concatenate([sample.at for sample in samples]))
    with torch.no_grad():
        for at in np.array_split(taken, ceil(len(taken) / _at_once(reader.config.ppo))):
            log_prob[at] = reader.ops.array(reader.log_prob(weights, at))
    importance = np.exp(log_prob - lesson.rows.log_prob).clip(max=_MOST_IMPORTANCE)
    rows = replace(lesson.rows, log_prob=log_prob)
    return replace(lesson, rows=rows, advantage=lesson.advantage * importance)


def _ratio_error(reader: Reader, played: Mapping[str, Array], sample: Sample) -> tuple[str, Mean]:
    """How far some rows' ratios are from 1 under the weights that played them, in float32."""
    size = min(_CHECKED_ROWS, _at_once(reader.config.ppo))
    few = Sample(sample.at[:size], sample.weight[:size])
    with reader.ops.in_float32():
        prediction, batch = reader.read(_thawed(played, reader.ops), few, few, {})
    errors = (prediction.log_prob - batch.old_log_prob).clamp(-20, 20).expm1().abs()
    return "ppo/first_ratio_error@row", Mean(errors.sum(), len(errors))


def _at_once(config: PPOConfig) -> int:
    return int(config.batch_size if config.minibatch_size == "auto" else config.minibatch_size)


def _thawed(arrays: Mapping[str, Array], ops: TorchOps) -> dict[str, Any]:
    return {name: ops.tensor(array) for name, array in arrays.items()}


def _frozen(tensors: _Tensors, ops: TorchOps) -> FrozenMap[Array]:
    return FrozenMap({name: ops.array(tensor) for name, tensor in tensors.items()})


def _means(metrics: Sequence[tuple[str, Mean]]) -> dict[str, float]:
    """Tensors are read only here, at the end, which avoids a GPU sync for each minibatch."""
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    for name, (total, size) in metrics:
        sums[name] += float(total), float(size)
    return {name: float(total / size) for name, (total, size) in sums.items() if size}
