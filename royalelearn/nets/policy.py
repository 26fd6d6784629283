"""An actor made ready to run."""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from royalelearn.batch import Actor
from royalelearn.config.experiment import NetConfig
from royalelearn.layout import MASK, Layout, Obs
from royalelearn.nets import distribution
from royalelearn.nets.lanes import Lanes
from royalelearn.nets.network import CRITIC, Network, Output
from royalelearn.nets.ops import Ops, Tensor
from royalelearn.tree import Array

__all__ = ["Policy", "misfits", "network", "push", "resized", "without_critic"]


def network(config: NetConfig, layout: Layout, frame_stack: int) -> Network:
    """The network that a config names, sized for an env."""
    if config.kind == "lanes":
        return Lanes(config, layout, frame_stack)
    from royalelearn.nets.module import ModuleNetwork  # the default network plays without torch

    return ModuleNetwork(config, layout, frame_stack)


class Policy:
    """Frozen weights, ready for forward passes. Without `long_waits` a wait is one decision."""

    def __init__(
        self, actor: Actor, layout: Layout, ops: Ops | None = None, long_waits: bool = False
    ) -> None:
        self.spread = 1 if long_waits else actor.max_wait
        self.layout = layout = actor.layout or layout
        self.actions, self.frame_stack = layout.actions, actor.frame_stack
        self.network = network(actor.net, layout, actor.frame_stack)
        self.ops = ops or self.network.playing_ops()
        self.weights = {
            name: self.ops.tensor(value.astype(np.float32)) for name, value in actor.weights.items()
        }

    def forward(self, frames: Sequence[Obs]) -> Output:
        return self.network.forward(self.ops, self.weights, frames)

    def choose(
        self, frames: Sequence[Obs], uniforms: Array, temperature: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """Actions, their log-probabilities, and values."""
        output, mask = self.forward(frames), frames[0][MASK]
        action, log_prob = distribution.sample(
            self.ops, output, mask, uniforms, self.actions, temperature, self.spread
        )
        return action, log_prob, self.ops.array(output.value)

    def probabilities(self, frames: Sequence[Obs]) -> Tensor:
        """[rows, actions], as this policy's kind of tensor."""
        output, mask = self.forward(frames), frames[0][MASK]
        return distribution.probabilities(self.ops, output, mask, self.actions, self.spread)


def push(frames: deque[Obs], obs: Obs) -> None:
    """Add the newest frame to a stack. A battle's first stands in for the ones before it."""
    frames.extendleft([obs] * (1 if frames else frames.maxlen or 1))


def misfits(weights: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Why `weights` are not finite numbers in these shapes."""
    problems = [f"{name} is absent" for name in shapes if name not in weights]
    for name, value in weights.items():
        if value.shape != shapes.get(name):
            wanted = list(shapes[name]) if name in shapes else "absent"
            problems.append(f"{name} is {list(value.shape)} and should be {wanted}")
        elif value.dtype.kind != "f" or not np.isfinite(value).all():
            problems.append(f"{name} holds NaN, an infinity or numbers that are not floats")
    return problems


def resized(
    weights: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Array]:
    """`weights` as float32 for another layout: zeros for what it has gained, less what it lost."""
    fitted = {name: np.zeros(shapes[name], np.float32) for name in weights}
    for name, value in weights.items():
        shared = tuple(map(slice, np.minimum(value.shape, shapes[name])))
        fitted[name][shared] = value[shared]
    return fitted


def without_critic[T](weights: Mapping[str, T]) -> dict[str, T]:
    """The actor's weights."""
    return {name: value for name, value in weights.items() if not name.startswith(CRITIC)}
