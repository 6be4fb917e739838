"""Searches without a gradient: for a span, whose score is a step function, and for a likelihood on large data."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import scipy

from .. import _monomials as monomials
from .._engine.planning import sample
from .._progress import progress, tick
from .._smoother.fit import fit_at
from .._smoother.smoother import Smoother
from .._smoother.span import Span
from .._smoother.target import Points, Status
from .._window import Window
from .criteria import Scoring, criterion_of, deviances, pose, totals, without_own_rows
from .held_out import with_level_leverage
from .minimise import Box, Minimum, Pattern, minimise, pointwise
from .parts import LEAST_SCORED, exactly, score_large
from .space import Search, Selection, box_of
from .survey import surveyed
from .thinned import ThinnedScan

_LONGEST_STEP = 0.3
"""On the link's scale. One Newton step errs by about half its square; a lower limit refits more rows."""


class Scorer:
    """The score of any window, over the rows that are not isolated. `rows` are the smoother's, in user's units."""

    def __init__(self, smoother: Smoother, scoring: Scoring, rows: Points, most: int | None = None) -> None:
        self.smoother, self.scoring, self.scored = smoother, scoring, surveyed(smoother).scored
        self.chosen = sample(np.flatnonzero(self.scored), most or len(self.scored))
        self.x, self.points = rows.x, rows.take(self.chosen)

    def __call__(self, window: Window) -> np.ndarray:
        tick()
        smoother, layout = self.smoother, self.smoother.layout if self.exact else None
        if layout is None:
            return self._by_leverage(window)
        if window.span is not None:
            window = Window(layout.arrange(window.at(self.x).precision))
        problem = pose(smoother, self.scoring, layout.arrange(self.scored))
        return problem.criterion.score(problem.totals(window.astype(smoother.dtype)))

    @property
    def exact(self) -> bool:
        return not self.smoother.large or self.scoring.groups is not None

    def _by_leverage(self, window: Window) -> np.ndarray:
        """From the fits with every row in."""
        smoother, name, family = self.smoother, self.scoring.criterion, self.smoother.data.family
        y, weight = smoother.data.observed[self.chosen], smoother.data.sources.weight[self.chosen]
        fit = with_level_leverage(fit_at(smoother, self.points, window), smoother.data, self.chosen)
        criterion = criterion_of(smoother, name, y, weight)
        if family is None:
            fit = fit._replace(estimate=(fit.estimate - smoother.level) / smoother.spread)
            summed = totals(y, weight, without_own_rows(fit, y, weight, name, 0.999))
            return criterion.score(summed)
        # Leaving a row out is one Newton step. That flatters narrow windows, so long steps are taken exactly.
        (mean, variance), own = family.moments(fit.estimate), (weight * fit.leverage)[:, None]
        step = own * (y - mean) / np.maximum(1 - own * variance, 0.01)
        short = (fit.status == Status.OK) & (abs(step[:, 0]) < _LONGEST_STEP)
        summed = deviances(family, y, weight * short, fit._replace(estimate=fit.estimate - step), criterion)
        if len(rest := self.chosen[~short]):
            widest = None if window.span else window.astype(smoother.dtype)
            for part in exactly(smoother.bulk, self.scoring, rest, weight[~short], widest, criterion):
                summed += part.totals(window.at(part.targets.x + smoother.origin.x).astype(smoother.dtype))
        return criterion.score(summed)


def cross_validate(smoother: Smoother, scoring: Scoring, rows: Points, window: Window) -> np.ndarray:
    """The score over all the rows that are not isolated."""
    if smoother.large and window.span is None and smoother.data.family is None:
        return score_large(smoother, scoring, surveyed(smoother).scored, window.astype(smoother.dtype))
    return Scorer(smoother, scoring, rows)(window)


def select_span(smoother: Smoother, scoring: Scoring, rows: Points, span: Span) -> Selection:
    """Scan the spans, then look closer. The result's `bandwidth` and `path` hold spans."""
    scorer, design = Scorer(_lenient(smoother), scoring, rows, LEAST_SCORED), smoother.data
    fewest = (monomials.count(design.sources.basis.shape[1], design.degree) + 2) / len(span.x)

    def share(point: np.ndarray) -> float:
        return round(np.exp(point[0]) * len(span.x)) / len(span.x)

    def window(share: float) -> Window:
        return span.with_share(share).window(design.kernel, smoother.dtype)

    def at_rows(point: np.ndarray, index: np.ndarray) -> Window:
        return window(share(point)).at(rows.x[index])

    score, box = cache(lambda share: scorer(window(share))), Box(np.log([min(fewest, 1)]), np.log([4.0]))

    def loss(point: np.ndarray) -> float:
        return mean_log(score(share(point)))

    step, halvings = (0.15, 2) if len(span.x) <= 1024 else (0.7, 1)
    points = np.array([*box.high, *np.arange(0, box.low[0] - 1e-9, -step)])[:, None]
    search = partial(minimise, pointwise(loss), box=box, pattern=Pattern(step / 2, halvings))
    with progress("selecting a span", "trials"):
        if not smoother.large:
            best = search(points)
        else:
            likely = points[abs(points + 0.4 * np.log(len(span.x))).argmin(0)]
            scan = ThinnedScan(smoother, scoring, scorer.scored, at_rows, points, box)
            best = _or_finer(search, search(likely, pattern=Pattern(step, 0)).point, scan)
    path = best.path[: best.steps + 1]
    return _reported(np.array([share(point) for point in path]), [score(share(point)) for point in path])


def select_likelihood(smoother: Smoother, scoring: Scoring, rows: Points, search: Search) -> Selection:
    """Each exact score would take Newton's method at every row, so the steps from the scan's best are a lattice's."""
    scorer, scales = Scorer(_lenient(smoother), scoring, rows, LEAST_SCORED), surveyed(smoother)
    box, score = box_of(scales, search.bounds), cache(lambda *widths: scorer(Window(1 / np.array(widths))))

    def bandwidth(point: np.ndarray) -> np.ndarray:
        return np.clip(scales.width * np.exp(point.round(9)), *search.bounds)

    def loss(point: np.ndarray) -> float:
        return mean_log(score(*bandwidth(point)))

    with progress("selecting a bandwidth", "trials"):
        scan = ThinnedScan.of_bandwidths(smoother, scoring, scales, box)
        best = _or_finer(
            partial(minimise, pointwise(loss), box=box, pattern=Pattern(0.6, 2)), scan.best(), scan
        )
    path = best.path[: best.steps + 1]
    return _reported(bandwidth(path), [score(*bandwidth(point)) for point in path])


def _or_finer(search: Callable[[np.ndarray], Minimum], start: np.ndarray, scan: ThinnedScan) -> Minimum:
    """The search from `start`, or that from any finer point which the scan then finds."""
    best = search(start[None])
    finer = scan.finer(best.point)
    return best if finer is None else min(best, search(finer[None]), key=lambda end: end.loss)


def _lenient(smoother: Smoother) -> Smoother:
    """A score adds the squares of the lattice's errors to those of the residuals, so it can bear larger ones."""
    if not smoother.large:
        return smoother
    x, y = (sample(array, 4096) for array in (smoother.bulk.x, smoother.data.sources.y))
    x = x / np.maximum(x.std(0), 1e-30)
    nearest = scipy.spatial.KDTree(x).query(x, [2])[1]
    noise = np.median(abs(y - y[nearest[:, 0] % len(y)]), axis=0) / np.maximum(smoother.bulk.scale, 1e-30)
    tolerance = max(smoother.engine.tolerance, 0.02 if smoother.data.family else min(noise.min() / 10, 0.02))
    return replace(smoother, engine=smoother.engine._replace(tolerance=tolerance))


def mean_log(scores: np.ndarray) -> float:
    """One number for several responses."""
    return float(np.log(scores + 1e-12).mean())


def _reported(path: np.ndarray, scores: list[np.ndarray]) -> Selection:
    typical = np.exp([mean_log(each) for each in scores])
    return Selection(path[-1], scores[-1], np.True_, np.int32(len(path) - 1), path, typical)
