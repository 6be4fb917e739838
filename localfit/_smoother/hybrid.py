"""Fits to large data: the lattice serves the targets that it can vouch for, and the exact engine the rest."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._engine import planning
from .._engine.exact import Design
from .._engine.lattice import Lattice
from .._engine.reach import Cells
from .._engine.tiles import tile_sizes
from .._staging import Array, column_range, detach, map_chunks, namespace, take
from .._window import Window
from .local import Fit, Points
from .nodes import SLACK, Spread, Surface, fit_nodes, fit_points, sizes, spread_rows, term_count
from .tiled import arranged, fit_tiled, spatial_order

_RESPONSES_AT_ONCE = 16
_WORTH_FILTERING = 30_000
"""Fewer rows than this are sorted faster than those in reach are picked out."""

_NEW_SHAPE = 1e8
"""What a further lattice must save, on the scale of `planning`, to be worth compiling."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    """A lattice and a spatial order for one X, made by `plan` so that the pure functions can use them."""

    lattice: Lattice
    order: Array
    tolerance: Array
    rows: int = field(metadata={"static": True})


def deviation(design: Design) -> Array:
    """sd(y) over the rows of positive weight, where the design's y has mean 0."""
    y, present = detach((design.sources.y, design.sources.weight > 0))
    xp = namespace(y, present)
    if xp is not np or not present.all():
        y = xp.where(present[:, None], y, 0)
    squares = np.einsum("ij,ij->j", y, y) if xp is np else (y * y).sum(0)
    return xp.sqrt(squares / xp.count_nonzero(present)).astype(y.dtype)


def spread_planned(design: Design, plan: Plan, extra: str | None) -> Spread:
    """The design on a plan's lattice."""
    lattice = jax.tree.map(lambda array: array.astype(design.sources.x.dtype), plan.lattice)
    return spread_rows(design, lattice, column_range(detach(design.sources.x)), deviation(design), extra)


def read(surface: Surface, points: Points) -> Fit:
    """The lattice's fits at the points. Those that are not `on_lattice` are to be replaced."""
    design, count = surface.spread.design, len(points.x)
    if design.polynomial and points.slopes is None:
        points = Points(points.x, None)
    size = tile_sizes().rows * (4 if count > 24 * tile_sizes().rows else 1) if count > 512 else 512
    fit, served = map_chunks(partial(fit_points, surface), points, size, surface)
    status, rank = np.zeros(count, np.int32), np.full(count, term_count(design), np.int16)
    return fit._replace(status=status, rank=rank if fit.rank is None else fit.rank, on_lattice=served)


def fit_planned(
    data: Design, design: Design, plan: Plan, points: Points, live: Array, window: Window, extra: str | None
) -> Fit:
    """The same under a trace, with the rows in the user's order (`data`) and arranged (`design`)."""
    fit = read(
        fit_nodes(spread_planned(data, plan, extra), window, plan.tolerance.astype(points.x.dtype)), points
    )
    rest = live & ~fit.on_lattice

    def completed() -> Fit:
        # The served targets are parked at one place, where they fill tiles that are skipped.
        parked = points._replace(
            x=jnp.where(rest[:, None], points.x, lax.stop_gradient(points.x.min(0))[None])
        )
        return merged(fit, fit_tiled(design, parked, rest, window, extra))

    return lax.cond(rest.any(), completed, lambda: fit)


def merged(fit: Fit, exact: Fit) -> Fit:
    """The lattice's fits where it serves, else the exact ones."""
    choose = partial(jax.vmap(jnp.where), fit.on_lattice)
    return jax.tree.map(choose, fit, exact._replace(on_lattice=fit.on_lattice))


class Bulk:
    """Concrete rows in any order, and what has been worked out about them so far."""

    def __init__(self, design: Design, tolerance: float, forced: bool = False, scale: Array = None) -> None:
        """`forced` lays the first lattice whatever it costs. Errors are relative to `scale`, by default sd(y)."""
        self.design, self.tolerance, self.forced, self._scale = design, tolerance, forced, scale
        self.x, self._surfaces = design.sources.x, dict[Any, Surface | None]()

    @cached_property
    def extent(self) -> np.ndarray:
        return self.design.limits if self.design.sources.basis is self.x else column_range(self.x)

    @cached_property
    def scale(self) -> np.ndarray:
        return deviation(self.design) if self._scale is None else self._scale

    @cached_property
    def order(self) -> Any:
        return spatial_order(self.x, None)

    @cached_property
    def tiles(self) -> Design:
        return arranged(self.design, self.order)

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.x, self.design.sources.weight)

    def in_reach(self, targets: np.ndarray, window: Window) -> np.ndarray | None:
        """The rows that these targets need; None if that is most of them."""
        if len(self.x) < _WORTH_FILTERING or len(targets) > len(self.x) / 2:
            return None
        index = self._cells.in_reach(targets, self.design.kernel, window)
        return index if 0 < len(index) < 0.7 * len(self.x) else None

    def subset(self, index: np.ndarray | None) -> "Bulk":
        """Some of the rows, in the same units."""
        if index is None:
            return self
        sources = jax.tree.map(lambda array: take(array, index), self.design.sources)
        part = Bulk(replace(self.design, sources=sources), self.tolerance, scale=self.scale)
        part.extent = column_range(sources.x)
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
        return planning.place(
            planning.sample(focus, 2048), box, reach, density, self._sizes(extra)[0], len(focus)
        )

    def saving(self, lattice: Lattice, window: Window, extra: str | None, targets: np.ndarray) -> float:
        """The exact engine's cost for the targets that the lattice spans, less the lattice's own."""
        some = planning.sample(targets, 256)
        inside = some[((some >= lattice.low) & (some <= lattice.high)).all(1)]
        if len(inside) == 0:
            return -math.inf
        rows, count, responses = len(self.x), len(targets) * len(inside) // len(some), len(self.scale)
        pairs = planning.pairs_per_target(self.x, inside, self.design.kernel, window)
        sums = sizes(self.design, extra, min(responses, 4))[0] + responses
        return planning.exact_cost(rows, count, pairs, sums) - planning.lattice_cost(
            lattice, rows, len(targets), *self._sizes(extra)
        ) * max(responses / _RESPONSES_AT_ONCE, 1)

    def cost(self, lattice: Lattice, extra: str | None = None) -> float:
        """The cost of fitting at the nodes alone."""
        return planning.lattice_cost(lattice, 0, 0, *self._sizes(extra))

    def _sizes(self, extra: str | None) -> tuple[int, int]:
        return sizes(self.design, extra, min(len(self.scale), _RESPONSES_AT_ONCE))

    def own_lattice(self, window: Window, extra: str | None = None, targets: Array = None) -> Lattice | None:
        """The lattice over the rows, unless the exact engine is cheaper for the targets (by default the rows)."""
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
        if len(self.scale) > _RESPONSES_AT_ONCE:
            if passing or self.own_lattice(window, extra, points.x) is None:
                return self.subset(self.in_reach(points.x, window))._exact(points, live, window, extra)
            return self._in_blocks(points, live, window, extra)
        surface = None if passing else self._own_surface(window, extra, points.slopes is not None)
        fit = None if surface is None else read(surface, points)
        pending, rows, fineness, failures = (
            np.flatnonzero(live if fit is None else live & ~fit.on_lattice),
            self,
            1,
            0,
        )
        if fit is None and len(pending) == 0:
            return self._exact(points, live, window, extra)
        while len(pending):
            rest, everything = points.take(pending), np.ones(len(pending), bool)
            rows = rows.subset(rows.in_reach(rest.x, window))
            if surface is not None and _mostly_within(rest.x, np.asarray(surface.box)):
                fineness *= 2
            lattice = (
                rows.lattice(window, fineness * rows.density(window), extra, rest.x)
                if len(pending) > 256
                else None
            )
            if (
                lattice is not None
                and failures < 2
                and rows.saving(lattice, window, extra, rest.x) > _NEW_SHAPE
            ):
                surface = rows._surface(lattice, window, extra, points.slopes is not None)
                part = read(surface, rest)
                done = part.on_lattice
                failures += done.mean() < 0.05 or (fineness > 1 and done.mean() < 0.3)
            else:
                part, done = rows._exact(rest, everything, window, extra), everything
            if fit is None:
                fit = jax.tree.map(lambda a: np.zeros((len(live), *a.shape[1:]), a.dtype), part)
            for whole, values in zip(jax.tree.leaves(fit), jax.tree.leaves(part), strict=True):
                whole[pending] = values
            pending = pending[~done]
        assert fit is not None
        return fit

    def _exact(self, points: Points, live: np.ndarray, window: Window, extra: str | None) -> Fit:
        return fit_tiled(self.tiles, points, live, window, extra)._replace(
            on_lattice=np.zeros(len(live), bool)
        )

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


def _mostly_within(x: np.ndarray, box: np.ndarray) -> bool:
    some = planning.sample(x, 256)
    return bool(((some >= box[0]) & (some <= box[1])).all(1).mean() > 0.5)
