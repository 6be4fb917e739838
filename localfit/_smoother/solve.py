"""The weighted least-squares problem (3) at one target, from its normal equations (4)."""

import operator
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._staging import Array

_RANK_TOLERANCE = {"float64": 1e-12, "float32": 4e-6}
"""The share of a column's square that must be its own, beyond rounding noise, for it to count."""

REMOTE = 1e12
"""The squared Mahalanobis distance from its window at which a target's own design is singular."""


class Factor(NamedTuple):
    """A rank-aware factorisation of a Gram matrix M = XᵀWX, whose generalised inverse is RᵀR."""

    gram: Array
    root: Array  # R, with zero rows for dropped columns
    rank: Array
    spans: Array  # whether the target's own row lies in the row space of M

    def solve(self, right: Array) -> Array:
        """M⁻ · right, differentiated implicitly rather than through the factorisation."""
        return lax.custom_linear_solve(
            lambda x: _apply(self.gram, x),
            right,
            lambda _, b: _apply(self.root.T, _apply(self.root, b)),
            symmetric=True,
        )


def factorise(gram: Array, row: Array) -> Factor:
    """Orthonormalise the columns in turn, dropping each that the earlier ones explain. No ridge is added.

    `row` is the design's row at the target itself. Written without LAPACK, so that it vectorises over
    targets.
    """
    matrix, row = lax.stop_gradient((gram, row))
    tolerance, tiny = _RANK_TOLERANCE[matrix.dtype.name], float(jnp.finfo(matrix.dtype).tiny) ** 0.8
    diagonal = dot(matrix, np.eye(len(row), dtype=matrix.dtype))
    columns = lax.iota("int32", len(row))

    def orthogonalise(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        root, rank, spans = state
        projection = _apply(root, matrix[j])
        direction = jnp.where(columns == j, 1, -_apply(root.T, projection))
        pivot = matrix[j, j] - dot(projection, projection)
        # Rounding errors in the pivot grow with the multiples of other columns taken from this one.
        noise = tolerance * dot(direction * direction, diagonal)
        keep = pivot > noise + tiny
        scaled = direction * jnp.where(keep, lax.rsqrt(pivot), 0)
        spans &= keep | (dot(direction, row) ** 2 * matrix[0, 0] <= 30 * noise)
        return jnp.where(columns[:, None] == j, scaled[None], root), rank + keep.astype("int32"), spans

    start = jnp.zeros_like(matrix), jnp.zeros_like(diagonal[0], "int32"), diagonal[0] > 0
    return Factor(gram, *lax.fori_loop(jnp.int32(0), jnp.int32(len(row)), orthogonalise, start))


def _apply(matrix: Array, vector: Array) -> Array:
    return dot(matrix, vector[None])


def dot(a: Array, b: Array) -> Array:
    """The sum of products along the last axis; spelt out when short, so that XLA fuses it with its neighbours."""
    if a.shape[-1] > 10:
        return (a * b).sum(-1)
    return reduce(operator.add, [a[..., i] * b[..., i] for i in range(a.shape[-1])])
