"""The score that leaves each fold out of both stages, and its minimisation by gradient.

A basis made from y has seen the row that ordinary cross-validation leaves out, and a search would exploit
that. So each fold is predicted by a second stage whose basis was learnt without that fold.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import Array, namespace, take
from .._estimator.target import Fit, Status
from .._selection.criteria import FEW_UNSURE, Criterion, Problem, Scoring, scoring_problem
from .._selection.minimise import Box, Descent, Minimum, minimise
from .._selection.objective import Part, Score
from .._selection.scales import ColumnScales
from .._selection.scan import Effort, effort_for, scan_points
from .._selection.space import bandwidth_at, box_of, window_at, with_shears
from .._smoother.smoother import Smoother
from .._sums.exact import Design, limits_of
from .._sums.tiles import bucket
from .._window import Window

WIDEST = math.log(1e3)
"""As log(h / width), a bandwidth that is as good as infinite."""

_MAX_STEPS = 40

_EFFORT = Effort((16, 4, 5), 40, 1, 0.0)
"""A coarse scan will do for more than a few hundred rows, as other candidates follow."""


def with_basis(problem: Problem, basis: Array, degree: int = 1) -> Problem:
    """The same rows with other terms."""
    limits = limits_of(basis)
    design = replace(problem.design.with_sources(basis=basis), limits=limits, degree=degree, polynomial=False)
    return replace(problem, design=design, targets=problem.targets._replace(basis=basis))


def _without_fold(problem: Problem, fold: Array) -> Problem:
    """For a fit at every row, from the rows that are not in this fold."""
    targets = problem.targets._replace(
        group=0 * problem.targets.group + fold, live=problem.design.sources.weight > 0
    )
    return replace(problem, targets=targets)


def _in_fold(problem: Problem, places: Array) -> Problem:
    """For some of the rows alone. Places past the last row are padding."""
    xp, inside = namespace(problem, places), places < len(problem.weight)
    targets, y, weight = jax.tree.map(
        lambda array: take(array, xp.where(inside, places, places[0])),
        (problem.targets, problem.y, problem.weight),
    )
    return replace(problem, targets=targets._replace(live=targets.live & inside), y=y, weight=weight * inside)


class TwoStages(NamedTuple):
    """A pre-fit as a `Part`. Its parameters are those of the second stage, then those of the first."""

    problem: Problem
    first: Design
    places: Array  # (folds, M) the rows of each fold

    @property
    def criterion(self) -> Criterion:
        return self.problem.criterion

    def measure(self, point: Array, width: Array, *, careful: bool) -> tuple[Array, Array]:
        window, earlier = (window_at(part, width) for part in jnp.split(point, 2))

        def one_fold(item: tuple[Array, Array]) -> tuple[Array, Array]:
            first, unsure = _without_fold(replace(self.problem, design=self.first), item[0]).fit(
                earlier, careful=careful
            )
            basis = jnp.where(self.first.sources.weight[:, None] > 0, first.estimate, 0)
            second = _in_fold(with_basis(self.problem, basis), item[1])
            fit, doubt = second.fit(window, careful=careful)
            return second.measured(fit, doubt | (unsure[item[1]] & second.targets.live), careful)

        totals, unsure = lax.map(one_fold, (np.arange(len(self.places), dtype=np.int32), self.places))
        return totals.sum(0), unsure.max()


def _missed(problem: Problem, fit: Fit) -> Array:
    """The residuals. As in the score, a window that fails misses by the range of y."""
    return namespace(fit).where(fit.status == Status.OK.value, (problem.y - fit.estimate)[:, 0], 1)


class CrossFit:
    """Small data, arranged for the exact engine on one device."""

    def __init__(
        self, smoother: Smoother, scales: ColumnScales, fold: np.ndarray, groups: np.ndarray | None
    ) -> None:
        """`smoother` is the data's local linear fit."""
        self.scales, self.dtype, self.layout = scales, smoother.dtype, smoother.layout
        self.width, self.spread = scales.width.astype(self.dtype), smoother.spread
        scored = self.layout.arrange(scales.scored)
        problems = (scoring_problem(smoother, Scoring("cv", labels), scored) for labels in (fold, groups))
        self.by_fold, self.singly = (
            replace(each, design=replace(each.design, mesh=None)) for each in problems
        )

        padded, folds = len(self.layout.index), self.layout.arrange(fold)[: self.layout.rows]
        self.places = np.full((folds.max() + 1, bucket(np.bincount(folds).max())), padded, np.int32)
        for i, places in enumerate(self.places):
            places[: (folds == i).sum()] = np.flatnonzero(folds == i)

    def point(self, window: Window) -> np.ndarray:
        """The parameters of a window, without its shears."""
        return -np.log(np.maximum(window.sharpness * self.scales.width, math.exp(-WIDEST)))

    def bandwidth(self, point: np.ndarray) -> np.ndarray:
        """The bandwidth that these parameters stand for."""
        bandwidth = bandwidth_at(point.astype(float), self.scales.width, len(point) > len(self.width))
        return bandwidth if bandwidth.ndim == 2 else np.where(self.scales.constant, np.inf, bandwidth)

    def polynomial(self, degree: int) -> list[Problem]:
        """A local polynomial has no basis to learn, so it is tuned by leaving out single rows, or groups."""
        return [_of_degree(self.singly, degree)]

    def on_bases(self, bases: np.ndarray) -> list[Problem]:
        """A second stage, given its basis as learnt without each fold: (folds, n, q). Each fold is a part."""
        centred = (bases[:, self.layout.index] - np.median(bases[0], axis=0)).astype(self.dtype)
        return [
            _in_fold(with_basis(self.by_fold, basis), at)
            for basis, at in zip(centred, self.places, strict=True)
        ]

    def on_first_stage(self, degree: int) -> list[TwoStages]:
        """Both stages of a pre-fit."""
        longest = -(-(self.places < len(self.layout.index)).sum(1).max() // 128) * 128
        return [TwoStages(self.by_fold, _of_degree(self.by_fold, degree).design, self.places[:, :longest])]

    def first_stage(self, degree: int, window: Window) -> np.ndarray:
        """A local polynomial as learnt without each fold, (folds, n, 1)."""
        problem, window = _of_degree(self.by_fold, degree), window.astype(self.dtype)
        fits = (_without_fold(problem, fold).fits(window, FEW_UNSURE) for fold in range(len(self.places)))
        return np.stack([self._restored(fit.estimate) for fit in fits])

    def polynomial_residuals(self, degree: int, window: Window) -> np.ndarray:
        """Those of a local polynomial, fold by fold."""
        fit = _of_degree(self.by_fold, degree).fits(window.astype(self.dtype))
        return self._restored(_missed(self.by_fold, fit))

    def residuals(self, folds: list[Problem], point: np.ndarray) -> np.ndarray:
        """Those of a second stage, as from `on_bases`."""
        window, residuals = (
            window_at(point.astype(self.dtype), self.width),
            np.ones(len(self.layout.index) + 1),
        )
        for problem, places in zip(folds, self.places, strict=True):
            residuals[places] = _missed(problem, problem.fits(window, FEW_UNSURE))
        return self._restored(residuals)

    def scan(self) -> np.ndarray:
        """The points to scan for a local linear fit."""
        scales = self.scales._replace(width=self.width, gap=self.scales.gap.astype(self.dtype))
        effort, rows = (
            _EFFORT if self.layout.rows > 512 else effort_for(self.layout.rows),
            scales.scored.sum(),
        )
        return scan_points(self.singly.design.kernel, scales, self.box(), effort, rows, 0.75)[0]

    def tune(self, parts: Sequence[Part], points: np.ndarray) -> Minimum:
        """A descent from the best of the points, until no parameter changes the squared error by σ² a unit."""
        box, points = self.box(), np.atleast_2d(points).astype(self.dtype)
        if isinstance(parts[0], TwoStages):
            box = Box(*np.tile(box, 2))
        elif points.shape[1] > len(self.width):
            box = with_shears(box.low, box)[1]
        descent = Descent(_MAX_STEPS, least_slope=0.5 / self.layout.rows)
        return minimise(Score(parts, self.width, FEW_UNSURE), points, box, descent=descent)

    def box(self, bounds: np.ndarray | None = None) -> Box:
        """The limits of log(h / width)."""
        bounds = np.outer([0, np.inf], np.ones(len(self.width))) if bounds is None else bounds
        return Box(*np.asarray(box_of(self.scales, bounds), self.dtype))

    def _restored(self, values: np.ndarray) -> np.ndarray:
        """In the order of the rows, and on the scale of y."""
        return values[self.layout.inverse()] * self.spread[0]


def _of_degree(problem: Problem, degree: int) -> Problem:
    return replace(problem, design=replace(problem.design, degree=degree))
