"""Tuned local polynomials: the first stage of a pre-fit, and the plain candidates of "auto"."""

import numpy as np

from .. import _monomials as monomials
from .._inputs.search import checked_search
from .crossfit import WIDEST
from .lesson import Lesson
from .stage import Candidate, Stage

_MOST_TERMS = 21
"""A quadratic in more than five columns is slow, and seldom has enough rows in a window."""

_MOST_SHEARED = 8
_OBLIQUE = 0.5


def affords_quadratic(lesson: Lesson) -> bool:
    terms = monomials.count(lesson.x.shape[1], 2)
    return terms <= min(_MOST_TERMS, len(lesson.y) / 5)


def affords_matrix(lesson: Lesson) -> bool:
    return 1 < lesson.x.shape[1] <= _MOST_SHEARED and not lesson.scales.constant.any()


def straight(lesson: Lesson) -> Candidate:
    """The global linear fit."""
    stage = Stage(lesson, None, lesson.widest)
    if not lesson.small:
        return Candidate("global linear", stage, 0)
    return Candidate("global linear", stage, 0, lesson.crossfit.polynomial_residuals(1, stage.window))


def linear(lesson: Lesson) -> Candidate:
    """The local linear fit."""
    columns = lesson.x.shape[1]
    if not lesson.small:
        return Candidate("local linear", Stage(lesson, None, lesson.select(lesson.x, 1)), columns)
    return _descended("local linear", lesson, 1, lesson.crossfit.scan(), False)


def refined(start: Stage, degree: int, matrix: bool) -> Candidate:
    """A fit of this degree, with a full bandwidth matrix or with one bandwidth per column."""
    lesson, columns = start.lesson, start.lesson.x.shape[1]
    name = ("local linear", "local quadratic")[degree - 1] + ", matrix" * matrix
    if not lesson.small:
        bandwidth = lesson.select(lesson.x, degree, checked_search(columns, None, matrix, False, None, None))
        return Candidate(name, Stage(lesson, None, bandwidth, degree), int(np.count_nonzero(bandwidth)))
    # A quadratic has its optimum at about 1.7 times the linear fit's bandwidth; past the range there is no slope.
    point = np.minimum(lesson.crossfit.point(start.window) + 0.55 * (degree - 1), 0)
    return _descended(name, lesson, degree, np.where(lesson.scales.constant, WIDEST, point), matrix)


def _descended(name: str, lesson: Lesson, degree: int, start: np.ndarray, matrix: bool) -> Candidate:
    crossfit, columns = lesson.crossfit, start.shape[-1]
    start = np.pad(np.atleast_2d(start), [(0, 0), (0, columns * (columns - 1) // 2 * matrix)])
    parts = crossfit.polynomial(degree)
    point, loss = crossfit.tune(parts, start)[:2]
    if abs(point[columns:]).max(initial=0) > _OBLIQUE:
        # Once a matrix lies along a ridge, a far longer window may be better, with a rise in between.
        longer = point + 2 * (np.arange(len(point)) == point[:columns].argmax())
        if (trial := crossfit.tune(parts, longer)).loss < loss:
            point = trial.point
    stage = Stage(lesson, None, crossfit.bandwidth(point), degree)
    return Candidate(name, stage, len(point), crossfit.polynomial_residuals(degree, stage.window))
