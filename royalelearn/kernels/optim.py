"""The optimiser: clipping, then Muon for the matrices and Adam for all other weights."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from royalelearn.config.experiment import PPOConfig
from royalelearn.nets.ops import Ops, Tensor
from royalelearn.state import Adam
from royalelearn.tree import Array, FrozenMap

__all__ = ["Moments", "clip", "freeze", "init", "orthogonalise", "thaw", "update"]

type Tensors = Mapping[str, Tensor]

_QUINTIC = 3.4445, -4.7750, 2.0315
"""Keller Jordan's coefficients, as in `torch.optim.Muon`. Five rounds reach 0.7 to 1.2."""


class Moments(NamedTuple):
    """What the optimiser remembers of one weight: `state.Adam`'s entry, as tensors."""

    steps: int
    mean: Tensor
    square: Tensor


def init(weights: Mapping[str, Array]) -> Adam:
    """The optimiser's state before any step."""
    zeros = FrozenMap({name: np.zeros_like(value) for name, value in weights.items()})
    return Adam(steps=FrozenMap(dict.fromkeys(weights, 0)), mean=zeros, square=zeros)


def thaw(adam: Adam, ops: Ops) -> dict[str, Moments]:
    """The tree's moments, ready for `update`."""
    return {
        name: Moments(steps, ops.tensor(adam.mean[name]), ops.tensor(adam.square[name]))
        for name, steps in adam.steps.items()
    }


def freeze(state: Mapping[str, Moments], ops: Ops) -> Adam:
    """Undo `thaw`."""
    return Adam(
        steps=FrozenMap({name: each.steps for name, each in state.items()}),
        mean=FrozenMap({name: ops.array(each.mean) for name, each in state.items()}),
        square=FrozenMap({name: ops.array(each.square) for name, each in state.items()}),
    )


def update(
    gradients: Tensors, state: Mapping[str, Moments], config: PPOConfig, matrices: Collection[str]
) -> tuple[dict[str, Tensor], dict[str, Moments], Tensor]:
    """Each weight's way down for a learning rate of 1, the new state, and the gradients' norm.

    With g the clipped gradient, m = b1 m + (1 - b1) g and v = b2 v + (1 - b2) g**2. Adam goes along
    m / (sqrt(v) + eps), each moment first divided by 1 - b**steps. Muon goes along b1 m +
    (1 - b1) g, orthogonalised. A weight without a gradient keeps its state.
    """
    (beta1, beta2), updates, state = config.adam_betas, {}, dict(state)
    clipped, norm = clip(gradients, config.max_grad_norm)
    for name, gradient in clipped.items():
        steps = state[name].steps + 1
        mean = state[name].mean.lerp(gradient, 1 - beta1)
        square = state[name].square.lerp(gradient * gradient, 1 - beta2)
        state[name] = Moments(steps, mean, square)
        if config.muon and name in matrices:
            updates[name] = config.muon * orthogonalise(mean.lerp(gradient, 1 - beta1))
        else:
            spread = (square / (1 - beta2**steps)).sqrt() + config.adam_eps
            updates[name] = mean / (1 - beta1**steps) / spread
    return updates, state, norm


def clip(gradients: Tensors, limit: float) -> tuple[dict[str, Tensor], Tensor]:
    """The gradients scaled down together to a norm of at most `limit`, and the norm they had."""
    norm: Tensor = sum(gradient.square().sum() for gradient in gradients.values()) ** 0.5
    return {name: g * (limit / (norm + 1e-12)).clamp(max=1) for name, g in gradients.items()}, norm


def orthogonalise(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values made nearly equal, and a root mean square near 1.

    Each round maps a singular value s to a s + b s**3 + c s**5. A policy gradient is dominated by a
    few directions, and this gives the others their share of the step.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    (a, b, c), x = _QUINTIC, matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x * x.shape[1] ** 0.5
