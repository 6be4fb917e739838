"""Rows pooled into small cells, so that the work on the noise stops growing with the number of rows."""

from typing import Any, NamedTuple

import numpy as np

from .._estimator.target import Points

_ENOUGH = 4096
"""Up to this many rows are left as they are, and more are cut into at least about this many cells."""


class Cells(NamedTuple):
    """The cell of each row, numbered from 0."""

    member: np.ndarray

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.member, values)

    def mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.sum(weights * values) / self.sum(weights)

    def sample(self, count: int) -> np.ndarray:
        """About this many rows of each cell, drawn at random, and never none."""
        rows = np.arange(len(self.member))
        chosen = np.random.default_rng(0).random(len(rows)) * np.bincount(self.member)[self.member] < count
        some = np.empty(self.member.max() + 1, int)
        some[self.member] = rows
        chosen[some] = True
        return rows[chosen]

    def centres(self, rows: Points, weights: np.ndarray) -> Points:
        """The weighted means of x and of the basis."""
        shares = weights / self.sum(weights)[self.member]

        def means(array: np.ndarray) -> np.ndarray:
            return np.stack([self.sum(shares * column) for column in array.T], axis=1)

        x = means(rows.x)
        return Points(x, x if rows.basis is rows.x else means(rows.basis))


def spread(x: np.ndarray) -> np.ndarray:
    """The range of the bulk of each column; 0 only if the column is constant."""
    low, high = np.quantile(x[:: max(1, len(x) // _ENOUGH)], [0.02, 0.98], axis=0)
    return high - low if (high > low).all() else np.where(high > low, high - low, np.ptp(x, axis=0))


def pool(x: np.ndarray, per_unit: np.ndarray | float, categorical: Any) -> Cells:
    """Cut the columns evenly, with at least `per_unit` cells for each unit of a column, and one for each category."""
    if len(x) <= _ENOUGH:
        return Cells(np.arange(len(x)))
    width = spread(x)
    cuts = max(4.0, _ENOUGH ** (1 / max(1, int((width > 0).sum()))))
    density = np.where(width > 0, np.maximum(per_unit, cuts / np.where(width > 0, width, 1)), 0)
    density = np.where(categorical, 1, density)
    index = np.zeros(len(x), np.int64)
    for column, cells in zip(x.T, density, strict=True):
        place = _renumber(np.floor((column - column.min()) * cells))
        index = _renumber(index * (place.max() + 1) + place)
    return Cells(index)


def _renumber(codes: np.ndarray) -> np.ndarray:
    """The rank of each whole number among the distinct ones; by counting, if they are small enough."""
    if codes.max() > 4 * len(codes):
        return np.unique(codes, return_inverse=True)[1]
    codes = codes.astype(np.int64)
    return (np.bincount(codes) > 0).cumsum()[codes] - 1
