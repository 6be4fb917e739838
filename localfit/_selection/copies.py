"""Copied rows. Left in the window, a row's copy predicts it perfectly, and the best bandwidth becomes 0."""

import numpy as np

from .._sums.planning import sample

_SLAB = 20_000


def originals(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """For each row, the index of a row that stands for all its copies; None if there are no copies.

    Rounded or binary data has identical rows by chance. They count as copies only if pairs at one x agree
    in y far more often than chance would have it: than pairs at neighbouring x agree, and than pairs at one
    x miss by one step of y.
    """
    if len(x) > 4 * _SLAB:
        # A thin slab of large data holds every copy of its rows, so it shows whether to look at them all.
        low, high = np.quantile(sample(x[:, 0], 4096), [0.5, 0.5 + _SLAB / len(x)], method="lower")
        slab = np.flatnonzero((x[:, 0] >= low) & (x[:, 0] <= high))
        if len(slab) < len(x) / 2 and _originals(x[slab], y[slab]) is None:
            return None
    return _originals(x, y)


def merge_copies(x: np.ndarray, y: np.ndarray, wanted: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep, and for each row the place among those of the one that stands for it."""
    original = originals(x, y) if wanted else None
    return (np.arange(len(x)),) * 2 if original is None else np.unique(original, return_inverse=True)


def _originals(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    if any(len(np.unique(column)) == len(x) for column in (x[:, 0], y[:, 0])):
        return None
    place, value = _ranks(x), _ranks(y)
    stride = value.max() + 2
    cells, first, row_cell, sizes = np.unique(
        place * stride + value, return_index=True, return_inverse=True, return_counts=True
    )

    def partners(offset: int) -> np.ndarray:
        """How many rows lie in the cell at this offset from each cell."""
        found = np.minimum(np.searchsorted(cells, cells + offset), len(cells) - 1)
        return np.where(cells[found] == cells + offset, sizes[found], 0)

    # Each row is asked what share of its fellows at the same x equal it, so that large cells do not dominate.
    at_place = np.bincount(place)
    here, after = at_place[cells // stride], np.append(at_place, 0)[cells // stride + 1]
    asked = np.where(here > 1, sizes, 0)
    observed = (asked * (sizes - 1) / np.maximum(here - 1, 1)).sum()
    if observed == 0:
        return None
    nearby = (asked * partners(stride) / np.maximum(after, 1)).sum()
    near_miss = (asked * np.maximum(partners(1), partners(-1)) / np.maximum(here - 1, 1)).sum()
    expected, total = max(nearby, near_miss), asked.sum()
    excess = observed - expected
    clear = excess > 4 * np.sqrt(2 * expected * (1 - expected / total) + 0.5)
    large = observed > 3 * expected or excess > 0.7 * (total - expected)
    return first[row_cell] if clear and large else None


def _ranks(rows: np.ndarray) -> np.ndarray:
    """The rank of each row among the distinct rows."""
    order = np.lexsort(rows.T[::-1])
    ranks = np.empty(len(rows), np.int64)
    ranks[order] = np.append(0, (np.diff(rows[order], axis=0) != 0).any(1).cumsum())
    return ranks
