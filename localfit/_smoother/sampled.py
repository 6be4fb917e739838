"""Spans and local likelihood on large data, whose sums are no convolutions.

The rows are spread onto a lattice, and its nodes then stand in for them in the exact engine. The fit at the
nodes is checked against that on a lattice half as fine, and interpolated.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from .._engine import planning
from .._engine.exact import Sources
from .._engine.lattice import Lattice, at_stencils, coarsen, interpolate, refine, within, worst_nearby
from .._engine.tiles import tile_sizes
from .._staging import Array, map_chunks
from .._window import Window
from .hybrid import Bulk
from .nodes import term_count
from .target import Fit, Points, Status
from .tiled import arranged, fit_tiled, spatial_order

_NODES = {"gaussian": 2.6, "tricube": 7.5, "triweight": 7.5, "biweight": 9.0}
"""To a bandwidth, at the default tolerance. Other kernels are too rough to gain anything."""

_SHARE_LEFT = 0.4
"""A safe guess at a fit's error, as a share of its change from the coarser lattice."""


class Sampled(NamedTuple):
    """The fit at the nodes: estimates, then the logs of the leverage and of any variance."""

    lattice: Lattice
    fields: Array
    error: Array  # over each stencil, in units of the tolerance

    def read(self, x: np.ndarray, terms: int, variance: bool) -> Fit:
        fields, served = map_chunks(lambda chunk: _read(self, chunk), x, tile_sizes().rows)
        estimate, logs = np.split(fields, [-1 - variance], axis=1)
        forms, status = np.exp(logs.T), np.zeros(len(x), np.int32)
        rank = np.full(len(x), terms, np.int16)
        return Fit(estimate.copy(), status, rank, forms[0], forms[1] if variance else None, on_lattice=served)


@jax.jit
def _read(surface: Sampled, x: Array) -> tuple[Array, Array]:
    lattice = surface.lattice
    served = (at_stencils(lattice, surface.error, x) <= 1) & within(x, lattice.low, lattice.high)
    return interpolate(lattice, surface.fields, x), served


def sampled(bulk: Bulk, window: Window, origin: np.ndarray, extra: str | None) -> Sampled | None:
    """None if a lattice does not apply or would not pay. `origin` leads from working units to the user's."""
    design, (rows, columns) = bulk.design, bulk.x.shape
    if design.kernel.shape not in _NODES or not (design.polynomial and design.kernel.on_lattice(columns)):
        return None
    nodes = (
        _NODES[str(design.kernel.shape)]
        * (1 + 0.2 * max(design.degree - 1, 0))
        * (2.5 if columns == 1 else 1)
    )
    density = window.typical.sharpness * nodes * max(1e-3 / bulk.tolerance, 0.1) ** 0.25
    lattice = planning.cover(*planning.bulk_of(bulk.x, bulk.extent), density)
    if math.prod(lattice.shape) > min((4 if bulk.forced else 0.75) * rows + 1024, 2**23):
        return None

    grid = np.asarray(bulk.spread(lattice, extra).grid)
    stray = bulk.subset(np.flatnonzero(~within(bulk.x, lattice.low, lattice.high))).design.sources
    fine = _at_nodes(bulk, lattice, grid, stray, window, origin, extra)
    coarse = _at_nodes(
        bulk, lattice.coarser, np.asarray(_coarsen(lattice, grid)), stray, window, origin, extra
    )
    responses = len(bulk.scale)
    unit = np.append(
        1 / (bulk.scale + np.finfo(grid.dtype).tiny ** 0.5), [0.01] * (fine.shape[-1] - responses)
    )
    unit = np.broadcast_to(unit, fine.shape).astype(grid.dtype)
    if design.family is not None:  # The tolerance is on the scale of y.
        unit[..., 0] *= design.family.moments(np.nan_to_num(fine[..., 0]))[1]
    return Sampled(lattice, np.nan_to_num(fine), _error(fine, coarse, unit * (_SHARE_LEFT / bulk.tolerance)))


_coarsen = jax.jit(coarsen)


@jax.jit
def _error(fine: Array, coarse: Array, unit: Array) -> Array:
    """NaN wherever a node of either lattice failed."""
    return worst_nearby((abs(fine - refine(coarse)) * unit).max(-1))


def _at_nodes(
    bulk: Bulk,
    lattice: Lattice,
    grid: np.ndarray,
    stray: Sources,
    window: Window,
    origin: np.ndarray,
    extra: str | None,
) -> np.ndarray:
    """The fields at each node that has rows near it, and else NaN. Stray rows stand for themselves."""
    used, responses = np.nonzero(grid[..., 0]), len(bulk.scale)
    x = (lattice.origin + np.stack(used, axis=1) * lattice.spacing).astype(grid.dtype)
    weight, means = grid[used][:, 0], grid[used][:, 1:] / grid[used][:, :1]
    rows, noise = np.concatenate([x, stray.x]), None
    if extra == "variance":
        noise = np.append(means[:, -1], np.ones_like(stray.weight) if stray.noise is None else stray.noise)
    size = bulk.design.sources.basis.shape[1]
    y, weight = np.concatenate([means[:, :responses], stray.y]), np.append(weight, stray.weight)
    design = replace(bulk.design, sources=Sources(rows, rows[:, :size], y, weight, None, noise))
    design = arranged(design, spatial_order(rows, window.typical))
    at = window.at(x + origin).astype(grid.dtype)
    fit = fit_tiled(design, Points(x, x[:, :size]), np.ones(len(x), bool), at, extra)
    forms = np.column_stack(jax.tree.leaves((fit.leverage, fit.variance)))
    sound = (fit.status == Status.OK) & (fit.rank == term_count(design)) & (forms > 0).all(1)
    fields = np.full((*lattice.shape, responses + forms.shape[1]), np.nan, grid.dtype)
    fields[tuple(axis[sound] for axis in used)] = np.column_stack([fit.estimate[sound], np.log(forms[sound])])
    return fields
