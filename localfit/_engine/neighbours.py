"""The distance from each target to its k-th nearest row.

A tree would list all k neighbours. But the distance changes no faster than the target moves, so for a cluster
of targets only the rows in a thin shell can be the k-th. Clusters are split until the shell is cheap to scan.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

_PAIRS = 50_000
"""Fewer than this are scanned faster than they are split."""


class _Cluster(NamedTuple):
    """A run of targets, the rows that may be their k-th, and its rank among those."""

    start: int
    stop: int
    rows: np.ndarray
    rank: int


def kth_nearest(rows: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """That row for each target, shape (m, d)."""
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

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(solve, split(_Cluster(0, len(targets), rows, k - 1))))
    result = np.empty_like(found)
    result[order] = found
    return result


def _place(squares: np.ndarray, rank: int) -> np.ndarray:
    """Where each row has its entry of this rank. Float32 finds it in half the time, unless that makes a tie."""
    with np.errstate(over="ignore"):
        rounded = squares.astype(np.float32)
    found = rounded == np.partition(rounded, rank, axis=1)[:, rank, None]
    return (
        found.argmax(1)
        if np.count_nonzero(found) == len(found)
        else squares.argpartition(rank, axis=1)[:, rank]
    )


def _halved(count: int, rounds: int) -> list[int]:
    cuts = [0, count]
    for _ in range(rounds):
        cuts = sorted({*cuts, *((a + b) // 2 for a, b in pairwise(cuts))})
    return cuts
