"""Searches without a gradient: for a span, whose score is a step function, and for a likelihood on large data."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import scipy

from .. import _monomials as monomials
from .._engine.planning import sample
from .._progress import progress, tick
from .._smoother.smoother import Smoother, evaluate
from .._smoother.span import Span
from .._smoother.target import Points, Status
from .._window import Window
from .criteria import Scoring, criterion_of, deviances, pose, totals, without_own_rows
from .parts import LEAST_SCORED, SUBSAMPLE, score_large
from .search import select
from .space import Search, Selection
from .survey import survey


class Scorer:
    """The score of any window, over the rows that are not isolated. `rows` are the smoother's, in user's units."""

    def __init__(self, smoother: Smoother, scoring: Scoring, rows: Points, most: int | None = None) -> None:
        sources = smoother.data.sources
        self.smoother, self.scoring, self.scored = smoother, scoring, survey(sources.x, sources.weight).scored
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
        return problem.score(problem.errors(window.astype(smoother.dtype)))

    @property
    def exact(self) -> bool:
        return not self.smoother.large or self.scoring.groups is not None

    def _by_leverage(self, window: Window) -> np.ndarray:
        """For a likelihood, leaving a row out is taken as one Newton step."""
        smoother, name, family = self.smoother, self.scoring.criterion, self.smoother.data.family
        y, weight = smoother.data.observed[self.chosen], smoother.data.sources.weight[self.chosen]
        fit, criterion = evaluate(smoother, self.points, window), criterion_of(smoother, name, y, weight)
        if family is None:
            fit = fit._replace(estimate=(fit.estimate - smoother.level) / smoother.spread)
            summed = totals(y, weight, without_own_rows(fit, y, weight, name, 0.999))
        else:
            (mean, variance), own = family.moments(fit.estimate), (weight * fit.leverage)[:, None]
            step = (
                own * (y - mean) / np.maximum(1 - own * variance, 0.01) * (fit.status == Status.OK)[:, None]
            )
            summed = deviances(family, y, weight, fit._replace(estimate=fit.estimate - step), criterion)
        return criterion.score(criterion.errors(summed))


def cross_validate(smoother: Smoother, scoring: Scoring, rows: Points, window: Window) -> np.ndarray:
    """The score over all the rows that are not isolated."""
    if smoother.large and window.span is None and smoother.data.family is None:
        sources = smoother.data.sources
        return score_large(
            smoother, scoring, survey(sources.x, sources.weight).scored, window.astype(smoother.dtype)
        )
    return Scorer(smoother, scoring, rows)(window)


def select_span(smoother: Smoother, scoring: Scoring, rows: Points, span: Span) -> Selection:
    """Scan the spans, then look closer. The result's `bandwidth` and `path` hold spans."""
    scorer, design = Scorer(_lenient(smoother), scoring, rows, LEAST_SCORED), smoother.data
    fewest = (monomials.count(design.sources.basis.shape[1], design.degree) + 2) / len(span.x)

    @cache
    def score(count: int) -> np.ndarray:
        return scorer(span.with_share(count / len(span.x)).window(design.kernel, smoother.dtype))

    def spanned(point: np.ndarray) -> np.ndarray:
        return score(round(np.exp(point[0]) * len(span.x)))

    small, ends = len(span.x) <= 1024, (min(np.log(fewest), 0), np.log(4.0))
    step = 0.15 if small else 0.7
    points = np.array([ends[1], *np.arange(0, ends[0] - 1e-9, -step)])[:, None]
    with progress("selecting a span", "trials"):
        # On larger data the scan goes either way from a likely span, for as long as the score might recover.
        losses, middle = np.full(len(points), np.inf), int(abs(points + 0.4 * np.log(len(span.x))).argmin())
        for run in range(middle, len(points)), range(middle, -1, -1):
            for count, i in enumerate(run):
                losses[i] = mean_log(spanned(points[i]))
                if not small and count and min(losses[i], losses[run[count - 1]]) > losses.min() + 0.003:
                    break
        path = _descend(spanned, points[losses.argmin()], ends, step / 2, 0.01 if small else 0.15)
    return _reported(
        np.round(np.exp(path) * len(span.x))[:, 0] / len(span.x), [spanned(point) for point in path]
    )


def select_likelihood(smoother: Smoother, scoring: Scoring, rows: Points, search: Search) -> Selection:
    """Each exact score would take Newton's method at every row. So a sample gives the start, which is then refined."""
    x, some = smoother.bulk.x, sample(np.arange(len(rows.x)), SUBSAMPLE)
    part = replace(
        smoother, data=smoother.bulk.subset(some).design, engine=smoother.engine._replace(method="exact")
    )
    start = np.minimum(
        select(part, scoring, search).bandwidth, 2 * np.ptp(x, axis=0) + (np.ptp(x, axis=0) == 0)
    )
    start = start.astype(float) * (len(some) / len(x)) ** (1 / (x.shape[1] + 4))
    scorer = Scorer(_lenient(smoother), scoring, rows, LEAST_SCORED)

    def bandwidth(point: np.ndarray) -> np.ndarray:
        return np.clip(start * np.exp(point), *search.bounds)

    score = cache(lambda *widths: scorer(Window(1 / np.array(widths))))
    with progress("selecting a bandwidth", "trials"):
        path = _descend(lambda point: score(*bandwidth(point)), np.zeros(len(start)), (-3, 3), 0.3, 0.1)
    return _reported(bandwidth(path), [score(*bandwidth(point)) for point in path])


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


def _descend(
    score: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    ends: tuple[float, float],
    step: float,
    least: float,
) -> np.ndarray:
    """The path of a search that steps along each axis while that helps, and then halves its step."""
    path = [start]
    while step >= least:
        for move in step * np.concatenate([np.eye(len(start)), -np.eye(len(start))]):
            while (
                mean_log(score(trial := np.clip(path[-1] + move, *ends))) < mean_log(score(path[-1])) - 1e-7
            ):
                path.append(trial)
        step /= 2
    return np.array(path)


def _reported(path: np.ndarray, scores: list[np.ndarray]) -> Selection:
    typical = np.exp([mean_log(each) for each in scores])
    return Selection(path[-1], scores[-1], np.True_, np.int32(len(path) - 1), path, typical)
