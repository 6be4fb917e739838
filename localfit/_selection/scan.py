"""Where a search looks first. Real data has several minima, so it scans before it descends."""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from .._kernels import PROFILES
from .._smoother.local import Care, Window
from .._staging import Array, each, namespace, repeat, traced
from .criteria import Problem
from .descent import Box
from .survey import Survey


class Effort(NamedTuple):
    """How hard to look. Small samples have the roughest scores, and the cheapest."""

    steps: tuple[int, int, int]  # of the scan along each axis, for 1, 2 and 3 columns
    starts: int  # the most descents
    margin: float  # by how much a start's loss may exceed the best start's


def effort(rows: int) -> Effort:
    """The effort for a design of this padded size."""
    if rows <= 512:
        return Effort((64, 14, 9), 6, 0.08)
    return Effort((32, 6, 6), 4, 0.04) if rows <= 3072 else Effort((16, 6, 5), 3, 0.02)


def scan(problem: Problem, scales: Survey, box: Box) -> tuple[Array, Array]:
    """The starts, as log(h / width), and whether each is worth a descent."""
    kernel, rows, columns = problem.design.kernel, len(problem.weight), len(scales.width)
    clip = Box(box.low[None], box.high[None]).clip

    def losses(points: Array) -> Array:
        # Lost digits in a few rows do not change how starts rank.
        care, windows = Care(slack=0.02), Window(namespace(points, scales).exp(-points) / scales.width[None])
        return each(lambda window: problem.loss(problem.errors(window, care)), windows, problem)

    points, spacing = _first_points(scales, rows, problem.targets.live.sum())
    if not kernel.gaussian and kernel.radius < math.inf:
        # A compact kernel's half-width is about √(d + 4) of its standard deviations.
        points = points + math.log(math.sqrt(columns + 4) / kernel.radius)
    points = clip(points)
    starts, worthy = _best_apart(points, losses(points), spacing, rows)
    if kernel.gaussian:
        return starts, worthy

    # Rows that enter a compact window make the score rough, so look closer before trusting a gradient. The
    # uniform kernel has none, and a user's may not: for them the closer looks are the whole search.
    rounds = np.int32(2 if kernel.shape in PROFILES and kernel.shape != "uniform" else 5)
    offsets = _stencil(columns, points.dtype)

    def zoom(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, radius, left = state
        points = clip(point[None] + offsets * radius[None])
        return points[losses(points).argmin()], radius / 2, left - 1

    def closer(item: tuple[Array, Array]) -> Array:
        return repeat(lambda state: (state[2] > 0) & item[1], zoom, (item[0], spacing, rounds), problem)[0]

    return each(closer, (starts, worthy), problem), worthy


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


def _first_points(scales: Survey, rows: int, count: Array) -> tuple[Array, Array]:
    """Log Gaussian bandwidths relative to the columns' widths, from wide to narrow, and their spacing.

    Narrowing a column by a factor leaves about that much fewer of the `count` rows in a window. The
    factors are chosen, equal and unequal, so that together they leave a few.
    """
    xp, dtype = namespace(scales, count), scales.width.dtype
    varying = np.ones(len(scales.width), bool) if traced(scales) else ~scales.constant
    points, spacing = _simplex(int(varying.sum()), effort(rows).steps)
    shares = np.zeros((len(points), len(varying)), dtype)
    # With several columns, all the smoothing in one of them is never best, and is slow to evaluate.
    shares[:, varying] = points if varying.sum() == 1 else np.minimum(points, 0.75)
    depth = xp.log(2 * scales.width / scales.gap)
    budget = xp.maximum(xp.log(count.astype(dtype)) + 0.3 * int(varying.sum()), depth)
    return -xp.minimum(shares * budget[None], depth[None]), spacing * budget


def _stencil(columns: int, dtype: np.dtype) -> np.ndarray:
    """Offsets within one scan spacing, the first of them zero, for a closer look at a rough score."""
    count = {1: 16, 2: 24}.get(columns, 40)
    # Multiples of these irrational numbers fill a cube evenly in any dimension.
    steps = np.array([math.sqrt(2), math.sqrt(3), math.sqrt(5), *np.sqrt(7.5 + np.arange(columns) * math.pi)])
    return (2 * ((0.5 + np.arange(count + 1)[:, None] * steps[None, :columns]) % 1) - 1).astype(dtype)


def _best_apart(points: Array, losses: Array, spacing: Array, rows: int) -> tuple[Array, Array]:
    """The best scanned points that are not neighbours, and whether each is good enough to descend from."""
    xp, (_, starts, margin) = namespace(points, losses, spacing), effort(rows)
    # Among equals, as when every bandwidth fits exactly, prefer the widest.
    losses = xp.where(xp.isnan(losses), xp.inf, losses) - 1e-4 * points.mean(1)
    limit, chosen, worthy = losses.min() + margin, [], []
    for _ in range(starts):
        best = losses.argmin()
        chosen.append(points[best])
        worthy.append(losses[best] <= limit)
        losses = xp.where((abs(points - points[best][None]) < 1.5 * spacing[None]).all(1), xp.inf, losses)
    return xp.stack(chosen), xp.stack(worthy)
