"""The arguments that say how bandwidths are scored and searched."""

from numbers import Integral
from typing import Any

import numpy as np

from .._arrays import Array, namespace, take, traced
from .._limits import MOST_STEPS
from .._selection.criteria import CRITERIA, Scoring
from .._selection.space import Search
from .arrays import group_codes, numbers


def checked_scoring(
    criterion: Any, folds: Any, groups: Any, rows: int, known: tuple[str, ...] = CRITERIA
) -> Scoring:
    """With `folds`, the rows, or whole groups, are dealt into that many folds by a fixed shuffle."""
    if not isinstance(criterion, str) or criterion not in known:
        raise ValueError(f"criterion must be one of {', '.join(map(repr, known))}, got {criterion!r}")
    if criterion != "cv" and (folds is not None or groups is not None):
        raise ValueError(f"folds and groups need the criterion 'cv': {criterion!r} leaves no rows out")
    codes = None if groups is None else group_codes(groups, rows)
    if folds is None:
        return Scoring(criterion, codes)
    codes = np.arange(rows, dtype=np.int32) if codes is None else codes
    units = rows if traced(codes) else int(codes.max()) + 1
    if not isinstance(folds, Integral) or not 2 <= int(folds) <= units:
        raise ValueError(
            f"folds must be an integer from 2 to {units}, the number of rows or groups, got {folds!r}."
            " Pass labels as groups=…"
        )
    # Each run of `folds` consecutive units gets one of each fold, so the folds are even for any count.
    deals = np.tile(np.arange(int(folds), dtype=np.int32), (-(-rows // int(folds)), 1))
    return Scoring(criterion, take(np.random.default_rng(0).permuted(deals, axis=1).ravel(), codes))


def checked_search(
    columns: int, bounds: Any, matrix: bool, shared: bool, optimizer: Any, max_steps: Any
) -> Search:
    """All the settings of a search."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimiser such as optax.adam(0.1), got {optimizer!r}")
    if max_steps is None:
        max_steps = 100 if optimizer is None else 500
    if not isinstance(max_steps, Integral) or not 0 <= int(max_steps) <= MOST_STEPS:
        raise ValueError(f"max_steps must be an integer from 0 to {MOST_STEPS:,}, got {max_steps!r}")
    return Search(_bounds(bounds, columns), bool(matrix), bool(shared), optimizer, int(max_steps))


def _bounds(bounds: Any, columns: int) -> Array:
    allowed = f"bounds must be (lower, upper), each None, a number or one per column ({columns})"
    try:
        lower, upper = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ValueError(f"{allowed}, got {bounds!r}") from None
    ends = [
        numbers(0 if lower is None else lower, "bounds"),
        numbers(np.inf if upper is None else upper, "bounds"),
    ]
    if any(end.shape not in ((), (columns,)) for end in ends):
        raise ValueError(f"{allowed}, got shapes {ends[0].shape} and {ends[1].shape}")
    xp = namespace(ends)
    low, high = (xp.broadcast_to(end, (columns,)) for end in ends)
    if not traced(ends) and not ((low >= 0) & (low < np.inf) & (high > 0) & (low <= high)).all():
        raise ValueError(
            f"bounds must have 0 ≤ lower ≤ upper, with lower finite and upper positive, got {bounds!r}"
        )
    return xp.stack([low, high])
