"""The working model of the search: least squares on blocks of directions, and tests of changes to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from .directions import Block, Directions

Blocks = frozenset[Block]
"""A model: at most one block for each set of columns. The constant is always there."""

_ROUNDING = 1e-18
"""The least noise variance, beside y's of 1."""


class SearchData(NamedTuple):
    """The data of a search. `y` is standardised, and already multiplied by the roots of the weights."""

    directions: Directions
    y: np.ndarray
    root: np.ndarray

    def columns(self, block: Block) -> np.ndarray:
        return self.directions.of(block) * self.root[:, None]


class Test(NamedTuple):
    """Minus the logarithms of two p-values."""

    plain: float  # if the noise is the same everywhere
    robust: float  # never more than `plain`


@dataclass(frozen=True)
class Working:
    """A model, with an orthonormal basis of its span."""

    problem: SearchData
    blocks: Blocks
    span: np.ndarray

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.problem.y - self.span @ (self.problem.y @ self.span)

    @cached_property
    def leverage(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.span, self.span)

    @property
    def freedom(self) -> int:
        return len(self.span) - self.span.shape[1]

    @cached_property
    def variance(self) -> float:
        return float(self.residuals @ self.residuals / max(self.freedom, 1) + _ROUNDING)

    def beyond(self, block: Block) -> np.ndarray:
        """An orthonormal basis of what the block would add."""
        columns = self.problem.columns(block)
        size = np.einsum("ij,ij->j", columns, columns).max()
        columns -= self.span @ (self.span.T @ columns)
        return _orthonormal(columns, size)[0]

    def test_adding(self, added: np.ndarray) -> Test:
        """Of orthonormal directions outside the span."""
        leverage = self.leverage + np.einsum("ij,ij->i", added, added)
        residuals = self.residuals - added @ (self.residuals @ added)
        return _test(added, self.residuals @ added, residuals, leverage, self.freedom - added.shape[1])

    def extended(self, blocks: Blocks, added: np.ndarray) -> "Working":
        return Working(self.problem, blocks, np.column_stack([self.span, added]))


class Solved:
    """A model fitted from scratch, so that each coefficient is known."""

    def __init__(self, problem: SearchData, blocks: Blocks) -> None:
        ordered = [(), *sorted(blocks)]
        design = np.column_stack([problem.columns(block) for block in ordered])
        span, self._root, kept = _orthonormal(design, len(design))
        terms = [term for block in ordered for term in _terms(block)]
        self.working, self.terms = Working(problem, blocks, span), [terms[i] for i in kept]
        self._scores = problem.y @ span

    @cached_property
    def coefficients(self) -> dict[Block, float]:
        """By term: its columns, each with the number of its direction."""
        return dict(zip(self.terms, scipy.linalg.solve_triangular(self._root, self._scores), strict=True))

    def test_keeping(self, blocks: Blocks) -> Test:
        """Of all that this model has and the smaller one lacks."""
        turn, model = self._leaving(blocks), self.working
        return _test(model.span @ turn, self._scores @ turn, model.residuals, model.leverage, model.freedom)

    def least_evidence(self, blocks: Blocks) -> float:
        """A lower bound of that test's `robust`, which takes no pass over the rows."""
        turn, model = self._leaving(blocks), self.working
        scores, count = self._scores @ turn, turn.shape[1]
        if count == 0 or model.freedom < 2:
            return 0.0
        wald = scores @ np.linalg.solve(_steadied(turn.T @ self._sandwich @ turn), scores)
        freedoms = min(2 * count + 2, model.freedom), model.freedom
        return min(
            *(_surprise(wald, count, each) for each in freedoms),
            _surprise(scores @ scores / model.variance, count, model.freedom),
        )

    def _leaving(self, blocks: Blocks) -> np.ndarray:
        """Orthonormal coordinates, within the span, of what the smaller model lacks."""
        staying = {term for block in ((), *blocks) for term in _terms(block)}
        return np.linalg.qr(self._dual[:, [term not in staying for term in self.terms]])[0]

    @cached_property
    def _sandwich(self) -> np.ndarray:
        scaled = (
            self.working.span * np.sqrt(_variances(self.working.residuals, self.working.leverage))[:, None]
        )
        return scaled.T @ scaled

    @cached_property
    def _dual(self) -> np.ndarray:
        """For each term, the direction within the span that no other term has."""
        return scipy.linalg.solve_triangular(self._root, np.eye(len(self._root))).T


def _terms(block: Block) -> Iterator[Block]:
    return product(*([(j, k + 1) for k in range(order)] for j, order in block))


def _orthonormal(columns: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Q and R of the independent columns, and which those are. `size` is the square of a typical one."""
    gram = columns.T @ columns
    root, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=1e-9 * size)
    rank = rank if gram.diagonal().max() > 1e-9 * size else 0
    root, kept = np.triu(root[:rank, :rank]), order[:rank] - 1
    inverse = np.zeros((len(gram), rank))
    inverse[kept] = np.linalg.inv(root)
    return columns @ inverse, root, kept


def _test(
    directions: np.ndarray, scores: np.ndarray, residuals: np.ndarray, leverage: np.ndarray, freedom: int
) -> Test:
    """Wald's test that y has no part along these directions, from the residuals of the fit that has them."""
    count = len(scores)
    if count == 0 or freedom < 2:
        return Test(0.0, 0.0)
    plain = _surprise(scores @ scores / (residuals @ residuals / freedom + _ROUNDING), count, freedom)
    squares = _variances(residuals, leverage)
    covariance = _steadied(directions.T @ (directions * squares[:, None]))
    # Where a few rows decide the sandwich, it has few degrees of freedom. One row can decide one direction at most.
    shares = np.einsum("ij,ij->i", directions @ np.linalg.inv(covariance), directions) * squares
    effective = min(2 * shares.sum() ** 2 / (shares @ shares) + 2, freedom)
    return Test(plain, min(plain, _surprise(scores @ np.linalg.solve(covariance, scores), count, effective)))


def _variances(residuals: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    return (residuals / np.maximum(1 - leverage, 1e-3)) ** 2 + _ROUNDING


def _steadied(covariance: np.ndarray) -> np.ndarray:
    return covariance + 1e-13 * covariance.trace() * np.eye(len(covariance))


def _surprise(statistic: float, count: int, freedom: float) -> float:
    """−log p of `count` times an F statistic, by Bartlett's χ² form, which does not underflow."""
    square = (freedom + count / 2 - 1) * np.log1p(statistic / freedom)
    if (tail := scipy.special.chdtrc(count, square)) > 1e-300:
        return float(-np.log(tail))
    return float(square / 2 - (count / 2 - 1) * np.log(square / 2) + scipy.special.gammaln(count / 2))
