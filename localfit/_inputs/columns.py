"""What the model remembers of its columns: their names, and which hold dates or durations."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .arrays import numbers, shaped_targets

_DAY = np.timedelta64(1, "D")
_TIME_TYPES: dict[str, Any] = {"M": (datetime.date, np.datetime64), "m": (datetime.timedelta, np.timedelta64)}


@dataclass(frozen=True)
class Columns:
    """Times become days since their column's origin: its first date, or a zero duration."""

    names: tuple[str, ...] | None
    origins: tuple[Any, ...]  # None for a column of numbers

    @property
    def labels(self) -> tuple[str, ...]:
        """The names, or x1, x2, … (x for a single column)."""
        count = len(self.origins)
        return self.names or (("x",) if count == 1 else tuple(f"x{j + 1}" for j in range(count)))

    @property
    def timed(self) -> bool:
        return any(origin is not None for origin in self.origins)

    def take(self, index: Sequence[int]) -> "Columns":
        """Some of the columns, under the labels that they have here."""
        return Columns(tuple(self.labels[j] for j in index), tuple(self.origins[j] for j in index))

    def targets(self, targets: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        """As `shaped_targets`. A frame's columns are matched by name if X had names."""
        table = _table(targets, "targets", self.names)[0]
        if table.dtype.kind not in "OMm" and (not self.timed or table.size == 0):
            return shaped_targets(table, len(self.origins))
        shape = shaped_targets(np.empty(table.shape), len(self.origins))[1]
        return self.convert(table.reshape(-1, len(self.origins)), "targets"), shape

    def convert(self, table: np.ndarray, name: str) -> np.ndarray:
        """A table with these columns, as numbers."""
        converted = []
        for column, origin, label in zip(map(_typed, table.T), self.origins, self.labels, strict=True):
            if origin is not None and column.dtype.kind != origin.dtype.kind:
                kind = "dates" if origin.dtype.kind == "M" else "durations"
                raise ValueError(f"column {label!r} of {name} must hold {kind}, got dtype {column.dtype}")
            days = column if origin is None else (column - origin) / _DAY
            converted.append(numbers(days, f"column {label!r} of {name}"))
        return np.stack(converted, axis=1)

    def shown(self, j: int, values: np.ndarray) -> np.ndarray:
        """Values of column j, as dates again if they were."""
        origin = self.origins[j]
        return values if origin is None or origin.dtype.kind == "m" else origin + _durations(values)

    def widths_in(self, widths: Any, name: str) -> Any:
        """A bandwidth or a bound as numbers. It may be a dict by name, and holds durations for times."""
        if isinstance(widths, Mapping):
            if set(widths) != set(self.labels):
                raise ValueError(f"{name} must have the keys {list(self.labels)}, got {list(widths)}")
            widths = [widths[label] for label in self.labels]
        if not self.timed or widths is None:
            return widths
        each = list(widths) if np.iterable(widths) else [widths] * len(self.origins)
        if len(each) != len(self.origins) or any(
            (origin is not None) != isinstance(width, _TIME_TYPES["m"]) and not _infinite(width)
            for origin, width in zip(self.origins, each, strict=True)
        ):
            raise ValueError(
                f"{name} must have one entry per column: a duration such as np.timedelta64(1, 'D') for dates and"
                f" durations, and a number for the others. Got {widths!r}"
            )
        return [np.timedelta64(w) / _DAY if isinstance(w, _TIME_TYPES["m"]) else w for w in each]

    def widths_out(self, widths: np.ndarray) -> np.ndarray:
        """Bandwidths, one per column, with durations for the columns of times. A matrix stays in days."""
        if not self.timed or widths.ndim > 1:
            return widths
        each = [
            _durations(width)[()]
            if origin is not None and width < 1e8
            else np.inf
            if origin is not None
            else width
            for origin, width in zip(self.origins, widths, strict=True)
        ]
        return np.array(each, None if all(isinstance(w, np.timedelta64) for w in each) else object)


def read_columns(values: Any, name: str) -> tuple[np.ndarray, Columns]:
    """The argument called `name` as an array of the same shape with times as numbers, and its columns."""
    table, names = _table(values, name)
    if table.dtype.kind not in "OMm" or table.ndim not in (1, 2) or table.size == 0:
        return table, Columns(names, (None,) * (table.shape[1] if table.ndim == 2 else 1))
    rows = table.reshape(len(table), -1)
    columns = Columns(names, tuple(_origin(_typed(column)) for column in rows.T))
    return columns.convert(rows, name).reshape(table.shape), columns


def _table(
    X: Any, name: str, wanted: tuple[str, ...] | None = None
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """An array of any dtype, and the names of its columns if it has them."""
    if np.ma.is_masked(X):
        return numbers(X, name), None
    if not (isinstance(X, np.ndarray | jax.Array | list | tuple) or np.isscalar(X)):
        import narwhals  # Only frames need it, and it is slow to import.

        frame = narwhals.from_native(X, eager_only=True, allow_series=True, pass_through=True)
        if isinstance(frame, narwhals.Series):
            return frame.to_numpy(), None if wanted or not frame.name else (str(frame.name),)
        if isinstance(frame, narwhals.DataFrame) and frame.columns:
            keys = {str(key): key for key in frame.columns}
            if absent := [key for key in wanted or () if key not in keys]:
                raise ValueError(f"{name} lacks the column(s) {absent}; it has {list(keys)}")
            arrays = [frame.get_column(keys[key]).to_numpy() for key in wanted or keys]
            if any(array.dtype.kind not in "biuf" for array in arrays):
                # Iterating keeps NumPy's times as they are, where astype(object) would make integers.
                arrays = [np.fromiter(array, object, len(array)) for array in arrays]
            return np.stack(arrays, axis=1), tuple(keys)
    try:
        return np.asarray(X), None
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None


def _typed(column: np.ndarray) -> np.ndarray:
    """A column of Python or pandas times as NumPy times in UTC; any other column as it is."""
    if column.dtype != object:
        return column
    present = [
        value is not None and (value == value) is not False and str(value) not in ("NaT", "<NA>")
        for value in column
    ]
    first = column[np.argmax(present)] if len(column) else None
    for kind, types in _TIME_TYPES.items():
        if isinstance(first, types):
            values = [_naive(value) if known else None for value, known in zip(column, present, strict=True)]
            return np.array(values, f"{kind}8[us]")
    return np.where(present, column, np.nan)


def _naive(time: Any) -> Any:
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time


def _origin(column: np.ndarray) -> Any:
    if column.dtype.kind == "M":
        # Months and years have no fixed length in days; with a finer origin, differences do.
        return np.sort(column)[0] + np.timedelta64(0, "s")
    return np.timedelta64(0, "s") if column.dtype.kind == "m" else None


def _durations(days: np.ndarray) -> np.ndarray:
    return np.round(np.asarray(days) * 86_400e6).astype("m8[us]")


def _infinite(width: Any) -> bool:
    return isinstance(width, float) and width == np.inf
