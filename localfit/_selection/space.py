"""The settings of a search, the parameters that it moves, and how its outcome is reported."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from .._arrays import Array, detach, namespace, traced
from .._window import Window
from .minimise import Box, Minimum
from .scales import ColumnScales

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Search:
    """The checked settings of a search. `bounds` has shape (2, d), with 0 and inf where there is none."""

    bounds: Array
    matrix: bool = field(metadata={"static": True})
    shared: bool = field(metadata={"static": True})
    optimizer: optax.GradientTransformation | None = field(metadata={"static": True})
    max_steps: int = field(metadata={"static": True})


def window_at(point: Array, width: Array) -> Window:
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


def bandwidth_at(point: Array, width: Array, matrix: bool) -> Array:
    precision, whitening = window_at(point, width)[:2]
    xp = namespace(precision)
    if whitening is None:
        return xp.diag(1 / precision) if matrix else 1 / precision
    shears = xp.tril(xp.linalg.inv(whitening * width[None] / width[:, None]))
    return shears * (width[:, None] / (width * precision)[None])


def _path(points: Array, width: Array, matrix: bool) -> Array:
    if not matrix:
        return width[None] * namespace(points, width).exp(points)
    matrix_at = partial(bandwidth_at, width=width, matrix=True)
    return jax.vmap(matrix_at)(points) if traced(points, width) else np.array([*map(matrix_at, points)])


def box_of(scales: ColumnScales, bounds: Array) -> Box:
    """Below a fifth of the least gap only tied rows have weight, so nothing changes but the cost."""
    xp, bounds = namespace(scales, bounds), bounds.astype(scales.width.dtype)
    least = xp.where(bounds[0] < xp.inf, bounds[0], _WIDEST * scales.width)
    high = xp.where(bounds[1] < xp.inf, bounds[1], xp.maximum(_WIDEST * scales.width, least))
    low = xp.where(least > 0, least, xp.minimum(scales.least_gap / 5, high))
    return Box(xp.log(low / scales.width), xp.log(high / scales.width))


def with_shears(point: Array, box: Box, categorical: Any = False) -> tuple[Array, Box]:
    """The parameters of a matrix that equals this diagonal bandwidth, and their box. Categories have no shears."""
    xp, numeric = namespace(point, box), ~np.broadcast_to(categorical, len(point))
    most = (1e3 * np.outer(numeric, numeric)[np.tril_indices(len(point), -1)]).astype(box.low.dtype)
    return xp.pad(point, (0, len(most))), Box(xp.append(box.low, -most), xp.append(box.high, most))


def report(best: Minimum, point: Array, score: Array, scales: ColumnScales, search: Search) -> Selection:
    """The outcome of the descent that won, which ended at `point` with this score."""
    width, xp = scales.width, namespace(score, point)
    bandwidth = bandwidth_at(point, width, search.matrix)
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
