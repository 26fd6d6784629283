"""An actor made ready to run."""

from collections.abc import Mapping, Sequence

import numpy as np

from royalelearn.batch import Actor
from royalelearn.config.experiment import NetConfig
from royalelearn.layout import MASK, Layout, Obs
from royalelearn.nets import distribution
from royalelearn.nets.lanes import Lanes
from royalelearn.nets.network import CRITIC, Network, Output
from royalelearn.nets.ops import Ops
from royalelearn.tree import Array

__all__ = ["Policy", "misfits", "network", "without_critic"]


def network(config: NetConfig, layout: Layout, frame_stack: int) -> Network:
    """The network that a config names, sized for an env."""
    if config.kind == "lanes":
        return Lanes(config, layout, frame_stack)
    from royalelearn.nets.module import ModuleNetwork  # the default network plays without torch

    return ModuleNetwork(config, layout, frame_stack)


class Policy:
    """Frozen weights, ready for forward passes."""

    def __init__(self, actor: Actor, layout: Layout, ops: Ops | None = None) -> None:
        self.actions, self.frame_stack = layout.actions, actor.frame_stack
        self.network = network(actor.net, layout, actor.frame_stack)
        self.ops = ops or self.network.playing_ops()
        self.weights = {
            name: self.ops.tensor(value.astype(np.float32)) for name, value in actor.weights.items()
        }

    def forward(self, frames: Sequence[Obs]) -> Output:
        return self.network.forward(self.ops, self.weights, frames)

    def choose(
        self, frames: Sequence[Obs], uniforms: Array | None, temperature: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """Actions, their log-probabilities, and values."""
        output, mask = self.forward(frames), frames[0][MASK]
        action, log_prob = distribution.sample(
            self.ops, output, mask, uniforms, self.actions, temperature
        )
        return action, log_prob, self.ops.array(output.value)

    def probabilities(self, frames: Sequence[Obs]) -> Array:
        output, mask = self.forward(frames), frames[0][MASK]
        return self.ops.array(distribution.probabilities(self.ops, output, mask, self.actions))


def misfits(weights: Mapping[str, Array], wanted: Mapping[str, Array]) -> list[str]:
    """Why `weights` are not the ones that are wanted."""
    has, needs = ({name: list(w.shape) for name, w in each.items()} for each in (weights, wanted))
    return [
        f"{name} is {has.get(name, 'absent')} and should be {needs.get(name, 'absent')}"
        for name in has | needs
        if has.get(name) != needs.get(name)
    ]


def without_critic(weights: Mapping[str, Array]) -> dict[str, Array]:
    return {name: value for name, value in weights.items() if not name.startswith(CRITIC)}
