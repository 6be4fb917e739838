"""The bandwidth search: scan, descend from the best few starts, and differentiate the result implicitly."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from .._smoother.local import Care, Window, fit_targets
from .._smoother.smoother import Smoother, by_response
from .._staging import Array, compiling, detach, each, namespace, staged, traced
from .criteria import Problem, Scoring, pose
from .descent import Box, Descent, descend, lower_step
from .scan import scan
from .survey import Survey, survey

_WIDEST = 1e3
"""In widths of its column: a bandwidth this large is as good as infinite."""


class Selection(NamedTuple):
    """The outcome of a bandwidth search. With a bandwidth per response, each field has a leading axis.

    Attributes:
        bandwidth: Shape (d,), or (d, d) for a matrix, in the units of X; a `PerResponse` if y has several
            columns that do not share it.
        score: The criterion there, as an RSE over the rows that are not isolated.
        converged: Whether the optimiser stopped at a minimum rather than at `max_steps`.
        steps: The optimiser's steps in the descent that won.
        path: The bandwidth at the start and after each of those steps, then repeats of the last.
        path_scores: The score along the path; for a shared bandwidth, the geometric mean.
    """

    bandwidth: Any
    score: Array
    converged: Array
    steps: Array
    path: Array
    path_scores: Array


@dataclass(frozen=True)
class Search:
    """The checked settings of a search. `bounds` has shape (2, d), with 0 and inf where there is none."""

    bounds: Array
    matrix: bool
    shared: bool
    optimizer: optax.GradientTransformation | None
    max_steps: int


def select(smoother: Smoother, scoring: Scoring, search: Search) -> Selection:
    """Search for one bandwidth, or for one per response."""
    scales = survey(smoother.design.sources.x, smoother.design.sources.weight)

    def run(part: Smoother, _: None = None) -> Selection:
        return _select(pose(part, scoring, scales.scored), scales, search)

    if search.shared or len(smoother.level) == 1:
        return run(smoother)
    selection = by_response(run, smoother, None, search.bounds, scoring.groups)
    return selection._replace(score=selection.score[:, 0])


def _window(point: Array, width: Array) -> Window:
    """The parameters are log(h / width), then for a matrix the shears in B⁻¹ = diag(1/h) · (I + shears).

    That is the log-Cholesky form of the inverse: a direction can be smoothed away entirely, by one h, while
    all other parameters stay moderate.
    """
    xp, columns = namespace(point, width), len(width)
    precision = xp.exp(-point[:columns]) / width
    if len(point) == columns:
        return Window(precision)
    places = np.zeros((columns, columns), np.int32)
    places[np.tril_indices(columns, -1)] = np.arange(columns, len(point))
    shears = xp.where(places > 0, point[places], np.eye(columns, dtype=width.dtype))
    return Window(precision, shears * width[:, None] / width[None])


def _bandwidth(point: Array, width: Array, matrix: bool) -> Array:
    precision, whitening = _window(point, width)
    xp = namespace(precision)
    if whitening is None:
        return xp.diag(1 / precision) if matrix else 1 / precision
    shears = xp.tril(xp.linalg.inv(whitening * width[None] / width[:, None]))
    return shears * (width[:, None] / (width * precision)[None])


def _loss(problem: Problem, width: Array, point: Array, careful: bool) -> tuple[Array, Array]:
    fit, unsure = fit_targets(
        problem.design, problem.targets, _window(point, width), extra=None, careful=careful
    )
    return problem.loss(problem.errors_of(fit)), unsure


def _careful_loss(problem: Problem, width: Array, point: Array) -> Array:
    return _loss(problem, width, point, careful=True)[0]


@partial(jax.jit, static_argnames="careful")
def _loss_and_gradient(problem: Problem, width: Array, point: Array, *, careful: bool) -> tuple[Any, Array]:
    (loss, unsure), gradient = jax.value_and_grad(_loss, 2, has_aux=True)(problem, width, point, careful)
    return (loss, gradient), unsure


def _select(problem: Problem, scales: Survey, search: Search) -> Selection:
    width, columns = scales.width, len(scales.width)
    box = _box(scales, search.bounds.astype(width.dtype))
    fixed = detach(problem)
    descent = (
        lambda: _loss_and_gradient.lower(fixed, width, box.low, careful=False),
        lambda: lower_step(box, search.max_steps),
    )
    with compiling(*(() if staged(problem, box) else descent)):
        starts, worthy = scan(fixed, scales, detach(box))
    best = _descend_from(fixed, width, starts, worthy, detach(box), search)
    if search.matrix and columns > 1:
        xp, shears = namespace(best, box), columns * (columns - 1) // 2
        box = Box(
            *(xp.pad(end, (0, shears), constant_values=v) for end, v in zip(box, (-1e3, 1e3), strict=True))
        )
        start = xp.pad(best.point, (0, shears))[None]
        best = _descend_from(fixed, width, start, np.ones(1, bool), detach(box), search)

    point = _implicit(problem, width, best.point, box) if traced(problem, box) else best.point
    errors = problem.errors(_window(point, width))
    xp = namespace(errors, point)
    bandwidth, score = _bandwidth(point, width, search.matrix), problem.score(errors)
    if not search.matrix:
        # Rounding in exp(log h) must not carry h past a bound that the user gave.
        bandwidth = xp.clip(bandwidth, *search.bounds.astype(width.dtype))
        bandwidth = xp.where(scales.constant, search.bounds[1].astype(width.dtype), bandwidth)
    typical = detach(score.prod() if len(score) == 1 else (score ** (1 / len(score))).prod())
    return Selection(
        xp.where(xp.isnan(score).any(), xp.nan, bandwidth),
        score,
        best.converged & xp.isfinite(best.loss) & ~xp.isnan(score).any(),
        best.steps,
        _path(best.path, width, search.matrix),
        typical * xp.exp(best.losses - best.loss),
    )


def _path(points: Array, width: Array, matrix: bool) -> Array:
    if not matrix:
        return width[None] * namespace(points, width).exp(points)
    return each(lambda point: _bandwidth(point, width, matrix), points, width)


def _box(scales: Survey, bounds: Array) -> Box:
    """Below a fifth of the least gap only tied rows have weight, so nothing changes but the cost."""
    xp = namespace(scales, bounds)
    high = xp.where(bounds[1] < xp.inf, bounds[1], xp.maximum(_WIDEST * scales.width, bounds[0]))
    low = xp.where(bounds[0] > 0, bounds[0], xp.minimum(scales.least_gap / 5, high))
    return Box(xp.log(low / scales.width), xp.log(high / scales.width))


def _descend_from(
    problem: Problem, width: Array, starts: Array, worthy: Array, box: Box, search: Search
) -> Descent:
    """The best of the descents from the worthy starts."""
    pure = jax.tree_util.Partial(_careful_loss, problem, width)

    def run(item: tuple[Array, Array]) -> Descent:
        objective = partial(Care(), _loss_and_gradient, problem, width)
        return descend(objective, pure, item[0], box, search.optimizer, search.max_steps, wanted=item[1])

    runs = each(run, (starts, worthy), problem, box)
    # A later start must be better by more than the tolerance, or rounding would decide between equals.
    best = (runs.loss + 1e-6 * np.arange(len(starts), dtype=width.dtype)).argmin()
    return jax.tree.map(lambda field: field[best], runs)


def _implicit(problem: Problem, width: Array, point: Array, box: Box) -> Array:
    """`point`, with the derivatives that keep it a minimum as the data or the bounds change."""

    def stationarity(moved: Array) -> Array:
        gradient = jax.grad(partial(_careful_loss, problem, width))(moved)
        return jnp.where(
            point <= box.low, moved - box.low, jnp.where(point >= box.high, moved - box.high, gradient)
        )

    def solve(linear: Any, right: Array) -> Array:
        # A bandwidth that has grown until it no longer matters leaves the Hessian singular.
        hessian = jax.jacfwd(linear)(jnp.zeros_like(point))
        return jnp.matmul(jnp.linalg.pinv(hessian), right, precision="highest")

    return lax.custom_root(stationarity, point, lambda _, start: start, solve)
