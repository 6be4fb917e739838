"""A model as plain values: its data, its options, and what its fit found. Loading repeats no search."""

import os
from dataclasses import asdict
from typing import Any

import numpy as np

from .._bid import sparse_model
from .._engine.planning import sample as spread_sample
from .._inputs.arrays import Data, group_codes
from .._inputs.categories import Levels
from .._inputs.columns import Columns
from .._inputs.kernel import as_kernel
from .._inputs.options import Options
from .._inputs.sample import Sample
from .._job import Found, Job
from .._kernels import Kernel
from .._model.model import Model
from .._model.results import host_precision
from .._model.sparse import SparseModel
from .._selection.space import Selection
from .._sparse.roles import Evidence
from .._sparse.structure import Structure
from . import archive, learnt
from .functions import fingerprint, matching


def save(model: Model, path: str | os.PathLike[str]) -> None:
    archive.write(_record(model), path)


def load(
    path: str | os.PathLike[str], *, basis: Any = None, kernel: Any = None, devices: Any = None
) -> Model:
    """Open a file that `Model.save` wrote. No code in it is run, because it holds none.

    Args:
        path: The file.
        basis: The function that the model was fitted with, if it was. It is checked against stored values.
        kernel: The same for a kernel that was a function.
        devices: As for `fit`.
    """
    return _restored(archive.read(path), basis, kernel, devices)


def pickled(model: Model) -> tuple[Any, ...]:
    """For `Model.__reduce__`. A pickle holds the functions too."""
    functions = (None, None) if isinstance(model, SparseModel) else _functions(model._origin[0].options)
    return _restored, (_record(model), *functions)


def _functions(options: Options) -> tuple[Any, Any]:
    basis, shape = options.basis, as_kernel(options.kernel).shape
    return basis if callable(basis) else None, shape if callable(shape) else None


def _record(model: Model) -> dict[str, Any]:
    sample = model._sample
    record: dict[str, Any] = {
        "data": sample.data._asdict(),
        "columns": asdict(sample.columns),
        "responses": sample.responses,
        "dropped": sample.dropped,
    }
    if isinstance(model, SparseModel):
        fit, evidence = model._state.fit, model._state.evidence
        return record | {
            "bid": fit.structure._asdict(),
            "bandwidth": fit.bandwidth,
            "evidence": evidence._asdict(),
        }

    job, found = model._origin
    options, (basis, shape), numeric = job.options, _functions(job.options), ~sample.columns.categorical
    kernel, offsets = as_kernel(options.kernel), np.random.default_rng(0).uniform(-1, 1, (32, numeric.sum()))
    with host_precision():
        job.training.check_basis()
        record["basis"] = basis and fingerprint(basis, spread_sample(sample.used.x[:, numeric], 32))
        record["kernel"] = shape and fingerprint(shape, offsets * min(kernel.radius, 2))
    stored = options._replace(
        basis=None if basis else options.basis,
        kernel=vars(kernel) | {"shape": None if shape else kernel.shape},
        groups=None if options.groups is None else group_codes(options.groups, len(sample.used.x)),
        optimizer=None,
        devices=None,
        dtype=model._state.dtype.name,
    )
    return record | {
        "options": stored._asdict(),
        "selection": found.selection and found.selection._asdict(),
        "robustness": found.robustness,
        "learnt": found.average and learnt.record(found.average),
    }


def _restored(record: dict[str, Any], basis: Any, kernel: Any, devices: Any = None) -> Model:
    levels = tuple(each and Levels(*each) for each in record["columns"]["levels"])
    columns = Columns(**record["columns"] | {"levels": levels})
    sample = Sample(Data(**record["data"]), columns, record["responses"], record["dropped"])
    with host_precision():
        basis = matching("basis", basis, record.get("basis"), tuned=bool(record.get("learnt")))
        shape = matching("kernel", kernel and as_kernel(kernel).shape, record.get("kernel"))
        if "bid" in record:
            return sparse_model(
                sample, Structure(**record["bid"]), record["bandwidth"], Evidence(**record["evidence"])
            )
        saved = record["options"]
        kernel = Kernel(**saved["kernel"] | ({"shape": shape} if shape else {}))
        job = Job.of(
            sample,
            Options(**saved | {"basis": basis or saved["basis"], "kernel": kernel, "devices": devices}),
        )
        selection = record["selection"] and Selection(**record["selection"])
        average = record["learnt"] and learnt.restored(record["learnt"], job.lesson, basis)
        return job.model(Found(selection, record["robustness"], average))
