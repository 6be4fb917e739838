"""Spans and local likelihood on large data, whose sums are no convolutions.

The rows are spread onto a lattice, and its nodes then stand in for them in the exact engine. The fit at the
nodes is checked against that on a lattice half as fine, and interpolated.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import scipy

from .._engine import planning
from .._engine.exact import Sources
from .._engine.lattice import Lattice, at_stencils, coarsen, interpolate, refine, within, worst_nearby
from .._engine.tiles import tile_sizes
from .._span import Span
from .._staging import Array, map_chunks
from .._window import Window
from .hybrid import Bulk
from .nodes import term_count
from .target import Fit, Points, Status
from .tiled import arranged, fit_tiled, spatial_order

_NODES = {"gaussian": 3.0, "tricube": 7.5, "triweight": 7.5, "biweight": 9.0}
"""To a bandwidth, at the default tolerance. Other kernels are too rough to gain anything."""

_SHARE_LEFT = 0.3
"""A safe guess at a fit's error, as a share of its change from the coarser lattice."""

_NUDGE = 0.05
"""The step in a radius's logarithm that shows the fit's derivative in it."""


class Sampled(NamedTuple):
    """The fit at the nodes: estimates, then the logs of the leverage and of any variance.

    A span's radius is rough at every scale, and the nodes use a smooth version of it. Where the difference could
    matter, a target's own radius is found, and its estimate is moved by the derivative in that.
    """

    lattice: Lattice
    fields: Array
    error: Array  # over each stencil, in units of the tolerance
    radius: Array = None  # for a span: the smooth radius's log, then each estimate's derivative in it
    rough: Array = None  # what the radius's roughness may add to the error

    def read(
        self, x: np.ndarray, radius_at: Callable[[np.ndarray], np.ndarray], terms: int, variance: bool
    ) -> Fit:
        """`radius_at` takes the indices of some of the targets."""
        fields, served, rough = map_chunks(partial(_read, self), x, tile_sizes().rows)
        estimate, logs = np.split(fields, [-1 - variance], axis=1)
        if len(index := np.flatnonzero(served & rough)):
            smooth, slopes = np.split(
                map_chunks(partial(_read_radius, self), x[index], tile_sizes().rows), [1], 1
            )
            change = np.log(radius_at(index))[:, None] - smooth
            estimate[index] += slopes * change
            served[index] = abs(change[:, 0]) < _NUDGE / 2
        forms, status = np.exp(logs.T), np.zeros(len(x), np.int32)
        rank = np.full(len(x), terms, np.int16)
        return Fit(estimate.copy(), status, rank, forms[0], forms[1] if variance else None, on_lattice=served)


@jax.jit
def _read(surface: Sampled, x: Array) -> tuple[Array, Array, Array]:
    lattice = surface.lattice
    error = at_stencils(lattice, surface.error, x)
    rough = (
        error < 0 if surface.rough is None else ~(error**2 + at_stencils(lattice, surface.rough, x) ** 2 <= 1)
    )
    return interpolate(lattice, surface.fields, x), (error <= 1) & within(x, lattice.low, lattice.high), rough


@jax.jit
def _read_radius(surface: Sampled, x: Array) -> Array:
    return interpolate(surface.lattice, surface.radius, x)


def sampled(bulk: Bulk, window: Window, origin: np.ndarray, extra: str | None) -> Sampled | None:
    """None if a lattice does not apply or would not pay. `origin` leads from working units to the user's."""
    design, (rows, columns) = bulk.design, bulk.x.shape
    if design.kernel.shape not in _NODES or not (design.polynomial and design.kernel.on_lattice(columns)):
        return None
    nodes = _NODES[str(design.kernel.shape)] * (1 + 0.2 * max(design.degree - 1, 0))
    box, finer = planning.bulk_of(bulk.x, bulk.extent), max(1e-3 / bulk.tolerance, 0.1) ** 0.25
    density = window.typical.sharpness * nodes * finer * (2.5 if columns == 1 else 1)
    if window.span is not None:
        # The radius is rough at every scale, so wide windows get as many nodes as cost little.
        cheap = min((1000, 90, 20)[columns - 1], (rows / 4) ** (1 / columns))
        density = np.maximum(density, cheap / np.where(box[1] > box[0], box[1] - box[0], np.inf))
    lattice = planning.cover(box[0], box[1], density)
    if math.prod(lattice.shape) > min((4 if bulk.forced else 0.75) * rows + 1024, 2**23):
        return None

    grid = np.asarray(bulk.spread(lattice, extra).grid)
    stray = bulk.subset(np.flatnonzero(~within(bulk.x, lattice.low, lattice.high))).design.sources
    coarser, responses = (lattice.coarser, np.asarray(_coarsen(lattice, grid))), len(bulk.scale)

    def at_nodes(lattice: Lattice, grid: np.ndarray, logs: Array) -> np.ndarray:
        return _at_nodes(
            bulk, lattice, grid, None if logs is None else np.exp(logs[..., 0]), stray, window, extra
        )

    logs, roughness = (
        (None, None) if window.span is None else _smooth_radius(lattice.coarser, window.span, origin)
    )
    fine_logs = jax.tree.map(_refined, logs)
    fine, coarse = at_nodes(lattice, grid, fine_logs), at_nodes(*coarser, logs)
    unit = np.append(
        1 / (bulk.scale + np.finfo(grid.dtype).tiny ** 0.5), [0.01] * (fine.shape[-1] - responses)
    )
    unit = np.broadcast_to(unit / bulk.tolerance, fine.shape).astype(grid.dtype)
    if design.family is not None:  # The tolerance is on the scale of y.
        unit[..., 0] *= design.family.moments(np.nan_to_num(fine[..., 0]))[1]
    change = _SHARE_LEFT * abs(fine - _refined(coarse))
    if logs is None:
        return Sampled(lattice, np.nan_to_num(fine), _worst(change * unit))
    slopes = _refined((at_nodes(*coarser, logs + _NUDGE) - coarse) / _NUDGE)
    rough, radius = (
        3 * _refined(roughness) * abs(slopes),
        np.concatenate([fine_logs, slopes[..., :responses]], -1),
    )
    # The derivative is itself known only roughly.
    return Sampled(
        lattice, np.nan_to_num(fine), _worst((change + 0.1 * rough) * unit), radius, _worst(rough * unit)
    )


def _smooth_radius(lattice: Lattice, span: Span, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At the nodes, the radius's logarithm without its finest wiggles, and how far the true one strays from that."""
    nodes = lattice.origin + np.indices(lattice.shape).reshape(len(lattice.shape), -1).T * lattice.spacing
    logs = smooth = np.log(span.radius(nodes + origin)).reshape(lattice.shape)
    wiggles = np.zeros_like(logs)
    for axis in range(logs.ndim):
        ends = [(2, 2) if each == axis else (0, 0) for each in range(logs.ndim)]
        smooth = smooth - np.diff(np.pad(smooth, ends, "reflect", reflect_type="odd"), 4, axis) / 16
        wiggles += (np.diff(np.pad(logs, ends, "reflect", reflect_type="odd"), 4, axis) / 6) ** 2 / logs.ndim
    return smooth[..., None], 0.8 * np.sqrt(abs(scipy.ndimage.uniform_filter(wiggles, 7)))[..., None]


def _refined(grid: Array) -> np.ndarray:
    return np.asarray(_refine(grid))


_refine = jax.jit(refine)
_coarsen = jax.jit(coarsen)


@jax.jit
def _worst(errors: Array) -> Array:
    """NaN wherever a node of either lattice failed."""
    return worst_nearby(errors.max(-1))


def _at_nodes(
    bulk: Bulk,
    lattice: Lattice,
    grid: np.ndarray,
    radii: Array,
    stray: Sources,
    window: Window,
    extra: str | None,
) -> np.ndarray:
    """The fields at each node that has rows near it, and else NaN. Stray rows stand for themselves."""
    used, responses = np.nonzero(grid[..., 0]), len(bulk.scale)
    x, size = lattice.origin + np.stack(used, axis=1) * lattice.spacing, bulk.design.sources.basis.shape[1]
    weight, means = grid[used][:, 0], grid[used][:, 1:] / grid[used][:, :1]
    rows, noise = np.concatenate([x, stray.x]), None
    if extra == "variance":
        noise = np.append(means[:, -1], np.ones_like(stray.weight) if stray.noise is None else stray.noise)
    y, weight = np.concatenate([means[:, :responses], stray.y]), np.append(weight, stray.weight)
    # On its own scale a lattice needs few digits, and float32 is several times faster.
    short = bulk.tolerance >= 5e-4 and bulk.design.degree <= 1
    dtype, centre, unit = np.float32 if short else grid.dtype, x.mean(0), 1 / lattice.spacing
    rows, window = (rows - centre) * unit, _in_units(window, radii if radii is None else radii[used], unit)
    design = replace(bulk.design, sources=Sources(rows, rows[:, :size], y, weight, None, noise))
    design = replace(design, limits=((bulk.extent - centre) * unit)[:, :size])
    design, window = jax.tree.map(lambda array: array.astype(dtype), (design, window))
    design, at = arranged(design, spatial_order(design.sources.x, None)), design.sources.x[: len(x)]
    fit = fit_tiled(design, Points(at, at[:, :size]), np.ones(len(x), bool), window, extra)
    forms = np.column_stack(jax.tree.leaves((fit.leverage, fit.variance)))
    sound = (fit.status == Status.OK) & (fit.rank == term_count(design)) & (forms > 0).all(1)
    fields = np.full((*lattice.shape, responses + forms.shape[1]), np.nan, grid.dtype)
    fields[tuple(axis[sound] for axis in used)] = np.column_stack([fit.estimate[sound], np.log(forms[sound])])
    return fields


def _in_units(window: Window, radii: Array, unit: np.ndarray) -> Window:
    """For coordinates that have been multiplied by `unit`, with a bandwidth per node if there are radii."""
    if window.whitening is not None:
        return Window(window.precision, window.whitening / unit[None])
    return Window(window.precision / unit / (1 if radii is None else radii[:, None]))
