"""`basis="auto"`: an average of polynomial and learnt fits, weighted by their held-out predictions."""

from itertools import combinations

import numpy as np

from . import additive, polynomials, prefit
from .average import Average
from .folds import FoldedData
from .stage import Candidate

_CHARGE = 3.0
"""In units of σ², for each parameter that was tuned on the very rows that score it."""


def average(folded: FoldedData) -> Average:
    """The candidates with their weights."""
    found = candidates(folded)
    return Average(tuple(found), stack(found))


def candidates(folded: FoldedData) -> list[Candidate]:
    """The fits that are worth comparing, with their held-out residuals."""
    plain, learnt = _polynomials(folded), _on_curves(folded)
    first = min(plain[1:], key=lambda each: each.error)
    if _within_reach(first, min(each.error for each in plain + learnt)):
        learnt.append(prefit.on_top_of(first).scored())
    return plain + learnt


def _polynomials(folded: FoldedData) -> list[Candidate]:
    found = [polynomials.straight(folded), polynomials.linear(folded)]
    if (quadratic := polynomials.affords_quadratic(folded)) or polynomials.affords_matrix(folded):
        found.append(polynomials.refined(found[1].stage, 1 + quadratic, polynomials.affords_matrix(folded)))
    return [each.scored() for each in found]


def _on_curves(folded: FoldedData) -> list[Candidate]:
    curves = additive.Additive.of(folded, joined=True)
    found = (
        additive.unsmoothed(folded, curves, "additive, global"),
        additive.tuned(folded, curves, "additive, local"),
    )
    return [each.scored() for each in found]


def _within_reach(polynomial: Candidate, best: float) -> bool:
    """Whether a second stage could make this fit the best. It saves less than σ² for every third degree of freedom."""
    folded = polynomial.stage.folded
    freedom = polynomial.stage.at(folded.x).leverage @ folded.weights / folded.weights.max()
    return polynomial.error <= best * (1 + freedom / 3 / len(folded.y))


def stack(found: list[Candidate]) -> np.ndarray:
    """The weights, at least 0 and adding up to 1, with the least held-out error plus the charge for tuning.

    There are so few candidates that every subset can be solved exactly.
    """
    counted = found[0].stage.folded.counted
    residuals = np.stack([each.scored().residuals for each in found], axis=1) * np.sqrt(counted)[:, None]
    residuals /= abs(residuals).max() or 1
    gram = residuals.T @ residuals
    charges = _CHARGE * gram.diagonal().min() / counted.sum() * np.array([each.tuned for each in found])
    # As the weights add up to 1, a charge that is linear in them is also this quadratic form.
    form = gram + (charges[:, None] + charges[None]) / 2
    best, least = np.eye(len(found))[form.diagonal().argmin()], form.diagonal().min()
    for size in range(2, len(found) + 1):
        for subset in map(list, combinations(range(len(found)), size)):
            weights = np.zeros(len(found))
            weights[subset] = np.linalg.lstsq(form[np.ix_(subset, subset)], np.ones(size))[0]
            if (weights[subset] * weights.sum() > 0).all():
                weights /= weights.sum()
                if (value := weights @ form @ weights) < least * (1 - 1e-9):
                    best, least = weights, value
    return best
