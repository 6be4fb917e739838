"""`bandwidth` and `span`: a number, one per column, a matrix, or one of those per target or response."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import numpy as np

from .._arrays import Array, namespace, traced
from .._selection.criteria import CRITERIA
from .._window import Window
from .arrays import numbers
from .columns import Columns
from .tables import by_name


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
    """A bandwidth for each column of y: `value` has shape (k,), (k, d) or (k, d, d). Or a span for each."""


def checked_span(span: Any, bandwidth: Any, columns: Columns, responses: int) -> Any:
    """The share of the rows; with categories, (d,) that share in the numeric columns and a width in the others.

    NaN stands for what is to be selected.
    """
    if isinstance(span, PerResponse) or isinstance(bandwidth, PerResponse):
        spans, bandwidths = (
            np.atleast_1d(each.value) if isinstance(each, PerResponse) else [each] * responses
            for each in (span, bandwidth)
        )
        if not len(spans) == len(bandwidths) == responses or (
            span is not spans[0] and isinstance(spans[0], str)
        ):
            raise ValueError(
                f"with a span, PerResponse must hold a value for each of the {responses} response(s)"
            )
        return PerResponse(
            np.array([checked_span(*each, columns, 1) for each in zip(spans, bandwidths, strict=True)])
        )
    number = isinstance(span, Real) and not isinstance(span, bool)
    if not (0 < span < np.inf if number else isinstance(span, str) and span in CRITERIA):
        raise ValueError(
            f"span must be a positive number or one of {', '.join(map(repr, CRITERIA))}, got {span!r}"
        )
    named = (
        {}
        if isinstance(bandwidth, str) and bandwidth in ("auto", "cv")
        else by_name(bandwidth, columns.labels)
    )
    if named is None or not set(named) <= set(np.array(columns.labels)[columns.categorical]):
        raise ValueError(
            "span takes the place of bandwidth: give only one of them, or as the bandwidth a dict of λ for columns"
            " of categories"
        )
    share = np.float64(span if number else "nan")
    if not columns.categorical.any():
        return share
    return np.where(columns.categorical, columns.widths_in(named, "bandwidth", np.nan), share)


def checked_window(
    bandwidth: Any, columns: int, responses: int, targets: int | None = None, categorical: Any = False
) -> Window:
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
        return _with_levels(value, categorical) if np.any(categorical) else _matrix_window(value)
    if not traced(value) and not (value > 0).all():
        raise ValueError(f"bandwidth must be positive (inf is allowed), got {value[~(value > 0)].flat[0]:g}")
    value = xp.broadcast_to(value[..., None] if value.shape == lead else value, (*lead, columns))
    return Window(1 / xp.where(value > 0, value, xp.nan))


def _with_levels(matrix: np.ndarray, categorical: np.ndarray) -> Window:
    """Only numeric columns are mixed, so that the kernel still sees the codes of the others."""
    mixed = _matrix_window(np.where(np.diag(categorical), 1, matrix))
    return mixed._replace(precision=1 / np.where(categorical, matrix.diagonal(0, -2, -1), 1))


def _matrix_window(matrix: Array) -> Window:
    xp = namespace(matrix)
    # The rows of B carry the columns' units, which must not count towards its condition.
    scale = abs(matrix).max(-1, keepdims=True)
    if not traced(matrix):
        usable = np.isfinite(matrix).all() and (scale > 0).all()
        if not usable or (np.linalg.cond(matrix / scale) > 1e14).any():
            raise ValueError(f"a bandwidth matrix must be finite and not singular, got {matrix.tolist()}")
    return Window(xp.ones_like(matrix[..., 0]), xp.linalg.inv(matrix / scale) / scale.swapaxes(-1, -2))
