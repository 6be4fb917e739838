"""The equivalent kernel ℓ(x), row by row, with m̂(x) = ℓ(x)ᵀy."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from .. import _monomials as monomials
from .._arrays import Array
from .._kernels import Weighting
from .._ridge import Ridge, about_mean
from .._solve import factorise
from .._window import Window
from .target import Points

_einsum = partial(jnp.einsum, precision="highest")

_PAIRS = 2**20
"""Of a target and a row, in memory at once."""


@partial(jax.jit, static_argnames=("summary", "degree"))
def summaries(
    rows: Points,
    targets: Points,
    weights: Array,
    window: Window,
    kernel: Weighting,
    values: Array,
    summary: Callable[[Array, Array], Array],
    degree: int,
    ridge: Ridge | None = None,
) -> Array:
    """`summary(ℓ(x), values)` at each target. With a `ridge`, ℓ is that of the local fit alone."""

    def at(target: Points) -> Array:
        origin = jnp.zeros_like(target.x)[:, None]
        where = window.scaled(rows.x - target.x[None]), origin, origin + 1
        decay = lax.stop_gradient(jnp.where(weights > 0, kernel.decay(*where)[:, 0], jnp.inf))
        w = weights * kernel.weights(*where, decay.min())[:, 0]
        heaviest = jnp.where(w.max() > 0, lax.stop_gradient(w.max()), 1)
        w /= heaviest
        # Any centre and unit of Φ give the same fit; those of the window keep the normal equations precise.
        centre = lax.stop_gradient(rows.basis[w.argmax()])
        unit = lax.stop_gradient(jnp.sqrt(_einsum("n,nq->q", w, (rows.basis - centre[None]) ** 2) / w.sum()))
        unit = jnp.where(unit > 0, unit, 1)
        z = jnp.where(w[:, None] > 0, (rows.basis - centre[None]) / unit[None], 0)
        design, row = (
            monomials.evaluate(z.T, degree),
            monomials.evaluate((target.basis - centre) / unit, degree),
        )
        gram = _einsum("an,bn->ab", w[None] * design, design)
        if ridge is not None:
            peak = kernel.weights(origin.T, origin, origin, decay.min())[0, 0] / heaviest
            diagonal = ridge.terms(ridge.at(target.x[None], window)[0], 1 / unit, degree)
            gram += about_mean(diagonal * w.sum() * ridge.per_mass(w.sum(), peak), gram[0], len(unit), degree)
        factor = factorise(gram, row)
        valid = factor.spans & window.usable() & (weights >= 0).all()
        return jnp.where(valid, summary(w * _einsum("an,a->n", design, factor.solve(row)), values), jnp.nan)

    return lax.map(at, targets, batch_size=max(1, _PAIRS // len(weights)))


def itself(kernel: Array, _: Array) -> Array:
    return kernel
