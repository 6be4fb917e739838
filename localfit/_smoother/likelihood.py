"""Local likelihood: at each target, a kernel-weighted GLM by Newton's method. Each step is the usual solve."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .. import _monomials as monomials
from .._engine.exact import Design, Sums, Targets
from .._staging import Array
from .solve import dot
from .target import Fit, Status, solve_target

_MOST_STEPS = 30
"""Under separation η grows by about 1 a step, and by then μ is at its limit to within rounding."""

_QUICK_STEPS = 8
"""A target that needs more would hold up its whole tile, and is left to the careful pass."""

_LONGEST_STEP = 2.0
_TOLERANCE = {"float64": 1e-6, "float32": 3e-3}
"""Of a step in η. The one that follows leaves about its square."""


class _Newton(NamedTuple):
    coefficients: Array  # α at each target, (M, terms)
    moving: Array
    lost: Array  # whether the likelihood proved to have no maximum
    count: Array


def fit_likelihood(
    sums_of: Callable[..., tuple[Sums, Array]],
    design: Design,
    targets: Targets,
    precision: Array,
    extra: str | None,
    careful: bool,
) -> tuple[Fit, Array]:
    """The fit on the link's scale. Where there is no maximum it is a local constant, marked `SEPARATED`.

    The steps are not differentiated. One more step from the maximum has the derivatives of the maximum.
    """
    family, terms = design.family, monomials.count(targets.basis.shape[1], design.degree)
    assert family is not None
    row, event, overall = lax.stop_gradient(design.scales)
    flat = jnp.eye(1, terms, dtype=targets.x.dtype) * overall + 0 * lax.stop_gradient(targets.x[:, :1])

    def step(
        design: Design, targets: Targets, precision: Array, squares: bool
    ) -> tuple[Fit, Array, Array, Array]:
        """Newton's step, its length, the local constant if η is `flat`, and the unsure sums."""
        sums, unsure = sums_of(design, targets, precision, squares=squares)
        z = (targets.basis - sums.centre) * design.unit[None]
        fit = jax.vmap(partial(solve_target, design.degree, "coefficients", unit=design.unit))(sums, z)
        change, scores = fit.coefficients[..., 0], sums.moments[:, -terms:]
        centred = jax.vmap(partial(monomials.about, order=design.degree, unit=design.unit))(change, z)
        information = jnp.where(fit.rank > 0, sums.moments[:, 0], 1)
        length = jnp.sqrt(abs(lax.stop_gradient(dot(centred, scores) / information)))
        mean, variance = family.moments(overall)
        mass = information / variance
        # A window far from the data counts as one row, rather than be swamped by the half event.
        constant = family.constant(
            scores[:, 0] + mean * mass, mass, jnp.minimum(mass, sums.peak * row) * event / 2
        )
        # Far from the data η is large, and must be free to move in proportion.
        size = jnp.maximum(abs(jnp.asarray(targets.coefficients)[:, 0]) / 2, 1)
        return fit, jnp.maximum(length, abs(change[:, 0]) / size), constant, unsure

    fixed = lax.stop_gradient((design, targets, precision))

    def advance(state: _Newton) -> _Newton:
        at = fixed[1]._replace(live=state.moving, coefficients=state.coefficients)
        fit, length, constant, _ = step(fixed[0], at, fixed[2], False)
        first, sound = state.count == 0, (fit.status == Status.OK.value) & jnp.isfinite(length)
        moved = (
            state.coefficients + fit.coefficients[..., 0] / jnp.maximum(length / _LONGEST_STEP, 1)[:, None]
        )
        moved = jnp.where(first, flat.at[:, 0].set(constant), moved)
        going = state.moving & sound
        return _Newton(
            jnp.where(going[:, None], moved, state.coefficients),
            going & (first | (length > _TOLERANCE[length.dtype.name])),
            state.lost | (state.moving & ~sound),
            state.count + 1,
        )

    most = _MOST_STEPS if careful else _QUICK_STEPS
    start = _Newton(flat, targets.live, targets.live & False, jnp.int32(0))
    found = lax.while_loop(lambda state: state.moving.any() & (state.count < most), advance, start)
    lost = found.moving | found.lost
    coefficients = jnp.where(lost[:, None], flat, found.coefficients)
    fit, _, constant, unsure = step(
        design, targets._replace(coefficients=coefficients), precision, extra == "variance"
    )
    coefficients = jnp.where(
        lost[:, None], flat.at[:, 0].set(constant), coefficients + fit.coefficients[..., 0]
    )
    fit = fit._replace(
        estimate=coefficients[:, :1],
        status=jnp.where(lost & (fit.status == Status.OK.value), Status.SEPARATED.value, fit.status),
        coefficients=coefficients[..., None] if extra == "coefficients" else None,
    )
    return fit, unsure if careful else unsure | found.moving
