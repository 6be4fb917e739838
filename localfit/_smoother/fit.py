"""`fit_at`: the one route from data to estimates."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

from .._arrays import Array, finite_rows, namespace, staged, traced
from .._backends.binned import on_bins
from .._backends.interface import Backend, Query, in_turn
from .._backends.lattices import on_lattices
from .._backends.plan import on_plan
from .._backends.tiles import Tiles
from .._estimator.target import Fit, Points, Status
from .._sums.ties import repeats
from .._window import Window
from .smoother import Smoother, in_user_units, in_working_units
from .tails import tail_windows


def fit_at(
    smoother: Smoother, points: Points, window: Window, extra: str | None = None, *, trial: bool = False
) -> Fit:
    """Fit at the points. The estimate is not masked where the status is bad.

    A `trial` window is one that is tried at a few targets, and not worth preparing the whole data for.
    """
    if len(points.x) == 0:
        one = jax.tree.map(lambda array: np.zeros((1, *array.shape[1:])), points)
        fit = fit_at(smoother, one, Window(np.zeros(one.x.shape[1])), extra, trial=True)
        return jax.tree.map(lambda array: array[:0], fit)
    if len(points.x) > 2048 and not traced(smoother, points, window) and window.precision.ndim == 1:
        own = points.slopes is None and points.x is points.basis is smoother.data.sources.basis
        tied = smoother.dataset.ties if own else repeats(*jax.tree.leaves(points))
        if tied is not None:
            return fit_at(smoother, points.take(tied[0]), window, extra, trial=trial).take(tied[1])
    known = finite_rows(points.x)
    if points.basis is not points.x:
        known = known & finite_rows(points.basis)
    given, points, window = points.x, in_working_units(smoother, points), window.astype(smoother.dtype)
    if traced(known) or not known.all():
        x, basis = (namespace(known, a).where(known[:, None], a, 0) for a in points[:2])
        points = Points(x, basis, points.slopes)

    query = Query(points, known, window, extra)
    if window.span is not None:
        query = query._replace(given=namespace(known, given).where(known[:, None], given, 0))
    fit = fit_query(smoother, query, trial)
    if smoother.knots is not None and window.precision.ndim == 1:
        index, grown = tail_windows(smoother.knots, points.x, window, smoother.data)
        if len(index):
            fit.put(index, fit_query(smoother, query.take(index)._replace(window=grown), trial))
    usable = smoother.valid & window.usable()
    if traced(usable, known) or not (known.all() and usable.all()):
        fit = fit._replace(
            status=namespace(fit, usable).where(usable & known, fit.status, Status.INVALID.value)
        )
    return in_user_units(fit, smoother, points)


def fit_query(smoother: Smoother, query: Query, trial: bool = False) -> Fit:
    """`fit_at`, in working units."""
    answer = in_turn(backends(smoother, query, trial), query)
    assert answer is not None
    return answer[0]


def backends(smoother: Smoother, query: Query, trial: bool = False) -> Iterator[Backend]:
    """Those that apply, from the fastest to the one that vouches for every target."""
    design, window, rows = smoother.data, query.window, smoother.condensed
    gridded = smoother.large and design.kernel.on_lattice(rows.x.shape[1])
    if smoother.plan is not None:
        yield partial(on_plan, design, smoother.plan)
    elif gridded and window.precision.ndim == 1:
        if window.span is None and design.family is None:
            rows.guide = rows.guide or window
            yield partial(on_lattices, rows, trial)
        elif not trial:
            yield partial(on_bins, rows, smoother.origin.x)

    def exact(tiles: Callable[[Tiles, Query], tuple[Fit, Array]], query: Query) -> tuple[Fit, Array]:
        query = query.without_span()
        return tiles((rows.near(query) if smoother.large else rows).exact, query)

    # The careful pass is compiled only for data that needs it, as the thin windows that a lattice leaves often do.
    if not (gridded or staged(smoother, query)):
        yield partial(exact, Tiles.quick)
    yield partial(exact, Tiles.careful)
