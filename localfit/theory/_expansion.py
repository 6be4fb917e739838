"""The derivatives of a basis, the conditions on them, and the generalised Taylor expansion (Theorem 2)."""

import math
from collections.abc import Callable
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._arrays import Array
from .._inputs.terms import Basis
from ._arguments import Function, einsum, point, require, scalar_function, vector_basis


def basis_jacobian(basis: Basis | None, x: ArrayLike) -> jax.Array:
    """D_x = (∇φ₁(x), …, ∇φ_q(x)), shape (d, q), for any basis.

    Example:
        >>> print(basis_jacobian(lambda x: x[0] * x[1], [2.0, 3.0]).T)
        [[3. 2.]]
    """
    at = point(x)
    return jax.jacfwd(vector_basis(basis, at))(at).T


def basis_slopes(basis: Basis | None, x: ArrayLike) -> jax.Array:
    """P_x = diag(φⱼ′(xⱼ)), shape (d, d), for a basis without interactions."""
    at = point(x)
    phi = vector_basis(basis, at)
    return without_interactions(phi, at) * jnp.diag(_slopes(phi)(at))


def basis_curvatures(basis: Basis | None, x: ArrayLike) -> jax.Array:
    """P′_x = diag(φⱼ″(xⱼ)), shape (d, d), for a basis without interactions."""
    at = point(x)
    phi = vector_basis(basis, at)
    return without_interactions(phi, at) * jnp.diag(_slopes(_slopes(phi))(at))


def modified_hessian(m: Function, basis: Basis | None, x: ArrayLike) -> jax.Array:
    """N_m(x) = H_m(x) − P_x⁻¹ P′_x diag(∇m(x)), shape (d, d): what takes the Hessian's place in the bias.

    Example:
        >>> print(modified_hessian(jnp.exp, jnp.exp, 0.5))
        [[0.]]
    """
    at = point(x)
    phi, mean = vector_basis(basis, at), scalar_function(m, "m", at)
    valid = without_interactions(phi, at) * non_singular(phi, at)
    ratio = _slopes(_slopes(phi))(at) / _slopes(phi)(at)
    result = jax.hessian(mean)(at) - jnp.diag(ratio * jax.grad(mean)(at))
    return (
        valid
        * require(jnp.isfinite(result), "m must have two finite derivatives at x: condition (A2)")
        * result
    )


def taylor(m: Function, basis: Basis | None, x: ArrayLike, z: ArrayLike, order: int) -> jax.Array:
    """Theorem 2: the expansion (9) of m(z) about x in powers of Φ(z) − Φ(x), without its remainder.

    The remainder is of the next order as long as no φⱼ′ vanishes between x and z.

    Example:
        >>> print(f"{taylor(lambda x: jnp.exp(2 * x), jnp.exp, 0.0, 1.0, order=2):.4f} {math.e**2:.4f}")
        7.3891 7.3891
    """
    if not isinstance(order, Integral) or isinstance(order, bool) or order < 0:
        raise ValueError(f"order must be a non-negative integer, got {order!r}")
    at, to = point(x), point(z, "z")
    if to.shape != at.shape:
        raise ValueError(f"z must have the shape of x, {at.shape}, got {to.shape}")
    at, to = (each.astype(jnp.promote_types(at.dtype, to.dtype)) for each in (at, to))
    phi, mean = vector_basis(basis, at), scalar_function(m, "m", at)
    valid = without_interactions(phi, at, to) * non_singular(phi, at)
    step = phi(to) - phi(at)

    def terms(p: int, y: Array) -> tuple[Array, Array]:
        """((Φ(z) − Φ(x)) · ∇_Φ)ᵖ m at y, and the sum of the terms before it. Φ is never inverted."""
        if p == 0:
            return mean(y), jnp.zeros((), y.dtype)
        last, term, total = jax.jvp(lambda y: terms(p - 1, y), (y,), (step / _slopes(phi)(y),), has_aux=True)
        return term, total + last / float(math.factorial(p - 1))

    last, total = terms(order, at)
    result = total + last / float(math.factorial(order))
    return (
        valid * require(jnp.isfinite(result), "m and the basis must be smooth at x, and Φ(z) finite") * result
    )


def _slopes(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of each component in its own coordinate, given that it depends on no other."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def without_interactions(phi: Basis, x: Array, *others: Array) -> Array:
    """The setting of section 3. Points around x are tried too, as a cross derivative may vanish just at x."""
    if (size := jax.eval_shape(phi, x).shape[0]) != len(x):
        raise ValueError(
            f"Theorems 2 to 4 need a basis without interactions, one function for each of the {len(x)}"
            f" column(s), but it has {size}. lf.theory.exact_bias takes any basis"
        )
    steps = np.array([[0], [1e-3], [-1e-3], [0.1], [-0.1]]) * np.sqrt(2 + np.arange(len(x)))[None]
    around = x[None] + steps.astype(x.dtype) * jnp.where(x == 0, 1, x)[None]
    jacobians = jax.vmap(jax.jacfwd(phi))(lax.stop_gradient(jnp.vstack([around, *others])))
    # NaN, from outside the basis's domain, compares as false.
    crossed = (abs(jacobians) > 0) & ~np.eye(len(x), dtype=bool)[None]
    return require(
        ~crossed,
        "Theorems 2 to 4 need a basis without interactions, whose function j depends on column j alone."
        " lf.theory.exact_bias takes any basis",
    )


def non_singular(phi: Basis, x: Array) -> Array:
    """Condition (A5). A gradient counts as vanishing if rounding x could make it so."""
    x = lax.stop_gradient(x)
    gradients, hessians = jax.jacfwd(phi)(x), jnp.nan_to_num(jax.hessian(phi)(x), posinf=0, neginf=0)
    noise = 8 * float(jnp.finfo(x.dtype).eps) * einsum("qij,j->qi", abs(hessians), abs(x))
    valid = require(
        jnp.isfinite(gradients).all() & jnp.isfinite(phi(x)).all(),
        "the basis must be finite and differentiable at x: condition (A5)",
    )
    return valid * require(
        (abs(gradients) > noise).any(1),
        "a basis function has a vanishing gradient at x, against condition (A5). lf.theory.exact_bias and"
        " lf.theory.exact_variance hold there too",
    )
