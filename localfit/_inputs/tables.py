"""Arrays, lists and data frames, taken apart into columns."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .alignment import indexed
from .arrays import numbers
from .times import typed


class Column(NamedTuple):
    values: np.ndarray
    categorical: bool = False  # by its dtype
    order: list[Any] | None = None
    zoned: bool = False  # whether its times had a zone, and are now in UTC

    @property
    def holds_categories(self) -> bool:
        if self.categorical or self.values.dtype.kind in "SUT":
            return True
        return self.values.dtype == object and any(isinstance(value, str) for value in self.values)

    def typed(self, name: str) -> "Column":
        """With Python objects as NumPy's times, or with NaN for those that are absent."""
        if self.values.dtype != object:
            return self
        values, zoned = typed(self.values, name)
        return Column(values, zoned=zoned)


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


def _as_names(keys: Iterable[Any]) -> list[str]:
    """The keys as text. Those that would read alike, such as 1 and "1", are followed by their types."""
    keys = list(keys)
    counts = Counter(map(str, keys))
    return [str(key) if counts[str(key)] == 1 else f"{key} ({type(key).__name__})" for key in keys]


def by_name(value: Any, names: Sequence[str] = ()) -> dict[str, Any] | None:
    """The entries of a mapping, or of a series whose labels are text or refer to `names`; else None."""
    if isinstance(value, Mapping) or (indexed(value) and value.ndim == 1 and _naming(value.index, names)):
        return dict(zip(_as_names(value.keys()), (each for _, each in value.items()), strict=True))
    return None


def _naming(index: Any, names: Sequence[str]) -> bool:
    """The labels 0, 1, … may be mere places, so it is not enough for some of them to be names."""
    if any(isinstance(key, str) for key in index):
        return True
    labels = set(map(str, index)) if names else set()
    shared = labels.intersection(names)
    return bool(shared) and (shared in (labels, set(names)) or list(index) != list(range(len(index))))


def check_names(wanted: Iterable[str], present: Mapping[str, Any], name: str) -> None:
    if lacking := [key for key in wanted if key not in present]:
        raise ValueError(f"{name} lacks the column(s) {lacking}; it has {list(present)[:50]}")


def read_table(X: Any, name: str, wanted: tuple[str, ...] | None = None) -> Table:
    """From a frame, take the `wanted` columns if they are given."""
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        return Table(numbers(X, name))
    if (frame := _as_frame(X, name)) is not None:
        names = _names(frame)
        if not hasattr(frame, "columns"):
            return _joined([frame], (len(frame),), None if wanted else names)
        if names:
            keys = dict(zip(names, frame.columns, strict=True))
            check_names(wanted or (), keys, name)
            series = [frame.get_column(keys[key]) for key in wanted or keys]
            return _joined(series, (len(frame), len(series)), wanted or names)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    # NumPy would turn the numbers in a list into text, if any entry is text.
    return Table(np.array(X, object) if array.dtype.kind == "U" and isinstance(X, list | tuple) else array)


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names that `read_table` would give, without reading the values."""
    frame = _as_frame(X, "X")
    return None if frame is None else _names(frame)


def _as_frame(X: Any, name: str) -> Any:
    """A narwhals frame or series, or None for what is neither."""
    if isinstance(X, np.ndarray | jax.Array | list | tuple) or np.isscalar(X):
        return None
    import narwhals.stable.v2 as narwhals  # Only frames need it, and it is slow to import.

    # NumPy would drop the names, order and missing values of these containers, which narwhals does not take.
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(X, pandas.Index | pandas.api.extensions.ExtensionArray):
        X = pandas.Series(X)
    elif arrow and isinstance(X, arrow.Array):
        X = arrow.chunked_array([X])
    elif arrow and isinstance(X, arrow.RecordBatch):
        X = arrow.Table.from_batches([X])
    frame = narwhals.from_native(X, allow_series=True, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise ValueError(f"{name} is a lazy frame: collect it first")
    return frame if isinstance(frame, narwhals.DataFrame | narwhals.Series) else None


def _names(frame: Any) -> tuple[str, ...] | None:
    return (
        tuple(_as_names(frame.columns if hasattr(frame, "columns") else filter(None, [frame.name]))) or None
    )


def _joined(series: list[Any], shape: tuple[int, ...], names: tuple[str, ...] | None) -> Table:
    columns = [_column(each) for each in series]
    if all(column.values.dtype.kind in "biuf" for column in columns):
        return Table(np.stack([column.values for column in columns], axis=1).reshape(shape), names)
    return Table(np.broadcast_to(np.nan, shape), names, columns)


def _column(series: Any) -> Column:
    import narwhals.stable.v2 as narwhals

    if series.dtype not in (narwhals.Categorical, narwhals.Enum):
        return Column(series.to_numpy(), zoned=getattr(series.dtype, "time_zone", None) is not None)
    if hasattr(getattr(series.to_native(), "dtype", None), "pyarrow_dtype"):
        series = _as_frame(series.to_arrow(), "X")  # pandas does not tell the order of an Arrow dictionary.
    order = None
    if narwhals.is_ordered_categorical(series):
        order = list(
            series.dtype.categories if series.dtype == narwhals.Enum else series.cat.get_categories()
        )
    return Column(np.array(series.to_list(), object), True, order)
