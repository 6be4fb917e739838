"""The distance from each target to its k-th nearest row.

A tree would list all k neighbours. But the distance changes no faster than the target moves, so for a cluster
of targets only the rows in a thin shell can be the k-th. Clusters are split until the shell is cheap to scan.
"""

from itertools import pairwise

import numpy as np

_BRANCHES = 8
_PAIRS = 40_000
"""Fewer than this are scanned faster than they are split."""


def kth_nearest(rows: np.ndarray, targets: np.ndarray, k: int, offsets: bool = False) -> np.ndarray:
    """The distances, shape (m,); or with `offsets`, each target less that row, shape (m, d)."""
    from scipy.spatial import KDTree, distance  # They are slow to import.

    # In a balanced tree's order, each half of a cluster is a cluster.
    order = (
        KDTree(targets, leafsize=2, compact_nodes=False).indices
        if len(targets) > 1
        else np.arange(len(targets))
    )
    targets, found = targets[order], np.empty(targets.shape if offsets else len(targets))

    def search(start: int, stop: int, rows: np.ndarray, rank: int) -> None:
        some = targets[start:stop]
        if (
            (len(some) <= _BRANCHES and len(some) * len(rows) <= 2**23)
            or len(some) * len(rows) <= _PAIRS
            or len(some) == 1
        ):
            squares = distance.cdist(some, rows, "sqeuclidean")
            if offsets:
                found[start:stop] = some - rows[squares.argpartition(rank, axis=1)[:, rank]]
            else:
                squares.partition(rank, axis=1)
                found[start:stop] = squares[:, rank]
            return
        cuts = _halved(len(some))
        low, high = (extreme.reduceat(some, cuts[:-1]) for extreme in (np.minimum, np.maximum))
        squares = distance.cdist((low + high) / 2, rows, "sqeuclidean")
        middle, diameter = (
            np.sqrt(np.partition(squares, rank, axis=1)[:, rank]),
            np.linalg.norm(high - low, axis=1),
        )
        slack = diameter + 1e-9 * (middle + abs(high).max(1))
        inner = squares < (np.maximum(middle - slack, 0) ** 2)[:, None]
        shell = (squares <= ((middle + slack) ** 2)[:, None]) ^ inner
        for i in range(len(low)):
            kept = rows.take(np.flatnonzero(shell[i]), axis=0)
            search(start + cuts[i], start + cuts[i + 1], kept, rank - np.count_nonzero(inner[i]))

    search(0, len(targets), rows, k - 1)
    result = np.empty_like(found)
    result[order] = found if offsets else np.sqrt(found)
    return result


def _halved(count: int) -> list[int]:
    """Where three rounds of halving cut this many targets."""
    cuts = [0, count]
    for _ in range(_BRANCHES.bit_length() - 1):
        cuts = sorted({*cuts, *((a + b) // 2 for a, b in pairwise(cuts))})
    return cuts
