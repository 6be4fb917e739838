"""Data made ready for the engine, and fits at any targets, in the user's order and units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import _monomials as monomials
from .._engine.exact import Design, Sources, Targets
from .._engine.tiles import Layout, bucket, layout, tile_sizes
from .._kernels import Weighting
from .._staging import Array, detach, each, namespace, staged, take, traced
from .local import Care, Fit, Status, Window, fit_gradient, fit_targets


class Points(NamedTuple):
    """Rows of X or targets, with what the basis gives there."""

    x: Array  # (m, d)
    basis: Array  # (m, q)
    slopes: Array | None = None  # D_x, (m, d, q): its presence asks for the gradient

    def take(self, index: Array) -> "Points":
        return jax.tree.map(lambda array: take(array, index), self)


class Smoother(NamedTuple):
    """A design, and the way between its working units and the user's."""

    design: Design
    order: Array  # the row of the data at each place in the design
    origin: Points  # subtracted before rounding to the working precision
    level: Array  # (k,) the design's y is (y − level) / spread
    spread: Array
    valid: Array  # False if traced data has missing values or negative weights

    @property
    def dtype(self) -> np.dtype:
        return self.design.sources.x.dtype

    def response(self, column: Array) -> "Smoother":
        """The same smoother for one column of y."""
        y = self.design.sources.y
        xp = namespace(y, column)
        y, level, spread = (xp.asarray(a)[..., column, None] for a in (y, self.level, self.spread))
        return self._replace(design=self.design.with_sources(y=y), level=level, spread=spread)


def prepare(
    points: Points,
    y: Array,
    weights: Array,
    kernel: Weighting,
    degree: int,
    dtype: np.dtype,
    window: Window | None,
    variance: Array | None = None,
) -> Smoother:
    """Sort, pad, standardise and cast the data.

    `window`, if known, guides the spatial order. `variance` is σ² at each row, for (6); the default is the
    greatest weight over the row's own.
    """
    origin = Points(*(_origin(array, dtype) for array in points[:2]))
    x, basis = _rounded(points, origin, dtype)[:2]
    if degree == 0:
        basis = basis[:, :1]
    rows = layout(x, bucket(len(x)), _guide(window, x))

    xp = namespace(y, weights)
    y, weights = (a.astype(dtype) if xp is not np else a for a in (y, weights))
    weights = weights / detach(weights.max())
    # Any level and spread give the same fit, so they need no derivatives.
    fixed, present = detach(y), detach(weights)[:, None] > 0
    low, high = xp.where(present, fixed, xp.inf).min(0), xp.where(present, fixed, -xp.inf).max(0)
    level = xp.clip(xp.where(present, fixed, 0).sum(0) / present.sum(dtype=y.dtype), low, high)
    spread = xp.where(high > low, high - low, 1)
    y = ((y - level[None]) / spread[None]).astype(dtype)

    sources = Sources(
        *map(rows.arrange, (x, basis, y)),
        rows.pad_zero(weights.astype(dtype)),
        np.arange(len(rows.index), dtype=np.int32),
        None if variance is None else rows.pad_zero((weights * variance).astype(dtype)),
    )
    limits = detach(namespace(basis).stack([basis.min(0), basis.max(0)]))
    valid = namespace(x, basis, weights).asarray(True)
    for array in filter(traced, (x, basis, weights)):
        valid &= namespace(array).isfinite(array).all() & ((array >= 0).all() if array is weights else True)
    return Smoother(Design(sources, kernel, limits, degree), rows.index, origin, level, spread, valid)


def _origin(array: Array, dtype: np.dtype) -> np.ndarray:
    """A middling value of each column if the array is about to lose digits, else zero."""
    if traced(array) or array.dtype == dtype:
        return np.zeros((1, array.shape[1]))
    sample = np.sort(array[:: max(1, len(array) // 128)], axis=0)
    return sample[None, len(sample) // 2]


def _rounded(points: Points, origin: Points, dtype: np.dtype) -> Points:
    def cast(array: Array, origin: np.ndarray) -> Array:
        if origin.any():
            array = array - origin.astype(array.dtype)
        return array.astype(dtype, copy=False)

    slopes = None if points.slopes is None else points.slopes.astype(dtype)
    return Points(cast(points.x, origin.x), cast(points.basis, origin.basis), slopes)


def _guide(window: Window | None, x: Array) -> Array | None:
    """1/h for the spatial order, unless that would turn a sort of concrete rows into a traced one."""
    if window is None or window.whitening is not None or window.precision.ndim > 1:
        return None
    return None if traced(window) and not traced(x) else window.precision.astype(x.dtype)


def evaluate(smoother: Smoother, points: Points, window: Window, extra: str | None = None) -> Fit:
    """Fit at the points. The estimate is not masked where the status is bad."""
    if len(points.x) == 0:
        one = jax.tree.map(lambda array: np.zeros((1, *array.shape[1:])), points)
        fit = evaluate(smoother, one, Window(np.zeros(one.x.shape[1])), extra)
        return jax.tree.map(lambda array: array[:0], fit)
    design, dtype = smoother.design, smoother.dtype
    points, window = _rounded(points, smoother.origin, dtype), window.astype(dtype)
    if design.degree == 0:
        points = Points(points.x, *jax.tree.map(lambda a: a[..., :1], points[1:]))
    xp = namespace(points)
    known = xp.isfinite(points.x).all(1) & xp.isfinite(points.basis).all(1)
    if traced(known) or not known.all():
        points = points._replace(x=xp.where(known[:, None], points.x, 0))
        points = points._replace(basis=xp.where(known[:, None], points.basis, 0))

    count = len(known)
    size = bucket(count) if staged(smoother, points, window) else _chunk_size(design, count)
    rows = layout(points.x, -(-count // size) * size, _guide(window, points.x))
    parts = [
        _fit_chunk(
            design, points, known, window, extra, Layout(rows.index[start : start + size], count - start)
        )
        for start in range(0, count, size)
    ]
    xp, inverse = namespace(parts, smoother, window), rows.inverse()
    fit = jax.tree.map(lambda *pieces: take(xp.concatenate(pieces), inverse), *parts)

    usable = xp.asarray(known) & smoother.valid & window.usable()
    return _in_user_units(fit, smoother)._replace(status=xp.where(usable, fit.status, Status.INVALID.value))


def _chunk_size(design: Design, count: int) -> int:
    """Targets per call: few enough to bound memory, and where possible a size that is already compiled."""
    sources = design.sources
    terms = monomials.count(sources.basis.shape[1], design.degree)
    affordable = bucket(2**23 // (terms * (terms + sources.y.shape[1])))
    size = min(tile_sizes().chunk, affordable)
    return size if count > 4 * size else min(size, len(sources.x))


def _fit_chunk(
    design: Design, points: Points, known: Array, window: Window, extra: str | None, rows: Layout
) -> Fit:
    x, basis, slopes = points.take(rows.index)
    live = rows.arrange(known) & (np.arange(len(x)) < rows.rows)
    targets = Targets(x, basis, np.full(len(x), -1, np.int32), live)
    if window.precision.ndim > 1:
        window = window._replace(precision=rows.arrange(window.precision))
    if slopes is not None:
        return Care()(fit_gradient, design, targets, window, slopes)
    return Care()(fit_targets, design, targets, window, extra=extra)


def _in_user_units(fit: Fit, smoother: Smoother) -> Fit:
    xp = namespace(fit, smoother)
    level, spread = (a[None].astype(smoother.dtype) if xp is not np else a[None] for a in smoother[3:5])
    fit = fit._replace(estimate=fit.estimate * spread + level)
    if fit.coefficients is not None:
        slopes = fit.coefficients[:, 1:] * spread[None]
        fit = fit._replace(coefficients=xp.concatenate([fit.estimate[:, None], slopes], axis=1))
    return fit if fit.gradient is None else fit._replace(gradient=fit.gradient * spread[None])


def by_response(
    function: Callable[[Smoother, Any], Any], smoother: Smoother, items: Any, *context: Any
) -> Any:
    """Stack `function(smoother of one response, its item)` along a new first axis."""
    columns = np.arange(len(smoother.level))
    return each(
        lambda item: function(smoother.response(item[0]), item[1]), (columns, items), smoother, *context
    )


def fit_by_response(
    function: Callable[[Smoother, Window], Fit], smoother: Smoother, windows: Window, *context: Any
) -> Fit:
    """Join fits made with a window for each response. Every field gets responses as its last axis."""
    fits = by_response(function, smoother, windows, *context)
    return jax.tree.map(lambda a: namespace(a).moveaxis(a if a.ndim == 2 else a[..., 0], 0, -1), fits)
