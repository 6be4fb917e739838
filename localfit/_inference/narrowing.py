"""A check that a selected bandwidth is not too wide for the bulk of the data.

A few rows in a thin tail can make up half of a cross-validation score, and drag the bandwidth to twice what
the other rows want. The corrected fit is then biased too, just where its standard error is smallest.
"""

import numpy as np

from .._estimator.target import Status
from .._smoother.fit import fit_at
from .._sums.planning import sample
from .._window import Window
from .linear import LinearSmoother

_ROWS = 6144
_STEP = 1.3
_LEAST_GAIN = 2.0
"""In AIC. With less, the search's own choice stands, as it nearly always does on an even design."""


def narrowed(plain: LinearSmoother) -> Window:
    """The window, narrowed a column at a time while AICc, which tail rows do not sway, clearly improves."""
    smoother = plain.alike(plain.rows, plain.y[:, None], plain.weights, plain.degree)
    chosen = sample(np.arange(len(plain.y)), _ROWS)
    rows, y, weights = plain.rows.take(chosen), plain.y[chosen], plain.weights[chosen] / plain.weights.max()
    unit = np.ptp(y) or 1.0

    def loss(precision: np.ndarray) -> float:
        fit = fit_at(smoother, rows, plain.window._replace(precision=precision))
        share = weights @ fit.leverage / len(y)
        if (spare := 1 - share - 2 / len(y)) <= 0 or (fit.status != Status.OK).any():
            return np.inf
        squares = np.average(((y - fit.estimate[:, 0]) / unit) ** 2, weights=weights)
        return len(y) * (np.log(squares + np.finfo(fit.estimate.dtype).eps ** 1.5) + (1 + share) / spare)

    best = plain.window.precision
    least = first = loss(best)
    steps = np.where(np.eye(len(best), dtype=bool), _STEP, 1)
    steps = steps[~np.broadcast_to(plain.categorical, len(best))]
    while len(steps):
        losses = [loss(best * step) for step in steps]
        if not min(losses) < least - 0.1:
            break
        best, least = best * steps[np.argmin(losses)], min(losses)
    return plain.window._replace(precision=best) if least < first - _LEAST_GAIN else plain.window
