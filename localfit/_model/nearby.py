"""The usual size of the residuals near each row, whatever the bandwidth, the units and the order of the rows."""

from typing import NamedTuple

import numpy as np
import scipy

from .._engine.planning import sample

_FEWEST_NEIGHBOURS = 20
"""A neighbourhood holds 2√n rows, but at least this many.

Fewer would follow the noise more closely, but outliers would more often make up half of them, and pass for noise.
With 30, the noisy part of 60 rows was often lost; with 20, no more outliers got through.
"""

_MOST_ROWS = 16_384
"""Neighbours are drawn from this many rows. More would resolve less than 1.6% of large data, and take longer."""

_MOST_CENTRES = 512
"""Medians are taken around this many rows, which puts at least eight in a neighbourhood. More only take longer."""


class Neighbourhoods(NamedTuple):
    """The nearest rows to each of some central ones, by the ranks of the columns, with all that tie for last."""

    members: np.ndarray  # the rows of one neighbourhood after another
    counts: np.ndarray  # of the rows in each
    nearest: np.ndarray  # (n,) the neighbourhood whose centre is nearest to each row

    @classmethod
    def of(cls, x: np.ndarray, categorical: np.ndarray, sizes: np.ndarray) -> "Neighbourhoods":
        """`sizes` are those of preliminary residuals. They place levels of like noise side by side."""
        columns = [_by_level(c, sizes) if levels else c for c, levels in zip(x.T, categorical, strict=True)]
        # Sorted rows give the same sample in whatever order they came.
        rows = sample(np.lexsort([sizes, *columns]), _MOST_ROWS)
        ranks = np.stack([_ranks(column, np.sort(column[rows])) for column in columns], axis=1)
        centres = np.unique(ranks[sample(rows, _MOST_CENTRES)], axis=0)
        count = min(max(int(2 * len(rows) ** 0.5), _FEWEST_NEIGHBOURS), len(rows))
        tree = scipy.spatial.KDTree(ranks[rows])
        members = tree.query_ball_point(centres, tree.query(centres, [count])[0][:, 0] * (1 + 1e-12))
        nearest = scipy.spatial.KDTree(centres).query(ranks, workers=-1)[1]
        return cls(rows[np.concatenate(members)], np.array([len(each) for each in members]), nearest)

    def scale(self, sizes: np.ndarray) -> np.ndarray:
        """At each row, the greatest of the median sizes around its neighbours.

        Its own median would not do: at the edge of a noisy part, half of a row's neighbours are quiet.
        """
        medians = _medians(sizes[self.members], np.repeat(np.arange(len(self.counts)), self.counts))
        starts = self.counts.cumsum() - self.counts
        return np.maximum.reduceat(medians[self.nearest[self.members]], starts)[self.nearest]


def _ranks(column: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Twice the mid-rank of each value among the `ordered` ones."""
    return ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right")


def _by_level(codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The median size in each row's level; or in all rows, if the level is thin enough to be a few outliers."""
    _, levels, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return np.where(counts >= _FEWEST_NEIGHBOURS, _medians(sizes, levels), np.median(sizes))[levels]


def _medians(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of the groups 0, 1, …"""
    return np.asarray(scipy.ndimage.median(values, groups, np.arange(groups.max() + 1)))
