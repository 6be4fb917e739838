"""The score that leaves each fold out of both stages, and its minimisation by gradient.

A basis made from y has seen the row that ordinary cross-validation leaves out, and a search would exploit
that. So each fold is predicted by a second stage whose basis was learnt without that fold.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._engine.exact import Design
from .._selection.criteria import Problem, Scoring, pose, totals
from .._selection.descent import Box, descend
from .._selection.scan import Effort, effort_for, scan
from .._selection.space import bandwidth_at, box_of, window_at, with_shears
from .._selection.survey import Survey
from .._smoother.local import Care, fit_targets
from .._smoother.smoother import Smoother
from .._smoother.target import Fit, Status
from .._staging import Array, column_range, detach, namespace
from .._window import Window

WIDEST = math.log(1e3)
"""As log(h / width), a bandwidth that is as good as infinite."""

_MAX_STEPS = 40

_EFFORT = Effort((16, 4, 5), 1, 0.0)
"""A coarse scan will do for more than a few hundred rows, as other candidates follow."""


class Layers(NamedTuple):
    """What is to be scored, in the design's order. With no `places`, the problem's own basis serves all folds."""

    problem: Problem
    width: Array
    places: Array = None  # (folds, M) the rows of each fold; padding is past the last row
    bases: Array = None  # (folds, N, q) the basis as learnt without each fold
    first: Design | None = None  # or a first stage to learn it by, whose parameters follow the second's


class Trial(NamedTuple):
    """Parameters, as `window_at` takes them, with what they achieve."""

    point: np.ndarray
    loss: float
    residuals: np.ndarray  # of the held-out fits, in the lesson's order and units


def with_basis(problem: Problem, basis: Array, degree: int = 1) -> Problem:
    """The same rows with other terms."""
    limits = column_range(detach(basis))
    design = replace(problem.design.with_sources(basis=basis), limits=limits, degree=degree, polynomial=False)
    return replace(problem, design=design, targets=problem.targets._replace(basis=basis))


def loss_of(problem: Problem, fit: Fit) -> Array:
    """What a search minimises, from the fits at the problem's targets."""
    return problem.loss(problem.criterion.errors(totals(problem.y, problem.weight, fit)))


def levelled(gradient: np.ndarray, rows: int) -> np.ndarray:
    """Zero once no parameter changes the squared error by σ² a unit: the score is far noisier than that."""
    return gradient * (abs(gradient).max() > 0.5 / rows)


def _fit_without(
    first: Design, problem: Problem, fold: Array, window: Window, *, careful: bool
) -> tuple[Fit, Array]:
    """A polynomial's fit at every row, from the rows that are not in this fold."""
    targets = problem.targets._replace(group=0 * problem.targets.group + fold, live=first.sources.weight > 0)
    return fit_targets(first, targets, window, extra=None, careful=careful)


def _fits(layers: Layers, point: Array, careful: bool) -> tuple[Fit, Array]:
    problem, rows = layers.problem, len(layers.problem.weight)
    points = [point] if layers.first is None else jnp.split(point, 2)
    window, *earlier = (window_at(part, layers.width) for part in points)
    if layers.places is None:
        return problem.fit(window, careful=careful)

    def one_fold(item: tuple[Array, Array, Array]) -> tuple[Fit, Array]:
        fold, places, basis = item
        inside = places < rows
        at, unsure = jnp.where(inside, places, places[0]), jnp.zeros(rows, bool)
        if layers.first is not None:
            first, unsure = _fit_without(layers.first, problem, fold, earlier[0], careful=careful)
            basis = jnp.where(layers.first.sources.weight[:, None] > 0, first.estimate, 0)
        second = with_basis(problem, basis)
        targets = jax.tree.map(lambda array: array[at], second.targets)
        second = replace(second, targets=targets._replace(live=targets.live & inside))
        fit, doubt = second.fit(window, careful=careful)
        return fit, doubt | unsure[at]

    def gathered(parts: Array) -> Array:
        return jnp.zeros((rows, *parts.shape[2:]), parts.dtype).at[layers.places].set(parts, mode="drop")

    folds = np.arange(len(layers.places), dtype=np.int32)
    return jax.tree.map(gathered, lax.map(one_fold, (folds, layers.places, layers.bases)))


@partial(jax.jit, static_argnames="careful")
def _score(layers: Layers, point: Array, *, careful: bool) -> tuple[Any, Array]:
    def loss(point: Array) -> tuple[Array, tuple[Fit, Array]]:
        fit, unsure = _fits(layers, point, careful)
        return loss_of(layers.problem, fit), (fit, unsure)

    (value, (fit, unsure)), gradient = jax.value_and_grad(loss, has_aux=True)(point)
    return (value, gradient, _missed(layers.problem, fit)), unsure


def _missed(problem: Problem, fit: Fit) -> Array:
    """The residuals. As in the score, a window that fails misses by the range of y."""
    return namespace(fit).where(fit.status == Status.OK.value, (problem.y - fit.estimate)[:, 0], 1)


class CrossFit:
    """A small lesson, arranged for the exact engine on one device."""

    def __init__(
        self, smoother: Smoother, scales: Survey, fold: np.ndarray, groups: np.ndarray | None
    ) -> None:
        """`smoother` is the lesson's local linear fit."""
        self.scales, self.dtype, self.layout = scales, smoother.dtype, smoother.layout
        self.width, self.spread = scales.width.astype(self.dtype), smoother.spread
        scored = self.layout.arrange(scales.scored)
        problems = (pose(smoother, Scoring("cv", labels), scored) for labels in (fold, groups))
        self.by_fold, self.singly = (
            replace(each, design=replace(each.design, mesh=None)) for each in problems
        )

        padded, folds = len(self.layout.index), self.layout.arrange(fold)[: self.layout.rows]
        step = 64 if padded <= 512 else 128
        self.places = np.full(
            (folds.max() + 1, -(-np.bincount(folds).max() // step) * step), padded, np.int32
        )
        for i, places in enumerate(self.places):
            places[: (folds == i).sum()] = np.flatnonzero(folds == i)

    def point(self, window: Window) -> np.ndarray:
        """The parameters of a window, without its shears."""
        return -np.log(np.maximum(window.sharpness * self.scales.width, math.exp(-WIDEST)))

    def bandwidth(self, point: np.ndarray) -> np.ndarray:
        """The bandwidth that these parameters stand for."""
        bandwidth = bandwidth_at(point.astype(float), self.scales.width, len(point) > len(self.width))
        return bandwidth if bandwidth.ndim == 2 else np.where(self.scales.constant, np.inf, bandwidth)

    def polynomial(self, degree: int) -> Layers:
        """A local polynomial has no basis to learn, so it is tuned by leaving out single rows, or groups."""
        return Layers(_of_degree(self.singly, degree), self.width)

    def on_bases(self, bases: np.ndarray) -> Layers:
        """A second stage, given its basis as learnt without each fold: (folds, n, q)."""
        centred = bases[:, self.layout.index] - np.median(bases[0], axis=0)
        return Layers(self.by_fold, self.width, self.places, centred.astype(self.dtype))

    def on_first_stage(self, degree: int) -> Layers:
        """Both stages of a pre-fit."""
        return Layers(self.by_fold, self.width, self.places, first=_of_degree(self.by_fold, degree).design)

    def first_stage(self, degree: int, window: Window) -> np.ndarray:
        """A local polynomial as learnt without each fold, (folds, n, 1)."""
        fit = partial(Care(slack=0.02), _fit_without, _of_degree(self.by_fold, degree).design, self.by_fold)
        folds = np.arange(len(self.places), dtype=np.int32)
        return np.stack([self._restored(fit(fold, window.astype(self.dtype)).estimate) for fold in folds])

    def polynomial_residuals(self, degree: int, window: Window) -> np.ndarray:
        """Those of a local polynomial, fold by fold."""
        fit = Care()(_of_degree(self.by_fold, degree).fit, window.astype(self.dtype))
        return self._restored(_missed(self.by_fold, fit))

    def scan(self) -> np.ndarray:
        """Where to start the search for a local linear fit."""
        scales = self.scales._replace(width=self.width, gap=self.scales.gap.astype(self.dtype))
        seen = scan(
            self.singly,
            scales,
            self.box(),
            _EFFORT if self.layout.rows > 512 else effort_for(self.layout.rows),
        )
        return seen.points[np.nanargmin(self.singly.loss(seen.errors) - 1e-4 * seen.points.mean(1))]

    def trial(self, layers: Layers, point: np.ndarray) -> Trial:
        """The score at one point."""
        loss, _, residuals = Care(slack=0.02)(_score, layers, point.astype(self.dtype))
        return Trial(point, float(loss), self._restored(residuals))

    def tune(self, layers: Layers, start: np.ndarray) -> Trial:
        """The best point of a descent by L-BFGS."""
        care, trials, box = Care(slack=0.02), [], self.box()
        if layers.first is not None:
            box = Box(*np.tile(box, 2))
        elif len(start) > len(self.width):
            box = with_shears(box.low, box)[1]

        def objective(point: np.ndarray) -> tuple[Array, Array]:
            loss, gradient, residuals = care(_score, layers, point)
            trials.append(Trial(point, float(np.nan_to_num(loss, nan=np.inf)), residuals))
            return loss, levelled(np.nan_to_num(gradient), self.layout.rows)

        unused = jax.tree_util.Partial(float)
        descend(objective, unused, box.clip(start.astype(self.dtype)), box, None, _MAX_STEPS, np.True_)
        best = min(trials, key=lambda trial: trial.loss)
        return best._replace(residuals=self._restored(best.residuals))

    def box(self, bounds: np.ndarray | None = None) -> Box:
        """The limits of log(h / width)."""
        bounds = np.outer([0, np.inf], np.ones(len(self.width))) if bounds is None else bounds
        return Box(*np.asarray(box_of(self.scales, bounds), self.dtype))

    def _restored(self, values: np.ndarray) -> np.ndarray:
        """In the order of the rows, and on the scale of y."""
        return values[self.layout.inverse()] * self.spread[0]


def _of_degree(problem: Problem, degree: int) -> Problem:
    return replace(problem, design=replace(problem.design, degree=degree))
