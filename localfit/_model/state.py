"""What the model asks of a fitted state, whichever procedure made it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import jax
import numpy as np

from .._estimator.target import Fit, Points, Status
from .._inference.limits import Limits, Request
from .._smoother.function import Function


class Limiting(Protocol):
    """Intervals for one response."""

    def limits(self, points: Points, request: Request) -> Limits: ...


class State(Protocol):
    """A frozen fit. Every field of a `Fit` from it has a last axis that broadcasts over responses."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def copies(self) -> int:
        """How many rows repeat others."""

    def at_targets(self, x: np.ndarray, gradient: bool = False) -> Fit:
        """Fit at new points, with NaN where they are missing."""

    def function(self) -> Function:
        """The estimates of `at_targets`, as a JAX value."""

    def at_rows(self, extra: str | None = None) -> Fit:
        """Fit at the training rows."""

    def edf(self) -> np.ndarray:
        """The effective degrees of freedom of each response."""

    def sigma(self) -> np.ndarray:
        """The noise's standard deviation at a row of average weight."""

    def refusal(self, kind: str) -> str | None:
        """Why this fit has no intervals of this kind, if it has none."""

    def cv_error(self) -> np.ndarray:
        """The cross-validated score of each response."""

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The y, (n, k), and the weights, (n,) or (n, k), that `cv_error` is relative to."""

    def inferences(self, equal_variance: bool) -> Sequence[Limiting]:
        """One for each response."""

    def points(self, x: np.ndarray, gradient: bool) -> Points:
        """Finite targets as those take them."""


def trace(diagonal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From entries that are stated for a row of the greatest weight."""
    return weights / weights.max() @ diagonal


def noise_level(residuals: np.ndarray, weights: np.ndarray, fit: Fit, used: np.ndarray) -> np.ndarray:
    """√(RSS / (n − 2 tr S + tr SᵀS)), or NaN if the fit interpolates. `used` are the weights in S."""
    freedom = len(weights) - trace(2 * fit.leverage - fit.variance, used)
    freedom[freedom < np.sqrt(np.finfo(fit.leverage.dtype).eps) * len(weights)] = np.nan
    return np.sqrt(weights / weights.mean() @ residuals**2 / freedom)


def with_response_axis(fit: Fit) -> Fit:
    return jax.tree.map(lambda array: array if array.ndim > 1 else array[:, None], fit)


def at_known(fit_at: Callable[[np.ndarray], Fit], x: np.ndarray, stand_in: np.ndarray) -> Fit:
    """`at_targets`, from a function of finite points."""
    known = np.isfinite(x).all(1)
    fit = fit_at(np.where(known[:, None], x, stand_in))
    for values in jax.tree.leaves((fit.estimate, fit.gradient)):
        values[~known] = np.nan
    fit.status[~known] = Status.INVALID
    return with_response_axis(fit)


def for_copies(fit: Fit, merged: np.ndarray, unit: float) -> Fit:
    """`at_rows`, from the fit at merged rows. Leverages and variances are for a row of the greatest weight.

    `unit` is that weight before merging, over what it is after.
    """
    leverage, variance = jax.tree.map(lambda array: array * unit, (fit.leverage, fit.variance))
    fit = fit._replace(leverage=leverage, variance=variance)
    return with_response_axis(jax.tree.map(lambda array: array[merged], fit))
