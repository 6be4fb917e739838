"""`fit`: from what a notebook user has to a model."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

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
from ._learning.learn import check_options, is_learnt, procedure
from ._model.learnt import LearntState
from ._model.local import LocalState, Training
from ._model.model import Model, host_precision
from ._model.summary import Settings
from ._selection.criteria import SELECTORS
from ._selection.search import select
from ._selection.space import Search, Selection
from ._staging import staged


def fit(
    X: Any,
    y: Any,
    bandwidth: Any = "cv",
    *,
    basis: Basis | str | None = None,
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
        bandwidth: "cv", "gcv" or "aicc" to select it by that criterion, or "plugin" from the estimated
            curvature; or as for `smooth`, or a dict by column name.
            For a column of dates it is a duration.
        basis: As for `smooth`; or "prefit", "additive" or "auto" to learn it from the data. The floats in a
            callable pytree are tuned with the bandwidths, unless those are given.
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
    with host_precision():
        job = checked_job(**locals())
        if is_learnt(basis, bandwidth):
            return job.learnt_model(basis, folds, job.sample.used_labels(groups))
        return job.model(None if job.search is None else select(*job.training.validation[:2], job.search))


class Job(NamedTuple):
    """A checked call of `fit`, short of its search."""

    sample: Sample
    training: Training
    search: Search | None
    bandwidth: Any  # as given
    settings: Settings

    def model(self, selection: Selection | None) -> Model:
        """The model, given the outcome of the search if there is one."""
        sample, bandwidth, settings = self.sample, self.bandwidth, self.settings
        if selection is not None:
            selection = _for_model(selection, sample)
            settings = settings._replace(bandwidth=selection.bandwidth, selection=selection)
            bandwidth = _map_responses(sample.columns.widths_out, selection.bandwidth)
        window = checked_window(settings.bandwidth, sample.data.x.shape[1], len(sample.responses))
        state = LocalState(self.training, window, isinstance(settings.bandwidth, PerResponse), selection)
        return Model(bandwidth, selection, state, sample, settings)

    def learnt_model(self, basis: Any, folds: int | None, groups: Any) -> Model:
        """The model whose basis is learnt from the data."""
        setting = self.search or np.array(self.settings.bandwidth, float)
        state = LearntState.of(self.training, procedure(basis, self.settings.degree, setting), folds, groups)
        widths = state.leader.bandwidth.copy()
        settings = self.settings._replace(
            basis=state.leader.function, bandwidth=widths, title=state.title, notes=state.notes()
        )
        bandwidth = self.sample.columns.widths_out(widths) if self.search else self.bandwidth
        return Model(bandwidth, None, state, self.sample, settings)


def checked_job(X: Any, y: Any, bandwidth: Any, **options: Any) -> Job:
    """Check and convert the arguments of `fit`, all of which must be given."""
    given = SimpleNamespace(**options)
    if staged(X, y, bandwidth, given.weights, given.basis):
        raise ValueError(
            "lf.fit cannot run under jit, vmap or grad: use lf.smooth and lf.select_bandwidth there"
        )
    sample = read_sample(X, y, given.weights, given.missing)
    columns, (rows, size) = sample.columns, sample.used.x.shape
    engine = checked_engine(given.method, given.tolerance, given.devices, size)
    selecting = isinstance(bandwidth, str)
    if selecting and bandwidth not in SELECTORS:
        raise ValueError(
            f"bandwidth must be numeric or one of {', '.join(map(repr, SELECTORS))}, got {bandwidth!r}"
        )
    scoring = checked_scoring(
        bandwidth if selecting else "cv", given.folds, sample.used_labels(given.groups), rows, SELECTORS
    )

    if is_learnt(given.basis, bandwidth):
        check_options(bandwidth, len(sample.responses), options)
        given.basis = None if isinstance(given.basis, str) else given.basis

    steering = {name: options[name] for name in ("bounds", "matrix", "shared", "optimizer", "max_steps")}
    if selecting:
        if bandwidth == "plugin":
            unused = {name: value for name, value in steering.items() if name != "bounds"}
            _refuse_unused("the plug-in bandwidth comes from a formula for each column", **unused)
        if isinstance(given.bounds, tuple | list) and len(given.bounds) == 2:
            steering["bounds"] = tuple(columns.widths_in(end, "bounds") for end in given.bounds)
        search, widths, window = checked_search(size, **steering), None, None
    else:
        _refuse_unused("the bandwidth was given", **steering)
        search, bandwidth = None, copy.deepcopy(bandwidth)
        widths = _map_responses(lambda each: columns.widths_in(each, "bandwidth"), bandwidth)
        window = checked_window(widths, size, len(sample.responses))

    dtype = _working_type(given.dtype)
    points, smoother = prepared(sample.used, given.basis, given.degree, given.kernel, dtype, window, engine)
    training = Training(
        smoother, points, sample.used, given.basis, scoring, merge_copies=given.groups is None
    )
    settings = Settings(
        given.basis, int(given.degree), as_kernel(given.kernel), widths, scoring.criterion, None
    )
    return Job(sample, training, search, bandwidth, settings)


def _refuse_unused(reason: str, **options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None and value is not False]:
        raise ValueError(f"{', '.join(given)} would have no effect: it steers a search, and {reason}")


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
