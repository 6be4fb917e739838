"""The scan of large data: the small search's range of windows, each at a cost that does not depend on the rows.

One fixed set of rows is scored, so that windows are compared in pairs. They lie in many small clusters all over the
data, so that structure shows wherever it is. Each cluster is fitted from a fixed number of the rows in its reach:
all of them if the window is narrow, and a weighted sample if it is wide. Sampling adds a little variance and no
bias, so the scan finds the basin of a minimum, and leaves its exact place to the descent.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from .._arrays import fetch, take
from .._estimator.target import Fit, Status
from .._progress import tick
from .._smoother.smoother import Smoother
from .._sums.exact import Sources, Targets
from .._sums.planning import sample
from .._sums.reach import RangeIndex
from .._window import Window
from .criteria import Problem, Scoring, criterion_of
from .held_out import HeldOut, held_out
from .minimise import Box, Pattern, minimise, pointwise
from .scales import ColumnScales, middle_gap
from .scan import effort_for, gaussian_ratio, scan_points
from .space import window_at

_CLUSTERS, _CLUSTER_ROWS = 128, 8
"""More clusters would find structure in a smaller share of the rows. A cluster's rows share the cost of its sources."""

_REACH = 2.5
"""In a Gaussian's standard deviations. A box of this half-width holds 2ᵈ times the rows that the window weighs."""

_WINDOW_ROWS, _MOST_SOURCES = 64, 1024
"""A sampled window weighs about this many rows, which adds about 1% to the squared error. Time is in proportion."""

_TILT = 1e-3
"""The loss for narrowing a column by a factor of e. Sampled windows all have one variance, and this breaks the tie."""

_MARGIN = 0.01
"""A gain in the loss that sampling seldom explains. A smaller one would cost needless descents on smooth data."""

_SOLO_DEPTHS = 0.55, 0.7
"""How far each column is also narrowed alone, as a share of the way in logs from its width to its gaps."""

_NOISY, _WILD = 0.3, 10.0
"""Leverages at which a fit is shrunk halfway to another: to look for structure, and only to tame extrapolation."""


class ThinnedScan:
    """A scan of these `points`, which are logs of widths. `window` gives a point's, for clusters at some rows.

    The narrowest points are fitted at once, and the others when they are needed.
    """

    def __init__(
        self,
        smoother: Smoother,
        scoring: Scoring,
        scored: np.ndarray,
        window: Callable[[np.ndarray, np.ndarray], Window],
        points: np.ndarray,
        box: Box,
    ) -> None:
        self._window, self._points, self._box = window, points, Box(box.low, points.max(0))
        x, self._fits = smoother.dataset.x, dict[bytes, Fit]()
        groups = np.arange(len(x), dtype=np.int32) if scoring.groups is None else scoring.groups
        self._design = replace(smoother.data.with_sources(group=groups), mesh=None)
        self._index = RangeIndex(x, len(x) / _CLUSTER_ROWS)
        order = self._index.order if scored.all() else self._index.order[scored[self._index.order]]
        first = sample(np.arange(0, len(order), _CLUSTER_ROWS), _CLUSTERS)
        self._rows = order.take(first[:, None] + np.arange(_CLUSTER_ROWS), mode="clip")
        own = self._sources(self._rows.ravel())
        changes = held_out(smoother.data, self._rows.ravel(), scoring.groups)
        targets, criterion = (
            Targets(own.x, own.basis, own.group, own.weight > 0),
            criterion_of(smoother, "cv", own.y, own.weight),
        )
        self._problem = Problem(self._design, targets, own.y, own.weight, criterion, held_out=changes)
        volumes = points.sum(1)
        for point in points[volumes < volumes.min() + np.log(_WINDOW_ROWS / 2)]:
            self._fit(point)

    @classmethod
    def of_bandwidths(
        cls, smoother: Smoother, scoring: Scoring, scales: ColumnScales, box: Box
    ) -> "ThinnedScan":
        """Points are log(h / width)."""
        gap = np.minimum(list(map(middle_gap, smoother.dataset.x.T)), scales.width).astype(smoother.dtype)
        rows, free = (
            scales.scored.sum(),
            scales._replace(gap=gap, constant=scales.constant | (box.low >= box.high)),
        )
        points = scan_points(smoother.data.kernel, free, box, effort_for(rows), rows, 1.0)[0]
        # Among many columns few points narrow one alone, yet no other window sees fine structure in it.
        depths = np.diag(np.log(gap / scales.width))
        points = np.concatenate([points, *(box.clip(points[0] + share * depths) for share in _SOLO_DEPTHS)])
        return cls(
            smoother, scoring, scales.scored, lambda point, _: window_at(point, scales.width), points, box
        )

    def best(self) -> np.ndarray:
        """Where to descend from."""
        return self._refined(partial(self._loss, self._box.high, _WILD), self._points)

    def finer(self, best: np.ndarray) -> np.ndarray | None:
        """A point in a narrow basin that is clearly better than `best`, if there is one.

        A narrow basin can lie between the points, where the noise of one neighbour and the bias of the other hide
        it. But a noisy fit that sees structure still improves the best fit when the two are blended. So it is enough
        to try the narrowest points in that way, with any that are fitted already, and to follow the most promising.
        """
        tried = [point for point in self._points if point.tobytes() in self._fits]
        blended, loss = (partial(self._loss, best, leverage) for leverage in (_NOISY, _WILD))
        needed, point = loss(best) - _MARGIN, min(tried, key=blended)
        if blended(point) < needed and loss(point := self._refined(loss, point[None])) < needed:
            return point
        return None

    def _refined(self, loss: Callable[[np.ndarray], float], points: np.ndarray) -> np.ndarray:
        """The bottom of the best point's basin. Steps here cost far less than the descent's."""

        def tilted(point: np.ndarray) -> float:
            return loss(point) - _TILT * point.sum()

        return minimise(pointwise(tilted), points, self._box, pattern=Pattern(1.0, 1)).point

    def _loss(self, base: np.ndarray, leverage: float, point: np.ndarray) -> float:
        """Of the fit at a point, shrunk toward that at the `base` where its leverage is high.

        A few clusters lie in thin tails, and their wild errors would otherwise decide among so few rows.
        """
        problem, usual, fit = self._problem, self._fit(base), self._fit(point)
        family = problem.design.family
        information = 1 if family is None else family.moments(usual.estimate[:, 0])[1]
        share = leverage / (leverage + fit.leverage * information)
        blend = usual._replace(estimate=usual.estimate + share[:, None] * (fit.estimate - usual.estimate))
        totals = problem.summed(blend, problem.weight / (1 + usual.leverage * information) ** 2)
        return float(problem.criterion.loss(totals))

    def _fit(self, point: np.ndarray) -> Fit:
        """At the scored rows. The leverage is a typical drawn row's, and infinite where the window fails."""
        if (key := point.tobytes()) in self._fits:
            return self._fits[key]
        tick()
        kernel, x = self._design.kernel, self._design.sources.x[self._rows]
        window = self._window(point, self._rows[:, 0]).astype(x.dtype).for_each(len(x))
        reach = _REACH * np.exp(-gaussian_ratio(kernel, x.shape[2])) * window.extent(False)
        # The order of categories' codes may mean nothing, so a window reaches no other level or all of them.
        reach = np.where(kernel.categorical, np.where(reach < 1, 0, np.inf), reach)
        count = min(_WINDOW_ROWS << x.shape[2], _MOST_SOURCES)
        rows, stands_for = self._index.draw(x.min(1) - reach, x.max(1) + reach, count)
        near = self._sources(rows)
        near = near._replace(weight=near.weight * stands_for.astype(x.dtype))
        fit = fetch(_by_cluster(replace(self._problem, design=replace(self._design, sources=near)), window))
        typical = np.repeat(near.weight.sum(1) / np.count_nonzero(near.weight, 1), _CLUSTER_ROWS)
        sound = np.isin(fit.status, (Status.OK, Status.SEPARATED)) & np.isfinite(fit.estimate).all(1)
        self._fits[key] = fit._replace(
            estimate=np.where(sound[:, None], fit.estimate, 0),
            leverage=np.where(sound & (fit.leverage >= 0), np.minimum(fit.leverage, 1e12) * typical, np.inf),
        )
        return self._fits[key]

    def _sources(self, rows: np.ndarray) -> Sources:
        return jax.tree.map(lambda array: take(array, rows), self._design.sources)


@jax.jit
def _by_cluster(problem: Problem, window: Window) -> Fit:
    """The problem's fits, where its sources and the window have a leading axis of clusters."""

    def fit(sources: Sources, targets: Targets, changes: HeldOut | None, window: Window) -> Fit:
        design = replace(problem.design, sources=sources)
        return replace(problem, design=design, targets=targets, held_out=changes).fit(window, careful=False)[
            0
        ]

    targets, changes = jax.tree.map(
        lambda a: a.reshape(len(a) // _CLUSTER_ROWS, _CLUSTER_ROWS, *a.shape[1:]),
        (problem.targets, problem.held_out),
    )
    fits = jax.vmap(fit)(problem.design.sources, targets, changes, window)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), fits)
