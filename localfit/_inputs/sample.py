"""The model's copy of the data, with its names and its missing rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .alignment import check_aligned
from .arrays import Data, check_values, shaped_data
from .columns import Columns, read_columns


@dataclass(frozen=True)
class Sample:
    """Every input row. An incomplete one has weight 0, and NaN throughout its x."""

    data: Data
    columns: Columns
    responses: tuple[str, ...]
    dropped: int
    trials: np.ndarray | None = None  # of a binomial y; the weights have been multiplied by them

    @cached_property
    def in_use(self) -> np.ndarray:
        """Which rows have positive weight."""
        return self.data.weights > 0

    @cached_property
    def used(self) -> Data:
        """Those rows alone."""
        if self.in_use.all():
            return self.data
        x, y, weights = (array[self.in_use] for array in self.data[:3])
        return Data(x, y, weights, self.data.response_shape)

    def used_labels(self, labels: Any) -> Any:
        """Labels that were given for every input row, for the rows in use."""
        return np.asarray(labels)[self.in_use] if np.shape(labels) == self.in_use.shape else labels


def read_sample(X: Any, y: Any, weights: Any, missing: str, trials: Any = None, **per_row: Any) -> Sample:
    """Convert, copy and check what was passed to `fit`.

    Any further arguments `per_row`, such as `groups`, are only checked to be in line with the others.
    """
    check_aligned(X=X, y=y, weights=weights, trials=trials, **per_row)
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', got {missing!r}")
    (x, columns), (y, responses) = read_columns(X, "X"), read_columns(y, "y")
    if responses.timed:
        raise ValueError("y must hold numbers, not dates or durations")
    data = shaped_data(x, y, None if weights is None else read_columns(weights, "weights")[0])
    x, y = np.array(data.x, order="C"), np.array(data.y, order="C")
    weights = data.weights if weights is None else np.array(data.weights)
    if trials is not None:
        trials = _checked_trials(trials, len(x), missing)
        weights = weights * trials
        y[trials == 0] = 0  # The share of no trials is often held as NaN.
    data, dropped = Data(x, y, weights, data.response_shape), 0
    if missing == "drop":
        complete = np.isfinite(x).all(1) & np.isfinite(y).all(1) & np.isfinite(weights)
        if not complete.any():
            raise ValueError(f"all {len(x)} rows have missing values in X, y or weights")
        check_values(data._replace(x=x[complete], y=y[complete], weights=weights[complete]))
        x[~complete], weights[~complete], dropped = np.nan, 0, int((~complete).sum())
    else:
        check_values(data, columns.names)
    names = responses.names or tuple(label.replace("x", "y") for label in responses.labels)
    if columns.categorical.any():
        columns = columns.seen_in(x[weights > 0])
    return Sample(data, columns, names, dropped, trials)


def _checked_trials(trials: Any, rows: int, missing: str) -> np.ndarray:
    counts = read_columns(trials, "trials")[0]
    if counts.shape not in ((), (rows,)):
        raise ValueError(
            f"trials must be a number or have shape ({rows},) to match X, got shape {counts.shape}"
        )
    bad = (counts < 0) | (~np.isfinite(counts) & (missing == "raise"))
    if bad.any():
        raise ValueError(f"trials must be finite and not negative, got {counts[bad].flat[0]:g}")
    return np.array(np.broadcast_to(counts, (rows,)))
