"""Arrays, lists and data frames, taken apart into columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from .arrays import numbers
from .times import absent


class Column(NamedTuple):
    values: np.ndarray
    categorical: bool = False  # by its dtype
    order: list[Any] | None = None

    @property
    def holds_categories(self) -> bool:
        if self.categorical or self.values.dtype.kind in "SUT":
            return True
        present = (value for value in self.values if not absent(value))
        return self.values.dtype == object and isinstance(next(present, None), str)


class Table(NamedTuple):
    """`array` has the shape of the input. It holds its values too, unless those are in `columns`."""

    array: np.ndarray
    names: tuple[str, ...] | None = None
    columns: list[Column] | None = None

    @property
    def plain(self) -> bool:
        """Whether `array` is all there is to it."""
        return self.array.size == 0 or (self.columns is None and self.array.dtype.kind not in "OMmSUT")

    def split(self, count: int) -> list[Column]:
        return self.columns or [Column(values) for values in self.array.reshape(-1, count).T]


def by_name(value: Any) -> dict[str, Any] | None:
    """The entries of a mapping, or of a series whose index holds names; else None."""
    if isinstance(value, Mapping) or (
        getattr(value, "ndim", 0) == 1
        and any(isinstance(key, str) for key in getattr(value, "keys", tuple)())
    ):
        return {str(key): each for key, each in value.items()}
    return None


def read_table(X: Any, name: str, wanted: tuple[str, ...] | None = None) -> Table:
    """From a frame, take the `wanted` columns if they are given."""
    if np.ma.is_masked(X):
        return Table(numbers(X, name))
    if not (isinstance(X, np.ndarray | jax.Array | list | tuple) or np.isscalar(X)):
        import narwhals.stable.v2 as narwhals  # Only frames need it, and it is slow to import.

        frame = narwhals.from_native(X, allow_series=True, pass_through=True)
        if isinstance(frame, narwhals.LazyFrame):
            raise ValueError(f"{name} is a lazy frame: collect it first")
        if isinstance(frame, narwhals.Series):
            return _joined([frame], (len(frame),), None if wanted or not frame.name else (str(frame.name),))
        if isinstance(frame, narwhals.DataFrame) and frame.columns:
            keys = {str(key): key for key in frame.columns}
            if lacking := [key for key in wanted or () if key not in keys]:
                raise ValueError(f"{name} lacks the column(s) {lacking}; it has {list(keys)}")
            series = [frame.get_column(keys[key]) for key in wanted or keys]
            return _joined(series, (len(frame), len(series)), wanted or tuple(keys))
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    # NumPy would turn the numbers in a list into text, if any entry is text.
    return Table(np.array(X, object) if array.dtype.kind == "U" and isinstance(X, list | tuple) else array)


def _joined(series: list[Any], shape: tuple[int, ...], names: tuple[str, ...] | None) -> Table:
    import narwhals.stable.v2 as narwhals

    columns = []
    for each in series:
        categorical, order = each.dtype in (narwhals.Categorical, narwhals.Enum), None
        if categorical and narwhals.is_ordered_categorical(each):
            order = list(each.dtype.categories if each.dtype == narwhals.Enum else each.cat.get_categories())
        values = np.array(each.to_list(), object) if categorical else each.to_numpy()
        columns.append(Column(values, categorical, order))
    if all(column.values.dtype.kind in "biuf" for column in columns):
        return Table(np.stack([column.values for column in columns], axis=1).reshape(shape), names)
    return Table(np.broadcast_to(np.nan, shape), names, columns)
