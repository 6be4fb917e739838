"""`fit`: from what a notebook user has to a model."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import optax

from ._inputs.arrays import float_type
from ._inputs.bandwidth import PerResponse, checked_window
from ._inputs.design import prepared
from ._inputs.engine import checked_engine
from ._inputs.kernel import KernelLike, as_kernel
from ._inputs.sample import Sample, read_sample
from ._inputs.search import checked_scoring, checked_search
from ._inputs.terms import Basis
from ._model.model import Model, host_precision
from ._model.state import LocalState, Training
from ._model.summary import Settings
from ._selection.criteria import CRITERIA
from ._selection.search import select
from ._selection.space import Selection
from ._staging import staged


def fit(
    X: Any,
    y: Any,
    bandwidth: Any = "cv",
    *,
    basis: Basis | None = None,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    weights: Any = None,
    folds: int | None = None,
    groups: Any = None,
    bounds: tuple[Any, Any] | None = None,
    matrix: bool = False,
    shared: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
    missing: str = "raise",
    method: str = "auto",
    tolerance: float = 1e-3,
    devices: Any = None,
    dtype: Any = None,
) -> Model:
    """Fit a local regression: by default local linear, Gaussian, with a cross-validated bandwidth per column.

    The arguments are those of `smooth` and `select_bandwidth`, and:

    Args:
        X: Shape (n, d) or (n,), or a data frame: numbers, dates or durations.
        bandwidth: "cv", "gcv" or "aicc" to select it by that criterion; or as for `smooth`, or a dict by
            column name. For a column of dates it is a duration.
        missing: "raise", or "drop" to leave out rows with NaN, None, NaT or inf.
        method: "exact", "lattice" (at most three columns), or "auto": exact up to 5,000 rows, and beyond
            that the cheaper. Targets that the lattice cannot serve within the tolerance are fitted exactly.
        tolerance: The error allowed to the lattice at any target, as a share of sd(y).
        devices: JAX devices to share the work among, such as `jax.devices()`.
        dtype: "float64" (the default, except on a TPU) or "float32".

    Example:
        >>> x = np.arange(10.0)
        >>> model = fit(x, 2 * x + 1, bandwidth=1)
        >>> print(model.predict([2.25, 4.0]).round(6))
        [5.5 9. ]
    """
    if staged(X, y, bandwidth, weights, basis):
        raise ValueError(
            "lf.fit cannot run under jit, vmap or grad: use lf.smooth and lf.select_bandwidth there"
        )
    sample = read_sample(X, y, weights, missing)
    columns, (rows, size) = sample.columns, sample.used.x.shape
    engine = checked_engine(method, tolerance, devices, size)
    selecting = isinstance(bandwidth, str)
    if selecting and bandwidth not in CRITERIA:
        raise ValueError(
            f"bandwidth must be numeric or one of {', '.join(map(repr, CRITERIA))}, got {bandwidth!r}"
        )
    scoring = checked_scoring(bandwidth if selecting else "cv", folds, sample.used_labels(groups), rows)

    if selecting:
        if isinstance(bounds, tuple | list) and len(bounds) == 2:
            bounds = columns.widths_in(bounds[0], "bounds"), columns.widths_in(bounds[1], "bounds")
        search, window = checked_search(size, bounds, matrix, shared, optimizer, max_steps), None
    else:
        _refuse_unused(bounds=bounds, matrix=matrix, shared=shared, optimizer=optimizer, max_steps=max_steps)
        bandwidth = copy.deepcopy(bandwidth)
        widths = _map_responses(lambda each: columns.widths_in(each, "bandwidth"), bandwidth)
        window, selection = checked_window(widths, size, len(sample.responses)), None

    with host_precision():
        points, smoother = prepared(sample.used, basis, degree, kernel, _working_type(dtype), window, engine)
        training = Training(smoother, points, sample.used, basis, scoring, merge_copies=groups is None)
        if selecting:
            selection = _for_model(select(*training.validation[:2], search), sample)
            widths = selection.bandwidth
            bandwidth = _map_responses(columns.widths_out, widths)
    state = LocalState(
        training, checked_window(widths, size, len(sample.responses)), isinstance(widths, PerResponse)
    )
    settings = Settings(basis, int(degree), as_kernel(kernel), widths, scoring.criterion, selection)
    return Model(bandwidth, selection, state, sample, settings)


def _refuse_unused(**options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None and value is not False]:
        raise ValueError(
            f"{', '.join(given)} would have no effect: it steers a search, and the bandwidth was given"
        )


def _working_type(dtype: Any) -> np.dtype:
    if dtype is None:
        return float_type()
    if dtype not in ("float32", "float64", np.float32, np.float64) or np.dtype(dtype) > float_type():
        raise ValueError(f"dtype must be 'float32' or, except on a TPU, 'float64', got {dtype!r}")
    return np.dtype(dtype)


def _map_responses(function: Callable[[Any], Any], bandwidth: Any) -> Any:
    if isinstance(bandwidth, PerResponse) and np.iterable(bandwidth.value):
        return PerResponse(np.array([function(each) for each in bandwidth.value]))
    return function(bandwidth)


def _for_model(selection: Selection, sample: Sample) -> Selection:
    """Shape the score like y, and cut the repeats off the path."""
    steps = (slice(None),) * selection.steps.ndim + (slice(selection.steps.max() + 1),)
    return selection._replace(
        bandwidth=PerResponse(selection.bandwidth) if selection.steps.ndim else selection.bandwidth,
        score=selection.score.reshape(sample.data.response_shape)[()],
        path=selection.path[steps],
        path_scores=selection.path_scores[steps],
    )
