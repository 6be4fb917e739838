"""What the model remembers of its columns: their names, and which hold times or categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._arrays import traced
from .alignment import check_aligned
from .arrays import numbers, shaped_targets
from .categories import Levels, check_text
from .tables import Column, by_name, check_names, column_names, read_table
from .times import DAY, DURATIONS, days_in, durations, in_utc, origin_of


@dataclass(frozen=True)
class Columns:
    """Times become days since their column's origin, and categories become codes."""

    names: tuple[str, ...] | None
    origins: tuple[Any, ...]  # None but for times
    levels: tuple[Levels | None, ...]
    zoned: tuple[bool, ...] | None = None  # whether each had a time zone; files of format 1 do not say

    @classmethod
    def numeric(cls, X: Any, count: int) -> "Columns":
        """Those of an X that holds only numbers, and may be traced."""
        return cls(column_names(X), (None,) * count, (None,) * count)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names, or x1, x2, … (x for a single column)."""
        return _labels(self.names, len(self.origins))

    @property
    def timed(self) -> bool:
        return any(origin is not None for origin in self.origins)

    @property
    def categorical(self) -> np.ndarray:
        return np.array([levels is not None for levels in self.levels], bool)

    def take(self, index: Sequence[int]) -> "Columns":
        """Some of the columns, under the labels that they have here."""
        parts: Any = (self.labels, self.origins, self.levels, self.zoned)
        return Columns(*(part and tuple(part[j] for j in index) for part in parts))

    def seen_in(self, x: np.ndarray) -> "Columns":
        """With only the levels that these rows have."""
        levels = (each and each.among(column) for each, column in zip(self.levels, x.T, strict=True))
        return replace(self, levels=tuple(levels))

    def in_days(self) -> "Columns":
        """With dates as durations since their origin."""
        origins = tuple(None if origin is None else origin - origin for origin in self.origins)
        return replace(self, origins=origins)

    def index(self, column: Any) -> int:
        """The place of a column that is given by its name or its place."""
        if isinstance(column, str) and column in self.labels:
            return self.labels.index(column)
        if isinstance(column, int | np.integer) and 0 <= column < len(self.labels):
            return int(column)
        raise ValueError(f"there is no column {column!r}; the columns are {list(self.labels)}")

    def targets(self, targets: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        """As `shaped_targets`. A frame's columns are matched by name if X had names."""
        if (row := self._row(targets)) is not None:
            check_names(self.labels, row, "targets")
            values = [row[name] for name in self.labels]
            check_aligned(**{f"targets[{name!r}]": row[name] for name in self.labels})
            targets = np.array(values, object).T if np.ndim(values[0]) else np.fromiter(values, object)
        elif traced(targets):
            return shaped_targets(targets, len(self.origins))
        table, count = read_table(targets, "targets", self.names), len(self.origins)
        if table.array.size == 0:
            return shaped_targets(np.empty(table.array.shape), count)
        if table.plain and not (self.timed or self.categorical.any()):
            return shaped_targets(table.array, count)
        shape = shaped_targets(np.broadcast_to(0.0, table.array.shape), count)[1]
        if table.columns is not None and len(table.columns) != count:  # A series that is one point.
            table = table._replace(array=table.columns[0].values, columns=None)
        return self.convert(table.split(count), "targets"), shape

    def _row(self, targets: Any) -> dict[str, Any] | None:
        """The entries of targets that are a mapping, or a series that is one row of a frame."""
        if not self.names:
            return None
        if len(self.names) > 1 or isinstance(targets, Mapping):
            return by_name(targets, self.names)
        # With one column, a series holds many targets unless it is a frame's row, which is named by its label.
        title = getattr(targets, "name", None)
        if str(title) == self.names[0] or (title is None and getattr(targets, "size", 0) != 1):
            return None
        row = by_name(targets)
        return row if row and self.names[0] in row else None

    def convert(self, columns: list[Column], name: str) -> np.ndarray:
        """These columns, as numbers."""
        converted = []
        for j, (column, label) in enumerate(zip(columns, self.labels, strict=True)):
            where, levels = f"column {label!r} of {name}", self.levels[j]
            if levels is not None:
                converted.append(levels.encode(column.values, where))
            elif self.origins[j] is not None:
                converted.append(self._days(j, column.typed(where), where))
            else:
                converted.append(numbers(column.typed(where).values, where))
        return np.stack(converted, axis=1)

    def _days(self, j: int, column: Column, name: str) -> np.ndarray:
        values, origin = column.values, self.origins[j]
        if values.dtype.kind in "OfMm" and (values != values).all():
            return np.full(len(values), np.nan)
        if values.dtype.kind != origin.dtype.kind:
            kind = "dates" if origin.dtype.kind == "M" else "durations"
            raise ValueError(f"{name} must hold {kind}, got dtype {values.dtype}")
        if self.zoned and column.zoned != self.zoned[j]:
            raise ValueError(
                f"{name} has a time zone, and the times of the fit had none: remove it, as with tz_localize(None)"
                if column.zoned
                else f"{name} has no time zone, and the times of the fit had one: add it, as with tz_localize(zone)"
            )
        return (values - origin) / DAY

    def shown(self, j: int, values: np.ndarray) -> np.ndarray:
        """Values of column j, as dates again if they were."""
        origin = self.origins[j]
        return values if origin is None or origin.dtype.kind == "m" else origin + durations(values)

    def restored(self, j: int, values: np.ndarray) -> np.ndarray:
        """Values of column j, as times or labels again if they were."""
        if (levels := self.levels[j]) is not None:
            labels = dict(zip(levels.codes, levels.labels, strict=True))
            return np.array([labels.get(code) for code in values], object)
        if self.origins[j] is None:
            return values
        times = self.origins[j] + durations(values)
        return in_utc(times) if self.zoned and self.zoned[j] and times.dtype.kind == "M" else times

    def widths_in(self, widths: Any, name: str, rest: float | None = None) -> Any:
        """A bandwidth or a bound as numbers. It may be by name, with durations for times and λ for categories.

        If `rest` is given the names may leave columns out. Those get `rest` as it is, in the engine's units.
        """
        if (named := by_name(widths, self.labels)) is not None:
            given = self.take([j for j, label in enumerate(self.labels) if label in named])
            if len(given.labels) < len(named) or (rest is None and len(named) < len(self.labels)):
                keys = "the keys" if rest is None else "keys among"
                raise ValueError(f"{name} must have {keys} {list(self.labels)}, got {list(named)}")
            converted = given.widths_in([named[label] for label in given.labels], name)
            named = dict(zip(given.labels, converted, strict=True))
            return [named.get(label, rest) for label in self.labels]
        if widths is None or not (self.timed or self.categorical.any()):
            return widths
        if not self.timed and np.shape(np.array(widths, object)) == (len(self.labels),) * 2:
            return self._matrix_in(np.array(numbers(widths, name), float), name)
        alike = len(set(self.categorical)) == 1
        each = list(widths) if np.iterable(widths) else [widths] * (len(self.origins) if alike else 1)
        if len(each) != len(self.origins) or any(
            np.ndim(width) or ((origin is not None) != isinstance(width, DURATIONS) and not _infinite(width))
            for origin, width in zip(self.origins, each, strict=True)
        ):
            raise ValueError(
                f"{name} must have one entry per column: a duration such as np.timedelta64(1, 'D') for dates and"
                f" durations, λ for categories, and a number for the others. Got {widths!r}"
            )
        each = [days_in(width, name) if isinstance(width, DURATIONS) else width for width in each]
        return [
            width if levels is None else levels.width(width, f"{name} for column {label!r}")
            for width, levels, label in zip(each, self.levels, self.labels, strict=True)
        ]

    def _matrix_in(self, matrix: np.ndarray, name: str) -> np.ndarray:
        mixed = (matrix != 0) & ~np.eye(len(matrix), dtype=bool)
        if (mixed | mixed.T)[self.categorical].any():
            raise ValueError(
                f"{name} must be 0 in the rows and columns of categories, except for λ on the diagonal: levels have"
                f" no direction to mix with others. Got {matrix.tolist()}"
            )
        np.fill_diagonal(matrix, self.widths_in(matrix.diagonal().copy(), name))
        return matrix

    def bounds_in(self, bounds: Any) -> Any:
        """(lower, upper) as numbers. Each may name some columns, or else a dict may give some columns a pair."""
        if isinstance(bounds, Mapping):
            if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in bounds.values()):
                raise ValueError(f"bounds by column name must each be (lower, upper), got {bounds!r}")
            bounds = [{name: pair[i] for name, pair in bounds.items() if pair[i] is not None} for i in (0, 1)]
        if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
            return bounds
        return self.widths_in(bounds[0], "bounds", 0), self.widths_in(bounds[1], "bounds", np.inf)

    def with_smoothing(self, widths: np.ndarray) -> np.ndarray:
        """Bandwidths along the last axis, with λ for the categories."""
        widths = np.array(widths)
        for j, levels in enumerate(self.levels):
            if levels is not None:
                with np.errstate(divide="ignore", over="ignore"):  # The zeros of a matrix stay as they are.
                    widths[..., j] = levels.smoothing(widths[..., j])
        return widths

    def widths_out(self, widths: np.ndarray) -> np.ndarray:
        """Bandwidths, one per column, as a user would give them. A matrix stays in days."""
        widths = self.with_smoothing(widths)
        if not self.timed or widths.ndim > 1:
            return widths
        each = [
            width if origin is None else durations(width)[()] if width < 1e8 else np.inf
            for origin, width in zip(self.origins, widths, strict=True)
        ]
        return np.array(each, None if all(isinstance(w, np.timedelta64) for w in each) else object)


def read_columns(values: Any, name: str) -> tuple[np.ndarray, Columns]:
    """The argument called `name` as an array of numbers of the same shape, and its columns."""
    table = read_table(values, name)
    count = table.array.shape[1] if table.array.ndim == 2 else 1
    if table.plain or table.array.ndim not in (1, 2):
        return table.array, Columns(table.names, (None,) * count, (None,) * count)
    parts, origins, levels = table.split(count), [], []
    for j, label in enumerate(_labels(table.names, count)):
        where, categories = f"column {label!r} of {name}", parts[j].holds_categories
        if categories and not parts[j].categorical:
            check_text(parts[j].values, where)
        if categories and name != "X":
            raise ValueError(
                f"{name} must hold numbers, not categories. For an event, compare: {name} == 'yes'"
            )
        levels.append(Levels.of(parts[j].values, parts[j].order, where) if categories else None)
        parts[j] = parts[j] if categories else parts[j].typed(where)
        origins.append(origin_of(parts[j].values))
    columns = Columns(table.names, tuple(origins), tuple(levels), tuple(part.zoned for part in parts))
    return columns.convert(parts, name).reshape(table.array.shape), columns


def _labels(names: tuple[str, ...] | None, count: int) -> tuple[str, ...]:
    return names or (("x",) if count == 1 else tuple(f"x{j + 1}" for j in range(count)))


def _infinite(width: Any) -> bool:
    return isinstance(width, float) and width == np.inf
