"""Adam, with its moments in the tree."""

from collections.abc import Mapping

import numpy as np

from royalelearn.nets.ops import Tensor
from royalelearn.state import Adam
from royalelearn.tree import Array, FrozenMap

__all__ = ["direction", "init"]


def init(weights: Mapping[str, Array]) -> Adam:
    zeros = FrozenMap({name: np.zeros_like(value) for name, value in weights.items()})
    return Adam(steps=0, mean=zeros, square=zeros)


def direction(
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    steps: int | Tensor,
    betas: tuple[float, float],
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The way down at step number `steps`, counted from 1, and the two new moments.

    m = b1 m + (1 - b1) g and v = b2 v + (1 - b2) g**2. The direction is m / (sqrt(v) + eps), with
    each moment first divided by 1 - b**steps.
    """
    mean = mean.lerp(gradient, 1 - betas[0])
    square = square.lerp(gradient * gradient, 1 - betas[1])
    spread = (square / (1 - betas[1] ** steps)).sqrt() + eps
    return mean / (1 - betas[0] ** steps) / spread, mean, square
