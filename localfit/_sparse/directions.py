"""For each column, the ways in which m can depend on it, from the broadest to the finest.

The first two directions are the column and its square. The others are RODEO's: Zⱼ = gⱼᵀy shows curvature, and
the gⱼ of all targets at one bandwidth span only a few functions of the column. The bandwidth is halved for
each doubling of their number. All are orthonormal, and tabulated at quantiles.
"""

from functools import cached_property, reduce

import jax
import numpy as np

from .._arrays import Array
from .derivative import kernel_derivatives
from .ranks import Ranks

ORDERS = (1, 2, 4, 8, 16, 32)
"""How many of a column's directions a block may use. With 1, m is linear in the column."""

BROAD = 4
"""This many directions of every column are kept at every row."""

Block = tuple[tuple[int, int], ...]
"""Columns, in order, with an order each. It stands for all products of one direction from each."""

_KNOTS = 512
_BANDWIDTHS = (0.4, 0.2, 0.1, 0.05)
_TARGETS = 40


class Directions:
    """The directions of standardised columns, at their rows."""

    def __init__(self, z: np.ndarray) -> None:
        self.z, self.rows = z, len(z)
        self._columns = [_Column(np.ascontiguousarray(column)) for column in z.T]

    def of(self, block: Block) -> np.ndarray:
        """Shape (n, product of the orders), with the last column's direction changing fastest."""
        factors = (self._columns[j].values(order) for j, order in block)
        return reduce(
            lambda a, b: (a[:, :, None] * b[:, None]).reshape(self.rows, -1), factors, np.ones((self.rows, 1))
        )

    def alone(self, values: np.ndarray) -> np.ndarray:
        """The product of `values` with every direction of every column: (d, 32)."""
        return np.array([column.times(values) for column in self._columns])

    @cached_property
    def broad(self) -> np.ndarray:
        """Shape (n, d, 4). It only ranks candidates, so float32 will do."""
        return np.stack([column.values(BROAD).astype(np.float32) for column in self._columns], axis=1)


class _Column:
    def __init__(self, z: np.ndarray) -> None:
        self.z, knots = z, np.quantile(z, np.linspace(0, 1, _KNOTS), method="nearest")
        self.cell = np.clip(np.searchsorted(knots, z) - 1, 0, _KNOTS - 2)
        gaps = np.diff(knots)[self.cell]
        self.fraction = (z - knots[self.cell]) / np.where(gaps > 0, gaps, 1)
        self.table = _tabulated(knots)
        self.count = 1 + int(np.count_nonzero(abs(self.table[:, 1:]).max(0))) if z.any() else 0
        square = z**2 - np.mean(z**2) - z * np.mean(z**3)
        self.square = square / square.std() if self.count > 1 and square.any() else 0 * z

    def values(self, order: int) -> np.ndarray:
        below, above = self.table[:-1, :order], self.table[1:, :order]
        values = below[self.cell] + self.fraction[:, None] * (above - below)[self.cell]
        values[:, 0], values[:, 1:2] = self.z, self.square[:, None]
        return values

    def times(self, values: np.ndarray) -> np.ndarray:
        upper = values * self.fraction
        at_knots = np.bincount(self.cell, values - upper, _KNOTS) + np.bincount(self.cell + 1, upper, _KNOTS)
        return np.r_[values @ self.z, values @ self.square, at_knots @ self.table[:, 2:]]


def _tabulated(knots: np.ndarray) -> np.ndarray:
    """The directions at the knots, with a mean square of 1, or zero where ties leave no more."""
    curvatures = np.asarray(_curvatures(knots, Ranks.of(knots)(knots)), float)
    found = np.full((_KNOTS, 1), _KNOTS**-0.5)
    for order, functions in zip(ORDERS, [knots[:, None], knots[:, None] ** 2, *curvatures], strict=True):
        rest, wanted = functions - found @ (found.T @ functions), order + 1 - found.shape[1]
        squares, vectors = (part[..., : -wanted - 1 : -1] for part in np.linalg.eigh(rest.T @ rest))
        real = squares > 1e-11 * (functions**2).sum() + 1e-20
        found = np.column_stack([found, rest @ vectors * real / np.sqrt(np.where(real, squares, 1))])
    return found[:, 1:] * _KNOTS**0.5


@jax.jit
def _curvatures(knots: jax.Array, ranks: jax.Array) -> jax.Array:
    """g at evenly spread targets, for each bandwidth: (bandwidths, knots, targets)."""

    def one(bandwidth: Array, target: Array) -> jax.Array:
        offsets = (ranks - ranks[target])[:, None] / bandwidth
        found = kernel_derivatives(offsets, (knots - knots[target])[:, None], 1 + 0 * knots)
        return found.changes[:, 0] * found.identified

    targets = np.linspace(0, _KNOTS - 1, _TARGETS).astype(np.int32)
    return jax.vmap(jax.vmap(one, (None, 0), 1), (0, None))(np.array(_BANDWIDTHS, knots.dtype), targets)
