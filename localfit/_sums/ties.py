"""Rounded or discrete columns repeat their rows. One row can then stand for all that equal it."""

import numpy as np

from .planning import sample

Ties = tuple[np.ndarray, np.ndarray]

_CHEAP = 200_000
"""Up to this many rows, a few repeats in a sample are reason enough to sort them all."""


def repeats(*given: np.ndarray) -> Ties | None:
    """The first of each set of rows that are equal in all the arrays, and each row's place among those.

    None unless that leaves a fifth fewer rows.
    """
    rows, arrays = len(given[0]), [given[0], *(array for array in given if array is not given[0])]
    keys = _keys([sample(array, 2048 if rows <= _CHEAP else 256) for array in arrays])
    if len(np.unique(keys)) > (len(keys) - 3 if rows <= _CHEAP else 0.9 * len(keys)):
        return None
    places = np.unique(_keys(arrays), return_inverse=True)[1]
    first = np.empty(places.max() + 1, np.intp)
    first[places[::-1]] = np.arange(rows)[::-1]
    if len(first) > 0.8 * rows or not all(
        np.array_equal(a, a.take(first[places], 0), equal_nan=True) for a in arrays
    ):
        return None
    return first, places


def _keys(arrays: list[np.ndarray]) -> np.ndarray:
    """A hash of each row's bits."""
    keys = np.zeros(len(arrays[0]), np.uint64)
    for column in (column for array in arrays for column in array.reshape(len(array), -1).T):
        keys ^= (column.astype(np.float64) + 0.0).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys
