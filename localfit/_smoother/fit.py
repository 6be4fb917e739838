"""`fit_at`: the one route from data to estimates."""

from functools import partial

import jax
import numpy as np

from .._engine.ties import repeats
from .._staging import Array, finite_rows, namespace, traced
from .._window import Window
from .hybrid import fit_hybrid
from .nodes import term_count
from .planned import fit_planned
from .sampled import sampled
from .smoother import Smoother, in_user_units, in_working_units
from .tails import tail_windows
from .target import Fit, Points, Status
from .tiled import fit_tiled


def fit_at(
    smoother: Smoother, points: Points, window: Window, extra: str | None = None, *, passing: bool = False
) -> Fit:
    """Fit at the points. The estimate is not masked where the status is bad.

    A `passing` window is one that is tried at a few targets, and not worth preparing the whole data for.
    """
    if len(points.x) == 0:
        one = jax.tree.map(lambda array: np.zeros((1, *array.shape[1:])), points)
        fit = fit_at(smoother, one, Window(np.zeros(one.x.shape[1])), extra, passing=True)
        return jax.tree.map(lambda array: array[:0], fit)
    if len(points.x) > 2048 and not traced(smoother, points, window) and window.precision.ndim == 1:
        own = points.slopes is None and points.x is points.basis is smoother.data.sources.basis
        tied = smoother.bulk.ties if own else repeats(*jax.tree.leaves(points))
        if tied is not None:
            return fit_at(smoother, points.take(tied[0]), window, extra, passing=passing).take(tied[1])
    known = finite_rows(points.x)
    if points.basis is not points.x:
        known = known & finite_rows(points.basis)
    given, points, window = points.x, in_working_units(smoother, points), window.astype(smoother.dtype)
    if traced(known) or not known.all():
        x, basis = (namespace(known, a).where(known[:, None], a, 0) for a in points[:2])
        points = Points(x, basis, points.slopes)

    if smoother.plan is not None:
        fit = fit_planned(smoother.data, smoother.design, smoother.plan, points, known, window, extra)
    elif window.span is not None or (smoother.data.family and smoother.large):
        fit = _fit_sampled(
            smoother,
            given if known.all() else np.where(known[:, None], given, 0),
            points,
            known,
            window,
            extra,
            passing,
        )
    elif smoother.large and window.precision.ndim == 1:
        fit = fit_hybrid(smoother.condensed, points, known, window, extra, passing)
    else:
        fit = _exactly(smoother, points, known, window, extra)
    if smoother.knots is not None and window.precision.ndim == 1:
        index, grown = tail_windows(smoother.knots, points.x, window, smoother.data)
        if len(index):
            fit.put(
                index,
                _exactly(smoother, points.take(index), known[index], grown.astype(smoother.dtype), extra),
            )
    usable = smoother.valid & window.usable()
    if traced(usable, known) or not (known.all() and usable.all()):
        fit = fit._replace(
            status=namespace(fit, usable).where(usable & known, fit.status, Status.INVALID.value)
        )
    return in_user_units(fit, smoother, points)


def _exactly(smoother: Smoother, points: Points, known: Array, window: Window, extra: str | None) -> Fit:
    if smoother.large:
        return smoother.condensed.exact(points, known, window, extra)
    return fit_tiled(smoother.condensed.tiles, points, known, window, extra)


def _fit_sampled(
    smoother: Smoother,
    given: Array,
    points: Points,
    known: Array,
    window: Window,
    extra: str | None,
    passing: bool,
) -> Fit:
    """By interpolation where that is within the tolerance, and else exactly. `given` is x in the user's units."""

    surface = None
    if smoother.large and not passing and window.precision.ndim == 1 and points.slopes is None:
        make = partial(sampled, smoother.condensed, window, smoother.origin.x, extra)
        surface = None if extra == "coefficients" else smoother.condensed.kept(make, window, extra)
    if surface is None:
        at = window.at(given, points.slopes is not None).astype(smoother.dtype)
        return _exactly(smoother, points, known, at, extra)
    fit, rough = surface.read(points.x, term_count(smoother.data), extra == "variance")
    if len(index := np.flatnonzero(known & (rough | ~fit.on_lattice))):
        at = window
        if window.span is not None:
            radius = window.span.radius(given, index)
            at = Window(window.precision / radius[:, None])
            surface.correct(fit, index, points.x[index], radius)
        if len(rest := np.flatnonzero(~fit.on_lattice[index])):
            index, at = index[rest], at.take(rest).astype(smoother.dtype)
            fit.put(index, _exactly(smoother, points.take(index), known[index], at, extra))
    return fit
