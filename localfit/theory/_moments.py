"""The moments of a kernel, scaled to integrate to 1: over its whole window, or the part in the support."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._arrays import Array
from .._inputs.arrays import float_type
from .._inputs.kernel import KernelLike, checked_kernel
from .._kernels import Formula, Weighting
from ._arguments import bandwidth_matrix, box, einsum, point, require, scalar_function
from ._quadrature import Rule, cube, halves, needs_scatter, window_rule

Support: TypeAlias = tuple[ArrayLike, ArrayLike] | Callable[[Array], Array] | None
"""Of the design's density: a box (lower, upper), an indicator function, or None for all of space."""

_GAUSSIAN_RADIUS = 7.5
"""Its weight there is below 10⁻¹²."""


class KernelMoments(NamedTuple):
    """μ₂ = ∫ u₁² K(u) du and ν₀ = ∫ K²(u) du."""

    mu2: jax.Array
    nu0: jax.Array


class MomentMatrices(NamedTuple):
    """Integrals over the u with x + Bu in the support, for v = (1, u).

    Attributes:
        M: M_x = ∫ v vᵀ K(u) du, shape (d + 1, d + 1).
        N: N_x = ∫ v vᵀ K²(u) du, likewise.
        third: ∫ v ⊗ u uᵀ K(u) du, shape (d + 1, d, d), which enters the bias (14).
    """

    M: jax.Array
    N: jax.Array
    third: jax.Array


def kernel_moments(kernel: KernelLike = "gaussian", columns: int = 1) -> KernelMoments:
    """μ₂ and ν₀ of a kernel in this many dimensions. It must meet condition (A1).

    Example:
        >>> print("{:.3f} {:.3f}".format(*kernel_moments("epanechnikov")))
        0.200 0.600
    """
    if not isinstance(columns, Integral) or columns < 1:
        raise ValueError(f"columns must be a positive integer, got {columns!r}")
    return interior_moments(kernel, int(columns), float_type())


def interior_moments(kernel: KernelLike, columns: int, dtype: np.dtype) -> KernelMoments:
    """`kernel_moments` in a given precision."""
    moments = _whole(checked_kernel(kernel, [None] * columns, dtype), columns, dtype).moments
    mu2 = jnp.diagonal(moments.M)[1:].mean()
    scale = jnp.concatenate([jnp.ones(1, dtype), jnp.full(columns, lax.rsqrt(mu2))])
    valid = require(
        abs(scale[:, None] * moments.M * scale[None] - np.eye(columns + 1, dtype=dtype)) < 0.02,
        "the kernel must be centred, and have second moments μ₂·I: condition (A1)",
    )
    return KernelMoments(valid * mu2, valid * moments.N[0, 0])


def moment_matrices(
    x: ArrayLike, bandwidth: ArrayLike, *, kernel: KernelLike = "gaussian", support: Support = None
) -> MomentMatrices:
    """M_x and N_x at a point of the support, with the bandwidth B in the place of H^{1/2}.

    Example:
        >>> print(moment_matrices(0.0, 0.1, kernel="uniform", support=(0, 1)).M[0].round(4))
        [0.5  0.25]
    """
    at = point(x)
    matrix, weighting = bandwidth_matrix(bandwidth, at), checked_kernel(kernel, [None] * len(at), at.dtype)
    whole, valid = _whole(weighting, len(at), at.dtype), jnp.where(jnp.isfinite(matrix).all(), 1.0, jnp.nan)
    if support is None:
        moments = whole.moments
    elif callable(support):
        moments = _by_indicator(weighting, whole, at, matrix, support)
    else:
        moments = _in_box(weighting, whole, at, matrix, box(support, at))
    return jax.tree.map(lambda array: valid * array, moments)


class _Whole(NamedTuple):
    """A kernel over its whole window."""

    moments: MomentMatrices
    total: Array  # ∫ K, before it is scaled
    radius: Array  # of a cube, or for a radial kernel a ball, outside which K is negligible

    @property
    def spread(self) -> Array:
        return jnp.sqrt(jnp.diagonal(self.moments.M)[1:].max())


@jax.jit
def _values(kernel: Weighting, u: Array) -> Array:
    origin = jnp.zeros_like(u[:1].T)
    return kernel.weights(u, origin, origin + 1)[:, 0]


@jax.jit
def _integrate(rule: Rule, values: Array) -> MomentMatrices:
    u, weights = rule.nodes, rule.weights * values
    v = jnp.concatenate([jnp.ones_like(u[:, :1]), u], axis=1)
    return MomentMatrices(
        einsum("n,ni,nj->ij", weights, v, v),
        einsum("n,ni,nj->ij", weights * values, v, v),
        einsum("n,ni,nj,nk->ijk", weights, v, u, u),
    )


def _radial(kernel: Weighting) -> bool:
    return not kernel.product


def _unbounded(kernel: Weighting, radius: Array, spread: Array, columns: int, scattered: bool) -> Rule:
    """A rule for the whole window."""
    ball, identity = _radial(kernel) and not kernel.gaussian, jnp.eye(columns, dtype=radius.dtype)
    offsets = np.outer([-np.inf, np.inf], np.ones(columns)).astype(radius.dtype)
    return window_rule(identity, offsets, radius, spread, ball=ball, scattered=scattered)


def _whole(kernel: Weighting, columns: int, dtype: np.dtype) -> _Whole:
    if not isinstance(kernel.shape, Formula):
        return _named(kernel, jnp.zeros(columns, dtype))
    radius, half = _extent(kernel, columns, dtype)
    rule = _unbounded(kernel, radius, half, columns, needs_scatter(columns))
    values = _values(kernel, rule.nodes)
    total = (rule.weights * values).sum()
    return _Whole(_integrate(rule, values / total), total, radius)


@jax.jit
def _named(kernel: Weighting, origin: Array) -> _Whole:
    """These are symmetric, and radial or products, so integrals along one axis give every moment."""
    d, radius = len(origin), _GAUSSIAN_RADIUS if kernel.gaussian else 1.0
    r, weights = (jnp.asarray(radius * array, origin.dtype) for array in halves(64))
    values = _values(kernel, r[:, None] * np.eye(1, d, dtype=origin.dtype))
    powers = jnp.stack([values, values**2])
    product = kernel.product or kernel.gaussian
    if not product:
        weights *= abs(r) ** (d - 1) * math.exp(d / 2 * math.log(math.pi) - math.lgamma(d / 2))
    mass, second = einsum("kn,n->k", powers, weights), einsum("kn,n->k", powers, weights * r**2)
    second /= mass * (1 if product else d)
    total, nu0 = (
        (mass[0] ** d, (mass[1] / mass[0] ** 2) ** d) if product else (mass[0], mass[1] / mass[0] / mass[0])
    )
    M, N = (jnp.diag(jnp.concatenate([jnp.ones_like(origin[:1]), origin + each])) for each in second)
    third = jnp.zeros((d + 1, d, d), origin.dtype).at[0].set(M[1:, 1:])
    return _Whole(MomentMatrices(M, nu0 * N, third), total, jnp.asarray(radius, origin.dtype))


def _extent(kernel: Weighting, columns: int, dtype: np.dtype) -> tuple[Array, Array]:
    """The sizes of the cubes outside which a user's kernel is negligible, and below half its height."""
    sizes = min(kernel.radius, 1024) * 2 ** (-np.arange(161) / 8)
    slanted = cube(columns, True).nodes[:32]
    directions = np.vstack([np.eye(columns), -np.eye(columns), slanted / abs(slanted).max(1, keepdims=True)])
    probes = (1.0001 * sizes[:, None, None] * directions).reshape(-1, columns).astype(dtype)
    heights = lax.stop_gradient(_values(kernel, probes)).reshape(len(sizes), -1).max(1)
    radius, half = (
        jnp.asarray(sizes, dtype)[jnp.maximum((heights > share * heights.max()).argmax() - 1, 0)]
        for share in (1e-12, 0.5)
    )
    valid = require(
        radius <= 64 * half,
        "the kernel's tails are too heavy for condition (A1). Pass lf.Kernel(function, radius=…)",
    )
    return valid * radius, half


def _in_box(kernel: Weighting, whole: _Whole, x: Array, matrix: Array, limits: Array) -> MomentMatrices:
    offsets, rotation = limits - x[None], jnp.eye(len(x), dtype=x.dtype)
    valid = require((offsets[0] <= 0) & (offsets[1] >= 0), "x must lie in the support: condition (A2)")
    reach = whole.radius * (jnp.linalg.norm(matrix, axis=1) if _radial(kernel) else abs(matrix).sum(1))
    if _radial(kernel):
        # Turning u makes B triangular: each face of the box then limits one coordinate, given the earlier.
        rotation, triangle = jnp.linalg.qr(matrix.T)
        matrix = triangle.T
    ball, scattered = _radial(kernel) and not kernel.gaussian, needs_scatter(len(x))
    nodes, weights = window_rule(matrix, offsets, whole.radius, whole.spread, ball=ball, scattered=scattered)
    rule = Rule(einsum("ij,nj->ni", rotation, nodes), weights)
    part = _integrate(rule, _values(kernel, rule.nodes) / whole.total)
    return _choose((abs(offsets) >= reach[None]).all(), whole.moments, part, valid)


def _by_indicator(kernel: Weighting, whole: _Whole, x: Array, matrix: Array, support: Any) -> MomentMatrices:
    rule = _unbounded(kernel, whole.radius, whole.spread, len(x), True)
    places = x[None] + einsum("ij,nj->ni", matrix, rule.nodes)
    inside, values = (
        jax.vmap(scalar_function(support, "support", x))(places) != 0,
        _values(kernel, rule.nodes),
    )
    # Rounding may put a point of the boundary just outside, so the nodes nearest to x speak for it.
    nearest = jnp.argsort((rule.nodes**2).sum(1))[:64]
    valid = require(inside[nearest].any(), "x must lie in the support: condition (A2)")
    part = _integrate(rule._replace(weights=jnp.where(inside, rule.weights, 0)), values / whole.total)
    return _choose((inside | (values == 0)).all(), whole.moments, part, valid)


def _choose(interior: Array, whole: MomentMatrices, part: MomentMatrices, valid: Array) -> MomentMatrices:
    """At an interior point the whole window's moments, which are known more exactly."""
    return jax.tree.map(lambda a, b: valid * jnp.where(interior, a, b), whole, part)
