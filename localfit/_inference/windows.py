"""Windows that are widened target by target, in a way that later fits of other columns can repeat."""

from typing import NamedTuple

import numpy as np

from .._estimator.target import Fit, Points, Status
from .._smoother.fit import fit_at
from .._smoother.smoother import Smoother
from .._smoother.widening import widened
from .._window import Window

_LEAST_WEIGHT = {"float64": 2e-4, "float32": 0.03}
"""Rounding errors in the variance (6) stay below this times the leverage, even if a term is nearly lost."""

_FACTORS = 0.5 ** np.append(np.arange(0, 4, 0.5), np.arange(4, 100))


class SteadyFit(NamedTuple):
    """A fit of one response whose variance can be trusted, and the window that gave it."""

    estimate: np.ndarray
    variance: np.ndarray
    leverage: np.ndarray
    status: np.ndarray
    window: Window


def scaled(window: Window, factors: np.ndarray) -> Window:
    """The window with each target's 1/h multiplied by its factor."""
    return window if (factors == 1).all() else window.scaled_by(factors[:, None])


def steady_fit(
    smoother: Smoother, points: Points, window: Window, noise: np.ndarray, terms: int
) -> SteadyFit:
    """Fit, widening each window until it has `terms` terms and a variance that is clear of rounding errors.

    `noise` is the variance that a row of the greatest weight would have at each target. Variance ÷ leverage
    is then an average kernel weight of the rows that decide the estimate. Where it is minute, the estimate
    hangs on rows at the very fringe of the window, and the sums of K² have lost them.
    """
    points, least = points._replace(slopes=None), _LEAST_WEIGHT[np.dtype(smoother.dtype).name] * noise

    def clear(index: np.ndarray, fit: Fit, *_: Fit) -> np.ndarray:
        return fit.variance >= least[index] * fit.leverage

    fit, factors = fit_at(smoother, points, window, "variance"), np.ones(len(noise))
    good = (fit.status == Status.OK) & (fit.rank >= terms) & clear(np.arange(len(noise)), fit)
    if len(pending := np.flatnonzero(~good & (fit.status != Status.INVALID))):
        for index, factor, found in widened(smoother, points, window, pending, terms, _FACTORS, clear):
            unchanged = (found.status == Status.WIDENED) & (factor == 1)
            fit.put(index, found._replace(status=np.where(unchanged, Status.OK.value, found.status)))
            factors[index] = factor
    variance = np.maximum(np.asarray(fit.variance), 0)
    return SteadyFit(fit.estimate[:, 0], variance, fit.leverage, fit.status, scaled(window, factors))
