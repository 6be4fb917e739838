"""A guarded fit leaves a scored row out of its global model too. Else that model would flatter the score."""

from typing import NamedTuple

import numpy as np

from .._arrays import Array
from .._estimator.target import Fit
from .._smoother.global_fit import global_terms, level_codes, working
from .._solve import dot
from .._sums.exact import Design


class HeldOut(NamedTuple):
    """For each scored row, how the global model changes without it; for a likelihood, by one Newton step."""

    coefficients: Array  # (M, terms, k)
    effects: Array  # (M, columns of categories, k) of the row's own levels
    leverage: Array  # (M, columns of categories, k) the share in its own level's effect of a row of weight 1
    offset: Array  # (M, k) what the engine's estimate lacks, on the scale of the design's y

    def applied(self, fit: Fit) -> Fit:
        """The fit with these changes, each as far as the local fit does not make up for it."""
        estimate = fit.estimate + dot(fit.global_weights[:, None], self.coefficients.swapaxes(1, 2))
        if self.offset is not None:
            estimate += self.offset
        if fit.level_weights is not None:
            estimate += (fit.level_weights[:, :, None] * self.effects).sum(1)
        return fit._replace(estimate=estimate)


def with_level_leverage(fit: Fit, design: Design, rows: Array = slice(None)) -> Fit:
    """A fit at these rows of the design, with what the effects of their levels add to its leverage and variance."""
    if (
        fit.level_weights is None
        or (changes := held_out(design, np.arange(len(design.sources.x))[rows])) is None
    ):
        return fit
    more = (fit.level_weights[:, :, None] * changes.leverage).sum(1).mean(1)
    return fit._replace(
        leverage=fit.leverage + more, variance=None if fit.variance is None else fit.variance + more
    )


def held_out(design: Design, rows: np.ndarray, groups: Array = None, leaving: bool = True) -> HeldOut | None:
    """For these rows of the design, each left out with its group or alone, if they are `leaving` at all."""
    ridge, sources = design.ridge, design.sources
    if ridge is None or ridge.covariance is None or design.textbook:
        return None
    # The rows that leave: the scored ones, and the others of their groups.
    gone, places = np.unique(rows, return_inverse=True)
    if groups is not None:
        gone = np.flatnonzero(np.isin(groups, groups[rows]))
        places = np.searchsorted(gone, rows)
    labels = np.arange(len(gone)) if groups is None else np.unique(groups[gone], return_inverse=True)[1]
    weight, offset = sources.weight[:, None].astype(float), np.zeros_like(sources.y[rows])
    residuals, information = sources.y, weight
    if design.family is not None:
        levels = 0 * sources.y if sources.offset is None else sources.offset
        eta = global_terms(design, sources.basis).T @ ridge.prior + levels
        residuals, variance = working(design.family, sources.y, eta)
        information, offset = weight * variance, levels[rows]
    scores, terms = leaving * weight[gone] * residuals[gone], global_terms(design, sources.basis[gone]).T
    covariance = ridge.covariance.astype(float)
    changes = _without(covariance, terms, information[gone], scores, None if groups is None else labels)

    codes = level_codes(design, sources.x)
    effects, leverage = np.zeros((2, len(rows), codes.shape[1], scores.shape[1]))
    for j, (column, shrinking) in enumerate(zip(codes.T, ridge.level_ridges, strict=True)):
        # A cell is the rows of one level that leave together.
        cells = np.unique(labels * (column.max() + 1) + column[gone], return_inverse=True)[1]
        totals = np.zeros((cells.max() + 1, scores.shape[1]))
        np.add.at(totals, cells, scores)
        whole, cell = np.bincount(column, information[:, 0])[column[rows]], cells[places]
        left = np.maximum(whole - np.bincount(cells, information[gone, 0])[cell], 0)
        effects[:, j] = -totals[cell] / (left[:, None] + shrinking)
        leverage[:, j] = 1 / (whole[:, None] + shrinking)
    parts = changes[labels[places]], effects, leverage, offset
    return HeldOut._make(part.astype(sources.x.dtype) for part in parts)


def _without(
    covariance: np.ndarray, terms: np.ndarray, information: np.ndarray, scores: np.ndarray, labels: Array
) -> np.ndarray:
    """The change in least-squares coefficients as each group of rows, by default each row, is left out.

    A group that alone decides some coefficient leaves it as it is, by way of the 1e-9.
    """
    if labels is None:
        influence = terms @ covariance
        kept = np.maximum(1 - information * (influence * terms).sum(1, keepdims=True), 0) + 1e-9
        return -influence[:, :, None] * (scores / kept)[:, None]
    changes, whole = [], (1 + 1e-9) * np.eye(len(covariance))
    for rows in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        influence = covariance @ terms[rows].T
        changes.append(
            -np.linalg.solve(whole - influence @ (information[rows] * terms[rows]), influence @ scores[rows])
        )
    return np.array(changes)
