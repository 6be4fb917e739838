"""The global model that a guarded fit is shrunk toward: the terms of the local fit, and an effect for each level."""

from typing import NamedTuple

import jax
import numpy as np
import scipy
from jax import lax

from .. import _monomials as monomials
from .._arrays import Array, namespace
from .._families import Family
from .._sums.exact import Design

_MOST_SWEEPS, _SETTLED = 100, 1e-7
"""Any global model gives a sound local fit, so one that has not quite settled does no harm."""

_LONGEST_STEP = 4.0
"""On the link's scale, at any row. Newton's method overshoots from a poor start."""

_VAGUE = 0.01
"""The precision of a likelihood's prior on each standardised coefficient. It matters only under separation."""


class GlobalFit(NamedTuple):
    """In the design's units. The polynomial is in Φ, standardised as the design's ridge says."""

    coefficients: np.ndarray  # (terms, k)
    covariance: Array  # (terms, terms), for noise of variance 1 / weight
    effects: tuple[np.ndarray, ...]  # (levels, k) for each column of categories
    level_ridges: np.ndarray  # (columns of categories, k) the weight of the rows at 0 that shrink them

    def of_levels(self, codes: Array) -> Array:
        """The sum of the effects, (rows, k), for the columns of categories."""
        # A level that only rows of no weight have may lie beyond the table. It has no effect.
        xp = namespace(self, codes)
        tables = (xp.pad(effects, [(0, 1), (0, 0)]) for effects in self.effects)
        return sum(table.take(column, 0, mode="clip") for table, column in zip(tables, codes.T, strict=True))


def global_terms(design: Design, basis: Array) -> Array:
    """The terms of the global polynomial, with rows along the last axis."""
    assert design.ridge is not None
    xp = namespace(design.ridge.mean, basis)
    z = np.array(basis.T, float, order="C") if xp is np else xp.asarray(basis).T
    z -= design.ridge.mean[:, None]
    z /= design.ridge.deviation[:, None]
    return monomials.evaluate(z, design.degree)


def global_gradient(design: Design, coefficients: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """That polynomial's derivatives in Φ, (rows, q, k)."""
    assert design.ridge is not None
    derivatives = monomials.derivatives(coefficients, basis.shape[1], design.degree)
    return (
        np.einsum("tn,qtk->nqk", global_terms(design, basis), derivatives) / design.ridge.deviation[:, None]
    )


def level_codes(design: Design, x: Array) -> Array:
    """The columns of categories, as whole numbers."""
    return x[:, np.flatnonzero(design.kernel.categorical)].astype(int)


def working(family: Family | None, y: Array, eta: Array) -> tuple[Array, Array]:
    """y − μ, and the variance that the family gives to y there."""
    mean, variance = (eta, np.broadcast_to(1.0, (len(y), 1))) if family is None else family.moments(eta)
    return y - mean, variance


def fit_global(design: Design, y: Array, codes: np.ndarray) -> GlobalFit:
    """Weighted least squares, or a GLM, by updating the polynomial and each column's effects in turn.

    Traced data has no columns of categories.
    """
    family, weight = design.family, design.sources.weight.astype(float, copy=False)[:, None]
    xp, terms = namespace(design, y), global_terms(design, design.sources.basis)
    start, vague = np.zeros((len(terms), y.shape[1])), 0.0
    if family is not None:
        row, event, overall = (each.astype(float) for each in design.scales)
        start, vague = np.eye(len(terms), 1) * overall, _VAGUE * row * event
    members = [_indicators(column) for column in codes.T]
    effects = [np.zeros((each.shape[0], y.shape[1])) for each in members]
    coefficients, ridges, eta = start, np.zeros((len(members), y.shape[1])), start[:1]
    spent, covariance = np.zeros_like(ridges), None

    def newton(coefficients: Array, eta: Array, covariance: Array = None) -> tuple[Array, Array]:
        residuals, variance = working(family, y, eta)
        if covariance is None or family is not None:
            covariance = _inverse((terms * (weight * variance).T) @ terms.T + vague * np.eye(len(terms)))
        return covariance @ (terms @ (weight * residuals) - vague * (coefficients - start)), covariance

    def damped(change: Array) -> Array:
        return 1.0 if family is None else _LONGEST_STEP / xp.maximum(abs(change).max(), _LONGEST_STEP)

    def advance(_: Array, coefficients: Array) -> Array:
        step = newton(coefficients, terms.T @ coefficients)[0]
        return coefficients + damped(terms.T @ step) * step

    if xp is not np:
        with jax.default_matmul_precision("highest"):
            coefficients = lax.fori_loop(0, _MOST_SWEEPS, advance, start)
            return GlobalFit(coefficients, newton(coefficients, terms.T @ coefficients)[1], (), ridges)

    for _ in range(_MOST_SWEEPS):
        before, (step, covariance) = eta, newton(coefficients, eta, covariance)
        if family is None and not members:
            return GlobalFit(step, covariance, (), ridges)
        share = damped(change := terms.T @ step)
        coefficients, eta = coefficients + share * step, eta + share * change
        for j, member in enumerate(members):
            residuals, variance = working(family, y, eta)
            information = member @ (weight * variance)
            freedom = np.maximum(np.count_nonzero(weight) - spent.sum(0), 1) / np.count_nonzero(weight)
            noise = (weight * residuals**2).sum(0) / (np.sum((weight > 0) * variance) * freedom)
            shrunk, ridges[j] = _shrunk(
                information * effects[j] + member @ (weight * residuals), information, noise
            )
            spent[j] = (information / (information + ridges[j])).sum(0)
            step = damped(shrunk - effects[j]) * (shrunk - effects[j])
            effects[j], eta = effects[j] + step, eta + step[codes[:, j]]
        if abs(eta - before).max() < _SETTLED:
            break
    return GlobalFit(coefficients, covariance, tuple(effects), ridges)


def _indicators(codes: np.ndarray) -> Array:
    """Shape (levels, rows)."""
    return scipy.sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _shrunk(totals: np.ndarray, information: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels' means as random effects, and the ridge σ²/τ² that gives them.

    τ² is DerSimonian and Laird's moment estimate, so a column whose levels differ only by noise gets no effects.
    """
    tiny, whole = np.finfo(float).tiny ** 0.5, information.sum(0)
    totals = totals - information * totals.sum(0) / whole
    excess = (totals**2 / (information + tiny)).sum(0) - (np.count_nonzero(information) - 1) * noise
    ridge = (noise + tiny) * (whole - (information**2).sum(0) / whole) / np.maximum(excess, tiny)
    # The ends stand for no shrinkage and for no effects, and keep every later division finite.
    ridge = np.clip(ridge, 1e-9 * whole, 1e9 * whole)
    return totals / (information + ridge), ridge


def _inverse(gram: Array) -> Array:
    """A generalised inverse, for which terms that repeat others to within rounding do not count."""
    xp, negligible = namespace(gram), max(1e-11, 10 * float(np.finfo(gram.dtype).eps))
    sizes = xp.sqrt(xp.where(gram.diagonal() > 0, gram.diagonal(), 1))
    scale = xp.outer(sizes, sizes)
    return xp.linalg.pinv(gram / scale, rtol=negligible, hermitian=True) / scale
