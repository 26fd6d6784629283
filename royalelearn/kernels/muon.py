"""Muon's step for a weight matrix: as far along each direction of its momentum as along any other.

A policy gradient is dominated by a few directions, and Adam spends its step on those.
"""

import torch
from torch import Tensor

__all__ = ["direction"]

_QUINTIC = 3.4445, -4.7750, 2.0315
"""Keller Jordan's coefficients, as in `torch.optim.Muon`. Five rounds reach 0.7 to 1.2."""


def direction(momentum: Tensor) -> Tensor:
    """`momentum` with its singular values made nearly equal, and a root mean square near 1.

    Each round maps a singular value s to a s + b s**3 + c s**5.
    """
    if momentum.shape[0] > momentum.shape[1]:
        return direction(momentum.T).T
    (a, b, c), x = _QUINTIC, momentum / (momentum.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    scaled: Tensor = x * x.shape[1] ** 0.5
    return scaled
