"""The failure policy of the model: widen just those windows that do not determine their estimate."""

import jax
import numpy as np

from .._window import Window
from .nodes import term_count
from .smoother import Smoother, evaluate
from .target import Fit, Points, Status

_DOUBLINGS = 100


def evaluate_widening(smoother: Smoother, points: Points, window: Window, extra: str | None = None) -> Fit:
    """`evaluate` on the host, with each failed target refitted and marked `WIDENED` or `REDUCED`.

    The narrowest window that identifies an estimate extrapolates wildly from a couple of rows. So a window
    doubles until it has all the terms of the global fit, and a variance near that of one observation or,
    for a target far outside the data, near the global fit's.
    """
    fit = evaluate(smoother, points, window, extra)
    if points.slopes is None and not fit.status.any():
        return fit

    def probe(index: np.ndarray, factor: float) -> Fit:
        at = points._replace(slopes=None).take(index)
        return evaluate(smoother, at, _widened(window, factor), "variance", passing=True)

    failed = (fit.status == Status.UNIDENTIFIED) | (fit.status == Status.EMPTY)
    if points.slopes is not None:
        # A window that holds the target's own row alone gives its value, but no slope.
        short = (fit.status == Status.OK) & (fit.rank < term_count(smoother.data))
        if short.any():
            failed |= short & (fit.rank < probe(np.flatnonzero(short)[:1], 0).rank)
    pending = np.flatnonzero(failed)
    if len(pending) == 0:
        return fit

    widest = probe(pending, 0)
    assert widest.variance is not None
    weights = smoother.data.sources.weight
    allowed = np.maximum(1 / weights[weights > 0].mean(), 4 * widest.variance)
    hopeless, rank = widest.status != Status.OK, widest.rank
    for factor in [*0.5 ** np.arange(_DOUBLINGS), 0]:
        trial = probe(pending, factor)
        good = (trial.rank >= rank) & ((trial.status == Status.OK) | hopeless) & (trial.variance <= allowed)
        good |= factor == 0
        if good.any():
            index = pending[good]
            refit = evaluate(smoother, points.take(index), _widened(window, factor), extra, passing=True)
            marks = np.where(hopeless[good], Status.REDUCED.value, Status.WIDENED.value)
            for whole, part in zip(*map(jax.tree.leaves, (fit, refit._replace(status=marks))), strict=True):
                whole[index] = part
            pending, allowed, hopeless, rank = (array[~good] for array in (pending, allowed, hopeless, rank))
        if len(pending) == 0:
            break
    return fit


def _widened(window: Window, factor: float) -> Window:
    return window._replace(precision=window.precision * factor)
