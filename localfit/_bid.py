"""`bid`: regression on many columns, of which few need smoothing."""

from typing import Any

import numpy as np

from ._estimator.target import Points
from ._inputs.arrays import float_type
from ._inputs.many_columns import read_many_columns
from ._inputs.sample import Sample
from ._kernels import Kernel, Weighting
from ._limits import MOST_TERMS
from ._model.sparse import Scaling, SparseModel, SparseState
from ._model.summary import Settings, listed
from ._saving.record import BidOrigin
from ._selection.copies import merge_copies
from ._smoother.guard import TEXTBOOK, Guard
from ._smoother.smoother import Engine, Smoother, prepare
from ._sparse.partial import PartialFit, Rows
from ._sparse.roles import Evidence, RoleSearch, standardised
from ._sparse.structure import Structure
from ._sums.devices import computing_on, device_of


def bid(X: Any, y: Any, *, weights: Any = None, missing: str = "raise") -> SparseModel:
    """Sort the columns into nonlinear, linear and irrelevant ones, and smooth over the nonlinear ones alone.

    No additivity is assumed: a column is linear if m is linear in it with the others held fixed, as x₃ is in
    x₃x₄ and in x₃·sin x₁. There is nothing to tune.

    The aims, that definition, the use of RODEO's statistic and the adjustment of one column at a time are
    Giordano and Parrella's (2016). All the steps are this library's own, and not their algorithm: the search,
    its tests and levels, the ranks in the kernel, the final fit and its intervals. That it finds the roles,
    and then does as well as if it had known them, is shown by simulation and not proved.

    Args:
        X: Shape (n, d), or a data frame of numbers, dates or durations. Code categories as 0/1 columns.
        y: Shape (n,).
        weights: Relative precisions of the rows.
        missing: "raise", or "drop" to leave out incomplete rows.

    Example:
        >>> generator = np.random.default_rng(0)
        >>> X = generator.uniform(size=(400, 6))
        >>> model = bid(X, np.sin(7 * X[:, 0]) + 2 * X[:, 3] + generator.normal(0, 0.2, 400))
        >>> model.nonlinear, model.linear, model.irrelevant, round(model.coefficients[3], 1)
        ([0], [3], [1, 2, 4, 5], 2.0)
    """
    sample = read_many_columns("bid", X, y, weights, missing)
    with computing_on(device_of(X, y)):
        rows = distinct_rows(sample)[0]
        y, _, spread = standardised(rows.y)
        search = RoleSearch(rows.z, y, rows.weights / rows.copies)
        structure = Structure.of(search.solved.working.blocks)
        if (terms := len(structure.local(1)) + 1) > MOST_TERMS:
            raise ValueError(
                f"{len(structure.nonlinear)} columns are nonlinear, and {len(structure.varying) - 1} terms vary with"
                f" them. That makes {terms:,} terms at each target; the limit is {MOST_TERMS}"
            )
        guess = [
            search.solved.coefficients.get(tuple((j, 1) for j in term), 0) for term in structure.constant
        ]
        evidence = search.evidence()
        del search  # It holds most of the memory.
        bandwidth = PartialFit.tuned(rows, structure, spread * np.array(guess)).bandwidth
        return sparse_model(sample, structure, bandwidth, evidence)


def distinct_rows(sample: Sample) -> tuple[Rows, Scaling, np.ndarray]:
    """The rows with their copies merged, how their columns were standardised, and the place of each input row."""
    x, y, weights = sample.used[:3]
    kept, merged = merge_copies(x, y)
    z, *scaling = standardised(x[kept])
    rows = Rows(z, y[kept, 0], np.bincount(merged, weights), np.bincount(merged), _prepare)
    return rows, Scaling(*scaling), merged


def sparse_model(
    sample: Sample, structure: Structure, bandwidth: np.ndarray, evidence: Evidence
) -> SparseModel:
    """The model with this structure and these bandwidths in ranks."""
    rows, scaling, merged = distinct_rows(sample)
    fit, columns = PartialFit(rows, structure, bandwidth), sample.columns
    steepness = [
        ranks.slope(np.median(rows.z[:, j])) for ranks, j in zip(fit.ranks, structure.nonlinear, strict=True)
    ]
    widths = bandwidth * scaling.scale[list(structure.nonlinear)] / np.maximum(steepness, 1e-12)
    smoothed = columns.take(structure.nonlinear)
    unused = len(columns.labels) - len(structure.nonlinear + structure.linear)
    notes = (
        ("nonlinear", listed(smoothed.labels) or "none"),
        ("linear", listed(columns.take(structure.linear).labels) or "none"),
        ("irrelevant", f"{unused:,} of {len(columns.labels):,} columns"),
    )
    settings = Settings(
        None, 1, Kernel("gaussian"), widths, "aicc", None, "Regression by BID", notes, smoothed
    )
    state = SparseState(fit, scaling, merged, sample.used.weights, evidence, float_type())
    return SparseModel(
        smoothed.widths_out(widths), None, state, sample, settings, BidOrigin(structure, bandwidth, evidence)
    )


def _prepare(
    rows: Points, y: np.ndarray, weights: np.ndarray, degree: int, variance: Any, guard: Guard = TEXTBOOK
) -> Smoother:
    kernel = Weighting("gaussian")
    return prepare(
        rows, y, weights, kernel, degree, float_type(), None, variance, Engine("auto"), guard=guard
    )
