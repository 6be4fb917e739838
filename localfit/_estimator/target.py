"""The fit at one target from its sums, and the types that hold targets and fits."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .. import _monomials as monomials
from .._arrays import Array, take
from .._ridge import Ridge, about_mean
from .._solve import REMOTE, dot, factorise
from .._sums.exact import Sums


class Status(IntEnum):
    """What happened at a target. Pure functions give NaN for any but `OK` and `SEPARATED`."""

    OK = 0
    UNIDENTIFIED = 1
    """The rows in the window do not determine the estimate."""
    EMPTY = 2
    """No row has weight in the window."""
    INVALID = 3
    """The target, or under a trace the data or the bandwidth, is missing or out of range; or X
    came in float32, whose steps are too long for the bandwidth."""
    WIDENED = 4
    """The model widened this target's window."""
    REDUCED = 5
    """No width would do, so the model fitted fewer terms here."""
    SEPARATED = 6
    """The local likelihood has no maximum, so the estimate is that of a penalised one."""
    THIN = 7
    """The model found too few rows near the target to vouch for its estimate."""


class Points(NamedTuple):
    """Rows of X or targets, with what the basis gives there."""

    x: Array  # (m, d)
    basis: Array  # (m, q)
    slopes: Array | None = None  # D_x, (m, d, q): its presence asks for the gradient

    def take(self, index: Array) -> "Points":
        x = take(self.x, index)
        basis = x if self.basis is self.x else take(self.basis, index)
        return Points(x, basis, None if self.slopes is None else take(self.slopes, index))

    def differentiated(self, fit_at: Callable[["Points"], tuple["Fit", Array]]) -> tuple["Fit", Array]:
        """`fit_at` these points, with the derivatives in the target through the kernel and through Φ.

        A fit depends on its own target alone, so moving all targets together along one axis gives every
        partial derivative along it.
        """

        def moved(step: Array) -> tuple[Array, tuple[Fit, Array]]:
            fit, marks = fit_at(
                Points(self.x + step[None], self.basis + (step[None, :, None] * self.slopes).sum(1))
            )
            return fit.estimate, (fit, marks)

        gradient, (fit, marks) = jax.jacfwd(moved, has_aux=True)(jnp.zeros_like(self.x[0]))
        return fit._replace(gradient=gradient.swapaxes(1, 2)), marks


class Fit(NamedTuple):
    """The fit at each target, for the design's standardised y. Extras are None unless asked for."""

    estimate: Array  # (M, k), with whichever terms the window supports
    status: Array
    rank: Array  # how many terms that is
    leverage: Array  # the weight ℓ that a row of weight 1 at the target has in its estimate
    variance: Array = None  # (6), for the design's noise
    coefficients: Array = None  # α̂ of (3): (M, terms, k)
    gradient: Array | None = None  # (M, d, k)
    on_lattice: Array = None  # whether the lattice served this target, where it might have
    global_weights: Array = None  # (M, terms) the estimate's derivative in the global model's coefficients
    level_weights: Array = (
        None  # (M, columns of categories) its derivative in the effect of the target's own level
    )
    influence: Array = None  # (M, terms) (XᵀWX)⁻¹ times the target's row, from which ℓ(x) follows

    def take(self, index: Array) -> "Fit":
        """At some of the targets, given by their places or by marks."""
        return jax.tree.map(lambda array: array[index] if index.dtype == bool else take(array, index), self)

    def put(self, index: Array, part: "Fit") -> None:
        """Overwrite the fits at some targets, in the fields that both have."""
        for whole, values in zip(self, part, strict=True):
            if whole is not None and values is not None:
                whole[index] = values


def squares_penalty(ridge: Ridge, degree: int, sums: Sums, fractions: Array, unit: Array) -> Array:
    """What the ridge adds to XᵀWX in (4) for least squares, as `factorise` takes it."""
    rows = sums.moments[0] * ridge.per_mass(sums.moments[0], sums.peak)
    if degree == 1:  # A plane has the same slopes about any point.
        return rows * ridge.slopes(fractions, unit)
    return about_mean(rows * ridge.terms(fractions, unit, degree), sums.moments, len(unit), degree)


def solve_target(
    degree: int,
    extra: str | None,
    sums: Sums,
    z: Array,
    unit: Array,
    penalty: Array = None,
    ridge: Ridge | None = None,
    spelt_out: bool = True,
) -> Fit:
    """(4) at the target where the scaled basis is `z`.

    With a `ridge` that has a global model, the leverage and the variance allow for that model's own noise.
    """
    products, split = monomials.products(len(z), degree), monomials.count(len(z), 2 * degree)
    responses = sums.moments[split:].reshape(len(products), len(sums.moments[split:]) // len(products))
    row = monomials.evaluate(z, degree)
    factor = factorise(sums.moments, row, products, penalty, spelt_out=spelt_out)
    # The equivalent kernel is ℓᵢ = Kᵢwᵢ · (row of source i) · influence.
    influence = factor.solve(row)
    quadratic = dot(influence, row)
    identified = factor.spans & (quadratic * sums.moments[0] <= REMOTE)
    status = jnp.where(identified, Status.OK.value, Status.UNIDENTIFIED.value)
    status = jnp.where(factor.rank > 0, status, Status.EMPTY.value).astype("int32")
    fit = Fit(dot(responses.T, influence[None]), status, factor.rank.astype("int16"), quadratic * sums.peak)
    fit = fit._replace(influence=influence if extra in ("variance", "influence") else None)
    if sums.squares is not None:
        fit = fit._replace(variance=(influence[:, None] * sums.squares[products] * influence[None]).sum())
    if ridge is not None and ridge.covariance is not None:
        # What the penalty keeps the local fit from reproducing, the estimate takes from the global model.
        if penalty.ndim == 1:
            global_weights = jnp.pad(penalty * influence[1:] / (ridge.deviation * unit), (1, 0))
        else:
            global_weights = dot(
                ridge.to_local_terms(sums.centre, unit, degree).T, dot(penalty, influence[None])[None]
            )
        terms = monomials.evaluate((z / unit + sums.centre - ridge.mean) / ridge.deviation, degree)
        noise = dot(ridge.covariance, global_weights[None])
        fit = fit._replace(leverage=fit.leverage + dot(noise, terms), global_weights=global_weights)
        if fit.variance is not None:
            fit = fit._replace(variance=fit.variance + dot(noise, 2 * terms - global_weights))
    if sums.own is not None:
        fit = fit._replace(level_weights=1 - dot(sums.own.reshape(-1, len(row)), influence[None]))
    if extra == "coefficients":
        scaled = monomials.recentre(jax.vmap(factor.solve, 1, 1)(responses), z, degree)
        return fit._replace(coefficients=scaled * monomials.evaluate(unit, degree)[:, None])
    return fit
