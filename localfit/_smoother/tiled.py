"""Exact fits at targets in any order: sorted into tiles, and fitted a chunk at a time."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np

from .. import _monomials as monomials
from .._engine.devices import place, workers
from .._engine.exact import Design, Sources, Targets
from .._engine.planning import pairs_per_target, sample
from .._engine.tiles import FEW_ROWS, Layout, bucket, layout, tile_shape, tile_sizes
from .._kernels import LATTICE_COLUMNS
from .._progress import progress
from .._staging import Array, fetch, in_threads, namespace, padded, staged, take, traced
from .._window import Window
from .local import fit_gradient, fit_targets, splits_sources
from .target import Fit, Points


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


def fit_tiled(design: Design, points: Points, live: Array, window: Window, extra: str | None) -> Fit:
    """Fit an arranged design at the points that are `live`.

    Unless this is under a trace, the careful pass is compiled and run only for the targets that need it.
    """
    careful = staged(design, points, window)
    fit, unsure = one_pass(design, points, live, window, extra, careful)
    if not careful and len(index := np.flatnonzero(unsure)):
        fit.put(index, one_pass(design, points.take(index), live[index], window.take(index), extra, True)[0])
    return fit


def one_pass(
    design: Design, points: Points, live: Array, window: Window, extra: str | None, careful: bool
) -> tuple[Fit, Array]:
    """The fits, and which of them still need the careful pass."""
    count, under_trace = len(live), staged(design, points, window)
    design = facing(design, count)
    whole = (
        count if count <= 32 else bucket(count)
    )  # Under `vmap`, each single target would else fill a tile.
    size, step = (whole, whole) if under_trace else _chunking(design, points, window)
    rows = layout(points.x, count + size, design.tile_shape(size)[1], _guide(window, points.x))
    chunks = [
        Layout(rows.index[start : start + size], min(step, count - start)) for start in range(0, count, step)
    ]
    on_devices = placed(design, size) if count > step or design.mesh is not None else design
    parts = []
    with progress("fitting", "targets", count) as advance:
        for part in in_threads(
            partial(_fit_chunk, on_devices, points, live, window, extra, careful),
            chunks,
            workers(design.mesh) if size <= 2**22 // _sums(design) else 1,
        ):
            parts.append(part)
            advance(len(part[1]))
    xp, inverse = namespace(parts), rows.inverse()
    return jax.tree.map(
        lambda *pieces: take(xp.concatenate(pieces) if count > step else pieces[0], inverse), *parts
    )


def facing(design: Design, targets: int) -> Design:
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


def _fit_chunk(
    design: Design,
    points: Points,
    live: Array,
    window: Window,
    extra: str | None,
    careful: bool,
    rows: Layout,
) -> tuple[Fit, Array]:
    x, basis, slopes = points.take(rows.index)
    live = rows.arrange(live) & (np.arange(len(x)) < rows.rows)
    targets, window = Targets(x, basis, np.full(len(x), -1, np.int32), live), window.take(rows.index)
    window = window if traced(window) else window.for_each(len(x))
    if slopes is not None:
        result = fit_gradient(design, targets, window, slopes, careful=careful)
    else:
        result = fit_targets(design, targets, window, extra=extra, careful=careful)
    fit, unsure = result
    return jax.tree.map(lambda array: array[: rows.rows], fetch((fit._replace(reliance=None), unsure)))
