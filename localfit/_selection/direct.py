"""Searches without a gradient: for a span, whose score is a step function, and for large data with no single design."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy

from .. import _monomials as monomials
from .._estimator.span import Span
from .._estimator.target import Points, Status
from .._progress import progress, tick
from .._smoother.fit import fit_at
from .._smoother.smoother import Smoother
from .._sums.planning import sample
from .._window import Window
from .criteria import Scoring, criterion_of, deviances, scoring_problem, totals, without_own_rows
from .held_out import with_level_leverage
from .minimise import Box, Minimum, Pattern, minimise, pointwise
from .parts import LEAST_SCORED, exactly, score_large
from .scales import scales_of
from .space import Search, Selection, box_of, report, window_at, with_shears
from .thinned import ThinnedScan

_LONGEST_STEP = 0.3
"""On the link's scale. One Newton step errs by about half its square; a lower limit refits more rows."""

_LEVEL_WIDTHS = 0.15, 0.5, 30.0
"""The least, the first and the greatest that are tried beside a span. Another level weighs 2e-10, 0.14 and 0.999."""


class Validation(NamedTuple):
    """The data as cross-validation sees it."""

    smoother: Smoother  # with each set of copied rows merged into one
    scoring: Scoring
    rows: Points


class Scorer:
    """The score of any window, over the rows that are not isolated. `rows` are the smoother's, in user's units."""

    def __init__(self, smoother: Smoother, scoring: Scoring, rows: Points, most: int | None = None) -> None:
        self.smoother, self.scoring, self.scored = smoother, scoring, scales_of(smoother).scored
        self.chosen = sample(np.flatnonzero(self.scored), most or len(self.scored))
        self.x, self.points = rows.x, rows.take(self.chosen)

    def __call__(self, window: Window) -> np.ndarray:
        tick()
        smoother, layout = self.smoother, self.smoother.layout if self.exact else None
        if layout is None:
            return self._by_leverage(window)
        if window.span is not None:
            window = Window(layout.arrange(window.at(self.x).precision))
        problem = scoring_problem(smoother, self.scoring, layout.arrange(self.scored))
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
        if name != "cv":
            return criterion.score(deviances(family, y, weight, fit, criterion))
        # Leaving a row out is one Newton step. That flatters narrow windows, so long steps are taken exactly.
        (mean, variance), own = family.moments(fit.estimate), (weight * fit.leverage)[:, None]
        step = own * (y - mean) / np.maximum(1 - own * variance, 0.01)
        short = (fit.status == Status.OK) & (abs(step[:, 0]) < _LONGEST_STEP)
        summed = deviances(family, y, weight * short, fit._replace(estimate=fit.estimate - step), criterion)
        if len(rest := self.chosen[~short]):
            widest = None if window.span else window.astype(smoother.dtype)
            for part in exactly(smoother.dataset, self.scoring, rest, weight[~short], widest, criterion):
                summed += part.totals(window.at(part.targets.x + smoother.origin.x).astype(smoother.dtype))
        return criterion.score(summed)


def cross_validate(smoother: Smoother, scoring: Scoring, rows: Points, window: Window) -> np.ndarray:
    """The score over all the rows that are not isolated."""
    if smoother.large and window.span is None and smoother.data.family is None:
        return score_large(smoother, scoring, scales_of(smoother).scored, window.astype(smoother.dtype))
    return Scorer(smoother, scoring, rows)(window)


def select_span(responses: Sequence[Validation], span: Span, given: np.ndarray) -> Selection:
    """Scan the spans, then look closer. The result holds settings like that `given`, in which NaN is to be found.

    The parameters are the logs of the share, and of the width of each column of categories.
    """
    (smoother, _, _), scorers, rows = responses[0], _scorers(responses), len(span.x)
    design, categorical = smoother.data, span.categorical
    fewest = (monomials.count(design.sources.basis.shape[1], design.degree) + 2) / rows
    fixed = np.append(span.share_in(given), np.broadcast_to(given, categorical.shape)[categorical])

    def logs(share: float, width: float) -> np.ndarray:
        return np.where(np.isnan(fixed), np.log([share] + [width] * categorical.sum()), 0)

    def setting(point: np.ndarray) -> np.ndarray:
        share = round(np.exp(point[0]) * rows) / rows
        share, *widths = np.where(np.isnan(fixed), [share, *np.exp(point[1:].round(9))], fixed)
        values = np.full(len(categorical), share)
        values[categorical] = widths
        return values

    def window(values: np.ndarray) -> Window:
        return span.at(values).window(design.kernel, smoother.dtype)

    score = cache(lambda *values: np.concatenate([scorer(window(np.array(values))) for scorer in scorers]))
    least, first, most = _LEVEL_WIDTHS
    box, loss = (
        Box(logs(min(fewest, 1), least), logs(4, most)),
        pointwise(lambda at: mean_log(score(*setting(at)))),
    )
    step, halvings = (0.15, 2) if rows <= 1024 else (0.7, 1)
    shares = 4, *np.exp(np.arange(0, np.log(min(fewest, 1)) - 1e-9, -step))
    points = np.array([logs(share, first) for share in shares])
    radius = np.where(np.arange(len(fixed)) == 0, step / 2, 0.4)
    search = partial(minimise, loss, box=box, pattern=Pattern(radius, halvings))

    def scan(scorer: Scorer) -> ThinnedScan:
        def at_rows(point: np.ndarray, index: np.ndarray) -> Window:
            return window(setting(point)).at(scorer.x[index])

        return ThinnedScan(scorer.smoother, scorer.scoring, scorer.scored, at_rows, points, box)

    with progress("selecting a span", "trials"):
        if smoother.large and np.isnan(fixed[0]):
            likely = points[None, abs(points[:, 0] + 0.4 * np.log(rows)).argmin()]
            best = _or_finer(
                search, search(likely, pattern=Pattern(step, 0)).point[None], [*map(scan, scorers)]
            )
        else:
            best = search(points)
    path = np.array([setting(point) for point in best.path])
    scores = np.array([score(*values) for values in path])
    path, typical = path if categorical.any() else path[:, 0], np.exp([*map(mean_log, scores)])
    return Selection(path[-1], scores[-1], np.True_, best.steps, path, typical)


def select_directly(responses: Sequence[Validation], search: Search) -> Selection:
    """One bandwidth for large data, from the scores of whole fits.

    Exact scores of a likelihood would take Newton's method at every row, so these fits are a lattice's.
    """
    scorers, scales = _scorers(responses), scales_of(responses[0].smoother)
    box, pattern = box_of(scales, search.bounds), Pattern(0.6, 2)

    @cache
    def score(*point: float) -> np.ndarray:
        return np.concatenate([scorer(window_at(np.array(point), scales.width)) for scorer in scorers])

    loss = pointwise(lambda point: mean_log(score(*point.round(9))))
    with progress("selecting a bandwidth", "trials"):
        scans = [
            ThinnedScan.of_bandwidths(smoother, scoring, scales._replace(scored=scorer.scored), box)
            for (smoother, scoring, _), scorer in zip(responses, scorers, strict=True)
        ]
        starts = np.array([scan.best() for scan in scans])
        best = _or_finer(partial(minimise, loss, box=box, pattern=pattern), starts, scans)
        if search.matrix and len(best.point) > 1:
            start, box = with_shears(best.point, box, responses[0].smoother.data.kernel.categorical)
            best = minimise(loss, start[None], box, pattern=pattern)
    return report(best, best.point, score(*best.point.round(9)), scales, search)


def _or_finer(
    search: Callable[[np.ndarray], Minimum], starts: np.ndarray, scans: list[ThinnedScan]
) -> Minimum:
    """The search from the best of the `starts`, or that from any finer point which a scan then finds."""
    best = search(starts)
    for scan in scans:
        if (finer := scan.finer(best.point)) is not None:
            best = min(best, search(finer[None]), key=lambda end: end.loss)
    return best


def _scorers(responses: Sequence[Validation]) -> list[Scorer]:
    return [Scorer(_lenient(smoother), scoring, rows, LEAST_SCORED) for smoother, scoring, rows in responses]


def _lenient(smoother: Smoother) -> Smoother:
    """A score adds the squares of the lattice's errors to those of the residuals, so it can bear larger ones."""
    if not smoother.large:
        return smoother
    x, y = (sample(array, 4096) for array in (smoother.dataset.x, smoother.data.sources.y))
    x = x / np.maximum(x.std(0), 1e-30)
    nearest = scipy.spatial.KDTree(x).query(x, [2])[1]
    noise = np.median(abs(y - y[nearest[:, 0] % len(y)]), axis=0) / np.maximum(smoother.dataset.scale, 1e-30)
    tolerance = max(smoother.engine.tolerance, 0.02 if smoother.data.family else min(noise.min() / 10, 0.02))
    return replace(smoother, engine=smoother.engine._replace(tolerance=tolerance))


def mean_log(scores: np.ndarray) -> float:
    """One number for several responses."""
    return float(np.log(scores + 1e-12).mean())
