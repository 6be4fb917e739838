"""The failure policy of the model: widen the windows that do not determine their estimate, and mark thin ones."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .._window import Window
from .fit import fit_at
from .nodes import term_count
from .smoother import Smoother
from .target import Fit, Points, Status

_FACTORS = 0.5 ** np.arange(100)

_NOISIEST = 9.0
"""The variance of an estimate, over that of an observation in its window, beyond which it is marked."""

_FARTHEST = 1e9
"""The leverage beyond which a guarded estimate is marked too. No row then lies within about six bandwidths."""


def evaluate_widening(smoother: Smoother, points: Points, window: Window, extra: str | None = None) -> Fit:
    """`fit_at` on the host, with each failed target refitted and marked `WIDENED` or `REDUCED`.

    The narrowest window that identifies an estimate extrapolates wildly from a couple of rows. So a window
    doubles until it has all the terms of the global fit, and a variance near that of one observation or,
    for a target far outside the data, near the global fit's.
    """
    fit = fit_at(smoother, points, window, extra)
    if points.slopes is None and not fit.status.any():
        return fit
    failed, terms = (
        (fit.status == Status.UNIDENTIFIED) | (fit.status == Status.EMPTY),
        term_count(smoother.data),
    )
    # A window that holds the target's own row alone gives its value, but no slope.
    if points.slopes is not None and (short := (fit.status == Status.OK) & (fit.rank < terms)).any():
        failed |= short & (fit.rank < _probe(smoother, points, window, np.flatnonzero(short)[:1], 0).rank)
    if not failed.any():
        return fit

    def steady(_: np.ndarray, trial: Fit, widest: Fit) -> np.ndarray:
        most = np.maximum(1 / smoother.mean_weight, 4 * widest.variance)
        return _resolved(smoother, trial) & (trial.variance <= most)

    for index, factor, found in widened(
        smoother, points, window, np.flatnonzero(failed), terms, _FACTORS, steady
    ):
        if points.slopes is not None or extra == "coefficients":
            refit = fit_at(smoother, points.take(index), window.scaled_by(factor), extra, passing=True)
            found = refit._replace(status=found.status)
        fit.put(index, found)
    return fit


def doubtful(smoother: Smoother, fit: Fit, least: float = _NOISIEST) -> np.ndarray:
    """The targets whose leverage, as least squares would have it, may exceed the `least`."""
    design = smoother.data
    # On the link's scale, a leverage is smaller by at most the greatest variance of y.
    most = 1 if design.family is None else design.family.variance(design.sources.y.max(initial=0.5) / 2) * 2
    return (fit.status == Status.OK) & (fit.leverage > least / most)


def thin_windows(smoother: Smoother, points: Points, window: Window, fit: Fit) -> np.ndarray:
    """The targets to mark `THIN`. That depends on X alone, so a likelihood's are judged as by least squares.

    Σℓᵢ² is at most the leverage, and so is computed for few targets.
    """
    thin = doubtful(smoother, fit)
    if len(index := np.flatnonzero(thin)):
        trial, weight = _probe(smoother.equal_noise, points, window, index, 1), smoother.data.sources.weight
        # A ridge keeps the variance small however far off the rows are, and clear of rounding errors.
        if smoother.guarded:
            remote = doubtful(smoother, fit, _FARTHEST / smoother.mean_weight)[index]
        else:
            remote = ~_resolved(smoother, trial, weight[weight > 0].min())
        thin[index] = (trial.variance > _NOISIEST) | remote
    return thin


def _resolved(smoother: Smoother, fit: Fit, noise: float = 1.0) -> np.ndarray:
    """A variance far below the leverage is rounding noise: the sums of K² have lost the rows that decide."""
    return fit.variance >= 10 * np.finfo(smoother.dtype).eps ** 0.5 * noise * fit.leverage


def widened(
    smoother: Smoother,
    points: Points,
    window: Window,
    pending: np.ndarray,
    terms: int,
    factors: Iterable[float],
    steady: Callable[[np.ndarray, Fit, Fit], np.ndarray],
) -> Iterator[tuple[np.ndarray, float, Fit]]:
    """Multiply 1/h by each factor in turn, and last by 0. Gives the targets that each one suits, with their fits.

    It suits if the fit has `terms` terms, or as many as the global fit, and is `steady(targets, fit, global fit)`.
    """
    widest = _probe(smoother, points, window, pending, 0)
    for factor in [*factors, 0]:
        trial, hopeless = _probe(smoother, points, window, pending, factor), widest.status != Status.OK
        good = trial.rank >= np.where(hopeless, widest.rank, np.minimum(widest.rank, terms))
        good &= ((trial.status == Status.OK) | hopeless) & steady(pending, trial, widest)
        good |= factor == 0
        if good.any():
            marks = np.where(hopeless, Status.REDUCED.value, Status.WIDENED.value)
            yield pending[good], factor, trial._replace(status=marks).take(good)
        if good.all():
            return
        pending, widest = pending[~good], widest.take(~good)


def _probe(smoother: Smoother, points: Points, window: Window, index: np.ndarray, factor: float) -> Fit:
    at = points._replace(slopes=None).take(index)
    return fit_at(smoother, at, window.scaled_by(factor), "variance", passing=True)
