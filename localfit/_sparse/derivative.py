"""RODEO's statistic: how a local linear estimate changes with each bandwidth, as weights on y.

With B the design, W the Gaussian weights, P = (BᵀWB)⁻¹BᵀW and Lⱼ = diag((Xᵢⱼ − xⱼ)² / hⱼ³), the estimate
is ℓᵀy with ℓᵀ = e₁ᵀP, and Zⱼ = ∂m̂/∂hⱼ = gⱼᵀy with gⱼᵀ = ℓᵀLⱼ(I − BP). Its standard deviation needs each
entry of gⱼ, which no sum of the engine gives.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._arrays import Array
from .._kernels import Weighting
from .._solve import factorise

_times = partial(jnp.matmul, precision="highest")


class Derivatives(NamedTuple):
    """At one target."""

    equivalent: Array  # ℓ, (n,)
    changes: Array  # each hⱼgⱼ, (n, d)
    identified: Array
    unexplained: Callable[[Array], Array]  # from y to (I − BP)y


def kernel_derivatives(offsets: Array, terms: Array, weights: Array) -> Derivatives:
    """`offsets` are (Xᵢ − x) / h, and `terms` the columns of B but the first, which vanish at the target."""
    zero = jnp.zeros_like(offsets[:1].T)
    decay = jnp.where(weights > 0, Weighting("gaussian").decay(offsets, zero, zero + 1)[:, 0], jnp.inf)
    weights = weights * jnp.exp(decay.min() - decay)
    # Centred on the window, the normal equations keep their digits however far off the target is.
    centre = _times(weights, terms) / weights.sum()
    design = jnp.concatenate([jnp.ones_like(terms[:, :1]), terms - centre[None]], axis=1)
    weighted, row = design * weights[:, None], jnp.concatenate([jnp.ones_like(centre[:1]), -centre])
    factor = factorise(_times(weighted.T, design), row, spelt_out=False)
    equivalent = _times(weighted, factor.solve(row))
    moved = equivalent[:, None] * offsets**2
    explained = _times(weighted, jax.vmap(factor.solve, 1, 1)(_times(design.T, moved)))

    def unexplained(y: Array) -> Array:
        return y - _times(design, factor.solve(_times(y, weighted)))

    return Derivatives(equivalent, moved - explained, factor.spans, unexplained)
