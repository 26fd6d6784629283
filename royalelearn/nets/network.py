"""What a network is."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from royalelearn.layout import Obs
from royalelearn.nets.ops import Ops, Tensor
from royalelearn.tree import Array

__all__ = ["CRITIC", "Network", "Output"]

CRITIC = "critic"
"""Weights whose names start with this serve only the value. A snapshot leaves them out."""


class Output(NamedTuple):
    """What a network says about a batch of observations."""

    options: Tensor
    """[rows, 1 + slots + buttons]: logits of waiting, of each card and of each button."""
    value: Tensor
    """[rows]. It means nothing when the critic's weights are absent."""
    place: Callable[[Array, Array], Tensor]
    """(rows, slots) -> [len(rows), cells]: logits of where each of those cards goes."""
    extra: Callable[[], Mapping[str, Tensor]] = dict
    """() -> other outputs, for a loss. "forecast" is a guess at `kernels.forecast.targets`."""


class Network(Protocol):
    """A pure function of weights and observations, which knows its weights' shapes."""

    matrices: tuple[str, ...]
    """The weights that Muon steps: those that mix features, and not tables of embeddings."""

    @property
    def frozen(self) -> Collection[str]:
        """The weights that are never stepped."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each weight. Asking takes next to no memory, whatever sizes a stored file claims."""

    def init(self, rng: np.random.Generator) -> dict[str, Array]:
        """Fresh float32 weights."""

    def playing_ops(self) -> Ops:
        """What to run on when no gradient is needed."""

    def forward(self, ops: Ops, weights: Mapping[str, Tensor], frames: Sequence[Obs]) -> Output:
        """`frames` holds a batch of observations for each step of the stack, the newest first."""
