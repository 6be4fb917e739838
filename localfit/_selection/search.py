"""The bandwidth search: scan, descend from the best few starts, and differentiate the result implicitly."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._engine.devices import place
from .._progress import progress
from .._smoother.local import Care
from .._smoother.smoother import Smoother, by_response
from .._staging import Array, compiling, detach, each, namespace, staged, traced
from .criteria import Problem, Scoring, pose
from .descent import Box, Descent, descend, lower_step
from .large import select_large
from .objective import careful_loss, loss_and_gradient
from .plugin import select_plugin
from .scan import Effort, Scan, effort_for, scan, starts
from .space import Search, Selection, box_of, report, window_at, with_shears
from .survey import Survey, surveyed


def select(smoother: Smoother, scoring: Scoring, search: Search) -> Selection:
    """Search for one bandwidth, or for one per response."""
    separate, sources = not search.shared and len(smoother.level) > 1, smoother.data.sources
    if smoother.large or scoring.criterion == "plugin":
        method = select_plugin if scoring.criterion == "plugin" else partial(select_large, scoring=scoring)
        if not separate:
            return method(smoother, search=search)
        return _per_response(lambda part, _: method(part, search=search), smoother, None)

    scales = surveyed(smoother)
    scored = smoother.layout.arrange(scales.scored)
    problem, effort = pose(smoother, scoring, scored), effort_for(len(sources.x))
    if not separate:
        return select_posed(problem, scales, search, effort)
    # One scan serves all responses, as they share its kernel weights.
    seen = scan(detach(problem), scales, detach(box_of(scales, search.bounds)), effort)

    def run(part: Smoother, errors: Array) -> Selection:
        return select_posed(
            pose(part, scoring, scored), scales, search, effort, seen._replace(errors=errors[:, None])
        )

    return _per_response(run, smoother, seen.errors.T, search.bounds, scoring.groups)


def _per_response(run: Any, smoother: Smoother, items: Any, *context: Any) -> Selection:
    selection = by_response(run, smoother, items, *context)
    return selection._replace(score=selection.score[:, 0])


def select_posed(
    problem: Problem, scales: Survey, search: Search, effort: Effort, seen: Scan | None = None
) -> Selection:
    """Search for the one bandwidth that suits this problem; `seen` is its scan, if that has been made."""
    width, columns = scales.width, len(scales.width)
    box, fixed = box_of(scales, search.bounds), detach(problem)
    fixed = replace(
        fixed, design=place(fixed.design.mesh, fixed.design)
    )  # Each trial would else upload it again.
    descent = (
        lambda: loss_and_gradient.lower(fixed, width, box.low, careful=False),
        lambda: lower_step(box, search.max_steps),
    )
    with progress("selecting a bandwidth", "trials"):
        with compiling(*(() if staged(problem, box) or seen is not None else descent)):
            seen = seen or scan(fixed, scales, detach(box), effort)
            points, worthy = starts(fixed, seen, width, detach(box), effort)
        best = _descend_from(fixed, width, points, worthy, detach(box), search)
        if search.matrix and columns > 1:
            start, box = with_shears(best.point, box)
            best = _descend_from(fixed, width, start[None], np.ones(1, bool), detach(box), search)
            best = _stretched(fixed, width, best, detach(box), search)

    point = _implicit(problem, width, best.point, box) if traced(problem, box) else best.point
    return report(best, point, problem.score(problem.errors(window_at(point, width))), scales, search)


def _stretched(problem: Problem, width: Array, best: Descent, box: Box, search: Search) -> Descent:
    """Once a matrix lies along a ridge, a far longer window may be better, with a rise in between.

    A short window fixes its direction only loosely, so the long ones are also turned a little either way.
    """
    xp, columns = namespace(best, box), len(width)
    stretched = np.tile(np.eye(columns, len(best.point), dtype=bool), (5, 1))
    factors = np.repeat([1, 0.85, 1.2, 0.7, 1.4], columns)[:, None]
    turns = np.where(np.arange(len(best.point)) < columns, 1, factors).astype(width.dtype)
    points = Box(box.low[None], box.high[None]).clip(xp.where(stretched, 3, turns * best.point[None]))
    losses = each(lambda point: problem.loss(problem.errors(window_at(point, width))), points, problem)
    again = _descend_from(problem, width, points[losses.argmin()][None], np.ones(1, bool), box, search)
    return jax.tree.map(partial(xp.where, again.loss < best.loss - 1e-6), again, best)


def _descend_from(
    problem: Problem, width: Array, points: Array, worthy: Array, box: Box, search: Search
) -> Descent:
    """The best of the descents from the worthy points."""
    pure = jax.tree_util.Partial(careful_loss, [problem], width)

    def run(item: tuple[Array, Array]) -> Descent:
        objective = partial(Care(), loss_and_gradient, problem, width)
        return descend(objective, pure, item[0], box, search.optimizer, search.max_steps, wanted=item[1])

    runs = each(run, (points, worthy), problem, box)
    # A later start must be better by more than the tolerance, or rounding would decide between equals.
    best = (runs.loss + 1e-6 * np.arange(len(points), dtype=width.dtype)).argmin()
    return jax.tree.map(lambda field: field[best], runs)


def _implicit(problem: Problem, width: Array, point: Array, box: Box) -> Array:
    """`point`, with the derivatives that keep it a minimum as the data or the bounds change."""

    def stationarity(moved: Array) -> Array:
        gradient = jax.grad(partial(careful_loss, [problem], width))(moved)
        return jnp.where(
            point <= box.low, moved - box.low, jnp.where(point >= box.high, moved - box.high, gradient)
        )

    def solve(linear: Any, right: Array) -> Array:
        # A bandwidth that has grown until it no longer matters leaves the Hessian singular.
        hessian = jax.jacfwd(linear)(jnp.zeros_like(point))
        return jnp.matmul(jnp.linalg.pinv(hessian), right, precision="highest")

    return lax.custom_root(stationarity, point, lambda _, start: start, solve)
