"""From the blocks that the search found to the terms of the model m = Σ g_M(x_N)·M + Σ θ_M·M."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._arrays import Array, namespace
from .roles import NONLINEAR, roles_in
from .screening import columns_of, size
from .working import Blocks

Term = tuple[int, ...]
"""A product of columns; () is 1."""


class Structure(NamedTuple):
    """N, and the products M: those whose coefficient varies with x_N, and those whose coefficient does not."""

    nonlinear: tuple[int, ...]
    varying: tuple[Term, ...]  # 1 is always the first
    constant: tuple[Term, ...]

    @classmethod
    def of(cls, blocks: Blocks) -> "Structure":
        nonlinear = {j for j, role in roles_in(blocks).items() if role == NONLINEAR}
        varying = [tuple(j for j in columns_of(b) if j not in nonlinear) for b in blocks if size(b) > 1]
        return cls.closed(tuple(nonlinear), varying, [columns_of(b) for b in blocks if size(b) == 1])

    @classmethod
    def closed(cls, nonlinear: tuple[int, ...], varying: list[Term], constant: list[Term]) -> "Structure":
        """With every lower-order term, so that no column's origin matters; less those that a g_M holds."""
        smooth = {(), *varying}
        lower = {
            part
            for term in (*varying, *constant)
            for k in range(len(term))
            for part in combinations(term, k + 1)
        }
        kept = [term for term in lower if tuple(j for j in term if j not in nonlinear) not in smooth]
        return cls(tuple(sorted(nonlinear)), _ordered(smooth), _ordered(kept))

    @property
    def linear(self) -> tuple[int, ...]:
        return tuple(sorted({j for term in self.varying + self.constant for j in term} - set(self.nonlinear)))

    @property
    def parametric(self) -> tuple[Term, ...]:
        """The terms of U. Where N is empty no local fit holds the intercept, so the last is 1."""
        return self.constant + (() if self.nonlinear else ((),))

    def local(self, order: int) -> list[Term]:
        """The local basis, without its 1: polynomials in x_N up to this order, times each varying term."""
        powers = [(), *((j,) for j in self.nonlinear)]
        if order == 2:
            powers += [(i, j) for i in self.nonlinear for j in self.nonlinear if i <= j]
        return [power + term for term in self.varying for power in powers][1:]

    def in_units(self, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The matrix from θ for standardised columns to θ for the columns themselves, with 1 as the last term."""
        terms = [*self.constant, ()]
        return np.array(
            [
                [
                    set(part).issubset(term)
                    * math.prod(-centre[j] for j in term if j not in part)
                    / math.prod(scale[j] for j in term)
                    for term in terms
                ]
                for part in terms
            ]
        )


def _ordered(terms: set[Term] | list[Term]) -> tuple[Term, ...]:
    return tuple(sorted(terms, key=lambda term: (len(term), term)))


def products(z: Array, terms: list[Term] | tuple[Term, ...]) -> Array:
    """The terms at the rows of z, shape (m, terms)."""
    return (
        namespace(z)
        .array([z[:, np.array(term, int)].prod(1) for term in terms])
        .reshape(len(terms), len(z))
        .T
    )


def slopes(z: np.ndarray, terms: list[Term] | tuple[Term, ...], column: int) -> np.ndarray:
    """Their derivatives in one column, in which each is linear or constant."""
    rest = products(z, [tuple(j for j in term if j != column) for term in terms])
    return rest * np.array([column in term for term in terms])
