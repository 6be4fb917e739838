"""A local fit whose basis may itself depend on y, and how such a fit responds to a change in y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from .._arrays import Array
from .._estimator.target import Fit, Points
from .._inputs.bandwidth import checked_window
from .._inputs.terms import Basis, basis_function, target_points
from .._smoother.function import Function, LocalFunction
from .._smoother.smoother import Smoother
from .._smoother.widening import fit_widening
from .._window import Window
from .folds import FoldedData

Change = Callable[[np.ndarray], np.ndarray]
"""From m points to the change in something there, with a last axis for the k changes in y that cause it."""


class LearntBasis(Protocol):
    """A basis function that was made from the data."""

    def __call__(self, point: Array) -> Array:
        """Φ at one point, in JAX."""

    @property
    def values(self) -> Function:
        """Φ at many points, as a JAX value."""

    def points(self, x: np.ndarray, slopes: bool = False) -> Points:
        """Φ at many points, and D_x if `slopes`."""

    def refit(self, folded: FoldedData) -> "LearntBasis":
        """The basis from other rows, with the same bandwidths."""

    def change(self, noise: np.ndarray) -> Change:
        """Of Φ, shape (m, q, k), when a column of `noise` (n, k) is added to y."""


class Response(NamedTuple):
    """The change in a fit, to first order."""

    direct: Change  # with the basis held fixed
    learnt: Change | None  # through the basis


@dataclass(frozen=True, eq=False)
class Stage:
    """A local fit to the data. With no basis it is a polynomial."""

    folded: FoldedData
    basis: LearntBasis | None
    bandwidth: np.ndarray
    degree: int = 1

    @property
    def function(self) -> Basis | None:
        """Φ as a function of one point."""
        return self.basis

    @cached_property
    def surface(self) -> LocalFunction:
        """The estimates, as a JAX value."""
        basis = basis_function(self.function) if self.basis is None else self.basis.values
        return LocalFunction.of(self._smoother, self.window, basis)

    @cached_property
    def window(self) -> Window:
        return checked_window(self.bandwidth, self.folded.x.shape[1], 1)

    @cached_property
    def rows(self) -> Points:
        return self._points(self.folded.x)

    @cached_property
    def _smoother(self) -> Smoother:
        return self.folded.smoother(self.rows.basis, self.degree)

    @cached_property
    def _own(self) -> Fit:
        return fit_widening(self._smoother, self.rows, self.window)

    @cached_property
    def _own_slopes(self) -> np.ndarray:
        return self._slopes(self.rows)

    def at(self, x: np.ndarray, gradient: bool = False) -> Fit:
        """The fit at finite points. That at the data's own `x` is kept."""
        if x is self.folded.x and not gradient:
            return self._own
        return fit_widening(self._smoother, self._points(x, gradient), self.window)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.at(x).estimate[:, 0]

    def refit(self, folded: FoldedData) -> "Stage":
        """The same stages with the same bandwidths, on other rows."""
        return replace(self, folded=folded, basis=self.basis and self.basis.refit(folded))

    def smooth(self, columns: np.ndarray) -> Change:
        """S · columns, where S maps y to the fit with the basis held fixed."""
        smoother = self.folded.prepare(self.rows, columns, self.folded.weights, self.degree, None)
        return lambda x: fit_widening(smoother, self._points_at(x), self.window).estimate

    def respond(self, noise: np.ndarray) -> Response:
        """A change δΦ in the basis changes the fit by α̂(x) · (δΦ(x) − SδΦ), with α̂ the slopes in (3).

        The residuals also meet δΦ, in the normal equations; that term has mean zero, and is left out.
        """
        if self.basis is None:
            return Response(self.smooth(noise), None)
        change = self.basis.change(noise)
        own = change(self.folded.x)
        smoothed = [self.smooth(columns) for columns in own.swapaxes(0, 1)]

        def learnt(x: np.ndarray) -> np.ndarray:
            at_rows = x is self.folded.x
            rough = (own if at_rows else change(x)) - np.stack([smooth(x) for smooth in smoothed], axis=1)
            return ((self._own_slopes if at_rows else self._slopes(self._points(x))) * rough).sum(1)

        return Response(self.smooth(noise), learnt)

    def _slopes(self, points: Points) -> np.ndarray:
        coefficients = fit_widening(self._smoother, points, self.window, "coefficients").coefficients
        assert coefficients is not None
        return coefficients[:, 1:]

    def _points_at(self, x: np.ndarray) -> Points:
        return self.rows if x is self.folded.x else self._points(x)

    def _points(self, x: np.ndarray, slopes: bool = False) -> Points:
        return target_points(None, x, x[:1], slopes) if self.basis is None else self.basis.points(x, slopes)


class Candidate(NamedTuple):
    """A tuned fit."""

    name: str
    stage: Stage
    tuned: int  # how many parameters were chosen by looking at the held-out rows
    residuals: Array = None  # of each row, from the fit without its fold; if already known

    def scored(self) -> "Candidate":
        """With its residuals."""
        if self.residuals is not None:
            return self
        return self._replace(
            residuals=self.stage.folded.residuals(lambda part: self.stage.refit(part).predict)
        )

    @property
    def error(self) -> float:
        """The weighted sum of the squares of those."""
        return float(self.stage.folded.counted @ np.square(self.scored().residuals))
