"""The leading terms of the bias and the variance at a point: Theorems 1, 3 and 4."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag
from jax.typing import ArrayLike

from .._inputs.kernel import KernelLike
from .._inputs.terms import Basis
from ._arguments import (
    Field,
    Function,
    bandwidth_matrix,
    einsum,
    field,
    noise_factor,
    point,
    require,
    vector_basis,
)
from ._expansion import basis_jacobian, modified_hessian, non_singular
from ._moments import Support, moment_matrices


def bias(
    m: Function,
    basis: Basis | None,
    x: ArrayLike,
    bandwidth: ArrayLike,
    *,
    kernel: KernelLike = "gaussian",
    support: Support = None,
) -> jax.Array:
    """The asymptotic bias (14) of Theorem 4, which at an interior point is ½ μ₂ tr(H N_m(x)), Theorem 3.

    Args:
        m: The regression function, from one point (d,) to a number.
        basis: Φ, without interactions and with φⱼ′(xⱼ) ≠ 0; None for the local linear fit.
        x: One point.
        bandwidth: A number, one per column, or a matrix B, with H = BBᵀ.
        kernel: As for `lf.smooth`.
        support: Of the design: (lower, upper) for a box, or a function that is true inside. With None, x
            is taken as interior.

    Example:
        >>> print(f"{bias(lambda x: x**2, None, 0.5, 0.1):.4f}")
        0.0100
    """
    at = point(x)
    hessian, matrix = modified_hessian(m, basis, at), bandwidth_matrix(bandwidth, at)
    moments = moment_matrices(at, bandwidth, kernel=kernel, support=support)
    integral = einsum("aij,ki,kl,lj->a", moments.third, matrix, hessian, matrix)
    return jnp.linalg.solve(moments.M, integral)[0] / 2


def variance(
    basis: Basis | None,
    x: ArrayLike,
    bandwidth: ArrayLike,
    *,
    n: ArrayLike,
    density: Field,
    sigma: Field,
    kernel: KernelLike = "gaussian",
    support: Support = None,
) -> jax.Array:
    """The asymptotic variance (8) of Theorem 1, with H^{1/2}D_x where the paper prints D_x.

    At an interior point that is (7), and for q = d it is (15); neither depends on the basis. The basis may
    have interactions, but D_x must have full column rank. The arguments are those of `bias`, and:

    Args:
        n: The number of rows.
        density: f(x), the density of the design: a number, or a function of the point.
        sigma: σ(x), the noise's standard deviation, likewise.

    Example:
        >>> print(f"{variance(None, 0.5, 0.1, n=100, density=1, sigma=1, kernel='epanechnikov'):.4f}")
        0.0600
    """
    at = point(x)
    matrix = bandwidth_matrix(bandwidth, at)
    directions = einsum("ij,iq->jq", matrix, basis_jacobian(basis, at))
    if directions.shape[1] > len(at):
        raise ValueError(
            f"Theorem 1 needs D_x to have full column rank, so q ≤ d, but the basis has {directions.shape[1]}"
            f" functions of {len(at)} column(s). lf.theory.exact_variance takes any basis"
        )
    valid = non_singular(vector_basis(basis, at), at)
    # Only the span of the directions matters, and an orthonormal basis of it keeps M_x well conditioned.
    directions, triangle = jnp.linalg.qr(
        directions / lax.stop_gradient(abs(directions).max(0, keepdims=True))
    )
    valid *= require(
        abs(jnp.diagonal(triangle)) > 100 * float(jnp.finfo(at.dtype).eps),
        "Theorem 1 needs D_x to have full column rank, but the gradients of the basis are collinear at x."
        " lf.theory.exact_variance takes any basis",
    )
    moments = moment_matrices(at, bandwidth, kernel=kernel, support=support)
    change = block_diag(jnp.ones((1, 1), at.dtype), directions)
    M, N = (einsum("ia,ij,jb->ab", change, each, change) for each in moments[:2])
    row = jnp.linalg.inv(M)[0]
    scale = noise_factor(n, field(density, "density", at)(at), field(sigma, "sigma", at)(at))
    return valid * scale / abs(jnp.linalg.det(matrix)) * einsum("a,ab,b->", row, N, row)


def mse(
    m: Function,
    basis: Basis | None,
    x: ArrayLike,
    bandwidth: ArrayLike,
    *,
    n: ArrayLike,
    density: Field,
    sigma: Field,
    kernel: KernelLike = "gaussian",
    support: Support = None,
) -> jax.Array:
    """The asymptotic mean squared error at a point: `bias` squared, plus `variance`."""
    spread = variance(basis, x, bandwidth, n=n, density=density, sigma=sigma, kernel=kernel, support=support)
    return bias(m, basis, x, bandwidth, kernel=kernel, support=support) ** 2 + spread
