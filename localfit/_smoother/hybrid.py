"""Fits to large data: the lattice serves the targets that it can vouch for, and the exact engine the rest."""

from typing import NamedTuple

import jax
import numpy as np

from .._engine import planning
from .._engine.lattice import Lattice, within
from .._staging import Array
from .._window import Window
from .bulk import RESPONSES_AT_ONCE, Bulk
from .nodes import Surface, fit_nodes
from .planned import read
from .target import Fit, Points

_MOST_LATTICES = 12

_NEW_SHAPE = 1e8
"""What a further lattice must save, on the scale of `planning`, to be worth compiling."""

_HALVED = 3e9
"""The exact cost beyond which targets that one lattice cannot span are split in two."""


def fit_hybrid(
    bulk: Bulk, points: Points, live: np.ndarray, window: Window, extra: str | None, passing: bool
) -> Fit:
    """Fit at the points. A `passing` window is not one to lay a lattice over all the rows for.

    Otherwise the first lattice does not depend on the targets, so neither do the answers that it gives.
    """
    bulk.guide, task = bulk.guide or window, _Task(points, live, window, extra)
    if bulk.design.family or not bulk.design.kernel.on_lattice(bulk.x.shape[1]):
        return bulk.exact(points, live, window, extra)
    if len(bulk.scale) > RESPONSES_AT_ONCE:
        if passing or bulk.own_lattice(window, extra, points.x) is None:
            return bulk.exact(points, live, window, extra)
        return task.in_blocks(bulk)
    if passing or (surface := task.own_surface(bulk)) is None:
        return task.further(bulk)
    return task.completed(bulk, read(surface, points), surface)


class _Task(NamedTuple):
    """Some targets, what is wanted there, and what has been tried for them."""

    points: Points
    live: np.ndarray
    window: Window
    extra: str | None
    box: Array = None  # of the last lattice
    fineness: int = 1
    failures: int = 0
    lattices: int = 0

    def take(self, index: np.ndarray) -> "_Task":
        return self._replace(points=self.points.take(index), live=self.live[index])

    def surface(self, bulk: Bulk, lattice: Lattice) -> Surface:
        # Differentiating the interpolant costs an order of accuracy.
        tolerance = np.asarray(bulk.tolerance / (1 if self.points.slopes is None else 2), bulk.x.dtype)
        return fit_nodes(bulk.spread(lattice, self.extra), self.window, tolerance)

    def own_surface(self, bulk: Bulk) -> Surface | None:
        """That of the lattice over all the rows, if it pays."""

        def make() -> Surface | None:
            lattice = bulk.own_lattice(self.window, self.extra)
            return None if lattice is None else self.surface(bulk, lattice)

        return bulk.kept(make, self.window, self.extra, self.points.slopes is None)

    def completed(self, bulk: Bulk, fit: Fit, surface: Surface) -> Fit:
        """The fit from a surface, with the targets that it did not serve filled in."""
        if not fit.on_lattice.all() and len(rest := np.flatnonzero(self.live & ~fit.on_lattice)):
            fit.put(rest, self.take(rest)._replace(box=np.asarray(surface.box)).further(bulk))
        return fit

    def further(self, bulk: Bulk) -> Fit:
        """Fit from the rows in reach: by a lattice of these targets' own while that pays, else exactly."""
        points, live, window, extra = self[:4]
        rows, some = bulk.subset(bulk.in_reach(points.x, window)), planning.sample(points.x, 256)
        forced = bulk.forced and self.lattices == 0 and len(live) > len(bulk.x) / 4
        spent = len(live) <= 256 or self.failures >= 2 or self.lattices >= _MOST_LATTICES
        if spent or ((cost := rows.exact_cost(points.x, window, extra)) < _NEW_SHAPE and not forced):
            return rows.tiled(points, live, window, extra)
        again = self.box is not None and within(some, *self.box).mean() > 0.5
        task = self._replace(fineness=self.fineness * (2 if again else 1), lattices=self.lattices + 1)
        lattice = rows.lattice(window, task.fineness * rows.density(window), extra, points.x)
        spanned = within(some, lattice.low, lattice.high).mean()
        if spanned < 0.8 and cost > _HALVED:
            return self._replace(lattices=task.lattices).in_halves(rows)
        if (
            not (forced and rows.cost(lattice, extra) < 1e9)
            and rows.saving(lattice, window, extra, points.x) <= _NEW_SHAPE
        ):
            return rows.tiled(points, live, window, extra)
        surface = self.surface(rows, lattice)
        fit = read(surface, points)
        failures = self.failures + (fit.on_lattice.mean() <= 0.5 * spanned)
        return task._replace(failures=failures).completed(rows, fit, surface)

    def in_halves(self, bulk: Bulk) -> Fit:
        """For targets that span too many bandwidths for one lattice."""
        ends = np.quantile(planning.sample(self.points.x, 2048), [0.02, 0.98], axis=0)
        axis = (np.ptp(ends, axis=0) * self.window.sharpness).argmax()
        lower = self.points.x[:, axis] < ends[:, axis].mean()
        halves = [half for half in map(np.flatnonzero, (lower, ~lower)) if len(half)]
        joined = jax.tree.map(
            lambda *parts: np.concatenate(parts), *(self.take(half).further(bulk) for half in halves)
        )
        return joined.take(np.argsort(np.concatenate(halves)))

    def in_blocks(self, bulk: Bulk) -> Fit:
        """A few responses at a time, to bound the lattice's memory."""
        fits = []
        for start in range(0, len(bulk.scale), RESPONSES_AT_ONCE):
            block = slice(start, start + RESPONSES_AT_ONCE)
            part = Bulk(
                bulk.design.with_sources(y=bulk.design.sources.y[:, block]),
                bulk.tolerance,
                True,
                bulk.scale[block],
            )
            fits.append(fit_hybrid(part, *self[:4], passing=False))
        joined = jax.tree.map(
            lambda *parts: np.concatenate(parts, -1) if parts[0].ndim > 1 else parts[0], *fits
        )
        return joined._replace(on_lattice=np.any([fit.on_lattice for fit in fits], axis=0))
