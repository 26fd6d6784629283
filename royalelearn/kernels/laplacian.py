"""The sparse linear algebra of a rating fit, in time that grows with the players and no faster."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtrtri
from scipy.sparse.linalg import SuperLU, splu

from royalelearn.tree import Array

__all__ = ["elimination_order", "factoriser", "inverse_diagonal"]

_BLOCK = 48


def elimination_order(first: Array, second: Array, size: int) -> Array:
    """Each player's place if they are sorted by their newest opponent.

    Eliminating players as they retire links only those who were in the pool together.
    """
    newest = np.arange(size)
    np.maximum.at(newest, first, second)
    np.maximum.at(newest, second, first)
    degree = np.bincount(first, minlength=size) + np.bincount(second, minlength=size)
    return np.argsort(np.lexsort((degree, newest)))


def factoriser(first: Array, second: Array, size: int) -> Callable[[Array, float], SuperLU]:
    """A function that factors the graph's Laplacian for given link weights, plus `ridge` * I."""
    every = np.arange(size)
    rows, columns = np.concatenate([first, second, every]), np.concatenate([second, first, every])
    # The entries' order in a compressed matrix is found once, and serves for any weights.
    pattern = sparse.csc_array((np.arange(1, len(rows) + 1), (rows, columns)), (size, size))
    order = pattern.data - 1

    def factorise(weights: Array, ridge: float) -> SuperLU:
        degree = np.bincount(first, weights, size) + np.bincount(second, weights, size)
        pattern.data = np.concatenate([-weights, -weights, degree + ridge])[order]
        return splu(pattern, "NATURAL", 0, relax=1, panel_size=1, options={"SymmetricMode": True})

    return factorise


def inverse_diagonal(factors: SuperLU) -> Array:
    """The diagonal of the inverse Z of L D L', by Takahashi's recurrence on blocks of columns.

    Going backwards, only the part of Z among the rows that earlier columns reach is kept.
    """
    lower, pivots = factors.L, factors.U.diagonal()
    size = len(pivots)
    columns = np.repeat(np.arange(size), np.diff(lower.indptr))
    first_column = np.arange(size)
    np.minimum.at(first_column, lower.indices, columns)
    diagonal, place = np.zeros(size), np.zeros(size, int)
    kept, inverse = np.zeros(0, int), np.zeros((0, 0))
    for start in reversed(range(0, size, _BLOCK)):
        stop = min(size, start + _BLOCK)
        rows, width = np.concatenate([np.arange(start, stop), kept]), stop - start
        place[rows] = np.arange(len(rows))
        entries, panel = slice(*lower.indptr[[start, stop]]), np.zeros((len(rows), width))
        panel[place[lower.indices[entries]], columns[entries] - start] = lower.data[entries]
        own = dtrtri(panel[:width], lower=True)[0]
        reach = panel[width:] @ own
        across = -inverse @ reach
        within = own.T / pivots[start:stop] @ own - reach.T @ across
        diagonal[start:stop] = within.diagonal()
        inverse = np.vstack([np.hstack([within, across.T]), np.hstack([across, inverse])])
        still_reached = first_column[rows] < start
        kept, inverse = rows[still_reached], inverse[still_reached][:, still_reached]
    return diagonal[factors.perm_c]  # type: ignore[no-any-return]
