"""Exact fits at targets in any order: sorted into tiles, and fitted a chunk at a time."""

from dataclasses import replace

import jax
import numpy as np

from .. import _monomials as monomials
from .._engine.devices import place
from .._engine.exact import Design, Sources, Targets
from .._engine.planning import pairs_per_target, sample
from .._engine.tiles import Layout, bucket, layout, tile_sizes
from .._kernels import MOST_COLUMNS
from .._progress import progress
from .._staging import Array, namespace, padded, staged, take, traced
from .._window import Window
from .local import Care, fit_gradient, fit_targets, splits_sources
from .target import Fit, Points


def spatial_order(x: Array, window: Window | None) -> Layout:
    """The layout of these sources. `window`, if known, guides it."""
    return layout(x, bucket(len(x)), _guide(window, x))


def arranged(design: Design, rows: Layout) -> Design:
    """The design as the exact engine takes it, with each row a group of its own."""
    x, basis, y, weight, _, noise = design.sources
    sorted_x = rows.arrange(x)
    sources = Sources(
        sorted_x,
        sorted_x if basis is x else rows.arrange(basis),
        rows.arrange(y),
        rows.pad_zero(weight),
        np.arange(len(rows.index), dtype=np.int32),
        None if noise is None else rows.pad_zero(noise),
    )
    # The exact engine treats every basis alike, and so compiles once for all of them.
    return replace(design, sources=sources, polynomial=False)


def _guide(window: Window | None, x: Array) -> Array | None:
    """1/h for the spatial order, unless that would turn a sort of concrete rows into a traced one."""
    if window is None or window.whitening is not None or window.precision.ndim > 1:
        return None
    return None if traced(window) and not traced(x) else window.precision.astype(x.dtype)


def fit_tiled(design: Design, points: Points, live: Array, window: Window, extra: str | None) -> Fit:
    """Fit an arranged design at the points that are `live`."""
    count = len(live)
    design = facing(design, count)
    size, step = (bucket(count),) * 2 if staged(design, points, window) else _chunking(design, points, window)
    rows, parts = layout(points.x, count + size, _guide(window, points.x), design.scattered), []
    if count > step or design.mesh is not None:
        design = placed(design, size)
    with progress("fitting", "targets", count) as advance:
        for start in range(0, count, step):
            chunk = Layout(rows.index[start : start + size], min(step, count - start))
            parts.append(_fit_chunk(design, points, live, window, extra, chunk))
            advance(chunk.rows)
    xp, inverse = namespace(parts), rows.inverse()
    return jax.tree.map(
        lambda *pieces: take(xp.concatenate(pieces) if count > step else pieces[0], inverse), *parts
    )


def facing(design: Design, targets: int) -> Design:
    """The design, told whether this many targets are so few that a whole tile of them would reach every row."""
    rows, columns = design.sources.x.shape
    return replace(design, scattered=rows > 6144 and 24 * targets < rows and columns <= MOST_COLUMNS)


def few_bucket(rows: int) -> int:
    """`bucket`, with a smaller one still."""
    return bucket(rows) if rows > 128 else 128


def placed(design: Design, targets: int) -> Design:
    """The design with its sources on the devices, for many calls with this many targets."""
    split = splits_sources(design, targets)
    sources = design.sources
    if split and design.mesh is not None:
        sources = padded(sources, design.mesh.size * tile_sizes().sources)
    return replace(design, sources=place(design.mesh, sources, split))


def _chunking(design: Design, points: Points, window: Window) -> tuple[int, int]:
    """The padded size of a call, and how many targets it takes.

    They are few enough to bound memory and the wait for an interrupt. With small data the size is that of
    the sources where possible, because a bandwidth search has compiled that already.
    """
    sources, sizes, count = design.sources, tile_sizes(), len(points.x)
    terms = monomials.count(sources.basis.shape[1], design.degree)
    size = min(sizes.chunk, bucket(2**24 // (terms * terms + sources.y.shape[1])))
    if len(sources.x) <= 6144:
        size = size if count > 4 * size else min(size, len(sources.x))
        return size, size
    size, step = min(size, few_bucket(count)), count
    if count * len(sources.x) > sizes.pairs:
        middling = window._replace(precision=np.median(sample(np.atleast_2d(window.precision), 256), axis=0))
        pairs = int(pairs_per_target(sources.x[sources.weight > 0], points.x, design.kernel, middling))
        step = (sizes.pairs // pairs // sizes.targets + 1) * sizes.targets
    return size, min(size, step)


def _fit_chunk(
    design: Design, points: Points, live: Array, window: Window, extra: str | None, rows: Layout
) -> Fit:
    x, basis, slopes = points.take(rows.index)
    targets = Targets(
        x, basis, np.full(len(x), -1, np.int32), rows.arrange(live) & (np.arange(len(x)) < rows.rows)
    )
    if window.precision.ndim > 1:
        window = window._replace(
            precision=rows.arrange(window.precision), stretch=jax.tree.map(rows.arrange, window.stretch)
        )
    if slopes is not None:
        fit = Care()(fit_gradient, design, targets, window, slopes)
    else:
        fit = Care()(fit_targets, design, targets, window, extra=extra)
    return jax.tree.map(lambda array: array[: rows.rows], fit)
