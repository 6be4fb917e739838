"""Numeric arrays: the data, the targets and the group labels. Values are checked unless they are traced."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, traced
from .._limits import MOST_COLUMNS, check_size
from .._sums.devices import replicated
from .alignment import check_aligned


class Data(NamedTuple):
    """Checked data. Concrete arrays are NumPy float64, whatever they will be computed in."""

    x: Array  # (n, d)
    y: Array  # (n, k)
    weights: Array  # (n,)
    response_shape: tuple[int, ...]  # () for a vector y, else (k,)


def numbers(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, with NaN for None and for masked entries."""
    if traced(value):
        array: Array = replicated(jnp.asarray(value))
        if jnp.iscomplexobj(array):
            raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
        return array.astype(float_type(array))
    check_size(name, *getattr(value, "shape", ()))
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmMSU":
            raise TypeError(f"got dtype {array.dtype}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    return np.where(value.mask, np.nan, array) if np.ma.isMaskedArray(value) else array


def float_type(*values: Any) -> np.dtype:
    """The dtype that JAX's rules give to arithmetic on these, but at least float32."""
    dtypes = [value.dtype for value in values if isinstance(value, np.ndarray | jax.Array)]
    sizes = [dtype.itemsize for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return jax.dtypes.canonicalize_dtype(np.float64 if max(sizes, default=8) == 8 else np.float32)


def shaped_data(X: Any, y: Any, weights: Any, **per_row: Any) -> Data:
    """Convert the data and check its shapes. Any further arguments `per_row` are checked to be in line with it."""
    check_aligned(X=X, y=y, weights=weights, **per_row)
    x, y = numbers(X, "X"), numbers(y, "y")
    if x.ndim not in (1, 2) or x.size == 0:
        raise ValueError(f"X must have shape (n,) or (n, d) and not be empty, got shape {x.shape}")
    if (columns := x.size // len(x)) > MOST_COLUMNS:
        raise ValueError(
            f"X has {columns:,} columns; the limit is {MOST_COLUMNS:,}. Its rows must be the observations"
        )
    if y.ndim not in (1, 2) or y.size == 0 or len(y) != len(x):
        raise ValueError(f"y must have shape ({len(x)},) or ({len(x)}, k) to match X, got shape {y.shape}")
    weights = np.ones(len(x)) if weights is None else numbers(weights, "weights")
    if weights.shape != (len(x),):
        raise ValueError(f"weights must have shape ({len(x)},) to match X, got shape {weights.shape}")
    return Data(x.reshape(len(x), -1), y.reshape(len(y), -1), weights, y.shape[1:])


def check_values(data: Data, names: Sequence[str] | None = None) -> None:
    """Refuse missing values and unusable weights. `names` are those of the columns of X."""
    for name, array in ("X", data.x), ("y", data.y), ("weights", data.weights[:, None]):
        if traced(array) or np.isfinite(array).all():
            continue
        counts = (~np.isfinite(array)).sum(0)
        labels = list(map(repr, names)) if name == "X" and names else range(len(counts))
        where = ", ".join(f"{count} in column {j}" for j, count in zip(labels, counts, strict=True) if count)
        raise ValueError(
            f"{name} has missing or infinite values: {where if name == 'X' or len(counts) > 1 else counts[0]}."
            ' Remove those rows, or call lf.fit with missing="drop"'
        )
    if not traced(data.weights):
        if data.weights.min() < 0:
            raise ValueError(f"weights must be zero or positive, got {data.weights.min():g}")
        if data.weights.max() == 0:
            raise ValueError("weights are all zero; at least one must be positive")


def shaped_targets(targets: Any, columns: int) -> tuple[Array, tuple[int, ...]]:
    """The targets as (m, d), and the shape that one value per target should have: (m,), or () for a point."""
    x = numbers(targets, "targets")
    if (x.ndim == 0 and columns == 1) or (columns > 1 and x.shape == (columns,)):
        return x.reshape(1, columns), ()
    if x.shape[1:] == (columns,) or (x.ndim == 1 and (columns == 1 or x.size == 0)):
        return x.reshape(len(x), columns), (len(x),)
    raise ValueError(f"targets must have shape (m, {columns}), as X has {columns} column(s), got {x.shape}")


def group_codes(groups: Any, rows: int) -> Array:
    """Number the distinct labels from 0."""
    labels = replicated(groups) if traced(groups) else np.asarray(groups)
    if labels.shape != (rows,):
        raise ValueError(f"groups must have shape ({rows},) to match X, got shape {labels.shape}")
    if traced(labels):
        return jnp.unique(labels, return_inverse=True, size=rows)[1].astype("int32")
    try:
        codes = np.unique(labels, return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"groups must be labels of one kind, with none missing: {error}") from None
    if missing := int((labels != labels).sum()):
        raise ValueError(f"groups has {missing} missing label(s)")
    if codes.max() == 0:
        raise ValueError("groups has one label only; cross-validation needs at least two")
    return codes.astype(np.int32)
