"""Exact fits at targets in any order: sorted into tiles, and fitted a chunk at a time."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from .. import _monomials as monomials
from .._arrays import Array, fetch, namespace, padded, staged, take, traced
from .._estimator.local import fit_gradient, fit_responses, splits_sources
from .._estimator.target import Fit, Points
from .._kernels import LATTICE_COLUMNS
from .._progress import progress
from .._sums.devices import place, threaded
from .._sums.exact import Design, Sources, Targets
from .._sums.planning import pairs_per_target, sample
from .._sums.threads import in_threads
from .._sums.tiles import FEW_ROWS, Layout, bucket, layout, tile_shape, tile_sizes
from .._window import Window
from .interface import Query
from .padding import can_pad, padded_design, padded_targets, padded_window, term_places, to_length


def spatial_order(x: Array, window: Window | None, least: int = 0) -> Layout:
    """The layout of these sources, padded to at `least` this size. `window`, if known, guides it."""
    size = max(bucket(len(x)), least)
    return layout(x, size, tile_shape(size, size)[0], _guide(window, x))


def arranged(design: Design, rows: Layout) -> Design:
    """The design as the exact engine takes it, with each row a group of its own."""
    x, basis, y, weight, _, noise, offset = design.sources
    sorted_x = rows.arrange(x)
    sources = Sources(
        sorted_x,
        sorted_x if basis is x else rows.arrange(basis),
        rows.arrange(y),
        rows.pad_zero(weight),
        np.arange(len(rows.index), dtype=np.int32),
        None if noise is None else rows.pad_zero(noise),
        None if offset is None else rows.arrange(offset),
    )
    # The exact engine treats every basis alike, and so compiles once for all of them.
    return replace(design, sources=sources, polynomial=False, warp=None)


def _guide(window: Window | None, x: Array) -> Array | None:
    """1/h for the spatial order, unless that would turn a sort of concrete rows into a traced one."""
    if window is None or window.whitening is not None or (traced(window) and not traced(x)):
        return None
    return window.precision.reshape(-1, x.shape[1])[0].astype(x.dtype)


class Tiles:
    """The exact back ends of an arranged design. Its rows go to the device once. Queries come `without_span`."""

    def __init__(self, design: Design) -> None:
        self.design, self._placed = design, dict[tuple[bool, bool], Design]()

    def quick(self, query: Query) -> tuple[Fit, Array]:
        """It vouches for the targets that lose no digits by sharing their tile's centre."""
        fit, unsure = self._fit(query, careful=False)
        return fit, ~unsure

    def careful(self, query: Query) -> tuple[Fit, Array]:
        """It vouches for all, and takes twice as long to compile."""
        return self._fit(query, careful=True)[0], np.ones(len(query.live), bool)

    def _fit(self, query: Query, careful: bool) -> tuple[Fit, Array]:
        count = len(query.live)
        design, under_trace = tiled_for(self.design, count), staged(self.design, query)
        whole = count if count <= 32 else bucket(count)  # Under `vmap`, padding would fill a tile for each.
        size, step = (whole, whole) if under_trace else _chunking(design, query.points, query.window)
        x = query.points.x
        rows = layout(x, count + size, design.tile_shape(size)[1], _guide(query.window, x))
        chunks = [Layout(rows.index[i : i + size], min(step, count - i)) for i in range(0, count, step)]
        pad = not under_trace and query.points.slopes is None and can_pad(design)
        on_device = design if under_trace else replace(self._on_device(size, pad), scattered=design.scattered)
        fit_chunk, parts = partial(self._fit_chunk, on_device, query, careful, pad), []
        with progress("fitting", "targets", count) as advance:
            threads = threaded(design.mesh) and size <= 2**22 // _sums(design)
            for part in in_threads(fit_chunk, chunks, threads):
                parts.append(part)
                advance(len(part[1]))
        xp, inverse = namespace(parts), rows.inverse()
        fit, unsure = jax.tree.map(
            lambda *pieces: take(xp.concatenate(pieces) if count > step else pieces[0], inverse), *parts
        )
        return fit._replace(on_lattice=np.zeros(count, bool)), unsure

    def _on_device(self, targets: int, pad: bool) -> Design:
        if (key := (splits_sources(self.design, targets), pad)) not in self._placed:
            design = self.design
            if pad:
                responses = design.sources.y.shape[1]
                length = 1 if responses == 1 else 16 * 4 ** max(math.ceil(math.log(responses / 16, 4)), 0)
                design = padded_design(design.with_sources(y=to_length(design.sources.y, length)))
            self._placed[key] = placed(design, targets)
        return self._placed[key]

    def _fit_chunk(self, design: Design, query: Query, careful: bool, pad: bool, rows: Layout) -> Any:
        (x, basis, slopes), extra = query.points.take(rows.index), query.extra
        live = rows.arrange(query.live) & (np.arange(len(x)) < rows.rows)
        targets, window = (
            Targets(x, basis, np.full(len(x), -1, np.int32), live),
            query.window.take(rows.index),
        )
        if pad:
            targets, window, extra = (
                padded_targets(targets, self.design),
                padded_window(window),
                extra or "variance",
            )
        window = window if traced(window) else window.for_each(len(x))
        if slopes is not None:
            fit, unsure = fit_gradient(design, targets, window, slopes, careful=careful)
        else:
            fit, unsure = fit_responses(design, targets, window, extra, careful)
        fit = fit._replace(
            global_weights=None, influence=None, variance=fit.variance if query.extra else None
        )
        fit, unsure = jax.tree.map(lambda array: array[: rows.rows], fetch((fit, unsure)))
        if pad:
            own = slice(self.design.sources.y.shape[1])
            coefficients = jax.tree.map(lambda a: a[:, term_places(self.design), own], fit.coefficients)
            fit = fit._replace(estimate=fit.estimate[:, own], coefficients=coefficients)
        return fit, unsure


def tiled_for(design: Design, targets: int) -> Design:
    """The design, told whether this many targets are so few that a whole tile of them would reach every row."""
    rows, columns = design.sources.x.shape
    return replace(
        design, scattered=rows > tile_sizes().fine_rows and 24 * targets < rows and columns <= LATTICE_COLUMNS
    )


def placed(design: Design, targets: int) -> Design:
    """The design with its sources on the devices, for many calls with this many targets."""
    split = splits_sources(design, targets)
    sources = design.sources
    if split and design.mesh is not None:
        sources = padded(sources, design.mesh.size * tile_sizes().sources)
    return replace(design, sources=place(design.mesh, sources, split))


def _chunking(design: Design, points: Points, window: Window) -> tuple[int, int]:
    """The padded size of a call, and how many targets it takes.

    They are few enough to bound memory and the wait for an interrupt. Each size is compiled, so there are few:
    with small data that of the sources, which a bandwidth search has compiled already.
    """
    sources, sizes, count = design.sources, tile_sizes(), len(points.x)
    rows, most = len(sources.x), min(sizes.chunk, bucket(2**24 // _sums(design)))
    if rows <= FEW_ROWS:
        size = min(most, rows if count <= 24 * rows else 4 * sizes.part)
        return size, size
    size = most if rows > sizes.fine_rows and not design.scattered else min(most, sizes.part)
    step = count
    if count * rows > sizes.pairs:
        middling = window._replace(precision=np.median(sample(np.atleast_2d(window.precision), 256), axis=0))
        pairs = int(pairs_per_target(sources.x[sources.weight > 0], points.x, design.kernel, middling))
        step = (sizes.pairs // pairs // sizes.targets + 1) * sizes.targets
    return size, min(size, step)


def _sums(design: Design) -> int:
    """About how many values a target holds in memory. With many, XLA's products keep the cores busy by themselves."""
    return monomials.count(design.sources.basis.shape[1], design.degree) ** 2 + design.sources.y.shape[1]
