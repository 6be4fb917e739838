"""Nodes and weights for integrals over a box, and over the part of a kernel's window that lies in a box."""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import ndtr, ndtri

from .._arrays import Array
from ._arguments import einsum

_GAUSS_NODES = {1: 128, 2: 48, 3: 16}
"""Per half axis, by dimension. Beyond these, scattered nodes do better than a grid."""


class Rule(NamedTuple):
    """∫ g ≈ Σ weights · g(nodes)."""

    nodes: Array  # (N, d)
    weights: Array  # (N,)


@cache
def halves(count: int) -> Rule:
    """Gauss–Legendre on each half of (−1, 1), since a kernel may have a kink at 0. The nodes are (N,)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return Rule(np.concatenate([nodes - 1, nodes + 1]) / 2, np.tile(weights, 2) / 2)


@cache
def cube(columns: int, scattered: bool) -> Rule:
    """A rule for (−1, 1)ᵈ: a Gauss grid, or Sobol points and their mirror images."""
    if scattered:
        half = 2 * scipy.stats.qmc.Sobol(columns, seed=0).random_base2(15) - 1
        return Rule(np.concatenate([half, -half]), np.full(2 * len(half), 2.0**columns / (2 * len(half))))
    axis = halves(_GAUSS_NODES[columns])
    nodes, weights = (np.stack(np.meshgrid(*[a] * columns), axis=-1).reshape(-1, columns) for a in axis)
    return Rule(nodes, weights.prod(1))


def needs_scatter(columns: int) -> bool:
    return columns not in _GAUSS_NODES


@partial(jax.jit, static_argnames=("ball", "scattered"))
def window_rule(
    matrix: Array, offsets: Array, radius: Array, spread: Array, *, ball: bool, scattered: bool
) -> Rule:
    """For the u in a cube or a ball of this radius with offsets[0] ≤ matrix · u ≤ offsets[1].

    Each coordinate in turn is spread over just the range that the earlier ones leave it, so the integrand
    has no jump at the region's faces. Scattered nodes follow a normal density of the kernel's own `spread`.
    """
    unit, weights = (jnp.asarray(array, matrix.dtype) for array in cube(len(matrix), scattered))
    # No node is further away than this, and finite faces have finite derivatives.
    far = 2 * radius * abs(matrix).sum(1)[None]
    offsets, nodes = jnp.clip(offsets, -far, far), jnp.zeros_like(unit)
    for j in range(len(matrix)):
        room = radius**2 - (nodes**2).sum(1) if ball else jnp.full_like(weights, radius**2)
        reach = jnp.where(room > 0, jnp.sqrt(jnp.where(room > 0, room, 1)), 0)
        slack = reach[:, None] * abs(matrix[:, j + 1 :]).sum(1)[None]
        moved, slope = einsum("ik,nk->ni", matrix, nodes), matrix[None, :, j]
        ends = jnp.stack([offsets[:1] - moved - slack, offsets[1:] - moved + slack])
        ends = jnp.where(slope[None] > 0, ends, ends[::-1]) / jnp.where(slope == 0, 1, slope)[None]
        low = jnp.clip(jnp.where(slope == 0, -jnp.inf, ends[0]).max(1), -reach, reach)
        high = jnp.clip(jnp.where(slope == 0, jnp.inf, ends[1]).min(1), low, reach)
        u, stretch = (
            _by_normal(unit[:, j], low, high, spread) if scattered else _by_halves(unit[:, j], low, high)
        )
        nodes, weights = nodes.at[:, j].set(u), weights * stretch
    return Rule(nodes, weights)


def _by_halves(t: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Map (−1, 1) to (low, high), with 0 as near to 0 as may be; and the map's derivative."""
    middle = jnp.clip(0, low, high)
    stretch = jnp.where(t < 0, middle - low, high - middle)
    return middle + t * stretch, stretch


def _by_normal(t: Array, low: Array, high: Array, spread: Array) -> tuple[Array, Array]:
    """The same through the quantiles of a normal distribution."""
    start, share = ndtr(low / spread), (ndtr(high / spread) - ndtr(low / spread)) / 2
    eps = float(jnp.finfo(t.dtype).eps)
    z = ndtri(jnp.clip(start + (t + 1) * share, eps, 1 - eps))
    return spread * z, share * spread * (2 * np.pi) ** 0.5 * jnp.exp(z**2 / 2)
