"""Which rows each gradient step looks at.

Most rows are waits that the policy was all but sure of. Their policy gradient is near zero and
their value is much like their neighbours', so an epoch takes only some and counts each for more.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from royalelearn.batch import Rows
from royalelearn.config.experiment import PPOConfig
from royalelearn.tree import Array

__all__ = ["Sample", "epochs", "thinned", "whole"]

_DOUBTFUL = 0.4
"""A wait is always taken if playing had this chance."""


class Sample(NamedTuple):
    """The rows of one gradient step."""

    at: Array
    """int [taken]: the rows."""
    weight: Array
    """float32 [taken]: how many rows each stands for. It is 1 for a play."""

    def split(self, parts: int) -> Iterator["Sample"]:
        """Into this many of nearly one size, or into single rows if there are too few."""
        columns = (np.array_split(column, min(parts, len(column))) for column in self)
        return map(Sample, *columns)


def whole(rows: Rows) -> Sample:
    """Every row, once."""
    return Sample(np.arange(len(rows)), np.ones(len(rows), np.float32))


def thinned(rows: Rows, share: float, offset: float) -> Sample:
    """Every play, and at least `share` of the waits, evenly spaced in time.

    Over an `offset` that is uniform in [0, 1), each row's mean weight is 1.
    """
    doubt = -np.expm1(rows.log_prob, dtype=np.float64) / _DOUBTFUL
    chance = np.where(rows.action > 0, 1, np.fmin(np.fmax(doubt, share), 1))
    marks = np.floor(offset + np.cumsum(chance % 1))
    (at,) = np.nonzero((chance == 1) | (np.diff(marks, prepend=0) > 0))
    return Sample(at, (1 / chance[at]).astype(np.float32))


def epochs(rows: Rows, config: PPOConfig, rng: np.random.Generator) -> Iterator[Sample]:
    """The sample of each gradient step. It stands for about `batch_size` rows at most."""
    for _ in range(config.epochs):
        at, weight = thinned(rows, config.sure_wait_share, rng.random())
        order = rng.permutation(len(at))
        if len(at):
            yield from Sample(at[order], weight[order]).split(
                ceil(len(rows) / int(config.batch_size))
            )
