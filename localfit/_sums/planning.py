"""Where to lay a lattice, how fine, and whether it is cheaper than the exact engine. All on the host."""

import math
from typing import Any

import numpy as np

from .._kernels import Weighting
from .._window import Window
from .lattice import Lattice

# Rough costs in nanoseconds on two CPU cores. Only their ratios matter.
_PAIR, _SORTED_ROW, _SPREAD_VALUE, _THIN_TARGET = 0.9, 250.0, 1.5, 3_000.0

GOLDEN = 0.6180339887498949
"""Its multiples fall evenly in (0, 1), in step with no period."""

_MOST_SUMS = 2**25
"""Nodes times the sums at each: this bounds the lattice's memory."""


def sample(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, spread so that neither their order nor a period in it biases the choice."""
    if len(rows) <= count:
        return rows
    # One row from each of `count` equal runs, at a place that moves by the golden ratio.
    ends = np.arange(count + 1) * len(rows) // count
    turns = np.arange(count) * GOLDEN
    return rows[ends[:-1] + ((turns - np.floor(turns)) * np.diff(ends)).astype(np.intp)]


def nodes_per_bandwidth(
    kernel: Weighting, degree: int, tolerance: float, spans: np.ndarray, rows: int
) -> float:
    """A resolution that usually meets the tolerance, where the columns span this many bandwidths.

    A Gaussian's error falls as the spacing to the fourth power, and as the root of the rows in a window.
    """
    in_window = rows / np.maximum(spans / 2.5, 1).prod(dtype=float)
    base = (10.0, 3.7, 3.4)[len(spans) - 1] * np.clip(120 / in_window, 1, 4) ** 0.125
    return base * roughness(kernel) * degree_factor(degree) * tolerance_factor(tolerance)


def degree_factor(degree: int) -> float:
    """How many times a local line's nodes per bandwidth this degree needs."""
    return 1 + 0.2 * max(degree - 1, 0)


def tolerance_factor(tolerance: float) -> float:
    """The same for a tolerance, beside the default."""
    return max(1e-3 / tolerance, 0.1) ** 0.25


def roughness(kernel: Weighting) -> float:
    """How many times the Gaussian's nodes per bandwidth this kernel needs."""
    return 1.0 if kernel.gaussian else 6 / min(kernel.radius, 3)


def bulk_of(x: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """A box, (2, d), over all but stray rows."""
    some = np.sort(sample(x, 2048), axis=0)
    low, high = some[len(some) // 500], some[-1 - len(some) // 500]
    return np.clip([low - (high - low) / 4, high + (high - low) / 4], *extent)


def cover(low: np.ndarray, high: np.ndarray, density: np.ndarray) -> Lattice:
    """A lattice over a box with at least this many nodes per unit, in one of a few shapes."""
    width = np.where(high > low, high - low, 1 / np.where(density > 0, density, 1))
    shape = tuple(map(_size, width * density))
    # The slack keeps rounding from carrying the outermost rows off the lattice.
    slack = 1e-3 + 8 * np.finfo(low.dtype).eps * np.maximum(abs(low), abs(high)) / width * shape
    slack = np.minimum(slack, 1)
    spacing = width / (np.array(shape) - 3 - 2 * slack)
    return Lattice((low - (1 + slack) * spacing).astype(low.dtype), spacing.astype(low.dtype), shape)


def _size(cells: float) -> int:
    """16, 20, 24, 28, 32, 40, …: each new shape is compiled."""
    nodes = max(min(cells, 1e15) + 3, 16)
    step = 2 ** (int(math.log2(nodes)) - 2)
    return math.ceil(nodes / step) * step


def place(
    focus: np.ndarray,
    extent: np.ndarray,
    reach: np.ndarray,
    density: np.ndarray,
    sums: int,
    count: int,
    pairs: float,
) -> Lattice:
    """A lattice over the data's `extent`, (2, d), or over as much of it as is worth the nodes.

    `focus` samples the `count` points to serve, each of which needs the `pairs` rows within `reach`.
    """

    columns, worth = np.sort(focus.T, axis=1), _THIN_TARGET + _PAIR * pairs / 4

    def box_of(kept: np.ndarray) -> np.ndarray:
        """`kept`, (..., 2, d), has the first and the last place in each sorted column."""
        return np.clip(columns[np.arange(len(columns)), kept] + np.stack([-reach, reach]), *extent)

    def shape(box: np.ndarray) -> np.ndarray:
        return np.maximum(np.ptp(box, axis=-2) * density + 3, 16).astype(float)

    box, kept = extent, np.outer([0, len(focus) - 1], np.ones(len(columns), int))
    while _node_cost(shape(box), sums) > 4e7:
        # Give up the sparsest points, at one end of one column, for the most nodes each.
        box, trials = box_of(kept), _trimmings(columns, kept)
        lost = abs(trials - kept).sum((1, 2))
        gains = (_node_cost(shape(box), sums) - _node_cost(shape(box_of(trials)), sums)) / np.maximum(lost, 1)
        if not lost.any() or (
            gains.max() < worth * count / len(focus) and shape(box).prod() * sums <= _MOST_SUMS
        ):
            break
        kept = trials[np.where(lost > 0, gains, -1).argmax()]
    low, high = box.astype(extent.dtype)
    return cover(low, high, density)


def _node_cost(shape: np.ndarray, sums: int) -> Any:
    return shape.prod(-1) * sums * (12 + 0.04 * np.minimum(shape, 1200).sum(-1))


def _trimmings(columns: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """`kept` without a seventh of the range of one column, at either end: (2d, 2, d)."""
    trials = np.tile(kept, (len(columns), 2, 1, 1))
    for j, column in enumerate(columns):
        low, high = column[kept[:, j]]
        trials[j, 0, 0, j] = column.searchsorted(low + (high - low) / 7)
        trials[j, 1, 1, j] = column.searchsorted(high - (high - low) / 7, "right") - 1
    return np.clip(trials.reshape(-1, *kept.shape), *kept)


def pairs_per_target(sources: np.ndarray, targets: np.ndarray, kernel: Weighting, window: Window) -> float:
    """About how many rows the exact engine visits for a target: the tiles of those in reach."""
    columns = np.ascontiguousarray(sample(sources, 512).T)
    near = abs(columns[None] - sample(targets, 32)[:, :, None]) <= kernel.reach(window)[None, :, None]
    return min(float(near.all(1).mean()) * len(sources) + 1024, len(sources))


def exact_cost(rows: int, targets: int, pairs: float, sums: int) -> float:
    """The cost of the exact engine, where `rows` have yet to be sorted."""
    return _SORTED_ROW * (rows + targets) + _PAIR * max(targets, 256) * pairs * (0.7 + sums / 30)


def lattice_cost(lattice: Lattice, rows: int, targets: int, sums: int, channels: int) -> float:
    """The cost of the lattice, on the same scale; infinite if it would not fit in memory."""
    if math.prod(lattice.shape) * sums > 2 * _MOST_SUMS:
        return math.inf
    values = 4 ** len(lattice.shape) * channels * (rows + targets / 3)
    return _SPREAD_VALUE * values + _node_cost(np.array(lattice.shape, float), sums)
