"""The data of `bid` and `rodeo`."""

from typing import Any

from .._arrays import staged
from .._limits import MOST_SEARCHED
from .sample import Sample, read_sample

FEWEST_ROWS = 20


def read_many_columns(caller: str, X: Any, y: Any, weights: Any, missing: str) -> Sample:
    """As `read_sample`, for one response and within these procedures' limits."""
    if staged(X, y, weights):
        raise ValueError(f"lf.{caller} cannot run under jit, vmap or grad: its steps depend on the data")
    sample = read_sample(X, y, weights, missing)
    rows, columns = sample.used.x.shape
    if len(sample.responses) > 1:
        raise ValueError(f"lf.{caller} takes one response, got {len(sample.responses)}: call it for each")
    if sample.columns.categorical.any():
        label = sample.columns.labels[sample.columns.categorical.argmax()]
        raise ValueError(
            f"lf.{caller} takes no categories, and column {label!r} holds them: code it as 0/1 columns"
        )
    if rows < FEWEST_ROWS:
        raise ValueError(f"lf.{caller} needs at least {FEWEST_ROWS} rows, got {rows}")
    if rows * columns > MOST_SEARCHED:
        raise ValueError(
            f"X has {rows:,} rows and {columns:,} columns; the limit of lf.{caller} is {MOST_SEARCHED:,} values"
        )
    return sample
