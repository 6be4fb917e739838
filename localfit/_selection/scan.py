"""Where a search looks first. Real data has several minima, so it scans before it descends."""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from .._arrays import Array, namespace, traced
from .._kernels import Weighting
from .minimise import Box
from .scales import ColumnScales


class Effort(NamedTuple):
    """How hard to look. Small samples have the roughest scores, and the cheapest."""

    steps: tuple[int, ...]  # of the scan along each axis, for 1, 2 and 3 columns
    mixtures: int  # the points that are drawn at random for more columns
    starts: int  # the most descents
    margin: float  # by how much a start's loss may exceed the best start's


_GUARDED_STEPS = 24, 7, 4
"""A ridge makes the score smooth. On 161 real samples, the finest scan gained over 0.2% in four, and at most 1%."""


def effort_for(rows: int, guarded: bool = False) -> Effort:
    """The effort for this many rows."""
    if guarded:
        usual = effort_for(rows)
        return usual._replace(steps=tuple(map(min, usual.steps, _GUARDED_STEPS)))
    if rows <= 200:
        return Effort((64, 14, 9), 72, 6, 0.08)
    if rows <= 512:
        return Effort((32, 9, 7), 56, 4, 0.04)
    return Effort((32, 6, 6), 48, 4, 0.04) if rows <= 3072 else Effort((16, 6, 5), 40, 3, 0.02)


def gaussian_ratio(kernel: Weighting, columns: int) -> float:
    """log(h / the like Gaussian's): a compact kernel's half-width is about √(d + 4) standard deviations."""
    return math.log(math.sqrt(columns + 4) / kernel.radius) if kernel.compact else 0.0


@cache
def _simplex(columns: int, effort: Effort) -> tuple[np.ndarray, float]:
    """Ways to share out at most all of the smoothing among the columns, and their spacing."""
    if columns <= 3:
        count = effort.steps[max(columns, 1) - 1]
        points = [p for p in product(range(count + 1), repeat=columns) if sum(p) <= count]
        return np.array(sorted(points, key=sum), float).reshape(len(points), columns) / count, 1 / count
    equal = np.linspace(0, 1, 6)[:, None] * np.full(columns, 1 / columns)
    mixed = np.random.default_rng(0).dirichlet(np.full(columns + 1, 0.5), effort.mixtures)[:, 1:]
    return np.concatenate([equal, 0.4 * np.eye(columns), mixed]), 0.15


def scan_points(
    kernel: Weighting, scales: ColumnScales, box: Box, effort: Effort, count: Array, most: float
) -> tuple[Array, Array]:
    """Log bandwidths relative to the columns' widths, from wide to narrow, and their spacing.

    Narrowing a column by a factor leaves about that much fewer of the `count` rows in a window. The
    factors are chosen, equal and unequal, so that together they leave a few. Of several
    columns, none takes more than the share `most` of that narrowing.
    """
    xp, dtype = namespace(scales, count), scales.width.dtype
    varying = np.ones(len(scales.width), bool) if traced(scales) else ~scales.constant
    points, spacing = _simplex(int(varying.sum()), effort)
    shares = np.zeros((len(points), len(varying)), dtype)
    shares[:, varying] = points if varying.sum() == 1 else np.minimum(points, most)
    depth = xp.log(2 * scales.width / scales.gap)
    budget = xp.maximum(xp.log(count.astype(dtype)) + 0.3 * int(varying.sum()), depth)
    points = gaussian_ratio(kernel, len(varying)) - xp.minimum(shares * budget[None], depth[None])
    return box.clip(points), spacing * budget
