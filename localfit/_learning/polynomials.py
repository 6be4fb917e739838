"""Tuned local polynomials: the first stage of a pre-fit, and the plain candidates of "auto"."""

import numpy as np

from .. import _monomials as monomials
from .._inputs.search import checked_search
from .crossfit import WIDEST
from .folds import FoldedData
from .stage import Candidate, Stage

_MOST_TERMS = 21
"""A quadratic in more than five columns is slow, and seldom has enough rows in a window."""

_MOST_SHEARED = 8
_OBLIQUE = 0.5


def affords_quadratic(folded: FoldedData) -> bool:
    terms = monomials.count(folded.x.shape[1], 2)
    return terms <= min(_MOST_TERMS, len(folded.y) / 5)


def affords_matrix(folded: FoldedData) -> bool:
    return 1 < folded.x.shape[1] <= _MOST_SHEARED and not folded.scales.constant.any()


def straight(folded: FoldedData) -> Candidate:
    """The global linear fit."""
    stage = Stage(folded, None, folded.widest)
    if not folded.small:
        return Candidate("global linear", stage, 0)
    return Candidate("global linear", stage, 0, folded.crossfit.polynomial_residuals(1, stage.window))


def linear(folded: FoldedData) -> Candidate:
    """The local linear fit."""
    columns = folded.x.shape[1]
    if not folded.small:
        return Candidate("local linear", Stage(folded, None, folded.select(folded.x, 1)), columns)
    return _descended("local linear", folded, 1, folded.crossfit.scan(), False)


def refined(start: Stage, degree: int, matrix: bool) -> Candidate:
    """A fit of this degree, with a full bandwidth matrix or with one bandwidth per column."""
    folded, columns = start.folded, start.folded.x.shape[1]
    name = ("local linear", "local quadratic")[degree - 1] + ", matrix" * matrix
    if not folded.small:
        bandwidth = folded.select(folded.x, degree, checked_search(columns, None, matrix, False, None, None))
        return Candidate(name, Stage(folded, None, bandwidth, degree), int(np.count_nonzero(bandwidth)))
    # A quadratic has its optimum at about 1.7 times the linear fit's bandwidth; past the range there is no slope.
    point = np.minimum(folded.crossfit.point(start.window) + 0.55 * (degree - 1), 0)
    return _descended(name, folded, degree, np.where(folded.scales.constant, WIDEST, point), matrix)


def _descended(name: str, folded: FoldedData, degree: int, start: np.ndarray, matrix: bool) -> Candidate:
    crossfit, columns = folded.crossfit, start.shape[-1]
    start = np.pad(np.atleast_2d(start), [(0, 0), (0, columns * (columns - 1) // 2 * matrix)])
    parts = crossfit.polynomial(degree)
    point, loss = crossfit.tune(parts, start)[:2]
    if abs(point[columns:]).max(initial=0) > _OBLIQUE:
        # Once a matrix lies along a ridge, a far longer window may be better, with a rise in between.
        longer = point + 2 * (np.arange(len(point)) == point[:columns].argmax())
        if (trial := crossfit.tune(parts, longer)).loss < loss:
            point = trial.point
    stage = Stage(folded, None, crossfit.bandwidth(point), degree)
    return Candidate(name, stage, len(point), crossfit.polynomial_residuals(degree, stage.window))
