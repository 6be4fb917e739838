"""The options of `fit`, and which of them go together."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, traced
from .._families import Family
from .._selection.criteria import CRITERIA, SELECTORS
from .arrays import float_type
from .sample import Sample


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
    partial: bool = False  # whether the bandwidth names some columns, and leaves the others to be selected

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
    if span is not None and not (span in CRITERIA if isinstance(span, str) else _positive(span)):
        raise ValueError(
            f"span must be a positive number or one of {', '.join(map(repr, CRITERIA))}, got {span!r}"
        )
    if span is not None and not (isinstance(bandwidth, str) and bandwidth in ("auto", "cv")):
        raise ValueError("span takes the place of bandwidth: give only one of them")
    check_robust(options.robust)
    if not isinstance(options.guard, _BOOLEAN | None):
        raise ValueError(f"guard must be True, False or None, got {options.guard!r}")
    if sample.trials is not None and options.family != "binomial":
        raise ValueError(f"trials would have no effect: it is for family='binomial', got {options.family!r}")

    steering = options.given("bounds", "matrix", "shared", "optimizer", "max_steps")
    for applies, allowed, reason in (
        (criterion is None, (), f"the {'bandwidth' if span is None else 'span'} was given"),
        (span is not None, ("shared",), "a span is one number, found by a scan"),
        (criterion == "plugin", ("bounds",), "the plug-in bandwidth comes from a formula for each column"),
    ):
        if applies and (unused := [name for name in steering if name not in allowed]):
            raise ValueError(f"{', '.join(unused)} would have no effect: it steers a search, and {reason}")

    several, likelihood = len(sample.responses) > 1, options.family != "gaussian"
    present = {
        "span": span is not None,
        "robust": options.robust,
        "guard": options.guard,
        "a bandwidth for some columns": options.partial,
        "family": likelihood,
        "a column of categories": sample.columns.categorical.any(),
        "a learnt or tuned basis": learnt,
        "several responses": several,
        "a span for each response": several and criterion is not None and not options.shared,
        "matrix": options.matrix,
        "method='lattice'": options.method == "lattice",
        f"{criterion!r}": True,
    }
    check_conflicts(present)


def check_robust(robust: Any) -> None:
    if not (robust == "loess" if isinstance(robust, str) else isinstance(robust, _BOOLEAN)):
        raise ValueError(f"robust must be True, False or 'loess', got {robust!r}")


def check_conflicts(present: dict[str, Any]) -> None:
    """Refuse any two of the features that are `present` if they do not work together."""
    for first, second, reason in _CONFLICTS:
        if present.get(first) and present.get(second):
            raise ValueError(f"{first} does not combine with {second}: {reason}")


_BOOLEAN = bool | np.bool_
_ITS_OWN = "its stages are plain least-squares fits with fixed bandwidths. Pass a fixed function as the basis"
_ONE_BY_ONE = "each has its own weights, so fit them one by one"
_CONFLICTS = (
    *(
        (name, "a learnt or tuned basis", _ITS_OWN)
        for name in ("span", "robust", "family", "guard", "a column of categories")
    ),
    ("robust", "family", "its weights are for residuals with a symmetric distribution"),
    ("robust", "several responses", _ONE_BY_ONE),
    ("family", "several responses", _ONE_BY_ONE),
    *(("family", repr(name), "that is for least squares. Use 'cv'") for name in ("gcv", "aicc", "plugin")),
    ("span", "a span for each response", "pass shared=True, or fit them one by one"),
    ("span", "a column of categories", "they have no distances to find neighbours by. Use a bandwidth"),
    ("matrix", "a bandwidth for some columns", "its entries do not belong to single columns"),
    ("matrix", "a column of categories", "they have no directions to mix"),
    ("'plugin'", "a column of categories", "they have no curvature. Use 'cv'"),
    ("method='lattice'", "a column of categories", "they cannot be interpolated"),
)


def _positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf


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
