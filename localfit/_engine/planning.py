"""Where to lay a lattice, how fine, and whether it is cheaper than the exact engine. All on the host."""

import math

import numpy as np

from .._kernels import Weighting
from .._window import Window
from .lattice import Lattice

MOST_COLUMNS = 3

# Rough costs in nanoseconds on two CPU cores. Only their ratios matter.
_PAIR, _SORTED_ROW, _SPREAD_VALUE, _NODE_SUM, _THIN_TARGET = 0.9, 250.0, 1.0, 12.0, 5000.0

_MOST_SUMS = 2**25
"""Nodes times the sums at each: this bounds the lattice's memory."""


def sample(rows: np.ndarray, count: int) -> np.ndarray:
    """About `count` of the rows, spread so that neither their order nor a period in it biases the choice."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.arange(count) * 0.6180339887498949 % 1 * len(rows)).astype(np.intp)]


def nodes_per_bandwidth(
    kernel: Weighting, degree: int, tolerance: float, spans: np.ndarray, rows: int
) -> float:
    """A resolution that usually meets the tolerance, where the columns span this many bandwidths.

    A Gaussian's error falls as the spacing to the fourth power, and as the root of the rows in a window.
    """
    in_window = rows / np.maximum(spans / 2.5, 1).prod(dtype=float)
    base = (10.0 if len(spans) == 1 else 3.0) * np.clip(200 / in_window, 1, 20) ** 0.125
    return base * roughness(kernel) * (1 + 0.2 * max(degree - 1, 0)) * max(1e-3 / tolerance, 0.1) ** 0.25


def roughness(kernel: Weighting) -> float:
    """How many times the Gaussian's nodes per bandwidth this kernel needs."""
    return 1.0 if kernel.gaussian else 6 / min(kernel.radius, 3)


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
        return np.clip([points.min(0) - reach, points.max(0) + reach], *extent).astype(extent.dtype)

    def nodes(box: np.ndarray) -> float:
        return float(np.maximum((box[1] - box[0]) * density + 3, 16).prod(dtype=float))

    box, worth = extent, _THIN_TARGET * count / len(focus) / (_NODE_SUM * sums)
    if nodes(box) > min(_MOST_SUMS / sums, 4 * count):
        box = around(focus)
        while len(focus) > 1:
            # Give up the sparsest points, at one end of one column, for the most nodes each.
            trials = [focus[keep] for keep in _trimmings(focus)]
            gains = [(nodes(box) - nodes(around(kept))) / (len(focus) - len(kept)) for kept in trials]
            if not trials or (max(gains) < worth and nodes(box) * sums <= _MOST_SUMS):
                break
            focus = trials[int(np.argmax(gains))]
            box = around(focus)
    return cover(box[0], box[1], density)


def _trimmings(points: np.ndarray) -> list[np.ndarray]:
    cuts = [(c, c.min() + share * np.ptp(c)) for c in points.T for share in (0.3, 0.7)]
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
    nodes = math.prod(lattice.shape)
    if nodes * sums > 2 * _MOST_SUMS:
        return math.inf
    return (
        _SPREAD_VALUE * 4 ** len(lattice.shape) * channels * (rows + targets / 3) + _NODE_SUM * nodes * sums
    )
