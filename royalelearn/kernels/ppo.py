"""The PPO update: some epochs of Adam steps over one lesson."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from royalelearn.config.experiment import Experiment, PPOConfig
from royalelearn.kernels import adam, loss
from royalelearn.kernels.lesson import Lesson, framer
from royalelearn.kernels.schedules import Rates
from royalelearn.layout import MASK, Layout, Obs
from royalelearn.nets import distribution
from royalelearn.nets.network import CRITIC, Network
from royalelearn.nets.policy import Policy, network
from royalelearn.nets.torch_ops import TorchOps, deterministic
from royalelearn.state import Adam, Learner
from royalelearn.tree import Array, FrozenMap

__all__ = ["Setting", "Update", "gradient", "step"]

_HEADS = ("wait", "card", "tile")


class Setting(NamedTuple):
    """What an update is told besides its data."""

    config: Experiment
    layout: Layout
    rates: Rates
    rng: np.random.Generator
    device: str = "cpu"


class Update(Protocol):
    def __call__(
        self, learner: Learner, lesson: Lesson, setting: Setting
    ) -> tuple[Learner, dict[str, float]]:
        """The learner after this lesson, and metrics."""


class _Tools(NamedTuple):
    ops: TorchOps
    network: Network
    teacher: Policy | None
    frames: Callable[[Array], list[Obs]]


def step(learner: Learner, lesson: Lesson, setting: Setting) -> tuple[Learner, dict[str, float]]:
    """The default `Update`."""
    if not len(lesson.rows):
        return learner, {}
    config, rates, like = setting.config.ppo, setting.rates, learner.weights
    with deterministic(int(config.threads), setting.device), torch.enable_grad():
        tools = _tools(learner, lesson, setting)
        weights, mean, square = (
            _join(tools.ops, part) for part in (like, learner.adam.mean, learner.adam.square)
        )
        is_critic = _join(
            tools.ops, {n: np.full(w.shape, n.startswith(CRITIC)) for n, w in like.items()}
        )
        learns = is_critic | (not rates.actor_frozen)
        rate = torch.where(is_critic, rates.critic, rates.actor) * learns
        steps, tallies = learner.adam.steps, []
        for at in _batches(len(lesson.rows), config, setting.rng):
            slope, tally = _gradient(tools, weights, like, lesson, at, setting)
            slope *= learns
            tally["grad_norm"] = norm = slope.norm()
            slope *= (config.max_grad_norm / (norm + 1e-12)).clamp(max=1)
            steps += 1
            down, mean, square = adam.direction(
                slope, mean, square, steps, config.adam_betas, config.adam_eps
            )
            weights = weights - rate * down
            tallies.append(tally)
        new, means, squares = (_freeze(tools.ops, flat, like) for flat in (weights, mean, square))
    moments = Adam(steps=steps, mean=means, square=squares)
    return replace(learner, weights=new, adam=moments), _metrics(tallies)


def gradient(learner: Learner, lesson: Lesson, setting: Setting) -> FrozenMap[Array]:
    """The gradient of the loss over the whole lesson, before clipping."""
    with deterministic(int(setting.config.ppo.threads), setting.device), torch.enable_grad():
        tools, every = _tools(learner, lesson, setting), np.arange(len(lesson.rows))
        weights = _join(tools.ops, learner.weights)
        slope, _ = _gradient(tools, weights, learner.weights, lesson, every, setting)
        return _freeze(tools.ops, slope, learner.weights)


def _tools(learner: Learner, lesson: Lesson, setting: Setting) -> _Tools:
    ops, config, layout = TorchOps(setting.device), setting.config, setting.layout
    teacher = (
        Policy(learner.teacher, layout, ops) if learner.teacher and setting.rates.teacher else None
    )
    depth = config.obs.frame_stack
    return _Tools(ops, network(config.net, layout, depth), teacher, framer(lesson, layout, depth))


def _batches(rows: int, config: PPOConfig, rng: np.random.Generator) -> Iterator[Array]:
    """Each epoch deals all rows into batches of nearly one size."""
    for _ in range(config.epochs):
        yield from np.array_split(rng.permutation(rows), ceil(rows / config.batch_size))


def _gradient(
    tools: _Tools,
    flat: Tensor,
    like: Mapping[str, Array],
    lesson: Lesson,
    at: Array,
    setting: Setting,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Sums over minibatches are divided by the whole batch's size, so their size is no matter."""
    config = setting.config.ppo
    choices = max(1, int(lesson.rows.choice[at].sum()))
    actor_rows = choices if config.forced_rows == "critic_only_choice_mean" else len(at)
    flat = flat.detach().requires_grad_()
    tally: dict[str, Tensor] = {}
    for part in np.array_split(at, ceil(len(at) / config.minibatch_size)):
        actor, critic, sums = _losses(tools, _split(flat, like), lesson, part, setting)
        torch.autograd.backward(actor / actor_rows + config.value_weight * critic / len(at))
        tally = {name: tally.get(name, 0) + total.detach() for name, total in sums.items()}
    assert flat.grad is not None
    return flat.grad, tally


def _losses(
    tools: _Tools, weights: dict[str, Tensor], lesson: Lesson, at: Array, setting: Setting
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The actor's and the critic's loss summed over the rows `at`, and sums for the metrics."""
    ops, rows, config, actions = tools.ops, lesson.rows, setting.config.ppo, setting.layout.actions
    stack = tools.frames(at)
    output = tools.network.forward(ops, weights, stack)
    judged = distribution.judge(ops, output, stack[0][MASK], rows.action[at], actions)
    log_ratio = judged.log_prob - ops.tensor(rows.log_prob[at])
    choice = ops.tensor(rows.choice[at])
    sums = {
        "rows": torch.tensor(len(at)),
        "policy": (loss.policy(log_ratio, ops.tensor(lesson.advantage[at]), config) * choice).sum(),
        "value": loss.value(output.value, ops.tensor(lesson.target[at])).sum(),
        "kl": loss.drift(log_ratio.detach()).sum(),
        "clipped": (log_ratio.detach().expm1().abs() > config.clip_range).sum(),
        "ratio_error": log_ratio.detach().clamp(-20, 20).expm1().abs().sum(),
    }
    actor = sums["policy"]
    for name, head, bonus in zip(_HEADS, judged.heads, setting.rates.entropy, strict=True):
        sums[name] = distribution.entropy(ops, head).sum()
        sums[f"{name}_rows"] = choice.sum() if name == "wait" else torch.tensor(len(head))
        actor = actor - bonus * sums[name]
    actor = actor + config.card_floor * loss.neglect(judged.heads.card).sum()
    if tools.teacher:
        lead = tools.teacher.forward(stack)
        taught = distribution.judge(ops, lead, stack[0][MASK], rows.action[at], actions)
        sums["teacher"] = sum(
            (distribution.entropy(ops, theirs, ours) - distribution.entropy(ops, theirs)).sum()
            for theirs, ours in zip(taught.heads, judged.heads, strict=True)
        )
        actor = actor + setting.rates.teacher * sums["teacher"]
    return actor, sums["value"], sums


def _metrics(tallies: list[dict[str, Tensor]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update({name: float(value) for name, value in tally.items()})
    means = {
        "ppo/policy_loss@choice": ("policy", "wait_rows"),
        "ppo/value_loss@row": ("value", "rows"),
        "ppo/kl@choice": ("kl", "wait_rows"),
        "ppo/clip_fraction@choice": ("clipped", "wait_rows"),
        "ppo/teacher_kl@choice": ("teacher", "wait_rows"),
        "policy/entropy_wait@choice": ("wait", "wait_rows"),
        "policy/entropy_card@play": ("card", "card_rows"),
        "policy/entropy_tile@play": ("tile", "tile_rows"),
    }
    return {
        name: total[top] / total[n] for name, (top, n) in means.items() if top in total and total[n]
    } | {
        "ppo/grad_norm": total["grad_norm"] / len(tallies),
        "ppo/first_ratio_error@row": float(tallies[0]["ratio_error"]) / float(tallies[0]["rows"]),
    }


def _join(ops: TorchOps, arrays: Mapping[str, Array]) -> Tensor:
    """All weights as one vector, so that clipping and Adam are a few operations in all."""
    joined: Tensor = ops.tensor(np.concatenate([array.ravel() for array in arrays.values()]))
    return joined


def _split(flat: Tensor, like: Mapping[str, Array]) -> dict[str, Tensor]:
    parts = torch.split(flat, [array.size for array in like.values()])
    return {name: part.view(like[name].shape) for name, part in zip(like, parts, strict=True)}


def _freeze(ops: TorchOps, flat: Tensor, like: Mapping[str, Array]) -> FrozenMap[Array]:
    return FrozenMap({name: ops.array(part) for name, part in _split(flat, like).items()})
