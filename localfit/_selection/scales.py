"""What a bandwidth search needs to know about X: each column's scales, and which rows are isolated."""

from typing import NamedTuple

import numpy as np
import scipy

from .._arrays import Array, detach, namespace, traced
from .._smoother.smoother import Smoother
from .._sums.lattice import within
from .._sums.planning import sample

_SAMPLE = 1024

_MOST_ISOLATED = 10
"""At either end of a column; more rows than this are a cluster that can predict itself."""

_ISOLATING_GAP = 1.5
"""A gap isolates the rows beyond it if it is this many times the width of the rest of the column."""

THINNEST = 0.005
"""The greatest share of large data that counts as its thin tails."""


class ColumnScales(NamedTuple):
    """Scales of each column, none of which an outlying row or the choice of units affects."""

    width: Array  # the range without isolated rows; 1 for a constant column
    gap: Array  # the median step between distinct values
    least_gap: Array
    constant: Array
    scored: Array  # (N,) the rows that are not isolated


def column_scales(x: Array, weight: Array) -> ColumnScales:
    """Those of the rows of positive weight."""
    x, weight = detach((x, weight))
    if not traced(x, weight) and len(x) > 8 * _SAMPLE:
        return _scales_of_many(x, weight)
    return _scales(x, weight)


def scales_of(smoother: Smoother) -> ColumnScales:
    """Those of a smoother's rows. A warp draws an isolated row in, but its basis is as far off as before."""
    x, weight = smoother.data.sources.x, smoother.data.sources.weight
    scales = column_scales(x, weight)
    if smoother.warped_rows is None:
        return scales
    return scales._replace(scored=scales.scored & column_scales(smoother.warped_rows[0].x, weight).scored)


def without_remote(x: np.ndarray, rows: np.ndarray, width: np.ndarray) -> np.ndarray:
    """These rows of large data, less the few in its thin tails. Their wild errors would drag h far past its best."""
    origin = np.median(x[some := sample(rows, 2 * _SAMPLE)], axis=0)
    tree = scipy.spatial.KDTree((x[some] - origin) / width)
    distance = tree.query((x[rows] - origin) / width, [min(3, len(some))], eps=1, workers=-1)[0][:, 0]
    usual, far = np.quantile(distance, [0.9, 1 - THINNEST])
    return rows[distance <= max(2 * usual, far)] if usual > 0 else rows


def middle_gap(column: np.ndarray) -> float:
    """The median step among all the values in a short stretch. For large data, `gap` is a sample's."""
    values = np.unique(sample(column, _SAMPLE))
    low, high = values.take(len(values) // 2 + np.array([-8, 8]), mode="clip")
    steps = np.diff(np.unique(column[(column >= low) & (column <= high)]))
    return np.median(steps) if len(steps) else np.inf


def _scales_of_many(x: np.ndarray, weight: np.ndarray) -> ColumnScales:
    """From a sample and each column's extremes, which give the same widths and the same isolated rows."""
    scored = weight > 0
    some = sample(np.flatnonzero(scored), _SAMPLE)
    ends = np.sort(x[some], axis=0)[[min(_MOST_ISOLATED, len(some) - 1), -min(_MOST_ISOLATED + 1, len(some))]]
    chosen = ~within(x, *ends) & scored
    chosen[some] = True
    rows = np.flatnonzero(chosen)
    found, share = _scales(x[rows], weight[rows]), len(some) / np.count_nonzero(scored)
    scored[rows] = found.scored
    return found._replace(least_gap=found.least_gap * share, scored=scored)


def _scales(x: Array, weight: Array) -> ColumnScales:
    xp, present = namespace(x, weight), weight > 0
    count = present.sum(dtype="int32")
    ordered = xp.sort(xp.where(present[:, None], x, xp.inf), axis=0)

    def at(rank: Array) -> Array:
        return ordered[xp.clip(rank, 0, count - 1)]

    beyond = np.arange(1, _MOST_ISOLATED + 1, dtype=np.int32)
    most = xp.where(count < 8, 0, xp.clip(count // 10, 1, _MOST_ISOLATED))

    def end(rank: Array, step: int, opposite: Array) -> Array:
        """The last value before an isolating gap, coming from inside, times `step`."""
        inner, outer = step * at(rank - step * beyond), step * at(rank - step * (beyond - 1))
        cut = (outer - inner > _ISOLATING_GAP * (inner - step * opposite[None])) & (beyond <= most)[:, None]
        return xp.where(cut, inner, outer[:1]).min(0)

    low, high = -end(0, -1, at(count - 1 - most)), end(count - 1, 1, at(most))
    inside = present & ((x >= low[None]) & (x <= high[None])).all(1)
    scored = xp.where(2 * inside.sum(dtype="int32") > count, inside, present)
    width = xp.where(high > low, high - low, at(count - 1) - at(0))
    constant = width == 0
    width = xp.where(constant, 1, width)

    values = at(np.arange(len(x), dtype=np.int32))
    gaps = xp.diff(values, axis=0, append=values[-1:])
    distinct = gaps > 1e-13 * width[None]
    gaps = xp.minimum(xp.sort(xp.where(distinct, gaps, xp.inf), axis=0), width[None])
    median = xp.take_along_axis(gaps, distinct.sum(0, dtype="int32")[None] // 2, axis=0)[0]
    return ColumnScales(width, median, gaps[0], constant, scored)
