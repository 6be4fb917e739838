"""A linear smoother as inference sees it, and the larger fit that corrects its bias."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from .. import _monomials as monomials
from .._estimator.target import Points
from .._limits import MOST_TERMS
from .._smoother.guard import Guard
from .._smoother.smoother import Smoother
from .._warp import Warp
from .._window import Window

Prepare = Callable[..., Smoother]
"""From rows, y of shape (n, k), weights, a degree and each row's variance, and perhaps a `guard`, to a smoother."""


class TooFew(ValueError):
    """The rows, or the limit on terms, do not allow for a corrected fit."""


class LinearSmoother(NamedTuple):
    """A local fit of one response whose weights ℓ(x) do not depend on that response."""

    rows: Points
    y: np.ndarray  # (n,)
    weights: np.ndarray  # (n,) positive
    window: Window
    degree: int
    prepare: Prepare
    polynomial: bool  # whether Φ is the identity
    gaussian: bool  # whether the bandwidth is the kernel's standard deviation, rather than its half-width
    copies: np.ndarray | float = 1.0  # how many identical rows each stands for; its weight is their sum
    categorical: Any = False  # which columns hold the codes of categories
    warp: Warp | None = None  # of the kernel's coordinates

    def alike(
        self, rows: Points, y: np.ndarray, weights: np.ndarray, degree: int, variance: Any = None
    ) -> Smoother:
        """A smoother of other data or terms, whose windows are like this one's."""
        return self.prepare(rows, y, weights, degree, variance, guard=Guard(self.warp))

    @property
    def precisions(self) -> np.ndarray:
        """σ²(Xᵢ) / Var(Yᵢ), with a mean of 1."""
        precisions = self.weights / self.copies
        return precisions / precisions.mean()


@dataclass(frozen=True)
class Correction:
    """The same fit with the next terms added: polynomials up to the next even order."""

    plain: LinearSmoother

    @cached_property
    def order(self) -> int:
        """Of the polynomials. An odd order alone would leave the interior bias as it is."""
        order = self.plain.degree + 2 - self.plain.degree % 2
        if not self.plain.polynomial and not self._adds_terms(order) and self._adds_terms(order + 2):
            order += 2  # The basis is itself a polynomial of that order.
        if (terms := self._terms(order)) > MOST_TERMS:
            raise TooFew(
                f"an interval corrects the bias with polynomials of order {order} in"
                f" {self.plain.rows.x.shape[1]} columns, which makes {terms:,} terms at each target; the"
                f" limit is {MOST_TERMS}. Fit fewer columns, or a lower degree"
            )
        return order

    @property
    def degree(self) -> int:
        """Of the corrected fit in its own basis, which is what `extend` gives."""
        return self.order if self.plain.polynomial else 1

    @cached_property
    def rows(self) -> Points:
        return self.extend(self.plain.rows)

    def extend(self, points: Points) -> Points:
        """The points with the basis of the corrected fit in place of Φ."""
        return points if self.plain.polynomial else self._with_terms(points, self.order)

    def smoother(self, variance: np.ndarray) -> Smoother:
        """The corrected fit, with this variance for each row."""
        return self.plain.alike(self.rows, self.plain.y[:, None], self.plain.weights, self.degree, variance)

    def overall(self, points: Points) -> tuple[np.ndarray, float]:
        """One fit of these terms to all the data: its values at the points, and its residuals' deviation."""
        root, y = np.sqrt(self.plain.precisions[self._some]), self.plain.y[self._some]
        terms, wanted = (
            np.column_stack([np.ones(len(each.x)), self._with_terms(each, self.order).basis])
            for each in (self._sample, points)
        )
        coefficients, _, rank, _ = np.linalg.lstsq(terms * root[:, None], y * root)
        residuals = (y - terms @ coefficients) * root
        return wanted @ coefficients, float(scipy.linalg.norm(residuals) / np.sqrt(max(len(y) - rank, 1)))

    def _terms(self, order: int) -> int:
        basis = self.plain.rows.basis
        own = 0 if self.plain.polynomial else monomials.count(basis.shape[1], self.plain.degree) - 1
        return monomials.count(len(self._numeric), order) + own + len(self._levels[0])

    @cached_property
    def _numeric(self) -> np.ndarray:
        return np.flatnonzero(~np.broadcast_to(self.plain.categorical, self.plain.rows.x.shape[1]))

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the code of each indicator. They remove the bias from borrowing across categories."""
        x, columns = self.plain.rows.x, np.flatnonzero(self.plain.categorical)
        pairs = np.array([(j, code) for j in columns for code in np.unique(x[:, j])[1:]], int).reshape(-1, 2)
        return pairs[:, 0], pairs[:, 1]

    @cached_property
    def _some(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.plain.y))[: 2 * MOST_TERMS]

    @cached_property
    def _sample(self) -> Points:
        return self.plain.rows.take(self._some)

    def _adds_terms(self, order: int) -> bool:
        if self._terms(order) > MOST_TERMS:
            return False
        terms = self._with_terms(self._sample, order).basis
        terms = terms - terms.mean(0)
        terms /= np.maximum(np.linalg.norm(terms, axis=0), np.finfo(float).tiny)
        own = terms[:, monomials.count(len(self._numeric), order) - 1 :]
        return bool(abs(terms - own @ np.linalg.lstsq(own, terms)[0]).max() > 1e-7)

    def _with_terms(self, points: Points, order: int) -> Points:
        count, columns = points.x.shape
        numeric, (places, codes) = self._numeric, self._levels
        identity = None if points.slopes is None else np.tile(np.eye(columns), (count, 1, 1))

        def slopes(index: np.ndarray, factor: int) -> np.ndarray | None:
            return None if identity is None else factor * identity[..., index]

        parts = [
            _powers(points.x[:, numeric], slopes(numeric, 1), self._sample.x[:, numeric], order),
            ((points.x[:, places] == codes).astype(float), slopes(places, 0)),
            _powers(points.basis, points.slopes, self._sample.basis, self.plain.degree),
        ]
        return Points(points.x, *jax.tree.map(lambda *pair: np.concatenate(pair, axis=-1), *parts))


def _powers(
    values: np.ndarray, slopes: np.ndarray | None, sample: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The monomials of the columns, standardised by the sample, less the constant; and their slopes."""
    if not (order and values.shape[1]):
        return jax.tree.map(lambda array: array[..., :0], (values, slopes))
    middle, width = np.median(sample, axis=0), np.ptp(sample, axis=0)
    unit = 1 / np.where(width > 0, width, 1)
    terms = monomials.evaluate(((values - middle) * unit).T, order).T
    if slopes is None:
        return terms[:, 1:], None
    derivatives = monomials.derivatives(np.eye(terms.shape[1]), len(unit), order)
    return terms[:, 1:], (slopes * unit) @ np.einsum("nt,qtk->nqk", terms, derivatives[..., 1:])
