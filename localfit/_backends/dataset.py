"""A design's rows, with what is worked out about them once: their order, their reach, and lattices over them."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import scipy

from .._arrays import Array, column_range, take
from .._kernels import LATTICE_COLUMNS
from .._sums import planning
from .._sums.chunks import chunks_of
from .._sums.devices import place
from .._sums.exact import Design, Sources
from .._sums.lattice import Lattice, within
from .._sums.reach import CellIndex
from .._sums.ties import Ties, repeats
from .._sums.tiles import COMMON_SIZE, bucket, tile_sizes
from .._window import Window
from .interface import Query
from .nodes import SLACK, Spread, rows_to_spread, sizes, spread_rows
from .plan import deviation
from .tiles import Tiles, arranged, spatial_order

RESPONSES_AT_ONCE = 16

_WORTH_FILTERING = 30_000
"""Fewer rows than this are sorted faster than those in reach are picked out."""


class Dataset:
    """Rows in any order, and what has been worked out about them so far."""

    def __init__(self, design: Design, tolerance: float, forced: bool = False, scale: Array = None) -> None:
        """`forced` lays the first lattice whatever it costs. Errors are relative to `scale`, by default sd(y)."""
        self.design, self.tolerance, self.forced, self._scale = design, tolerance, forced, scale
        self.x, self._kept = design.sources.x, dict[Hashable, Any]()
        self.guide: Window | None = None  # for the spatial order, if it is set before that is needed
        self._chunks = dict[int, list[Sources]]()
        self.padding = 0  # the least size of the arranged rows

    @cached_property
    def extent(self) -> np.ndarray:
        return self.design.limits[:2] if self.design.sources.basis is self.x else column_range(self.x)

    @cached_property
    def scale(self) -> np.ndarray:
        return deviation(self.design) if self._scale is None else self._scale

    @cached_property
    def order(self) -> Any:
        return spatial_order(self.x, self.guide, self.padding)

    @cached_property
    def tiles(self) -> Design:
        return arranged(self.design, self.order)

    @cached_property
    def exact(self) -> Tiles:
        return Tiles(self.tiles)

    @cached_property
    def ties(self) -> Ties | None:
        return repeats(self.x, self.design.sources.basis)

    @property
    def condensed(self) -> "Dataset":
        """With tied rows merged, which changes no fit. It is of no use for leaving a row out."""
        return self._merged or self  # Keeping itself would make a cycle, and free the data late.

    @cached_property
    def _merged(self) -> "Dataset | None":
        x, basis, y, weight, _, noise, offset = self.design.sources
        if self.ties is None:
            return None
        first, places = self.ties
        total, rows = np.bincount(places, weight), x[first]
        shares = scipy.sparse.csc_array(
            (weight / np.where(total > 0, total, 1)[places], places, np.arange(len(x) + 1))
        )
        y, noise = jax.tree.map(lambda array: (shares @ array).astype(x.dtype), (y, noise))
        basis, offset = rows if basis is x else basis[first], None if offset is None else offset[first]
        sources = Sources(rows, basis, y, total.astype(x.dtype), None, noise, offset)
        merged = Dataset(replace(self.design, sources=sources), self.tolerance, self.forced, self.scale)
        merged.guide, merged.padding = self.guide, COMMON_SIZE
        return merged

    @cached_property
    def _cells(self) -> CellIndex:
        return CellIndex(self.x, self.design.sources.weight)

    def in_reach(self, targets: np.ndarray, window: Window) -> np.ndarray | None:
        """The rows that these targets need; None if that is most of them."""
        rows, columns = self.x.shape
        if rows < _WORTH_FILTERING or len(targets) > rows / 2 or columns > LATTICE_COLUMNS:
            return None
        index = self._cells.in_reach(targets, self.design.kernel, window)
        return index if 0 < len(index) < 0.7 * len(self.x) else None

    def subset(self, index: np.ndarray | None) -> "Dataset":
        """Some of the rows, in the same units."""
        if index is None:
            return self
        sources = jax.tree.map(lambda array: take(array, index), self.design.sources)
        part = Dataset(replace(self.design, sources=sources), self.tolerance, scale=self.scale)
        part.extent, part.guide = column_range(sources.x) if len(index) else self.extent, self.guide
        # The parts of middling data keep the padded size of the whole, and with it the compiled programs.
        whole = max(bucket(len(self.x)), self.padding)
        part.padding = max(COMMON_SIZE, whole * (whole <= tile_sizes().fine_rows))
        return part

    def spread(self, lattice: Lattice, extra: str | None = None) -> Spread:
        """The rows go to the device once, however many lattices they are spread onto."""
        rows, size = rows_to_spread(self.design, extra)
        if size not in self._chunks:
            self._chunks[size] = place(self.design.mesh, chunks_of(rows, size))
        return spread_rows(self.design, lattice, self.extent, self.scale, extra, self._chunks[size])

    def density(self, window: Window) -> np.ndarray:
        """Nodes per unit of each column."""
        design, spans = self.design, np.ptp(self.extent, axis=0) * window.sharpness
        return window.sharpness * planning.nodes_per_bandwidth(
            design.kernel, design.degree, self.tolerance, spans, len(self.x)
        )

    def lattice(
        self, window: Window, density: np.ndarray, extra: str | None = None, targets: np.ndarray | None = None
    ) -> Lattice:
        """A lattice for these targets, by default the rows themselves."""
        reach, box = self.design.kernel.reach(window, SLACK), self.extent
        if targets is not None:
            ends, margin = column_range(targets), np.array([[-1.5], [1.5]]) * window.extent(False)
            box = np.clip(ends + np.array([[-1], [1]]) * reach, *np.sort([*box, *ends], axis=0)[[0, -1]])
            box = np.clip(box, *(self.extent + margin)).astype(self.x.dtype)
        focus = self.x if targets is None else targets
        pairs = planning.pairs_per_target(self.x, focus, self.design.kernel, window)
        return planning.place(
            planning.sample(focus, 2048), box, reach, density, self._sizes(extra)[0], len(focus), pairs
        )

    def saving(self, lattice: Lattice, window: Window, extra: str | None, targets: np.ndarray) -> float:
        """The exact engine's cost for the targets that the lattice spans, less the lattice's own."""
        some = planning.sample(targets, 256)
        inside = some[within(some, lattice.low, lattice.high)]
        if len(inside) == 0:
            return -math.inf
        own = planning.lattice_cost(lattice, len(self.x), len(targets), *self._sizes(extra))
        exact = self.exact_cost(inside, window, extra, len(targets) * len(inside) // len(some))
        return exact - own * max(len(self.scale) / RESPONSES_AT_ONCE, 1)

    def exact_cost(self, targets: np.ndarray, window: Window, extra: str | None, count: int = 0) -> float:
        """For `count` targets like these, by default just these."""
        pairs = planning.pairs_per_target(self.x, targets, self.design.kernel, window)
        sums = sizes(self.design, extra, min(len(self.scale), 4))[0] + len(self.scale)
        return planning.exact_cost(len(self.x), count or len(targets), pairs, sums)

    def cost(self, lattice: Lattice, extra: str | None = None) -> float:
        """The cost of fitting at the nodes alone."""
        return planning.lattice_cost(lattice, 0, 0, *self._sizes(extra))

    def _sizes(self, extra: str | None) -> tuple[int, int]:
        return sizes(self.design, extra, min(len(self.scale), RESPONSES_AT_ONCE))

    def own_lattice(self, window: Window, extra: str | None = None, targets: Array = None) -> Lattice | None:
        """The lattice over the rows, unless the exact engine is cheaper for the targets (by default the rows)."""
        if not self.forced and len(self.x) <= 1024 and targets is None:
            return None
        lattice = self.lattice(window, self.density(window), extra)
        if self.forced and math.isfinite(self.cost(lattice, extra)):
            return lattice
        return (
            lattice
            if self.saving(lattice, window, extra, self.x if targets is None else targets) > 0
            else None
        )

    def near(self, query: Query) -> "Dataset":
        """The rows that these targets need, if that saves sorting most of them."""
        return self.subset(self.in_reach(query.points.x, query.window))

    def kept(self, make: Callable[[], Any], window: Window, *settings: Hashable) -> Any:
        """What `make` gives for this window and these settings. The last few are kept."""
        key = window.span, *settings, *(array.tobytes() for array in jax.tree.leaves(window))
        if key not in (kept := self._kept):
            self._kept = kept = dict([*kept.items(), (key, make())][-3:])
        return kept[key]
