"""The distance from each target to its k-th nearest row.

A tree would list all k neighbours. But the distance changes no faster than the target moves, so for a cluster
of targets only the rows in a thin shell can be the k-th. Clusters are split until the shell is cheap to scan.
"""

from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from .._arrays import Array, traced
from .threads import in_threads

_PAIRS = 50_000
"""Fewer than this are scanned faster than they are split."""

_SHORT = 512
"""NumPy sorts this many values faster than it selects from them."""

_LISTED = 128
"""Up to this many neighbours, a tree that lists them all is faster."""

_SCANNED = 2**17
"""Under a trace this many distances are held at once. They are read many times, so they should stay in cache."""


class _Cluster(NamedTuple):
    """A run of targets, the rows that may be their k-th, and its rank among those."""

    start: int
    stop: int
    rows: np.ndarray
    rank: int


def kth_nearest(rows: Array, targets: Array, k: Array) -> Array:
    """That row for each target, shape (m, d)."""
    if traced(rows, targets, k):
        return jnp.asarray(rows)[_scanned(rows, targets, k)]
    if rows.shape[1] == 1:
        return _on_line(rows[:, 0], targets[:, 0], k)[:, None]
    if k <= _LISTED and len(rows) <= 16 * len(targets):
        tree = scipy.spatial.KDTree(rows, balanced_tree=False, compact_nodes=False)
        return rows[tree.query(targets, [k], workers=-1 if len(targets) > 2048 else 1)[1][:, 0]]
    # In a balanced tree's order, each half of a cluster is a cluster. Ties would unbalance it.
    shaken = targets + 1e-9 * abs(targets).mean() * np.random.default_rng(0).random(targets.shape)
    order = scipy.spatial.KDTree(shaken, leafsize=2, compact_nodes=False).indices
    targets, found = targets[order], np.empty_like(targets)

    def split(cluster: _Cluster) -> list[_Cluster]:
        """Or, if it is small, solve it."""
        start, stop, rows, rank = cluster
        some = targets[start:stop]
        if len(some) <= 4 or len(some) * len(rows) <= _PAIRS:
            found[start:stop] = rows[_place(scipy.spatial.distance.cdist(some, rows, "sqeuclidean"), rank)]
            return []
        cuts = _halved(len(some), 1 + (len(some) > 8) + (len(some) > 16))
        low, high = (extreme.reduceat(some, cuts[:-1]) for extreme in (np.minimum, np.maximum))
        squares = scipy.spatial.distance.cdist((low + high) / 2, rows, "sqeuclidean")
        middle = np.sqrt(squares[np.arange(len(low)), _place(squares, rank)])
        slack = np.sqrt(((high - low) ** 2).sum(1)) + 1e-9 * (middle + abs(high).max(1))
        inner = squares < (np.maximum(middle - slack, 0) ** 2)[:, None]
        shell = (squares <= ((middle + slack) ** 2)[:, None]) ^ inner
        return [
            _Cluster(start + a, start + b, rows.compress(kept, axis=0), rank - int(np.count_nonzero(within)))
            for (a, b), kept, within in zip(pairwise(cuts), shell, inner, strict=True)
        ]

    def solve(cluster: _Cluster) -> None:
        for part in split(cluster):
            solve(part)

    list(in_threads(solve, split(_Cluster(0, len(targets), rows, k - 1))))
    result = np.empty_like(found)
    result[order] = found
    return result


def _scanned(rows: Array, targets: Array, k: Array) -> Array:
    """The place of that row, from the distances to all rows. Under a trace there are no clusters to split."""
    rows, targets = lax.stop_gradient((jnp.asarray(rows), jnp.asarray(targets)))

    def place(target: Array) -> Array:
        squares = ((rows - target[None]) ** 2).sum(1)
        return (squares == kth_smallest(squares, k)).argmax()

    return lax.map(place, targets, batch_size=max(_SCANNED // len(rows), 1))


def kth_smallest(values: Array, k: Array) -> Array:
    """Along the last axis of values that are not negative. `k` is a scalar, or has one axis fewer.

    Such floats are ordered as their bits are. XLA settles one bit after another several times faster than it sorts.
    """
    if not traced(values, k):
        return np.take_along_axis(np.sort(values), k[..., None] - 1, -1)[..., 0]
    values = lax.stop_gradient(jnp.asarray(values))
    bits = lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")

    def settle(found: Array, bit: Array) -> tuple[Array, None]:
        return jnp.where((bits < (found | bit)[..., None]).sum(-1) < k, found | bit, found), None

    descending = 1 << np.arange(8 * values.dtype.itemsize - 1, dtype=bits.dtype)[::-1]
    start = jnp.broadcast_arrays(0 * bits[..., 0], k)[0]
    return lax.bitcast_convert_type(lax.scan(settle, start, descending)[0], values.dtype)


def _on_line(rows: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """The neighbours are a run of the sorted rows, which moves on as the target passes the middle of its ends."""
    rows = rows if (rows[:-1] <= rows[1:]).all() else np.sort(rows)
    first = np.searchsorted(rows[:-k] + rows[k:], 2 * targets)
    low, high = rows[first], rows[first + k - 1]
    return np.where(targets - low > high - targets, low, high)


def _place(squares: np.ndarray, rank: int) -> np.ndarray:
    """Where each row has its entry of this rank. Float32 finds it in half the time, unless it ties unequal ones."""
    with np.errstate(over="ignore"):
        rounded = squares.astype(np.float32)
    ordered = np.sort(rounded) if rounded.shape[1] <= _SHORT else np.partition(rounded, rank)
    found = rounded == ordered[:, rank, None]
    places = found.argmax(1)
    if np.count_nonzero(found) > len(found):
        row, column = np.divmod(np.flatnonzero(found), found.shape[1])
        unequal = np.unique(row[~np.isclose(squares[row, column], squares[row, places[row]], 1e-13, 0)])
        places[unequal] = squares[unequal].argpartition(rank)[:, rank]
    return places


def _halved(count: int, rounds: int) -> list[int]:
    cuts = [0, count]
    for _ in range(rounds):
        cuts = sorted({*cuts, *((a + b) // 2 for a, b in pairwise(cuts))})
    return cuts
