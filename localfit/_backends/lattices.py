"""The back ends that solve at the nodes of a lattice, whose sums are convolutions, and interpolate."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import jax
import numpy as np

from .._arrays import Array
from .._estimator.target import Fit
from .._sums import planning
from .._sums.lattice import Lattice, within
from .dataset import RESPONSES_AT_ONCE, Dataset
from .interface import Backend, Query, in_turn
from .nodes import Surface, fit_nodes
from .plan import read

_MOST_LATTICES = 12
_NEW_SHAPE = 1e8
"""What a further lattice must save, on the scale of `planning`, to be worth compiling."""

_HALVED = 3e9
"""The exact cost beyond which targets that one lattice cannot span are split in two."""


def on_lattices(dataset: Dataset, trial: bool, query: Query) -> tuple[Fit, Array] | None:
    """By a lattice over all the rows, then by finer ones over the targets that are left, as long as those pay.

    The first does not depend on the targets, so neither do its answers. A `trial` window is not worth it.
    """
    if len(dataset.scale) > RESPONSES_AT_ONCE:
        pays = not trial and dataset.own_lattice(query.window, query.extra, query.points.x) is not None
        return _in_blocks(dataset, query) if pays else None

    def whole() -> Surface | None:
        lattice = dataset.own_lattice(query.window, query.extra)
        return None if lattice is None else _surface(dataset, lattice, query)

    surface = None if trial else dataset.kept(whole, query.window, query.extra, query.points.slopes is None)
    finer = _Refinement(dataset, surface and np.asarray(surface.box))
    return in_turn(finer if surface is None else chain([partial(read, surface)], finer), query)


def _surface(dataset: Dataset, lattice: Lattice, query: Query) -> Surface:
    # Differentiating the interpolant costs an order of accuracy.
    tolerance = np.asarray(dataset.tolerance / (1 if query.points.slopes is None else 2), dataset.x.dtype)
    return fit_nodes(dataset.spread(lattice, query.extra), query.window, tolerance)


class _Refinement:
    """Lattices over ever fewer targets. Each is laid when its turn comes, from what the last one left."""

    def __init__(self, dataset: Dataset, box: np.ndarray | None, laid: int = 0) -> None:
        self.dataset, self.box, self.laid, self.fineness, self.failures = dataset, box, laid, 1, 0

    def __iter__(self) -> Iterator[Backend]:
        while self.failures < 2 and self.laid < _MOST_LATTICES:
            laid = self.laid
            yield self._next
            if self.laid == laid:
                return

    def _next(self, query: Query) -> tuple[Fit, Array] | None:
        (points, live, window, extra, _), some = query, planning.sample(query.points.x, 256)
        if len(live) <= 256:
            return None
        forced = self.dataset.forced and self.laid == 0 and len(live) > len(self.dataset.x) / 4
        rows = self.dataset = self.dataset.near(query)
        if (cost := rows.exact_cost(points.x, window, extra)) < _NEW_SHAPE and not forced:
            return None
        self.fineness *= 2 if self.box is not None and within(some, *self.box).mean() > 0.5 else 1
        lattice = rows.lattice(window, self.fineness * rows.density(window), extra, points.x)
        spanned = within(some, lattice.low, lattice.high).mean()
        if spanned < 0.8 and cost > _HALVED:
            return self._in_halves(query)
        affordable = forced and rows.cost(lattice, extra) < 1e9
        if not affordable and rows.saving(lattice, window, extra, points.x) <= _NEW_SHAPE:
            return None
        fit, served = read(surface := _surface(rows, lattice, query), query)
        self.box, self.laid = np.asarray(surface.box), self.laid + 1
        self.failures += int(served.mean() <= 0.5 * spanned)
        return fit, served

    def _in_halves(self, query: Query) -> tuple[Fit, Array] | None:
        """For targets that span too many bandwidths for one lattice."""
        x = query.points.x
        ends = np.quantile(planning.sample(x, 2048), [0.02, 0.98], axis=0)
        axis = (np.ptp(ends, axis=0) * query.window.sharpness).argmax()
        lower, fit, served = x[:, axis] < ends[:, axis].mean(), None, np.zeros(len(x), bool)
        for half in map(np.flatnonzero, (lower, ~lower)):
            answer = in_turn(_Refinement(self.dataset, self.box, self.laid + 1), query.take(half))
            if answer is not None:
                fit = fit or answer[0].take(np.zeros(len(x), int))
                fit.put(half, answer[0])
                served[half] = answer[1]
        return fit and (fit, served)


def _in_blocks(dataset: Dataset, query: Query) -> tuple[Fit, Array] | None:
    """A few responses at a time, to bound the lattice's memory."""
    answers = []
    for start in range(0, len(dataset.scale), RESPONSES_AT_ONCE):
        block = slice(start, start + RESPONSES_AT_ONCE)
        design = dataset.design.with_sources(y=dataset.design.sources.y[:, block])
        if (
            answer := on_lattices(
                Dataset(design, dataset.tolerance, True, dataset.scale[block]), False, query
            )
        ) is None:
            return None
        answers.append(answer)
    fits, served = zip(*answers, strict=True)
    fit = jax.tree.map(lambda *parts: np.concatenate(parts, -1) if parts[0].ndim > 1 else parts[0], *fits)
    return fit, np.all(served, axis=0)
