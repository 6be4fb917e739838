"""Fits at the nodes of a lattice by the exact engine, with those nodes standing in for the rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import scipy

from .._arrays import Array
from .._estimator.target import Points, Status
from .._sums.exact import Sources, limits_of
from .._sums.lattice import Lattice, coarsen, refine
from .._sums.tiles import COMMON_SIZE
from .._window import Window
from .dataset import Dataset
from .interface import Query
from .nodes import SLACK, term_count
from .radii import Resolution
from .tiles import Tiles, arranged, spatial_order

_SHARE_LEFT = 0.3
"""A safe guess at a fit's error, as a share of its change from the coarser lattice."""

_DEVIATIONS = 3.6
"""How many times its usual size a radius's roughness is allowed for."""

NUDGE = 0.05
"""The step in a radius's logarithm that shows the fit's derivative in it."""


class Bins(NamedTuple):
    """What the fits on every lattice share. Stray rows stand for themselves."""

    dataset: Dataset
    window: Window
    extra: str | None
    stray: Sources

    def checked(self, level: Resolution, grid: np.ndarray, coarser: np.ndarray) -> np.ndarray:
        """At the nodes: the fields, their error, what roughness may add to it, and for a span the `radius`."""
        lattice, wanted, logs, dataset = level.lattice, level.wanted, level.logs, self.dataset
        responses = len(dataset.scale)
        around = coarsen(wanted[..., None] * 1.0)[..., 0] != 0  # The coarser nodes that those are checked by.
        fine_logs = jax.tree.map(partial(refine, shape=lattice.shape), logs)
        fine = self.fields(lattice, grid, wanted, fine_logs)
        coarse = self.fields(lattice.coarser, coarser, around, logs)
        unit = np.append(
            1 / (dataset.scale + np.finfo(grid.dtype).tiny ** 0.5), [0.01] * (fine.shape[-1] - responses)
        )
        unit = unit / dataset.tolerance * np.ones_like(fine[wanted])
        if dataset.design.family is not None:  # The tolerance is on the scale of y.
            unit[:, 0] *= dataset.design.family.moments(np.nan_to_num(fine[wanted][:, 0]))[1]
        change, radius = _SHARE_LEFT * abs(fine[wanted] - refine(coarse, lattice.shape)[wanted]), []
        rough = 0 * change
        if logs is not None:
            nudged = self.fields(lattice.coarser, coarser, around, logs + NUDGE)
            slopes = refine((nudged - coarse) / NUDGE, lattice.shape)[wanted]
            rough = _DEVIATIONS * refine(level.roughness, lattice.shape)[wanted] * slopes
            radius = [fine_logs[wanted], slopes[:, :responses]]
        # The derivative is itself known only roughly.
        errors = [(each * unit).max(1, initial=0) for each in (change + 0.1 * abs(rough), abs(rough))]
        values = np.column_stack([fine[wanted], *errors, *radius])
        result = np.full((*lattice.shape, values.shape[1]), np.nan, grid.dtype)
        result[wanted] = values
        return result

    def fields(self, lattice: Lattice, grid: np.ndarray, wanted: np.ndarray, logs: Array) -> np.ndarray:
        """The estimates, and the logs of the leverage and of any variance; NaN where a node fails or is not wanted."""
        dataset, responses, unit = self.dataset, len(self.dataset.scale), 1 / lattice.spacing
        fields = np.full((*lattice.shape, responses + 1 + (self.extra == "variance")), np.nan, grid.dtype)
        if not wanted.any():
            return fields
        window = _in_units(self.window, None if logs is None else np.exp(logs[wanted][:, 0]), unit)
        widest = window._replace(precision=np.atleast_2d(window.precision).min(0))
        reach = np.minimum(dataset.design.kernel.reach(widest, SLACK), lattice.shape).astype(int)
        used = np.nonzero((grid[..., 0] != 0) & scipy.ndimage.maximum_filter(wanted, 2 * reach + 1))
        stray, size, middle = self.stray, dataset.design.limits.shape[1], np.array(lattice.shape) / 2
        rows = np.concatenate([np.stack(used, axis=1), (stray.x - lattice.origin) * unit]) - middle
        weight, means, noise = grid[used][:, 0], grid[used][:, 1:] / grid[used][:, :1], None
        if self.extra == "variance":
            noise = np.append(
                means[:, -1], np.ones_like(stray.weight) if stray.noise is None else stray.noise
            )
        y, weight = np.concatenate([means[:, :responses], stray.y]), np.append(weight, stray.weight)
        ridge, warp, centre = (
            dataset.design.ridge,
            dataset.design.warp,
            lattice.origin + middle * lattice.spacing,
        )
        ridge, warp = ridge and ridge.in_units(centre, unit), warp and warp.in_units(centre, unit)
        at, ends = np.argwhere(wanted) - middle, np.stack([-middle, middle])
        basis, at_basis, limits = (
            (u if warp is None else warp.inverse(u))[:, :size] for u in (rows, at, ends)
        )
        sources = Sources(rows, basis, y, weight, None, noise)
        design = replace(dataset.design, sources=sources, limits=limits_of(limits), ridge=ridge)
        # On its own scale a lattice needs few digits, and float32 is several times faster.
        dtype = np.float32 if dataset.tolerance >= 5e-4 and design.degree <= 1 else grid.dtype
        design, window, points = jax.tree.map(
            lambda a: a.astype(dtype), (design, window, Points(at, at_basis))
        )
        # One padded size serves most levels, and so one compilation.
        design = arranged(
            design,
            spatial_order(design.sources.x, None, COMMON_SIZE * (1 if len(rows) <= COMMON_SIZE else 4)),
        )
        fit, sure = Tiles(design).quick(Query(points, np.ones(len(at), bool), window, self.extra))
        forms = np.column_stack(jax.tree.leaves((fit.leverage, fit.variance)))
        sound = sure & (fit.status == Status.OK) & (fit.rank == term_count(design)) & (forms > 0).all(1)
        fields[wanted] = np.where(
            sound[:, None], np.column_stack([fit.estimate, np.log(abs(forms) + ~sound[:, None])]), np.nan
        )
        return fields


def _in_units(window: Window, radii: Array, unit: np.ndarray) -> Window:
    """For coordinates that have been multiplied by `unit`, with a bandwidth per node if there are radii."""
    if window.whitening is not None:
        return Window(window.precision, window.whitening / unit[None])
    return Window(window.precision / unit / (1 if radii is None else radii[:, None]))
