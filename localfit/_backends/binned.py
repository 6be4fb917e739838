"""Spans and local likelihood on large data, whose sums are no convolutions.

The rows are spread onto a lattice, and its nodes then stand in for them in the exact engine. The fit at the
nodes is checked against that on a lattice half as fine, and interpolated. Where a span's windows are wide, the
fit comes from a coarser lattice.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from .._arrays import Array
from .._estimator.span import Span
from .._estimator.target import Fit
from .._sums import planning
from .._sums.chunks import map_chunks
from .._sums.exact import Sources
from .._sums.lattice import Lattice, at_stencils, coarsen, interpolate, refine, within, worst_nearby
from .._sums.tiles import read_size, tile_sizes
from .._window import Window
from .bins import NUDGE, Bins
from .dataset import Dataset
from .interface import Query
from .nodes import spread_rows, term_count
from .radii import Resolution, levels

_NODES = {"gaussian": 3.0, "tricube": 7.5, "triweight": 7.5, "biweight": 9.0}
"""To a bandwidth, at the default tolerance. Other kernels are too rough to gain anything."""

_MOST_NODES = 2**23

_CHEAP_PAIRS = 6e6
"""Of nodes in one window, over all windows: this many take a few milliseconds."""


class BinnedSurface(NamedTuple):
    """The fit at the nodes: estimates, then the logs of the leverage and of any variance.

    A span's radius is rough at every scale, and the nodes use a smooth version of it. Where the difference could
    matter, a target's own radius is found, and its estimate is moved by the derivative in that.
    """

    lattice: Lattice
    terms: Array  # of the local fit
    fields: Array
    error: Array  # over each stencil, in units of the tolerance
    radius: Array = None  # for a span: the smooth radius's log, then each estimate's derivative in it
    rough: Array = None  # what the radius's roughness may add to the error

    def __call__(self, query: Query) -> tuple[Fit, np.ndarray]:
        """As a back end."""
        x, variance, count = query.points.x, query.extra == "variance", len(query.live)
        fields, served, rough = map_chunks(_read, self, x, read_size(count))
        estimate, logs = np.split(fields, [-1 - variance], axis=1)
        estimate, forms, rank = estimate.copy(), np.exp(logs.T), np.full(count, self.terms, np.int16)
        if len(index := np.flatnonzero(query.live & served & rough)):
            radius = query.window.span.radius(query.given, index)
            smooth, slopes = np.split(map_chunks(_radius, self, x[index], tile_sizes().rows), [1], 1)
            change = np.log(radius)[:, None] - smooth
            estimate[index] += slopes * change
            served[index] = abs(change[:, 0]) < NUDGE / 2
        fit = Fit(estimate, np.zeros(count, np.int32), rank, forms[0], forms[1] if variance else None)
        return fit._replace(on_lattice=np.ones(count, bool)), served


@jax.jit
def _read(surface: BinnedSurface, x: Array) -> tuple[Array, Array, Array]:
    lattice = surface.lattice
    error = at_stencils(lattice, surface.error, x)
    rough = (
        error < 0 if surface.rough is None else ~(error**2 + at_stencils(lattice, surface.rough, x) ** 2 <= 1)
    )
    return interpolate(lattice, surface.fields, x), (error <= 1) & within(x, lattice.low, lattice.high), rough


@jax.jit
def _radius(surface: BinnedSurface, x: Array) -> Array:
    return interpolate(surface.lattice, surface.radius, x)


def on_bins(dataset: Dataset, origin: np.ndarray, query: Query) -> tuple[Fit, np.ndarray] | None:
    """The back end. `origin` leads from working units to the user's."""
    if query.points.slopes is not None or query.extra == "coefficients":
        return None
    surface = dataset.kept(
        partial(_surface, dataset, query.window, origin, query.extra), query.window, query.extra
    )
    return surface and surface(query)


def _surface(dataset: Dataset, window: Window, origin: np.ndarray, extra: str | None) -> BinnedSurface | None:
    """None if a lattice does not apply or would not pay."""
    if (lattice := _lattice(dataset, window)) is None:
        return None
    grids, responses = [np.asarray(dataset.spread(lattice, extra).grid)], len(dataset.scale)
    if window.span is None:
        pyramid = [Resolution(lattice, grids[0][..., 0] != 0)]
    else:
        pyramid = _span_levels(dataset, window.span, lattice, origin)
    # With a span, a row that is fitted exactly also costs a search for its neighbours.
    most = (0.75 if window.span is None else 3) * len(dataset.x) + 1024
    if not dataset.forced and sum(np.count_nonzero(level.wanted) for level in pyramid) > most:
        return None
    for _ in pyramid:
        grids.append(coarsen(grids[-1]))
    stray = dataset.subset(np.flatnonzero(~within(dataset.x, lattice.low, lattice.high))).design.sources
    nodes = Bins(dataset, window, extra, stray)
    whole = None
    for level, grid, coarser in reversed(list(zip(pyramid, grids, grids[1:], strict=False))):
        own = nodes.checked(level, grid, coarser)
        whole = (
            own if whole is None else np.where(level.wide[..., None], refine(whole, level.lattice.shape), own)
        )
    assert whole is not None
    count = responses + 1 + (extra == "variance")
    fields, errors, radius = np.split(whole, [count, count + 2], axis=-1)
    error, rough = (worst_nearby(abs(errors[..., i])) for i in (0, 1))
    surface = BinnedSurface(
        lattice,
        np.int16(term_count(dataset.design)),
        np.nan_to_num(fields),
        error,
        *(() if window.span is None else (radius, rough)),
    )
    return jax.device_put(surface)


def _lattice(dataset: Dataset, window: Window) -> Lattice | None:
    """The finest one, unless a window would hold too few more rows than nodes."""
    design, (rows, columns) = dataset.design, dataset.x.shape
    if design.kernel.shape not in _NODES or not (design.polynomial and design.kernel.on_lattice(columns)):
        return None
    nodes = _NODES[str(design.kernel.shape)] * planning.degree_factor(design.degree)
    nodes *= planning.tolerance_factor(dataset.tolerance) * (2.5 if columns == 1 else 1)
    box, density = planning.bulk_of(dataset.x, dataset.extent), window.typical.sharpness * nodes
    if (span := window.span) is not None:
        in_window = (2, np.pi, 4.2)[columns - 1] * (nodes * window.precision[0] * span.scale[0]) ** columns
        if (not dataset.forced and span.count < 3 * in_window) or (columns > 1 and _in_steps(span)):
            return None
        # A wide window has a large bias, which coarse nodes would misjudge, and it can afford finer ones.
        affordable = min(math.sqrt(_CHEAP_PAIRS * span.share), span.count / 3)
        density = density * np.clip((affordable / in_window) ** (1 / columns), 1, 4)
    lattice = planning.cover(box[0], box[1], density)
    return lattice if math.prod(lattice.shape) <= min(24 * rows + 1024, _MOST_NODES) else None


def _in_steps(span: Span) -> bool:
    """Whether a window holds few levels of some column. The radius then has kinks that the nodes do not show."""
    gaps = [np.diff(np.unique(column)) for column in (planning.sample(span.x, 2048) / span.scale).T]
    return any(len(gap) and np.median(gap) > span.least / 6 for gap in gaps)


def _span_levels(dataset: Dataset, span: Span, lattice: Lattice, origin: np.ndarray) -> list[Resolution]:
    """They are kept with the span, since a robust fit asks again with other weights."""
    key = lattice.shape, lattice.origin.tobytes(), lattice.spacing.tobytes(), origin.tobytes()
    if (found := span.levels.get(key)) is None:
        x = (span.x - origin if origin.any() else span.x).astype(dataset.x.dtype, copy=False)
        ones, size = np.ones(len(x), x.dtype), dataset.design.limits.shape[1]
        rows = replace(dataset.design, sources=Sources(x, x[:, :size], ones[:, None], ones, None))
        counts = np.asarray(spread_rows(rows, lattice, dataset.extent, ones[:1], None).grid)[..., 0]
        stray = span.x[~within(x, lattice.low, lattice.high)]
        moved = levels(span, lattice.moved(origin[0]), counts, stray)
        found = [level._replace(lattice=level.lattice.moved(-origin[0])) for level in moved]
        span.levels = {key: found}
    return found
