"""What `Model.interval` returns."""

from typing import Any, NamedTuple

import numpy as np

from .._estimator.target import Status
from .._inputs.columns import Columns
from .tables import Table

_ENDS = 5
"""The rows shown at either end of a long table."""


class Estimates(NamedTuple):
    estimate: np.ndarray
    bias: np.ndarray
    corrected: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    sigma: np.ndarray
    status: np.ndarray


class Context(NamedTuple):
    """What the limits are of."""

    title: str
    targets: np.ndarray
    columns: Columns
    responses: tuple[str, ...]
    gradient: bool


class Interval(Estimates):
    """Estimates with their limits. Arrays are shaped as by `Model.predict`, or by `Model.gradient`.

    It displays as a table, and `to_frame` gives that table as a data frame.

    Attributes:
        estimate: The plain fit, which is the better point estimate.
        bias: Its estimated bias: `estimate` − `corrected`.
        corrected: The fit with the next polynomial terms added. The limits are centred on it.
        se: The standard error of `corrected`.
        lower: The lower limit.
        upper: The upper limit.
        sigma: The noise's standard deviation σ(x), for a row of average weight; shaped as by `predict`.
        status: A `Status` code for each target: 0 unless one of its windows was widened, or it is missing.
    """

    _context: Context | None = None

    def to_frame(self, backend: Any = "pandas") -> Any:
        """A row for each target, derivative and response, led by the target's columns.

        Args:
            backend: "pandas", "polars" or "pyarrow".
        """
        import narwhals.stable.v2 as narwhals  # It is slow to import.

        columns = self._columns(np.arange(np.size(self.estimate)))
        listed = {
            name: values.tolist() if values.dtype == object else values for name, values in columns.items()
        }
        return narwhals.from_dict(listed, backend=backend).to_native()

    def __repr__(self) -> str:
        return f"{self._context.title}\n{self._table().text()}" if self._context else super().__repr__()

    def _repr_html_(self) -> str | None:
        return self._table().html(self._context.title) if self._context else None

    def _columns(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        if self._context is None:
            return {name: np.ravel(values) for name, values in self._asdict().items()}
        _, targets, columns, responses, gradient = self._context
        target, along, response = np.unravel_index(
            rows, (len(targets), targets.shape[1] if gradient else 1, len(responses))
        )
        results = {"derivative": np.array(columns.labels, object)[along]} if gradient else {}
        results |= {"response": np.array(responses, object)[response]} if len(responses) > 1 else {}
        results |= {
            name: np.ravel(values)[rows] for name, values in zip(self._fields[:6], self, strict=False)
        }
        results["sigma"] = np.reshape(self.sigma, (-1, len(responses)))[target, response]
        results["status"] = np.ravel(self.status)[target]
        names = (f"{name} (target)" if name in results else name for name in columns.labels)
        return {name: columns.restored(j, targets[target, j]) for j, name in enumerate(names)} | results

    def _table(self) -> Table:
        count = np.size(self.estimate)
        columns = self._columns(
            np.arange(count) if count <= 3 * _ENDS else np.r_[:_ENDS, count - _ENDS : count]
        )
        marks = columns.pop("status")
        errors = columns["se"][columns["se"] > 0]
        # Three digits of a typical standard error show all that an estimate can tell.
        shared = (
            np.median(errors)
            if len(errors) and np.median(errors) > 1e-6 * np.nanmax(abs(columns["corrected"]))
            else None
        )
        texts = {
            name: _texts(values, shared if name in self._fields else None) for name, values in columns.items()
        }
        texts |= {"status": [Status(mark).name.lower() * bool(mark) for mark in marks]} if marks.any() else {}
        rows = list(zip(*texts.values(), strict=True))
        rows[_ENDS:_ENDS] = [("…",) * len(texts)] * (count > 3 * _ENDS)
        return Table(tuple(texts), tuple(rows), len(texts))


def _texts(values: np.ndarray, error: Any) -> list[str]:
    """Numbers with one count of decimals: to suit an `error`, or else four digits and enough to tell the rows apart."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, "auto").tolist()
    if values.dtype.kind != "f":
        return [str(value) for value in values.tolist()]
    finite = values[np.isfinite(values)]
    largest = abs(finite).max(initial=0) or 1
    if not 1e-4 <= largest < 1e15:
        return [f"{value:.3e}" for value in values]
    if error is not None:
        return [f"{value:z.{max(2 - int(np.log10(error) // 1), 0)}f}" for value in values]
    spread = np.ptp(finite) if len(finite) and np.ptp(finite) > 1e-9 * largest else largest
    decimals = (
        0
        if (finite == finite.round()).all()
        else max(3 - int(np.log10(largest) // 1), 1 - int(np.log10(spread) // 1), 0)
    )
    return [f"{value:z.{decimals}f}" for value in values]
