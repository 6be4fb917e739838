"""`fit`: from what a notebook user has to a model."""

from typing import Any

import optax

from ._arrays import staged
from ._inputs.engine import checked_mesh
from ._inputs.kernel import KernelLike
from ._inputs.options import Options
from ._inputs.sample import read_sample
from ._inputs.tables import by_name
from ._inputs.terms import Basis
from ._job import Job
from ._model.model import Model
from ._sums.devices import computing_on, device_of


def fit(
    X: Any,
    y: Any,
    bandwidth: Any = "auto",
    *,
    basis: Basis | str | None = None,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    guard: bool | None = None,
    span: float | str | None = None,
    robust: bool | str = False,
    family: str = "gaussian",
    weights: Any = None,
    trials: Any = None,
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
    """Fit a local regression: by default local linear and guarded, with a cross-validated bandwidth per column.

    The arguments are those of `smooth` and `select_bandwidth`, and:

    Args:
        X: Shape (n, d) or (n,), or a data frame: numbers, dates, durations or categories.
        bandwidth: "auto" for the guarded fit, cross-validated. The textbook estimator takes "cv", "gcv" or
            "aicc" to select it by that criterion, "plugin" to take it from the estimated curvature, or a value
            as for `smooth`. In a dict by column name, the columns left out are selected. For a column of dates
            it is a duration, and for one of categories the smoothing λ.
        basis: As for `smooth`; or "prefit", "additive" or "auto" to learn it from the data. The floats in a
            callable pytree are tuned with the bandwidths, unless those are given.
        guard: Shrink the local slopes toward a global model's, and widen the windows where a column's values
            thin out; the bandwidth then holds at the median. By default on for "auto" and for a dict that
            leaves columns out, unless there is a span.
        span: In place of a bandwidth, the share of the rows that each window holds, as for R's loess; or
            "cv", "gcv" or "aicc" to select it.
        robust: Take weight from rows whose residuals are large beside the noise near them. "loess" has one
            scale for all rows, as R's loess does with family="symmetric".
        family: "binomial" or "poisson" for local likelihood, with the logit or the log as the link.
        trials: For "binomial", the number of trials in each row. y is then the share of successes.
        missing: "raise", or "drop" to leave out rows with NaN, None, NaT or inf.
        method: "exact", "lattice" (at most three columns), or "auto": exact up to 5,000 rows, and beyond
            that the cheaper. Targets that the lattice cannot serve within the tolerance are fitted exactly.
        tolerance: The error allowed to the lattice at any target, as a share of sd(y).
        devices: JAX devices to share the work among, such as `jax.devices()`.
        dtype: "float64" (the default, except on a TPU) or "float32".

    Example:
        >>> import numpy as np
        >>> x = np.arange(10.0)
        >>> model = fit(x, 2 * x + 1, bandwidth=1)
        >>> print(model.predict([2.25, 4.0]).round(6))
        [5.5 9. ]
    """
    with computing_on(device_of(X, y, mesh=checked_mesh(devices))):
        job = checked_job(**locals())
        return job.model(job.find())


def checked_job(X: Any, y: Any, weights: Any, trials: Any, missing: str, **options: Any) -> Job:
    """Check and convert the arguments of `fit`, all of which must be given."""
    if staged(X, y, weights, by_name(options["bandwidth"]) or options["bandwidth"], options["basis"]):
        raise ValueError(
            "lf.fit cannot run under jit, vmap or grad: use lf.smooth and lf.select_bandwidth there"
        )
    return Job.of(read_sample(X, y, weights, missing, trials, groups=options["groups"]), Options(**options))
