"""Where to lay a lattice, how fine, and whether it is cheaper than the exact engine. All on the host."""

import math

import numpy as np

from .._kernels import Weighting
from .._staging import column_range
from .._window import Window
from .lattice import Lattice

# Rough costs in nanoseconds on two CPU cores. Only their ratios matter.
_PAIR, _SORTED_ROW, _SPREAD_VALUE, _THIN_TARGET = 0.9, 250.0, 1.5, 25_000.0

_MOST_SUMS = 2**25
"""Nodes times the sums at each: this bounds the lattice's memory."""


def sample(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, spread so that neither their order nor a period in it biases the choice."""
    if len(rows) <= count:
        return rows
    # One row from each of `count` equal runs, at a place that moves by the golden ratio.
    ends = np.arange(count + 1) * len(rows) // count
    turns = np.arange(count) * 0.6180339887498949
    return rows[ends[:-1] + ((turns - np.floor(turns)) * np.diff(ends)).astype(np.intp)]


def nodes_per_bandwidth(
    kernel: Weighting, degree: int, tolerance: float, spans: np.ndarray, rows: int
) -> float:
    """A resolution that usually meets the tolerance, where the columns span this many bandwidths.

    A Gaussian's error falls as the spacing to the fourth power, and as the root of the rows in a window.
    """
    in_window = rows / np.maximum(spans / 2.5, 1).prod(dtype=float)
    base = (10.0, 3.7, 3.4)[len(spans) - 1] * np.clip(120 / in_window, 1, 4) ** 0.125
    return base * roughness(kernel) * (1 + 0.2 * max(degree - 1, 0)) * max(1e-3 / tolerance, 0.1) ** 0.25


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
    focus: np.ndarray, extent: np.ndarray, reach: np.ndarray, density: np.ndarray, sums: int, count: int
) -> Lattice:
    """A lattice over the data's `extent`, (2, d), or over as much of it as is worth the nodes.

    `focus` samples the `count` points to serve, each of which needs the rows within `reach`.
    """

    def around(points: np.ndarray) -> np.ndarray:
        return np.clip(column_range(points) + np.stack([-reach, reach]), *extent).astype(extent.dtype)

    def shape(box: np.ndarray) -> np.ndarray:
        return np.maximum((box[1] - box[0]) * density + 3, 16).astype(float)

    def cost(box: np.ndarray) -> float:
        return _node_cost(shape(box), sums)

    box, worth = extent, _THIN_TARGET * count / len(focus)
    if cost(box) > 4e7:
        box = around(focus)
        while len(focus) > 1:
            # Give up the sparsest points, at one end of one column, for the most nodes each.
            trials = [focus[keep] for keep in _trimmings(focus)]
            gains = [(cost(box) - cost(around(kept))) / (len(focus) - len(kept)) for kept in trials]
            if not trials or (max(gains) < worth and shape(box).prod() * sums <= _MOST_SUMS):
                break
            focus = trials[int(np.argmax(gains))]
            box = around(focus)
    return cover(box[0], box[1], density)


def _node_cost(shape: np.ndarray, sums: int) -> float:
    return float(shape.prod() * sums * (8 + 0.03 * np.minimum(shape, 1200).sum()))


def _trimmings(points: np.ndarray) -> list[np.ndarray]:
    cuts = [(c, c.min() + share * np.ptp(c)) for c in points.T for share in (0.15, 0.85)]
    masks = [column >= cut if i % 2 == 0 else column <= cut for i, (column, cut) in enumerate(cuts)]
    return [mask for mask in masks if 0 < mask.sum() < len(points)]


def pairs_per_target(sources: np.ndarray, targets: np.ndarray, kernel: Weighting, window: Window) -> float:
    """About how many rows the exact engine visits for a target: the tiles of those in reach."""
    columns = np.ascontiguousarray(sample(sources, 512).T)
    near = abs(columns[None] - sample(targets, 32)[:, :, None]) <= kernel.reach(window)[None, :, None]
    return min(float(near.all(1).mean()) * len(sources) + 2048, len(sources))


def exact_cost(rows: int, targets: int, pairs: float, sums: int) -> float:
    """The cost of the exact engine, where `rows` have yet to be sorted."""
    return _SORTED_ROW * (rows + targets) + _PAIR * max(targets, 256) * pairs * (0.7 + sums / 30)


def lattice_cost(lattice: Lattice, rows: int, targets: int, sums: int, channels: int) -> float:
    """The cost of the lattice, on the same scale; infinite if it would not fit in memory."""
    if math.prod(lattice.shape) * sums > 2 * _MOST_SUMS:
        return math.inf
    values = 4 ** len(lattice.shape) * channels * (rows + targets / 3)
    return _SPREAD_VALUE * values + _node_cost(np.array(lattice.shape, float), sums)
