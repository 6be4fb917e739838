"""Windows that are widened target by target, in a way that later fits of other columns can repeat."""

from typing import NamedTuple

import jax
import numpy as np

from .._smoother.smoother import Smoother, evaluate
from .._smoother.target import Fit, Points, Status
from .._window import Window

_LEAST_WEIGHT = {"float64": 2e-4, "float32": 0.03}
"""Rounding errors in the variance (6) stay below this times the leverage, even if a term is nearly lost."""


class SteadyFit(NamedTuple):
    """A fit of one response whose variance can be trusted, and the window that gave it."""

    estimate: np.ndarray
    variance: np.ndarray
    leverage: np.ndarray
    status: np.ndarray
    window: Window


def scaled(window: Window, factors: np.ndarray) -> Window:
    """The window with each target's 1/h multiplied by its factor."""
    return window if (factors == 1).all() else window._replace(precision=factors[:, None] * window.precision)


def steady_fit(
    smoother: Smoother, points: Points, window: Window, noise: np.ndarray, terms: int
) -> SteadyFit:
    """Fit, widening each window until it has `terms` terms and a variance that is clear of rounding errors.

    `noise` is the variance that a row of the greatest weight would have at each target. Variance ÷ leverage
    is then an average kernel weight of the rows that decide the estimate. Where it is minute, the estimate
    hangs on rows at the very fringe of the window, and the sums of K² have lost them.
    """
    points, least = points._replace(slopes=None), _LEAST_WEIGHT[np.dtype(smoother.dtype).name] * noise

    def attempt(index: np.ndarray, factor: float) -> Fit:
        wider = window._replace(precision=window.precision * factor)
        return evaluate(smoother, points.take(index), wider, "variance", passing=factor != 1)

    def clear(fit: Fit, index: np.ndarray) -> np.ndarray:
        return fit.variance >= least[index] * fit.leverage

    everywhere, factors = np.arange(len(noise)), np.ones(len(noise))
    fit = jax.tree.map(np.array, attempt(everywhere, 1))
    good = (fit.status == Status.OK) & (fit.rank >= terms) & clear(fit, everywhere)
    pending = np.flatnonzero(~good & (fit.status != Status.INVALID))
    widest = attempt(pending, 0) if len(pending) else fit
    hopeless = widest.status != Status.OK
    rank = np.where(hopeless, widest.rank, np.minimum(widest.rank, terms))
    for factor in [*0.5 ** np.arange(0, 4, 0.5), *0.5 ** np.arange(4, 100), 0]:
        if len(pending) == 0:
            break
        trial = attempt(pending, factor)
        good = ((trial.status == Status.OK) | hopeless) & (trial.rank >= rank) & clear(trial, pending)
        good |= factor == 0
        marks = np.where(hopeless, Status.REDUCED, Status.OK if factor == 1 else Status.WIDENED)
        for whole, part in zip(*map(jax.tree.leaves, (fit, trial._replace(status=marks))), strict=True):
            whole[pending[good]] = part[good]
        factors[pending[good]] = factor
        pending, hopeless, rank = pending[~good], hopeless[~good], rank[~good]
    variance = np.maximum(fit.variance, 0)
    return SteadyFit(fit.estimate[:, 0], variance, fit.leverage, fit.status, scaled(window, factors))
