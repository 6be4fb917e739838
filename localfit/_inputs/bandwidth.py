"""The `bandwidth` argument: a number, one per column, a matrix, or one of those per target or response."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._arrays import Array, namespace, traced
from .._window import Window
from .arrays import numbers


@dataclass(frozen=True)
class _Stack:
    value: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> Array:
        return self.value[index]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.value)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PerTarget(_Stack):
    """A bandwidth for each target: `value` has shape (m,) or (m, d)."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PerResponse(_Stack):
    """A bandwidth for each column of y: `value` has shape (k,), (k, d) or (k, d, d)."""


def checked_window(bandwidth: Any, columns: int, responses: int, targets: int | None = None) -> Window:
    """The bandwidth as the engine takes it; with `PerResponse`, its leaves have a leading axis.

    Under a trace, an unusable bandwidth becomes NaN.
    """
    stacked, count = isinstance(bandwidth, _Stack), responses
    if isinstance(bandwidth, PerTarget):
        if targets is None:
            raise ValueError("bandwidth cannot be PerTarget here: use lf.smooth or lf.local_fit")
        count = targets
    value = numbers(bandwidth.value if stacked else bandwidth, "bandwidth")
    lead, xp = (count,) if stacked else (), namespace(value)
    shapes = [lead, (*lead, columns)] + [(*lead, columns, columns)] * (not isinstance(bandwidth, PerTarget))
    if value.shape not in shapes:
        raise ValueError(
            f"bandwidth must have shape {' or '.join(map(str, shapes))} for {columns} column(s),"
            f" got shape {value.shape}"
        )
    if value.ndim == len(lead) + 2:
        return _matrix_window(value)
    if not traced(value) and not (value > 0).all():
        raise ValueError(f"bandwidth must be positive (inf is allowed), got {value[~(value > 0)].flat[0]:g}")
    value = xp.broadcast_to(value[..., None] if value.shape == lead else value, (*lead, columns))
    return Window(1 / xp.where(value > 0, value, xp.nan))


def _matrix_window(matrix: Array) -> Window:
    xp = namespace(matrix)
    # The rows of B carry the columns' units, which must not count towards its condition.
    scale = abs(matrix).max(-1, keepdims=True)
    if not traced(matrix):
        usable = np.isfinite(matrix).all() and (scale > 0).all()
        if not usable or (np.linalg.cond(matrix / scale) > 1e14).any():
            raise ValueError(f"a bandwidth matrix must be finite and not singular, got {matrix.tolist()}")
    return Window(xp.ones_like(matrix[..., 0]), xp.linalg.inv(matrix / scale) / scale.swapaxes(-1, -2))
