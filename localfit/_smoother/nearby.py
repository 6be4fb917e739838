"""The usual size of the residuals near each row, whatever the bandwidth, the units and the order of the rows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from .._arrays import Array, detach, namespace, take, traced
from .._sums.neighbours import kth_smallest
from .._sums.planning import sample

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

    rows: Array  # those that neighbours are drawn from
    members: Array  # (centres, width) places among those rows
    inside: Array  # (centres, width) False where that is only padding
    nearest: Array  # (n,) the neighbourhood whose centre is nearest to each row

    @classmethod
    def of(cls, x: Array, y: Array, present: Array) -> "Neighbourhoods":
        """Among the rows that are `present`."""
        x, y = detach((x, y))
        xp = namespace(x, y, present)
        x = xp.where(present[:, None], x, xp.inf)
        # Sorted rows give the same sample in whatever order they came. Absent ones come last.
        order = xp.lexsort([y, *x.T])
        rows = sample(order if traced(present) else order[: present.sum()], _MOST_ROWS)
        ranks = xp.stack([_ranks(column, xp.sort(column[rows])) for column in x.T], axis=1)
        ranks = xp.where(present[:, None], ranks, 8 * len(rows)).astype(float)
        centres, drawn = ranks[sample(rows, _MOST_CENTRES)], take(present, rows).sum()
        count = xp.minimum(xp.maximum((2 * drawn**0.5).astype(int), _FEWEST_NEIGHBOURS), drawn)
        # Ranks are whole numbers, and often as far from two centres. A slight shift settles which is the nearer.
        shift = 0.2 / np.sqrt(np.arange(x.shape[1])[None] + np.pi)
        search = _by_trees if xp is np else _by_all_distances
        return cls(rows, *search(ranks[rows], centres, count, ranks - shift))

    def scale(self, sizes: Array) -> Array:
        """At each row, the greatest of the median sizes around its neighbours.

        Its own median would not do: at the edge of a noisy part, half of a row's neighbours are quiet.
        """
        xp, middling = namespace(self, sizes), _medians(take(sizes, self.rows), self.members, self.inside)
        around = xp.where(self.inside, take(middling, self.nearest[self.rows])[self.members], 0)
        return around.max(1)[self.nearest]


def _medians(values: Array, members: Array, inside: Array) -> Array:
    """Of the values that each row of `members` lists, where it is `inside`."""
    xp, counts = namespace(values, members, inside), inside.sum(1)
    order = xp.argsort(values)
    ranks = xp.where(inside, xp.argsort(order).astype(np.float32)[members], np.float32(np.inf))
    middles = kth_smallest(ranks[None], xp.stack([counts + 1, counts + 2]) // 2)
    return take(values, order[middles.astype(int)]).mean(0)


def with_levels_placed(x: np.ndarray, categorical: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """With levels of like noise side by side. `sizes` are those of preliminary residuals."""
    return np.stack(
        [_by_level(c, sizes) if levels else c for c, levels in zip(x.T, categorical, strict=True)], 1
    )


def _by_level(codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The median size in each row's level; or in all rows, if the level is thin enough to be a few outliers."""
    _, levels, counts = np.unique(codes, return_inverse=True, return_counts=True)
    own = scipy.ndimage.median(sizes, levels, np.arange(len(counts)))
    return np.where(counts >= _FEWEST_NEIGHBOURS, own, np.median(sizes))[levels]


def _ranks(column: Array, ordered: Array) -> Array:
    """Twice the mid-rank of each value among the `ordered` ones."""
    return ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right")


def _by_trees(
    rows: np.ndarray, centres: np.ndarray, count: int, targets: np.ndarray
) -> tuple[Array, Array, Array]:
    """The `count` rows nearest each centre, as `members` and `inside`; and the centre nearest each target."""
    centres, tree = np.unique(centres, axis=0), scipy.spatial.KDTree(rows)
    found = tree.query_ball_point(centres, tree.query(centres, [count])[0][:, 0] * (1 + 1e-12))
    counts = np.array([len(each) for each in found])
    inside = np.arange(counts.max()) < counts[:, None]
    members = np.zeros(inside.shape, np.int32)
    members[inside] = np.concatenate(found)
    return members, inside, scipy.spatial.KDTree(centres).query(targets, workers=-1)[1]


def _by_all_distances(
    rows: Array, centres: Array, count: Array, targets: Array
) -> tuple[Array, Array, Array]:
    """The same under a trace, where every neighbourhood lists every row."""
    squares = ((centres[:, None] - rows[None]) ** 2).sum(2)
    nearest = lax.map(lambda at: ((centres - at[None]) ** 2).sum(1).argmin(), targets, batch_size=256)
    return jnp.arange(len(rows))[None], squares <= kth_smallest(squares, count)[:, None], nearest
