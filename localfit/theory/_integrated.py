"""The mean squared error of Theorem 3, integrated over a box, and the bandwidth that minimises it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._arrays import Array
from .._inputs.kernel import KernelLike
from .._inputs.terms import Basis
from ._arguments import Field, Function, bandwidth_matrix, box, einsum, field, noise_factor, require
from ._expansion import basis_slopes, modified_hessian
from ._moments import interior_moments
from ._quadrature import cube, needs_scatter

_NEWTON_STEPS = 80


class _Risk(NamedTuple):
    """The integral is Σ Hᵢⱼ · roughness[i, j, k, l] · Hₖₗ + noise / √|H|."""

    roughness: Array
    noise: Array


def mise(
    m: Function,
    basis: Basis | None,
    bandwidth: ArrayLike,
    *,
    n: ArrayLike,
    density: Field,
    sigma: Field,
    support: tuple[ArrayLike, ArrayLike],
    weight: Field | None = None,
    kernel: KernelLike = "gaussian",
) -> jax.Array:
    """∫ (bias² + variance) · weight over a box, by the interior formulas (11) and (12).

    The strip along the boundary shrinks with the bandwidth, so its share is of a lower order. The arguments
    are those of `mse`, and:

    Args:
        support: (lower, upper), finite. At least one of them has an entry for each column.
        weight: By default the density, as in cross-validation. Where it is 0 nothing is counted and no
            condition is checked, so it can cut another shape out of the box.
    """
    risk = _risk(m, basis, n, density, sigma, support, weight, kernel)
    matrix = bandwidth_matrix(bandwidth, risk.roughness[0, 0, 0])
    H = einsum("ik,jk->ij", matrix, matrix)
    return einsum("ij,ijkl,kl->", H, risk.roughness, H) + risk.noise / abs(jnp.linalg.det(matrix))


def optimal_bandwidth(
    m: Function,
    basis: Basis | None,
    *,
    n: ArrayLike,
    density: Field,
    sigma: Field,
    support: tuple[ArrayLike, ArrayLike],
    weight: Field | None = None,
    kernel: KernelLike = "gaussian",
    matrix: bool = False,
) -> jax.Array:
    """The bandwidth that minimises `mise`: one per column, or with `matrix` a lower-triangular B.

    Example:
        >>> h = optimal_bandwidth(lambda x: x**2, None, n=1000, density=1, sigma=0.5, support=(0, 1))
        >>> print(f"{h[0]:.4f} {(0.25 / (2 * np.pi**0.5 * 4 * 1000)) ** 0.2:.4f}")
        0.1120 0.1120
    """
    risk = _risk(m, basis, n, density, sigma, support, weight, kernel)
    root, converged = _minimise(risk, full=bool(matrix))
    valid = require(
        converged,
        "no finite bandwidth is optimal: the leading bias vanishes everywhere for some shape of the window,"
        " as when m is linear in a column or in its basis function",
    )
    return valid * (root if matrix else jnp.diagonal(root))


def _risk(
    m: Function,
    basis: Basis | None,
    n: Any,
    density: Field,
    sigma: Field,
    support: Any,
    weight: Any,
    kernel: Any,
) -> _Risk:
    low, high = box(support)
    valid = require(jnp.isfinite(high - low), f"support must be a finite box, got {support!r}")
    unit, sizes = (jnp.asarray(array, low.dtype) for array in cube(len(low), needs_scatter(len(low))))
    x = (low + high)[None] / 2 + unit * (high - low)[None] / 2
    shares = jax.vmap(field(density, "density", low) if weight is None else field(weight, "weight", low))(x)
    valid *= require(
        (shares >= 0).all() & (shares > 0).any(),
        "density and weight must be positive or zero, and not all zero",
    )
    x = jnp.where(shares[:, None] > 0, x, x[shares.argmax()][None])
    shares *= sizes * ((high - low) / 2).prod()

    modified_hessian(m, basis, x[0])  # Outside vmap, a failed condition is named.
    hessians = jax.vmap(partial(modified_hessian, m, basis))(x)
    slopes = jax.vmap(partial(basis_slopes, basis))(x)
    valid *= require(
        jnp.isfinite(hessians).all() & (jnp.sign(slopes) == jnp.sign(slopes[:1])).all(),
        "the bias (11) must hold throughout the support, but somewhere a basis function has a vanishing"
        " gradient or an interaction, or m is not smooth. Take a smaller box, or a weight that is 0 there",
    )
    noise = noise_factor(
        n, *(jax.vmap(field(*each, low))(x) for each in ((density, "density"), (sigma, "sigma")))
    )
    mu2, nu0 = interior_moments(kernel, len(low), low.dtype)
    roughness = einsum("n,nij,nkl->ijkl", shares, hessians, hessians) * mu2**2 / 4
    return _Risk(valid * roughness, valid * nu0 * (shares * noise).sum())


@partial(jax.jit, static_argnames="full")
def _minimise(risk: _Risk, full: bool) -> tuple[Array, Array]:
    """The Cholesky factor of the best H, and whether there is one.

    Up to its size, the best H also minimises ½ H·roughness·H − log |H|. That is self-concordant, so Newton's
    method with the step 1 / (1 + decrement) needs no line search, and keeps H positive definite.
    """
    d, dtype = len(risk.roughness), risk.roughness.dtype
    rows, columns = np.tril_indices(d) if full else np.diag_indices(d)
    places = np.zeros((len(rows), d, d), dtype)
    places[np.arange(len(rows)), rows, columns] = places[np.arange(len(rows)), columns, rows] = 1
    # The unknowns are H's entries over those that each column would get alone, which frees them of units.
    scale = lax.stop_gradient(einsum("iiii->i", risk.roughness) ** -0.25)
    outer = scale[:, None] * scale[None]
    quadratic = einsum("aij,ijkl,bkl->ab", places * outer[None], risk.roughness, places * outer[None])

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        entries = state[0]
        relative = einsum("ij,ajk->aik", jnp.linalg.inv(einsum("a,aij->ij", entries, places)), places)
        gradient = einsum("ab,b->a", quadratic, entries) - einsum("aii->a", relative)
        move = jnp.linalg.solve(quadratic + einsum("aij,bji->ab", relative, relative), gradient)
        decrement = lax.stop_gradient(jnp.sqrt(abs((move * gradient).sum())))
        return entries - move / (1 + decrement), decrement

    start = jnp.asarray(rows == columns, dtype) / d**0.5, jnp.ones((), dtype)
    entries, decrement = lax.fori_loop(0, _NEWTON_STEPS, step, start)
    root = scale[:, None] * jnp.linalg.cholesky(einsum("a,aij->ij", entries, places))
    # There the bias term is d, and the best multiple of H makes it d/4 of the variance term.
    size = jnp.exp((jnp.log(risk.noise / 4) - jnp.log(jnp.diagonal(root)).sum()) / (d + 4))
    bounded = abs(entries).max() < 0.1 * float(jnp.finfo(dtype).eps) ** -0.5
    return size * root, (decrement < 1e-2) & bounded
