"""A model as plain values: its data, its options, and what its fit found. Loading repeats no search."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import group_codes
from .._inputs.kernel import as_kernel
from .._inputs.options import Options
from .._inputs.sample import Sample
from .._inputs.tables import by_name
from .._learning.average import Average
from .._selection.space import Selection
from .._smoother.guard import TEXTBOOK, Guard
from .._sparse.roles import Evidence
from .._sparse.structure import Structure
from .._sums.planning import sample as spread_sample
from . import learnt
from .functions import fingerprint


class Found(NamedTuple):
    """All that a fit takes from its data by searching or iterating. With it, a model is rebuilt at once."""

    selection: Selection | None = None
    robustness: np.ndarray | None = None  # (n, k), or in older files (n,)
    average: Average | None = None


class FitOrigin(NamedTuple):
    """What a model from `fit` follows from, beside its sample."""

    options: Options
    found: Found
    guard: Guard
    dtype: np.dtype
    check_basis: Callable[[], None]

    @property
    def functions(self) -> tuple[Any, Any]:
        """The user's basis and kernel, which no record can hold."""
        basis, shape = self.options.basis, as_kernel(self.options.kernel).shape
        return basis if callable(basis) else None, shape if callable(shape) else None

    def record(self, sample: Sample) -> dict[str, Any]:
        (options, found, guard, dtype, _), (basis, shape) = self, self.functions
        kernel, numeric = as_kernel(options.kernel), ~sample.columns.categorical
        offsets = np.random.default_rng(0).uniform(-1, 1, (32, numeric.sum()))
        self.check_basis()
        stored = options._replace(
            bandwidth=by_name(options.bandwidth, sample.columns.labels) or options.bandwidth,
            basis=None if basis else options.basis,
            kernel=vars(kernel) | {"shape": None if shape else kernel.shape},
            groups=None if options.groups is None else group_codes(options.groups, len(sample.used.x)),
            optimizer=None,
            devices=None,
            dtype=dtype.name,
        )
        return _of_sample(sample) | {
            "basis": basis and fingerprint(basis, spread_sample(sample.used.x[:, numeric], 32)),
            "kernel": shape and fingerprint(shape, offsets * min(kernel.radius, 2)),
            "options": stored._asdict(),
            "guard": guard._asdict() | {"warp": guard.warp and guard.warp._asdict()},
            "selection": found.selection and found.selection._asdict(),
            "robustness": found.robustness,
            "learnt": found.average and learnt.record(found.average),
        }


class BidOrigin(NamedTuple):
    """The same for a model from `bid`."""

    structure: Structure
    bandwidth: np.ndarray
    evidence: Evidence

    @property
    def functions(self) -> tuple[Any, Any]:
        return None, None

    def record(self, sample: Sample) -> dict[str, Any]:
        found = {
            "bid": self.structure._asdict(),
            "bandwidth": self.bandwidth,
            "evidence": self.evidence._asdict(),
        }
        return _of_sample(sample) | found


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """A record of format 1, which alone has no entry for trials, as one of today's format."""
    if "trials" in record:
        return record
    record = record | {"trials": None}
    if (options := record.get("options")) is not None:
        # In that format a robust fit is loess's, and whole-number weights of a binomial y are its trials.
        record["options"] = options | {"guard": None, "robust": options["robust"] and "loess"}
        record["guard"] = TEXTBOOK._asdict()
        if options["family"] == "binomial" and not (record["data"]["weights"] % 1).any():
            record["trials"] = record["data"]["weights"]
    return record


def _of_sample(sample: Sample) -> dict[str, Any]:
    columns = asdict(sample.columns)
    return {
        "data": sample.data._asdict(),
        "columns": columns,
        "responses": sample.responses,
        "dropped": sample.dropped,
        "trials": sample.trials,
    }
