"""Fits to large data: the lattice serves the targets that it can vouch for, and the exact engine the rest."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from .._engine import planning
from .._engine.exact import Design, Sources
from .._engine.lattice import Lattice, within
from .._engine.reach import Cells
from .._engine.ties import repeats
from .._engine.tiles import COMMON_SIZE
from .._kernels import LATTICE_COLUMNS
from .._staging import Array, column_range, take
from .._window import Window
from .nodes import SLACK, Spread, Surface, fit_nodes, sizes, spread_rows
from .planned import deviation, read
from .target import Fit, Points
from .tiled import arranged, fit_tiled, spatial_order

_RESPONSES_AT_ONCE, _MOST_LATTICES = 16, 12
_WORTH_FILTERING = 30_000
"""Fewer rows than this are sorted faster than those in reach are picked out."""

_NEW_SHAPE = 1e8
"""What a further lattice must save, on the scale of `planning`, to be worth compiling."""

_HALVED = 3e9
"""The exact cost beyond which targets that one lattice cannot span are split in two."""


class _Attempts(NamedTuple):
    """What has been tried for some targets."""

    box: Array = None  # of the last lattice
    fineness: int = 1
    failures: int = 0
    lattices: int = 0


class Bulk:
    """Rows in any order, and what has been worked out about them so far."""

    def __init__(self, design: Design, tolerance: float, forced: bool = False, scale: Array = None) -> None:
        """`forced` lays the first lattice whatever it costs. Errors are relative to `scale`, by default sd(y)."""
        self.design, self.tolerance, self.forced, self._scale = design, tolerance, forced, scale
        self.x, self._surfaces = design.sources.x, dict[Any, Surface | None]()
        self.guide: Window | None = None  # for the spatial order, if it is set before that is needed
        self.padding = 0  # the least size of the arranged rows

    @cached_property
    def extent(self) -> np.ndarray:
        return self.design.limits if self.design.sources.basis is self.x else column_range(self.x)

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
    def condensed(self) -> "Bulk":
        """With tied rows merged, which changes no fit. It is of no use for leaving a row out."""
        x, basis, y, weight, _, noise = self.design.sources
        if (tied := repeats(x) if basis is x else repeats(x, basis)) is None:
            return self
        first, places = tied
        total, rows = np.bincount(places, weight), x[first]
        shares = scipy.sparse.csc_array(
            (weight / np.where(total > 0, total, 1)[places], places, np.arange(len(x) + 1))
        )
        y, noise = jax.tree.map(lambda array: (shares @ array).astype(x.dtype), (y, noise))
        sources = Sources(rows, rows if basis is x else basis[first], y, total.astype(x.dtype), None, noise)
        merged = Bulk(replace(self.design, sources=sources), self.tolerance, self.forced, self.scale)
        merged.guide, merged.padding = self.guide, COMMON_SIZE
        return merged

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.x, self.design.sources.weight)

    def in_reach(self, targets: np.ndarray, window: Window) -> np.ndarray | None:
        """The rows that these targets need; None if that is most of them."""
        rows, columns = self.x.shape
        if rows < _WORTH_FILTERING or len(targets) > rows / 2 or columns > LATTICE_COLUMNS:
            return None
        index = self._cells.in_reach(targets, self.design.kernel, window)
        return index if 0 < len(index) < 0.7 * len(self.x) else None

    def subset(self, index: np.ndarray | None, padding: int = COMMON_SIZE) -> "Bulk":
        """Some of the rows, in the same units."""
        if index is None:
            return self
        sources = jax.tree.map(lambda array: take(array, index), self.design.sources)
        part = Bulk(replace(self.design, sources=sources), self.tolerance, scale=self.scale)
        part.extent, part.guide = column_range(sources.x) if len(index) else self.extent, self.guide
        part.padding = padding
        return part

    def spread(self, lattice: Lattice, extra: str | None = None) -> Spread:
        return spread_rows(self.design, lattice, self.extent, self.scale, extra)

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
        exact = self._exact_cost(inside, window, extra, len(targets) * len(inside) // len(some))
        return exact - own * max(len(self.scale) / _RESPONSES_AT_ONCE, 1)

    def _exact_cost(self, targets: np.ndarray, window: Window, extra: str | None, count: int = 0) -> float:
        """For `count` targets like these, by default just these."""
        pairs, responses = (
            planning.pairs_per_target(self.x, targets, self.design.kernel, window),
            len(self.scale),
        )
        sums = sizes(self.design, extra, min(responses, 4))[0] + responses
        return planning.exact_cost(len(self.x), count or len(targets), pairs, sums)

    def cost(self, lattice: Lattice, extra: str | None = None) -> float:
        """The cost of fitting at the nodes alone."""
        return planning.lattice_cost(lattice, 0, 0, *self._sizes(extra))

    def _sizes(self, extra: str | None) -> tuple[int, int]:
        return sizes(self.design, extra, min(len(self.scale), _RESPONSES_AT_ONCE))

    def own_lattice(self, window: Window, extra: str | None = None, targets: Array = None) -> Lattice | None:
        """The lattice over the rows, unless the exact engine is cheaper for the targets (by default the rows)."""
        if not self.forced and planning.exact_cost(0, len(self.x), len(self.x), 0) < 1e6 and targets is None:
            return None
        lattice = self.lattice(window, self.density(window), extra)
        if self.forced and math.isfinite(self.cost(lattice, extra)):
            return lattice
        return (
            lattice
            if self.saving(lattice, window, extra, self.x if targets is None else targets) > 0
            else None
        )

    def fit(self, points: Points, live: np.ndarray, window: Window, extra: str | None, passing: bool) -> Fit:
        """Fit at the points. A `passing` window is not one to lay a lattice over all the rows for.

        Otherwise the first lattice does not depend on the targets, so neither do the answers that it gives.
        """
        self.guide = self.guide or window
        if self.design.family or not self.design.kernel.on_lattice(self.x.shape[1]):
            return self.exact(points, live, window, extra)
        if len(self.scale) > _RESPONSES_AT_ONCE:
            if passing or self.own_lattice(window, extra, points.x) is None:
                return self.exact(points, live, window, extra)
            return self._in_blocks(points, live, window, extra)
        surface = None if passing else self._own_surface(window, extra, points.slopes is not None)
        if surface is None:
            return self._further(points, live, window, extra, _Attempts())
        fit = read(surface, points)
        return self._completed(fit, points, live, window, extra, _Attempts(np.asarray(surface.box)))

    def _completed(
        self, fit: Fit, points: Points, live: np.ndarray, window: Window, extra: str | None, past: _Attempts
    ) -> Fit:
        """The lattice's fit, with the targets that it did not serve filled in."""
        if not fit.on_lattice.all() and len(rest := np.flatnonzero(live & ~fit.on_lattice)):
            fit.put(rest, self._further(points.take(rest), live[rest], window, extra, past))
        return fit

    def _further(
        self, points: Points, live: np.ndarray, window: Window, extra: str | None, past: _Attempts
    ) -> Fit:
        """Fit from the rows in reach: by a lattice of these targets' own while that pays, else exactly."""
        rows, some = self.subset(self.in_reach(points.x, window)), planning.sample(points.x, 256)
        forced = self.forced and past.lattices == 0 and len(live) > len(self.x) / 4
        cheap = (
            not forced and planning.exact_cost(0, len(live), len(rows.x), self._sizes(extra)[0]) < _NEW_SHAPE
        )
        if cheap or len(live) <= 256 or past.failures >= 2 or past.lattices >= _MOST_LATTICES:
            return rows._tiled(points, live, window, extra)
        again = past.box is not None and within(some, *past.box).mean() > 0.5
        fineness = past.fineness * (2 if again else 1)
        lattice = rows.lattice(window, fineness * rows.density(window), extra, points.x)
        if (
            within(some, lattice.low, lattice.high).mean() < 0.8
            and rows._exact_cost(points.x, window, extra) > _HALVED
        ):
            return rows._in_halves(points, live, window, extra, past)
        forced = forced and rows.cost(lattice, extra) < 1e9
        if not forced and rows.saving(lattice, window, extra, points.x) <= _NEW_SHAPE:
            return rows._tiled(points, live, window, extra)
        surface = rows._surface(lattice, window, extra, points.slopes is not None)
        fit = read(surface, points)
        failed = fit.on_lattice.mean() <= 0.5 * within(some, lattice.low, lattice.high).mean()
        past = _Attempts(np.asarray(surface.box), fineness, past.failures + failed, past.lattices + 1)
        return rows._completed(fit, points, live, window, extra, past)

    def _in_halves(
        self, points: Points, live: np.ndarray, window: Window, extra: str | None, past: _Attempts
    ) -> Fit:
        """For targets that span too many bandwidths for one lattice."""
        ends = np.quantile(planning.sample(points.x, 2048), [0.02, 0.98], axis=0)
        axis = (np.ptp(ends, axis=0) * window.sharpness).argmax()
        lower, past = points.x[:, axis] < ends[:, axis].mean(), past._replace(lattices=past.lattices + 1)
        halves = np.flatnonzero(lower), np.flatnonzero(~lower)
        fits = [
            self._further(points.take(half), live[half], window, extra, past) for half in halves if len(half)
        ]
        fit = jax.tree.map(lambda array: np.empty((len(live), *array.shape[1:]), array.dtype), fits[0])
        for half, part in zip(filter(len, halves), fits, strict=True):
            fit.put(half, part)
        return fit

    def exact(self, points: Points, live: np.ndarray, window: Window, extra: str | None) -> Fit:
        """By the exact engine, from the rows in reach."""
        return self.subset(self.in_reach(points.x, window))._tiled(points, live, window, extra)

    def _tiled(self, points: Points, live: np.ndarray, window: Window, extra: str | None) -> Fit:
        fit = fit_tiled(self.tiles, points, live, window, extra)
        return fit._replace(on_lattice=np.zeros(len(live), bool))

    def _surface(self, lattice: Lattice, window: Window, extra: str | None, gradient: bool) -> Surface:
        # Differentiating the interpolant costs an order of accuracy.
        tolerance = np.asarray(self.tolerance / (2 if gradient else 1), self.x.dtype)
        return fit_nodes(self.spread(lattice, extra), window, tolerance)

    def _own_surface(self, window: Window, extra: str | None, gradient: bool) -> Surface | None:
        key = extra, gradient, *(array.tobytes() for array in jax.tree.leaves(window))
        surfaces = self._surfaces
        if key not in surfaces:
            lattice = self.own_lattice(window, extra)
            surface = None if lattice is None else self._surface(lattice, window, extra, gradient)
            self._surfaces = surfaces = dict([*surfaces.items(), (key, surface)][-3:])
        return surfaces[key]

    def _in_blocks(self, points: Points, live: np.ndarray, window: Window, extra: str | None) -> Fit:
        """A few responses at a time, to bound the lattice's memory."""
        fits = []
        for start in range(0, len(self.scale), _RESPONSES_AT_ONCE):
            block = slice(start, start + _RESPONSES_AT_ONCE)
            design = self.design.with_sources(y=self.design.sources.y[:, block])
            fits.append(
                Bulk(design, self.tolerance, True, self.scale[block]).fit(points, live, window, extra, False)
            )
        joined = jax.tree.map(
            lambda *parts: np.concatenate(parts, -1) if parts[0].ndim > 1 else parts[0], *fits
        )
        return joined._replace(on_lattice=np.any([fit.on_lattice for fit in fits], axis=0))
