"""The options of `fit`, and which of them go together."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, traced
from .._families import Family
from .._selection.criteria import SELECTORS
from .arrays import float_type
from .bandwidth import PerResponse
from .sample import Sample
from .tables import by_name


class Options(NamedTuple):
    """The arguments of `fit` other than its data, as they were given."""

    bandwidth: Any
    basis: Any
    degree: Any
    kernel: Any
    guard: Any
    span: Any
    robust: Any
    family: Any
    folds: Any
    groups: Any
    bounds: Any
    matrix: Any
    shared: Any
    optimizer: Any
    max_steps: Any
    method: Any
    tolerance: Any
    devices: Any
    dtype: Any
    partial: bool = False  # whether a bandwidth or a span leaves some columns to be selected

    @property
    def automatic(self) -> bool:
        """Whether the way to select the bandwidth was left to us."""
        return self.span is None and (
            self.partial or (isinstance(self.bandwidth, str) and self.bandwidth == "auto")
        )

    @property
    def guarded(self) -> bool:
        """Whether a fit with a fixed basis is the guarded one."""
        return self.automatic if self.guard is None else bool(self.guard)

    @property
    def criterion(self) -> str | None:
        """What selects the bandwidth or the span, unless that was given."""
        setting = self.bandwidth if self.span is None else self.span
        if isinstance(setting, str):
            return "cv" if setting == "auto" else setting
        return "cv" if self.partial else None

    def given(self, *names: str) -> list[str]:
        return [
            name for name in names if getattr(self, name) is not None and getattr(self, name) is not False
        ]


def check_combination(options: Options, sample: Sample, learnt: bool) -> None:
    """Refuse settings that are unknown, would have no effect, or do not work together."""
    bandwidth, span, criterion = options.bandwidth, options.span, options.criterion
    if isinstance(bandwidth, str) and bandwidth not in (names := ("auto", *SELECTORS)):
        raise ValueError(
            f"bandwidth must be numeric or one of {', '.join(map(repr, names))}, got {bandwidth!r}"
        )
    check_robust(options.robust, options.family, sample.used.y)
    if not isinstance(options.guard, _BOOLEAN | None):
        raise ValueError(f"guard must be True, False or None, got {options.guard!r}")
    if sample.trials is not None and options.family != "binomial":
        raise ValueError(f"trials would have no effect: it is for family='binomial', got {options.family!r}")

    steering = options.given("bounds", "matrix", "shared", "optimizer", "max_steps")
    for applies, allowed, reason in (
        (criterion is None, (), f"the {'bandwidth' if span is None else 'span'} was given"),
        (span is not None, ("shared",), "a span is found by a scan"),
        (criterion == "plugin", ("bounds",), "the plug-in bandwidth comes from a formula for each column"),
    ):
        if applies and (unused := [name for name in steering if name not in allowed]):
            raise ValueError(f"{', '.join(unused)} would have no effect: it steers a search, and {reason}")

    categorical, labels = sample.columns.categorical, sample.columns.labels
    named = np.isin(labels, list(by_name(bandwidth, labels) or ()))
    present = {
        "span": span is not None,
        "robust": options.robust,
        "guard": options.guard,
        "family": options.family != "gaussian",
        "shared": options.shared,
        "matrix": options.matrix,
        "PerResponse": isinstance(span, PerResponse) or isinstance(bandwidth, PerResponse),
        "a bandwidth for some numeric columns": (named & ~categorical).any(),
        "a column of categories": categorical.any(),
        "categories alone": categorical.all(),
        "a learnt or tuned basis": learnt,
        "method='lattice'": options.method == "lattice",
        repr(criterion): True,
    }
    for first, second, reason in _CONFLICTS:
        if present.get(first) and present.get(second):
            raise ValueError(f"{first} does not combine with {second}: {reason}")


def check_robust(robust: Any, family: Any, y: Array) -> None:
    if not (robust == "loess" if isinstance(robust, str) else isinstance(robust, _BOOLEAN)):
        raise ValueError(f"robust must be True, False or 'loess', got {robust!r}")
    if robust and family == "binomial" and not traced(y) and np.isin(y, (0, 1)).all(0).any():
        raise ValueError(
            "robust does not combine with outcomes that are all 0 or 1: the large residuals are the rare outcomes,"
            " and setting them aside would drive the estimate to 0 or 1"
        )


_BOOLEAN = bool | np.bool_
_ITS_OWN = "its stages are plain least-squares fits with fixed bandwidths. Pass a fixed function as the basis"
_CONFLICTS = (
    *(
        (name, "a learnt or tuned basis", _ITS_OWN)
        for name in ("span", "robust", "family", "guard", "a column of categories")
    ),
    ("span", "categories alone", "they have no distances to find neighbours by. Use a bandwidth"),
    ("shared", "PerResponse", "the responses cannot both share a window and have their own"),
    ("matrix", "a bandwidth for some numeric columns", "its entries do not belong to single columns"),
    ("'plugin'", "a column of categories", "its formula needs a curvature, and levels have none. Use 'cv'"),
    ("method='lattice'", "a column of categories", "they cannot be interpolated"),
)


def checked_family(family: Any, y: Array) -> Family | None:
    """None for least squares."""
    names = ["gaussian", *(each.value for each in Family)]
    if not isinstance(family, str) or family not in names:
        raise ValueError(f"family must be one of {', '.join(map(repr, names))}, got {family!r}")
    if family == "binomial" and not traced(y) and not 0 <= y.min() <= y.max() <= 1:
        raise ValueError(
            f"y must lie from 0 to 1 for family='binomial', but ranges from {y.min():g} to {y.max():g}. For counts"
            " of successes, pass their proportions as y and their totals as trials"
        )
    if family == "poisson" and not traced(y) and y.min() < 0:
        raise ValueError(f"y must not be negative for family='poisson', got {y.min():g}")
    return None if family == "gaussian" else Family(family)


def working_type(dtype: Any) -> np.dtype:
    if dtype is None:
        return float_type()
    if dtype not in ("float32", "float64", np.float32, np.float64) or np.dtype(dtype) > float_type():
        raise ValueError(f"dtype must be 'float32' or, except on a TPU, 'float64', got {dtype!r}")
    return np.dtype(dtype)
