"""Which rows matter to a few targets. With those picked out, the exact engine need not sort the rest."""

from itertools import product

import numpy as np
import scipy

from .._kernels import Weighting
from .._window import Window
from .planning import GOLDEN, sample


class CellIndex:
    """The rows, filed in a coarse grid whose outermost cells are unbounded."""

    def __init__(self, x: np.ndarray, weight: np.ndarray) -> None:
        self.x, self.weight, some = x, weight, sample(x, 2048)
        self.side = round(min(len(x) / 16, 2**16) ** (1 / x.shape[1])) + 2
        low, width = some.min(0), np.ptp(some, axis=0)
        self.low, self.density = low - width / 4, self.side / np.where(width > 0, 1.5 * width, 1)
        self.cell = self._place(x[:, 0], 0)
        for j in range(1, x.shape[1]):
            self.cell *= self.side
            self.cell += self._place(x[:, j], j)
        delegates = np.full(self.side ** x.shape[1], -1)
        delegates[self.cell] = np.arange(len(x))
        self.delegates = delegates[delegates >= 0]

    def _place(self, values: np.ndarray, column: int) -> np.ndarray:
        place = values - self.low[column]
        place *= self.density[column]
        return np.clip(place, 0, self.side - 1, out=place).astype(np.intp)

    def in_reach(self, targets: np.ndarray, kernel: Weighting, window: Window) -> np.ndarray:
        """Indices that include every row that counts for a target, even with its own row left out."""
        reach = np.atleast_2d(kernel.reach(window))
        if kernel.gaussian:
            reach = kernel.reach(window, self._least_decay(targets, window)[:, None])
        ends = [
            [self._place(end[:, j], j) + step for step, end in enumerate((targets - reach, targets + reach))]
            for j in range(targets.shape[1])
        ]
        # Each box adds ±1 at its corners; running sums then count the boxes over each cell.
        boxes = np.zeros((self.side + 1,) * len(ends), np.intp)
        for corner in product((0, 1), repeat=len(ends)):
            np.add.at(boxes, tuple(end[i] for end, i in zip(ends, corner, strict=True)), (-1) ** sum(corner))
        for axis in range(len(ends)):
            boxes = boxes.cumsum(axis)
        return np.flatnonzero((boxes[(slice(-1),) * len(ends)] > 0).ravel()[self.cell])

    def _least_decay(self, targets: np.ndarray, window: Window) -> np.ndarray:
        """At least minus the log of the second greatest weight at each target."""
        rows = self.delegates[self.weight[self.delegates] > 0]
        if len(rows) < 2:
            return np.full(len(targets), np.inf)
        # Any two rows give a bound, so the nearest under one window will do for a window per target.
        typical = window._replace(precision=np.atleast_2d(window.precision).max(0))
        tree = scipy.spatial.KDTree(
            typical.scaled(self.x[rows] - self.low), balanced_tree=False, compact_nodes=False
        )
        nearest = rows[tree.query(_squarable(typical.scaled(targets - self.low)), k=2)[1].T]
        offsets = (_squarable(window.scaled(self.x[each] - targets)) for each in nearest)
        return np.max([(u**2).sum(1) / 2 for u in offsets] - np.log(self.weight[nearest]), axis=0)


def _squarable(offsets: np.ndarray) -> np.ndarray:
    return np.clip(offsets.astype(float), -1e100, 1e100)


class RangeIndex:
    """The rows in the order of a grid whose cells hold about equal numbers, for drawing those in a box."""

    def __init__(self, x: np.ndarray, cells: float) -> None:
        values = [np.unique(column) for column in sample(x, 2048).T]
        self.knots = [each[np.linspace(0, len(each) - 1, min(len(each), 33)).astype(int)] for each in values]
        # A column of few values needs few cells, and leaves more for the others.
        self.shape = np.ones(x.shape[1], int)
        for done, j in enumerate(np.argsort([len(each) for each in values])):
            side = max(round((cells / self.shape.prod()) ** (1 / (len(values) - done))), 1)
            self.shape[j] = min(side, len(values[j])) if len(values[j]) < 1024 else side
        cell = np.zeros(len(x), np.int64)
        for j, side in enumerate(self.shape):
            cell *= side
            cell += self._place(x[:, j], j)
        self.starts = np.append(0, np.bincount(cell, minlength=self.shape.prod()).cumsum())
        # Sorting each row's cell with its index in the low bits is far faster than `argsort`.
        cell <<= 32
        cell |= np.arange(len(x))
        cell.sort()
        self.order = cell.astype(np.uint32)

    def _place(self, values: np.ndarray, column: int) -> np.ndarray:
        knots = self.knots[column]
        return np.interp(values, knots, np.linspace(1e-6, self.shape[column] - 1e-6, len(knots))).astype(int)

    def draw(self, low: np.ndarray, high: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each box, `count` rows from the cells that it meets, and how many rows each stands for.

        Where those cells hold fewer, all are drawn, and the rest of the draw stands for none.
        """
        boxes, ends = len(low), np.stack([low, high])
        *leading, (first, last) = (self._place(ends[..., j], j)[..., None] for j in range(low.shape[1]))
        # A box meets each line of cells along the last column in one run of the order.
        met = np.ones((boxes, 1), bool)
        for (least, most), side in zip(leading, self.shape, strict=False):
            inside = (least <= np.arange(side)) & (np.arange(side) <= most)
            met = (met[:, :, None] & inside[:, None]).reshape(boxes, -1)
        box, line = np.nonzero(met)
        start, stop = (self.starts[line * self.shape[-1] + end[box, 0]] for end in (first, last + 1))
        passed, held = np.cumsum(stop - start), np.bincount(box, stop - start, boxes).astype(int)[:, None]
        # One row from each of `count` equal stretches of a box's runs, at a place that moves by the golden ratio.
        stretch = np.maximum(held / count, 1)
        edges = (np.arange(count + 1) * stretch).astype(int)
        places = edges[:, :-1] + (np.arange(count) * GOLDEN % 1 * np.diff(edges)).astype(int)
        drawn = places < held
        places = np.minimum(places, held - 1) + np.cumsum(held)[:, None] - held
        return self.order[places + (stop - passed)[passed.searchsorted(places, "right")]], drawn * stretch
