"""What a loss is given: some rows of a lesson as tensors, and the network's prediction on them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from royalelearn import packed
from royalelearn.batch import Actor
from royalelearn.config.experiment import Experiment, PPOConfig
from royalelearn.kernels import forecast
from royalelearn.kernels.lesson import Lesson
from royalelearn.kernels.sampling import Sample
from royalelearn.kernels.schedules import Rates
from royalelearn.layout import MASK, Layout, Obs
from royalelearn.nets.distribution import Heads, likelihoods
from royalelearn.nets.policy import Policy, network
from royalelearn.nets.torch_ops import TorchOps
from royalelearn.tree import Array

__all__ = ["Minibatch", "Prediction", "Reader"]


class Prediction(NamedTuple):
    """What the weights being trained say about a minibatch."""

    log_prob: Tensor
    """[rows]: of the action that was taken."""
    heads: Heads
    value: Tensor
    """[rows]"""
    extra: Mapping[str, Tensor]
    """The network's other outputs, by name."""
    advice_log_prob: Tensor | None = None
    """[rows]: of the action that the tactician would have taken, while that is imitated."""


class Minibatch(NamedTuple):
    """Some of the rows of one gradient step. Each tensor is [rows] unless it says otherwise."""

    frames: Sequence[Mapping[str, Tensor]]
    """The observations, as the network gets them."""
    action: Tensor
    old_log_prob: Tensor
    advantage: Tensor
    target: Tensor
    """What the critic should say."""
    is_choice: Tensor
    weight: Tensor
    """How many rows each stands for. It is above 1 for a wait that was all but sure."""
    step_rows: float
    step_choices: float
    """The rows, and the choices, that all minibatches of this gradient step stand for."""
    forecast: Tensor | None
    """[rows, 12]: the damage that the princess towers went on to take."""
    teacher: Heads | None
    """What the bot of a warm start would do."""
    config: PPOConfig
    rates: Rates
    state: Mapping[str, Tensor]
    """What the loss last returned as its state. It is saved as `learner.extra`."""

    def mean(self, values: Tensor) -> Tensor:
        """This minibatch's part of the mean of `values` [rows] over the whole gradient step."""
        return values @ self.weight / self.step_rows


class _OnDemand(Mapping[str, Tensor]):
    """Observations that go to the device only if a loss reads them."""

    def __init__(self, ops: TorchOps, obs: Obs) -> None:
        self._ops, self._obs = ops, obs

    def __getitem__(self, key: str) -> Tensor:
        return self._ops.tensor(self._obs[key])  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[str]:
        return iter(self._obs)

    def __len__(self) -> int:
        return len(self._obs)


class Reader:
    """Takes minibatches from one lesson, on one device."""

    def __init__(
        self,
        ops: TorchOps,
        config: Experiment,
        layout: Layout,
        rates: Rates,
        lesson: Lesson,
        teacher: Actor | None = None,
    ) -> None:
        self.ops, self.config, self.rates, self.lesson = ops, config, rates, lesson
        self.actions, self.network = (
            layout.actions,
            network(config.net, layout, config.obs.frame_stack),
        )
        self.layout, self._take = layout, packed.taker(lesson.rows.obs)
        self._forecast = (
            forecast.targets(lesson.rows, layout) if config.ppo.forecast_weight else None
        )
        self._teacher = Policy(teacher, layout, ops) if teacher and rates.teacher else None

    def _frames(self, at: Array) -> list[Obs]:
        stack = self.lesson.stack(at, self.config.obs.frame_stack)
        return [packed.unpack(self._take(each), self.layout) for each in stack]

    def log_prob(self, weights: Mapping[str, Tensor], at: Array) -> Tensor:
        """[len(at)]: of the actions that were taken in these rows."""
        frames, action = self._frames(at), self.lesson.rows.action[at]
        output = self.network.forward(self.ops, weights, frames)
        return likelihoods(self.ops, output, frames[0][MASK], action, self.actions)[0]  # type: ignore[no-any-return]

    def read(
        self, weights: Mapping[str, Tensor], part: Sample, step: Sample, state: Mapping[str, Tensor]
    ) -> tuple[Prediction, Minibatch]:
        """A loss's arguments for `part`, which is some of the rows of the gradient step `step`."""
        ops, lesson, rows, at = self.ops, self.lesson, self.lesson.rows, part.at
        frames = self._frames(at)
        chosen = partial(
            likelihoods, ops, mask=frames[0][MASK], action=rows.action[at], actions=self.actions
        )
        output, teacher = self.network.forward(ops, weights, frames), None
        if self._teacher:
            advice = self._teacher.forward(frames)
            # It has no view on buttons that it never had, so there it agrees with the policy.
            unknown = output.options[:, advice.options.shape[1] :].detach()
            options = ops.join([advice.options, unknown])[:, : output.options.shape[1]]
            _, teacher = chosen(advice._replace(options=options))
        is_advised = len(rows.advice) and self.rates.imitation
        advised = chosen(output, action=rows.advice[at])[0] if is_advised else None
        return Prediction(*chosen(output), output.value, output.extra(), advised), Minibatch(
            frames=[_OnDemand(ops, obs) for obs in frames],
            action=ops.tensor(rows.action[at]),
            old_log_prob=ops.tensor(rows.log_prob[at]),
            advantage=ops.tensor(lesson.advantage[at]),
            target=ops.tensor(lesson.target[at]),
            is_choice=ops.tensor(rows.choice[at]),
            weight=ops.tensor(part.weight),
            step_rows=float(step.weight.sum()),
            step_choices=max(1.0, float(step.weight @ rows.choice[step.at])),
            forecast=None if self._forecast is None else ops.tensor(self._forecast[at]),
            teacher=teacher,
            config=self.config.ppo,
            rates=self.rates,
            state=state,
        )
