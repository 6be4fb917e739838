"""Local likelihood: at each target, a kernel-weighted GLM by Newton's method. Each step is the usual solve."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .. import _monomials as monomials
from .._arrays import Array
from .._ridge import about_mean
from .._solve import dot
from .._sums.exact import Design, Sums, Targets
from .target import Fit, Status, solve_target

_MOST_STEPS = 30
"""Under separation η grows by about 1 a step, and by then μ is at its limit to within rounding."""

_QUICK_STEPS = 8
"""A target that needs more would hold up its whole tile, and is left to the careful pass."""

_LONGEST_STEP = 2.0
_TOLERANCE = {"float64": 1e-6, "float32": 3e-3}
"""Of a step in η. The one that follows leaves about its square."""

_ANCHOR = 0.1
"""The events' worth of information that holds a window's level to the global model's.

A window with no events then expects about half of one. More would flatten rates that are truly low.
"""


class _Newton(NamedTuple):
    coefficients: Array  # α at each target, (M, terms)
    moving: Array
    penalised: Array
    lost: Array  # whether the window does not determine the coefficients
    count: Array


def fit_likelihood(
    sums_of: Callable[..., tuple[Sums, Array]],
    design: Design,
    targets: Targets,
    precision: Array,
    extra: str | None,
    careful: bool,
) -> tuple[Fit, Array]:
    """The fit on the link's scale. A textbook fit is penalised only where it has no maximum, and marked there.

    The steps are not differentiated. One more step from the maximum has the derivatives of the maximum.
    """
    terms = monomials.count(targets.basis.shape[1], design.degree)
    overall = lax.stop_gradient(design.scales.overall)
    flat = jnp.eye(1, terms, dtype=targets.x.dtype) * overall + 0 * lax.stop_gradient(targets.x[:, :1])

    def step(
        design: Design, targets: Targets, precision: Array, penalised: Array, squares: bool
    ) -> tuple[Fit, Array, Array, Array]:
        """As `_step`, with the local constant as coefficients; and the unsure sums."""
        sums, unsure = sums_of(design, targets, precision, squares=squares)
        fit, length, constant = jax.vmap(partial(_step, design))(sums, targets, penalised)
        return fit, length, flat.at[:, 0].set(constant), unsure

    fixed = lax.stop_gradient((design, targets, precision))

    def advance(state: _Newton) -> _Newton:
        at = fixed[1]._replace(live=state.moving, coefficients=state.coefficients)
        fit, length, constant, _ = step(fixed[0], at, fixed[2], state.penalised, False)
        first, sound = state.count == 0, (fit.status == Status.OK.value) & jnp.isfinite(length)
        unsettled = first | (length > _TOLERANCE[length.dtype.name])
        separated = ~state.penalised & ~first & (~sound | (unsettled & (state.count + 1 == _MOST_STEPS)))
        moved = (
            state.coefficients + fit.coefficients[..., 0] / jnp.maximum(length / _LONGEST_STEP, 1)[:, None]
        )
        moved = jnp.where((first | separated)[:, None], constant, moved)
        going = state.moving & (sound | separated)
        return _Newton(
            jnp.where(going[:, None], moved, state.coefficients),
            going & (unsettled | separated),
            state.penalised | (state.moving & separated),
            state.lost | (state.moving & ~going),
            state.count + 1,
        )

    most, never = 2 * _MOST_STEPS if careful else _QUICK_STEPS, targets.live & False
    start = _Newton(flat, targets.live, never | (not design.textbook), never, jnp.int32(0))
    found = lax.while_loop(lambda state: state.moving.any() & (state.count < most), advance, start)
    at = targets._replace(coefficients=found.coefficients)
    fit, length, constant, unsure = step(design, at, precision, found.penalised, extra == "variance")
    last = jnp.where((length <= _LONGEST_STEP)[:, None], fit.coefficients[..., 0], 0)
    coefficients = jnp.where(found.lost[:, None], constant, found.coefficients + last)
    marked = (found.penalised & design.textbook) | found.lost
    fit = fit._replace(
        estimate=coefficients[:, :1],
        status=jnp.where(marked & (fit.status == Status.OK.value), Status.SEPARATED.value, fit.status),
        coefficients=coefficients[..., None] if extra == "coefficients" else None,
    )
    return fit, unsure if careful else unsure | found.moving


def _step(design: Design, sums: Sums, target: Targets, penalised: Array) -> tuple[Fit, Array, Array]:
    """At one target: Newton's step as the fit's coefficients, its length, and η for a local constant."""
    family, ridge, degree, unit = design.family, design.ridge, design.degree, design.unit
    assert family is not None
    assert ridge is not None
    row, event, _ = lax.stop_gradient(design.scales)
    z, mass, events = (target.basis - sums.centre) * unit, sums.mass[0], sums.mass[-1]
    # A row of this window carries the information that the family gives to the window's mean.
    information = family.variance(events / jnp.where(mass > 0, mass, 1)) + _ANCHOR * event
    diagonal = (information * ridge.terms(target.fractions, unit, degree)).at[0].set(_ANCHOR * event)
    penalty = about_mean(diagonal * mass * ridge.per_mass(mass, sums.peak), sums.mass, len(z), degree)
    penalty = jnp.where(penalised, penalty, 0)

    prior = dot(ridge.to_local_terms(sums.centre, unit, degree), ridge.prior.T)
    pull = dot(penalty, (prior - monomials.about(target.coefficients, z, degree, unit))[None])
    sums = sums._replace(moments=sums.moments.at[-len(pull) :].add(pull))
    fit = solve_target(degree, "coefficients", sums, z, unit, penalty, ridge)

    change = fit.coefficients[:, 0]
    gain = dot(monomials.about(change, z, degree, unit), sums.moments[-len(pull) :])
    length = jnp.sqrt(
        abs(lax.stop_gradient(gain / jnp.where(fit.rank > 0, sums.moments[0] + penalty[0, 0], 1)))
    )
    # Far from the data η is large, and must be free to move in proportion.
    length = jnp.maximum(length, abs(change[0]) / jnp.maximum(abs(target.coefficients[0]) / 2, 1))
    # A window far from the data counts as one row, rather than be swamped by the half event.
    mass = jnp.where(fit.rank > 0, mass, 1)
    return fit, length, family.constant(events, mass, jnp.minimum(mass, sums.peak * row) * event / 2)
