"""The bandwidth search: scan, descend from the best few starts, and differentiate the result implicitly."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import Array, detach, namespace, staged, traced
from .._progress import progress
from .._smoother.smoother import Smoother, by_response
from .._sums.planning import roughness
from .criteria import Problem, Scoring, scoring_problem
from .large import select_large
from .minimise import Box, Descent, Pattern, Starts, minimise
from .objective import Score, total_loss
from .plugin import select_plugin
from .scales import ColumnScales, scales_of
from .scan import Effort, effort_for, scan_points
from .space import Search, Selection, box_of, report, window_at, with_shears


def select(smoother: Smoother, scoring: Scoring, search: Search) -> Selection:
    """Search for one bandwidth, or for one per response."""
    separate, sources = not search.shared and len(smoother.level) > 1, smoother.data.sources
    if smoother.large or scoring.criterion == "plugin":
        method = select_plugin if scoring.criterion == "plugin" else partial(select_large, scoring=scoring)
        if not separate:
            return method(smoother, search=search)
        return _per_response(lambda part, _: method(part, search=search), smoother, None)

    scales = scales_of(smoother)
    scored = smoother.layout.arrange(scales.scored)
    problem, effort = scoring_problem(smoother, scoring, scored), effort_for(len(sources.x), smoother.guarded)
    if not separate:
        return select_for([problem], scales, search, effort)
    # One scan serves all responses, as they share its kernel weights.
    points = _scan_points(detach(problem), scales, detach(box_of(scales, search.bounds)), effort)[0]
    losses = problem.criterion.losses(
        Score([detach(problem)], scales.width, mesh=problem.design.mesh, follow=False).totals(points)
    )

    def run(part: Smoother, losses: Array) -> Selection:
        return select_for([scoring_problem(part, scoring, scored)], scales, search, effort, losses)

    return _per_response(run, smoother, detach(losses).T, search.bounds, scoring.groups)


def select_shared(responses: Sequence[tuple[Smoother, Scoring]], search: Search) -> Selection:
    """Search for one bandwidth for small data whose responses each have weights of their own."""
    each_scales = [scales_of(smoother) for smoother, _ in responses]
    problems = [
        scoring_problem(smoother, scoring, smoother.layout.arrange(scales.scored))
        for (smoother, scoring), scales in zip(responses, each_scales, strict=True)
    ]
    return select_for(problems, each_scales[0], search, effort_for(len(each_scales[0].scored)))


def _per_response(run: Any, smoother: Smoother, items: Any, *context: Any) -> Selection:
    selection = by_response(run, smoother, items, *context)
    return selection._replace(score=selection.score[:, 0])


def select_for(
    problems: Sequence[Problem],
    scales: ColumnScales,
    search: Search,
    effort: Effort,
    losses: Array | None = None,
) -> Selection:
    """Search for the one bandwidth that suits these problems; `losses` are the scan's, if that has been made."""
    width, kernel, box = scales.width, problems[0].design.kernel, box_of(scales, search.bounds)
    scores = [Score([detach(problem)], width, mesh=problem.design.mesh) for problem in problems]
    score, value_fn = partial(_mean, scores), jax.tree_util.Partial(_mean, [each.value_fn for each in scores])
    descent = Descent(search.max_steps, search.optimizer, value_fn)
    points, spacing = _scan_points(detach(problems[0]), scales, detach(box), effort)
    starts = Starts(effort.starts, effort.margin, 1.5 * spacing)
    # Rows that enter a compact window make its score rough.
    pattern = None if kernel.gaussian else Pattern(spacing, 1 if kernel.continuous else 4, dense=True)
    with progress("selecting a bandwidth", "trials"):
        best = minimise(
            score, points, detach(box), losses=losses, starts=starts, pattern=pattern, descent=descent
        )
        if search.matrix and len(width) > 1:
            start, box = with_shears(best.point, box, kernel.categorical)
            best = minimise(score, start[None], detach(box), descent=descent)
            again = minimise(score, _stretched(best.point, len(width)), detach(box), descent=descent)
            best = jax.tree.map(partial(namespace(best).where, again.loss < best.loss - 1e-6), again, best)
    point = _implicit(problems, width, best.point, box) if traced(problems, box) else best.point

    def final(problem: Problem, score: Score) -> Array:
        if staged(problem, point):
            return problem.criterion.score(problem.totals(window_at(point, width)))
        return problem.criterion.score(score.totals(point[None], 0)[0])

    finals = list(map(final, problems, scores))
    return report(best, point, namespace(finals).concatenate(finals), scales, search)


def _mean(functions: Sequence[Callable[..., Any]], *arguments: Any) -> Any:
    results = [function(*arguments) for function in functions]
    return jax.tree.map(lambda *each: sum(each) / len(each), *results)


def _scan_points(problem: Problem, scales: ColumnScales, box: Box, effort: Effort) -> tuple[Array, Array]:
    # With several columns, all the smoothing in one of them is seldom best, and is slow to evaluate exactly.
    points, spacing = scan_points(
        problem.design.kernel, scales, box, effort, problem.targets.live.sum(), 0.75
    )
    if problem.spread is None:
        return points, spacing
    # Bandwidths that a plan's lattice cannot resolve are left to the descent: each is a whole exact fit.
    xp = namespace(points, problem)
    finest = xp.log(2 * roughness(problem.design.kernel) * problem.spread.lattice.spacing / scales.width)
    return xp.maximum(points, xp.minimum(finest, box.high)[None]), spacing


def _stretched(point: Array, columns: int) -> Array:
    """Once a matrix lies along a ridge, a far longer window may be better, with a rise in between.

    A short window fixes its direction only loosely, so the long ones are also turned a little either way.
    """
    stretched = np.tile(np.eye(columns, len(point), dtype=bool), (5, 1))
    factors = np.repeat([1, 0.85, 1.2, 0.7, 1.4], columns)[:, None]
    turns = np.where(np.arange(len(point)) < columns, 1, factors).astype(point.dtype)
    return namespace(point).where(stretched, 3, turns * point[None])


def _implicit(problems: Sequence[Problem], width: Array, point: Array, box: Box) -> Array:
    """`point`, with the derivatives that keep it a minimum as the data or the bounds change."""

    def stationarity(moved: Array) -> Array:
        gradient = _mean([jax.grad(partial(total_loss, [each], width)) for each in problems], moved)
        return jnp.where(
            point <= box.low, moved - box.low, jnp.where(point >= box.high, moved - box.high, gradient)
        )

    def solve(linear: Any, right: Array) -> Array:
        # A bandwidth that has grown until it no longer matters leaves the Hessian singular.
        hessian = jax.jacfwd(linear)(jnp.zeros_like(point))
        return jnp.matmul(jnp.linalg.pinv(hessian), right, precision="highest")

    return lax.custom_root(stationarity, point, lambda _, start: start, solve)
