"""The choice of a few products of columns and curves, to stand for interactions."""

import math
from itertools import combinations

import numpy as np

_MOST = 12

_CURVED = 1.5
"""A curve with fewer degrees of freedom than this is all but its column, which makes the steadier factor."""


def inverse(gram: np.ndarray) -> np.ndarray:
    """A generalised inverse for terms of any size, some of which may repeat others."""
    unit = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    units = np.outer(unit, unit)
    return np.linalg.pinv(gram * units, 1e-11, hermitian=True) * units


def least_squares(terms: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = terms.T * weights
    return inverse(weighted @ terms) @ (weighted @ y)


def choose(atoms: np.ndarray, y: np.ndarray, weights: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Pairs of atoms of different columns, added best first while they pass the extended BIC.

    `atoms` holds the columns and then their curves, which have these degrees of `freedom`.
    """
    columns, rows = len(freedom), np.count_nonzero(weights)
    factors = [*range(columns), *(columns + np.flatnonzero(freedom > _CURVED))]
    pairs = np.array([(u, v) for u, v in combinations(factors, 2) if v - u != columns], int).reshape(-1, 2)

    def sums(values: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Σ w · factor · u · v for every pair, without forming the products."""
        return ((values.T * (weights * factor)) @ values)[*pairs.T]

    chosen: list[int] = []
    terms = np.column_stack([np.ones(len(y)), atoms])
    sizes, inner = sums(atoms**2, terms[:, 0]), [sums(atoms, term) for term in terms.T]
    while len(chosen) < min(_MOST, len(pairs)):
        residuals = y - terms @ least_squares(terms, y, weights)
        own = sizes - (inverse((terms.T * weights) @ terms) @ inner * inner).sum(0)
        gains = sums(atoms, residuals) ** 2 / np.where(own > 1e-5 * sizes, own, np.inf)
        left = max(weights @ residuals**2 - gains.max(), 0) / max(rows - freedom.sum() - len(chosen) - 2, 1)
        if gains.max() <= math.log(rows * len(pairs)) * (left + 1e-16):
            break
        chosen.append(gains.argmax())
        terms = np.column_stack([terms, atoms[:, pairs[chosen[-1]]].prod(1)])
        inner.append(sums(atoms, terms[:, -1]))
    return pairs[chosen]
