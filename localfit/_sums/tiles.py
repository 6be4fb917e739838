"""How rows are laid out for the engine: sorted in space, padded to a few sizes, and cut into tiles."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import Array, detach, namespace, take
from .devices import platform


class TileSizes(NamedTuple):
    """How many rows are taken at a time."""

    sources: int  # in a tile
    targets: int
    fine: tuple[int, int]  # both, for middling data
    fine_rows: int  # the most that count as that
    scattered: int  # targets in a tile, where they are few and far between
    careful: int  # targets in a step of the careful pass
    chunk: int  # targets in a call of the exact engine
    part: int  # the same, for calls that are shared among cores or have few targets
    pairs: int  # in such a call
    rows: int  # in a call of the lattice


SMALL = 512
"""Up to this many rows, compiling takes far longer than running."""

FEW_ROWS = 6144
"""Up to this many, a window seldom leaves out a whole tile."""

COMMON_SIZE = 24_576
"""Parts of large data are padded to at least this size, so that they share one compilation."""

CPU = TileSizes(
    sources=512,
    targets=256,
    fine=(128, 64),
    fine_rows=98_304,
    scattered=32,
    careful=1,
    chunk=24_576,
    part=1_536,
    pairs=4 * 10**8,
    rows=12_288,
)
"""A tile pair stays in cache, yet is large enough for XLA to share among cores. Fine tiles fit a window closely."""

ACCELERATOR = TileSizes(
    sources=16_384,
    targets=2_048,
    fine=(16_384, 2_048),
    fine_rows=FEW_ROWS,
    scattered=2_048,
    careful=128,
    chunk=786_432,
    part=24_576,
    pairs=4 * 10**11,
    rows=1_572_864,
)
"""Each step of a loop costs a kernel launch and a look at its condition, so steps are long."""


def tile_sizes() -> TileSizes:
    """The sizes for this platform."""
    return CPU if platform() == "cpu" else ACCELERATOR


def tile_shape(sources: int, targets: int, scattered: bool = False) -> tuple[int, int]:
    """The sources and the targets in a tile, for counts that are bucket sizes, or few enough for one tile."""
    sizes = tile_sizes()
    shape = sizes.fine if FEW_ROWS < sources <= sizes.fine_rows else (sizes.sources, sizes.targets)
    if sources == bucket(0) and sizes is CPU:
        shape = sizes.targets, sizes.targets  # Most small data sets then skip half of their padding.
    return _dividing(sources, shape[0]), _dividing(targets, sizes.scattered if scattered else shape[1])


def _dividing(rows: int, tile: int) -> int:
    return rows if rows < bucket(0) and rows % tile else math.gcd(rows, tile)


def read_size(targets: int) -> int:
    """How many targets to interpolate in a call."""
    rows = tile_sizes().rows
    return bucket(0) * 2 if targets <= bucket(0) * 2 else rows * (4 if targets > 24 * rows else 1)


def bucket(rows: int) -> int:
    """The padded size for this many rows: 512, 1,536, 3,072, 6,144, …

    Tiles of padding are skipped, so few, wide buckets cost little time and save compilations.
    """
    return SMALL if rows <= SMALL else 1536 << (-(-rows // 1536) - 1).bit_length()


class Layout(NamedTuple):
    """A spatial order of some rows, padded with repeats of the last one."""

    index: Array
    rows: int

    def arrange(self, array: Array) -> Array:
        """The rows of `array` in this order."""
        return take(array, self.index)

    def pad_zero(self, array: Array) -> Array:
        """A vector in this order, with zeros for the padding."""
        xp = namespace(array, self.index)
        return xp.pad(take(array, self.index[: self.rows]), (0, len(self.index) - self.rows))

    def inverse(self) -> Array:
        """The place in this order of each original row."""
        order, places = self.index[: self.rows], np.arange(self.rows, dtype=np.int32)
        if namespace(order) is not np:
            return namespace(order).zeros_like(order).at[order].set(places)
        result = np.empty_like(places)
        result[order] = places
        return result


def layout(x: Array, size: int, tile: int, precision: Array | None = None) -> Layout:
    """Order the rows of `x` so that each tile covers a small box, and pad them to `size`.

    Sort-tile-recursive: cut the rows into slabs along one column, each slab along the next, and so on.
    Only the three columns that span the most bandwidths (`precision` is 1/h) are worth cutting.
    """
    x, precision = detach((x, precision))
    xp, (rows, columns) = namespace(x, precision), x.shape
    levels, order = min(columns, 3), xp.arange(rows, dtype="int32")
    if rows > min(tile, tile_sizes().targets):
        sample = xp.sort(x[:: max(1, rows // 128)], axis=0)
        middle = sample[len(sample) // 2]
        spread = sample[-1 - len(sample) // 20] - sample[len(sample) // 20]
        extent = xp.sign(spread) if precision is None else spread * precision
        widest = xp.argsort(-extent, stable=True)
        slab, tiles = xp.zeros(rows, x.dtype), -(-rows // tile)
        for level in range(levels):
            j = widest[level]
            value = (take(x[:, j], order) - middle[j]) / xp.where(spread[j] > 0, spread[j], 1)
            # Squashing the column into (−1, 1) lets one sort order it within each slab.
            order = take(order, xp.argsort(slab + value / (1 + abs(value))))
            tiles = -(-tiles // max(1, round(tiles ** (1 / (levels - level)))))
            slab = (2 * (xp.arange(rows) // (tiles * tile))).astype(x.dtype)
    return Layout(xp.pad(order, (0, size - rows), mode="edge"), rows)
