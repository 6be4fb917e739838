"""Where a search looks first. Real data has several minima, so it scans before it descends."""

import math
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._engine.devices import place
from .._engine.planning import roughness
from .._kernels import Weighting
from .._progress import tick
from .._smoother.local import Care
from .._smoother.target import Fit
from .._staging import Array, each, namespace, repeat, traced, when
from .._window import Window
from .criteria import Problem
from .descent import Box
from .survey import Survey


class Effort(NamedTuple):
    """How hard to look. Small samples have the roughest scores, and the cheapest."""

    steps: tuple[int, int, int]  # of the scan along each axis, for 1, 2 and 3 columns
    starts: int  # the most descents
    margin: float  # by how much a start's loss may exceed the best start's


def effort_for(rows: int) -> Effort:
    """The effort for this many rows."""
    if rows <= 200:
        return Effort((64, 14, 9), 6, 0.08)
    if rows <= 512:
        return Effort((32, 9, 7), 4, 0.04)
    return Effort((32, 6, 6), 4, 0.04) if rows <= 3072 else Effort((16, 6, 5), 3, 0.02)


class Scan(NamedTuple):
    """Bandwidths, as log(h / width), with each response's squared error there."""

    points: Array
    errors: Array
    spacing: Array


def scan(problem: Problem, scales: Survey, box: Box, effort: Effort) -> Scan:
    """Score bandwidths from wide to narrow, equal and unequal."""
    # With several columns, all the smoothing in one of them is seldom best, and is slow to evaluate exactly.
    points, spacing = scan_points(
        problem.design.kernel, scales, box, effort, problem.targets.live.sum(), 0.75
    )
    if problem.spread is not None:
        # Bandwidths that a plan's lattice cannot resolve are left to the descent: each is a whole exact fit.
        xp = namespace(points, problem)
        finest = xp.log(2 * roughness(problem.design.kernel) * problem.spread.lattice.spacing / scales.width)
        points = xp.maximum(points, xp.minimum(finest, box.high)[None])
    return Scan(points, _errors(problem, scales.width, points, effort.margin), spacing)


def gaussian_ratio(kernel: Weighting, columns: int) -> float:
    """log(h / the like Gaussian's): a compact kernel's half-width is about √(d + 4) standard deviations."""
    return math.log(math.sqrt(columns + 4) / kernel.radius) if kernel.compact else 0.0


def _errors(problem: Problem, width: Array, points: Array, margin: float) -> Array:
    """The errors at each point; for one that is worse than the best by the margin, perhaps only a lower bound.

    Narrow windows need the careful pass at many rows, which is slow, yet they are usually out of the running
    on the other rows alone. Lost digits in a few rows do not change how points rank.
    """
    windows = Window(namespace(points, width).exp(-points) / width[None])

    placed = place(problem.design.mesh, problem)

    def bound(window: Window) -> tuple[Array, Array]:
        # Nothing is fetched here, so the device works on one point while the next is being sent.
        tick()
        return _lower_bound(placed, *placed.fit(window, careful=False))

    errors, doubtful = each(bound, windows, problem)
    xp = namespace(errors)
    best = xp.where(doubtful[:, None], xp.inf, errors).min(0, keepdims=True)
    redo = doubtful & (errors <= best * math.exp(2 * margin)).any(1)

    def settled(item: tuple[Window, Array, Array]) -> Array:
        return when(item[2], lambda: problem.errors(item[0], Care(needed=True)), item[1], problem)

    return when(redo.any(), lambda: each(settled, (windows, errors, redo), problem), errors, problem)


@jax.jit
def _lower_bound(problem: Problem, fit: Fit, unsure: Array) -> tuple[Array, Array]:
    """The errors without the unsure fits, if those are more than a few; and whether they are."""
    doubtful = 50 * unsure.sum(dtype="int32") > problem.targets.live.sum(dtype="int32")
    weight = jnp.where(doubtful & unsure, 0, problem.weight)
    return problem.criterion.errors(problem.summed(fit, weight)), doubtful


def starts(problem: Problem, seen: Scan, width: Array, box: Box, effort: Effort) -> tuple[Array, Array]:
    """Where to descend from, and whether each start is worth it."""
    kernel = problem.design.kernel
    points, worthy = _best_apart(seen.points, problem.loss(seen.errors), seen.spacing, effort)
    if kernel.gaussian:
        return points, worthy

    def closer(item: tuple[Array, Array]) -> Array:
        def losses(points: Array) -> Array:
            return problem.loss(_errors(problem, width, points, 0))

        rounds = np.int32(2 if kernel.continuous else 5) * item[1]
        return look_closer(losses, item[0], seen.spacing, box, rounds, problem)

    return each(closer, (points, worthy), problem), worthy


def look_closer(
    losses: Callable[[Array], Array], point: Array, radius: Array, box: Box, rounds: Array, *context: Any
) -> Array:
    """The best of ever closer trials around a point. Rows that enter a compact window make its score rough."""
    offsets = _stencil(len(point), point.dtype)

    def zoom(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, radius, left = state
        points = Box(box.low[None], box.high[None]).clip(point[None] + offsets * radius[None])
        return points[losses(points).argmin()], radius / 2, left - 1

    return repeat(lambda state: state[2] > 0, zoom, (point, radius, rounds), *context)[0]


def compass_search(
    loss: Callable[[np.ndarray], float], starts: np.ndarray, box: Box, step: float, least: float
) -> np.ndarray:
    """The path from the best of the starts: it steps along each axis while that helps, and then halves its step."""
    known = dict[tuple[float, ...], float]()

    def at(point: np.ndarray) -> float:
        key = tuple(point.round(9))  # Steps there and back differ by rounding.
        return known[key] if key in known else known.setdefault(key, loss(point))

    path, axes = [min(starts, key=at)], np.eye(starts.shape[1])
    while step >= least:
        for move in step * np.concatenate([axes, -axes]):
            while at(trial := box.clip(path[-1] + move)) < at(path[-1]) - 1e-7:
                path.append(trial)
        step /= 2
    return np.array(path)


@cache
def _simplex(columns: int, steps: tuple[int, int, int]) -> tuple[np.ndarray, float]:
    """Ways to share out at most all of the smoothing among the columns, and their spacing."""
    if columns <= 3:
        count = steps[max(columns, 1) - 1]
        points = [p for p in product(range(count + 1), repeat=columns) if sum(p) <= count]
        return np.array(sorted(points, key=sum), float).reshape(len(points), columns) / count, 1 / count
    equal = np.linspace(0, 1, 6)[:, None] * np.full(columns, 1 / columns)
    mixed = np.random.default_rng(0).dirichlet(np.full(columns + 1, 0.5), 8 * steps[2])[:, 1:]
    return np.concatenate([equal, 0.4 * np.eye(columns), mixed]), 0.15


def scan_points(
    kernel: Weighting, scales: Survey, box: Box, effort: Effort, count: Array, most: float
) -> tuple[Array, Array]:
    """Log bandwidths relative to the columns' widths, from wide to narrow, and their spacing.

    Narrowing a column by a factor leaves about that much fewer of the `count` rows in a window. The
    factors are chosen, equal and unequal, so that together they leave a few. Of several
    columns, none takes more than the share `most` of that narrowing.
    """
    xp, dtype = namespace(scales, count), scales.width.dtype
    varying = np.ones(len(scales.width), bool) if traced(scales) else ~scales.constant
    points, spacing = _simplex(int(varying.sum()), effort.steps)
    shares = np.zeros((len(points), len(varying)), dtype)
    shares[:, varying] = points if varying.sum() == 1 else np.minimum(points, most)
    depth = xp.log(2 * scales.width / scales.gap)
    budget = xp.maximum(xp.log(count.astype(dtype)) + 0.3 * int(varying.sum()), depth)
    points = gaussian_ratio(kernel, len(varying)) - xp.minimum(shares * budget[None], depth[None])
    return Box(box.low[None], box.high[None]).clip(points), spacing * budget


def _stencil(columns: int, dtype: np.dtype) -> np.ndarray:
    """Offsets within one scan spacing, the first of them zero, for a closer look at a rough score."""
    count = {1: 16, 2: 24}.get(columns, 40)
    # Multiples of these irrational numbers fill a cube evenly in any dimension.
    steps = np.array([math.sqrt(2), math.sqrt(3), math.sqrt(5), *np.sqrt(7.5 + np.arange(columns) * math.pi)])
    return (2 * ((0.5 + np.arange(count + 1)[:, None] * steps[None, :columns]) % 1) - 1).astype(dtype)


def _best_apart(points: Array, losses: Array, spacing: Array, effort: Effort) -> tuple[Array, Array]:
    """The best scanned points that are not neighbours, and whether each is good enough to descend from."""
    xp, (_, starts, margin) = namespace(points, losses, spacing), effort
    # Among equals, as when every bandwidth fits exactly, prefer the widest.
    losses = xp.where(xp.isnan(losses), xp.inf, losses) - 1e-4 * points.mean(1)
    limit, chosen, worthy = losses.min() + margin, [], []
    for _ in range(starts):
        best = losses.argmin()
        chosen.append(points[best])
        worthy.append(losses[best] <= limit)
        losses = xp.where((abs(points - points[best][None]) < 1.5 * spacing[None]).all(1), xp.inf, losses)
    return xp.stack(chosen), xp.stack(worthy)
