"""`fit_many`: a batch of data sets in one call."""

import inspect
import warnings
from typing import Any

import jax
import numpy as np

from ._fit import checked_job, fit
from ._inputs.alignment import check_aligned
from ._inputs.engine import checked_mesh
from ._job import Job
from ._learning.learn import is_learnt
from ._model.batch import Batch, BatchWarning, Failure
from ._saving.record import Found
from ._selection.many import select_many
from ._sums.devices import computing_on, device_of


def fit_many(
    Xs: Any,
    ys: Any,
    bandwidth: Any = "auto",
    *,
    weights: Any = None,
    groups: Any = None,
    trials: Any = None,
    **options: Any,
) -> Batch:
    """Fit each data set as `fit` would, with the searches of all of them compiled and run together.

    A data set that `fit` would refuse does not stop the others: `batch.errors` says why, and one
    `BatchWarning` counts them. If all are refused, the first error is raised.

    Args:
        Xs: A sequence of X, of any lengths; or an array whose first axis runs over data sets.
        ys: The same for y.
        bandwidth: As for `fit`. A criterion selects one for each data set.
        weights: None, or a sequence with an entry (which may be None) for each data set.
        groups: The same.
        trials: The same.
        options: The other arguments of `fit`, for all data sets. `devices` share out the data sets.

    Example:
        >>> xs = [np.arange(10.0), np.arange(25.0)]
        >>> batch = fit_many(xs, [2 * xs[0], 3 * xs[1]], bandwidth=1)
        >>> print(batch.predict([2.0, 4.0]).round(6).tolist())
        [[4.0, 8.0], [6.0, 12.0]]
    """
    call = inspect.signature(fit).bind(None, None, bandwidth, **options)
    call.apply_defaults()
    if is_learnt(options.get("basis"), isinstance(bandwidth, str) and options.get("span") is None):
        raise ValueError(
            "fit_many neither learns a basis nor tunes its parameters: call lf.fit on each data set"
        )
    check_aligned(Xs=Xs, ys=ys, weights=weights, groups=groups)
    mesh, columns = (
        checked_mesh(call.arguments["devices"]),
        _by_data_set(X=Xs, y=ys, weights=weights, groups=groups, trials=trials),
    )
    jobs, failures = dict[int, Job](), dict[int, Failure]()
    with computing_on(device_of(Xs, ys, mesh=mesh)):
        for i, data in enumerate(columns):
            try:
                jobs[i] = checked_job(**call.arguments | data)
            except ValueError as error:
                failures[i] = Failure(i, str(error))
        searches = {
            i: (*job.training.validation[:2], job.search)
            for i, job in jobs.items()
            if job.search and job.plain
        }
        selections = dict(zip(searches, select_many(list(searches.values()), mesh), strict=True))
        models = {}
        for i, job in jobs.items():
            try:
                models[i] = job.model(Found(selections[i]) if i in selections else job.find())
            except ValueError as error:
                failures[i] = Failure(i, str(error))
        if not models:
            raise ValueError(f"no data set could be fitted. The first: {failures[0].reason}")
    batch = Batch([models[i] if i in models else failures[i] for i in range(len(columns))], mesh)
    for i, reason in list(batch.errors.items())[:1]:
        warnings.warn(
            f"{len(batch.errors)} of {len(batch)} data sets were not fitted; batch.errors says why."
            f" Data set {i}: {reason}",
            BatchWarning,
            stacklevel=2,
        )
    return batch


def _by_data_set(**arguments: Any) -> list[dict[str, Any]]:
    """From sequences by argument to the arguments of each data set."""
    given = {}
    for name, values in arguments.items():
        label = name + "s" * (name in "Xy")
        if values is not None or name in "Xy":
            if not np.iterable(values) or isinstance(values, str | dict) or hasattr(values, "columns"):
                raise ValueError(
                    f"{label} must be a sequence with an entry for each data set, got {type(values).__name__}"
                )
            given[name] = list(np.asarray(values) if isinstance(values, jax.Array) else values)
            if len(given[name]) != len(given["X"]) or not given["X"]:
                raise ValueError(
                    f"{label} must have an entry for each data set, and at least one: it has {len(given[name])}"
                    + f", and Xs has {len(given['X'])}" * (name != "X")
                )
    return [dict(zip(given, entries, strict=True)) for entries in zip(*given.values(), strict=True)]
