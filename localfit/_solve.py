"""The weighted least-squares problem (3) at one target, from its normal equations (4).

There is no LAPACK here, so that the solve vectorises over targets. A small system is spelt out in scalars:
under `vmap` each is then a vector over targets, which runs twenty times faster than a stack of matrices.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ._arrays import Array, namespace

_SPELT_OUT = 10

_RANK_TOLERANCE = {"float64": 1e-12, "float32": 4e-6}
"""The share of a column's square that must be its own, beyond rounding noise, for it to count."""

REMOTE = 1e12
"""The squared Mahalanobis distance from its window at which a target's own design is singular."""


class Factor(NamedTuple):
    """A rank-aware factorisation of a Gram matrix M = XᵀWX."""

    solve: Callable[[Array], Array]  # M⁻ · a vector, differentiated implicitly
    rank: Array
    spans: Array  # whether the target's own row lies in the row space of M


def factorise(
    gram: Array,
    row: Array,
    places: np.ndarray | None = None,
    penalty: Array = None,
    *,
    spelt_out: bool = True,
) -> Factor:
    """Orthogonalise the columns in turn, dropping each that the earlier ones explain.

    `row` is the design's row at the target itself. With `places`, the matrix is `gram[places]`.
    A `penalty` is added to that: a matrix, or for a plane a vector with an entry for each slope's diagonal.
    Where solving is a small part of the work, a loop compiles faster than a system that is `spelt_out`.
    """
    if penalty is not None and penalty.ndim == 2:
        gram, places, penalty = (gram if places is None else gram[places]) + penalty, None, None
    if places is None:
        gram, places = gram.ravel(), np.arange(gram.size).reshape(gram.shape)
    method = _in_scalars if spelt_out and len(row) <= _SPELT_OUT else _in_arrays
    return method(gram, places, penalty, lax.stop_gradient(row))


def _judge(direction: Array, pivot: Array, diagonal: Array, row: Array) -> tuple[Array, Array]:
    """1/pivot, or 0 to drop a column; and whether the target's row can do without what is dropped."""
    # Rounding errors in the pivot grow with the multiples of other columns taken from this one.
    squares = [entry * entry for entry in direction] if isinstance(direction, list) else direction * direction
    noise = _RANK_TOLERANCE[pivot.dtype.name] * dot(squares, diagonal)
    keep, stray = pivot > noise + float(jnp.finfo(pivot.dtype).tiny) ** 0.8, dot(direction, row)
    return keep.astype(pivot.dtype) / lax.select(keep, pivot, jnp.ones_like(pivot)), keep | (
        stray * stray * diagonal[0] <= 30 * noise
    )


def _in_scalars(values: Array, places: np.ndarray, penalty: Array, row: Array) -> Factor:
    values = values[: places.max() + 1]

    fixed, row = _entries(lax.stop_gradient(values)), _entries(row)
    for place, more in zip(
        places.diagonal()[1:], () if penalty is None else _entries(lax.stop_gradient(penalty)), strict=False
    ):
        fixed[place] += more
    diagonal, spans, rank = [fixed[i] for i in places.diagonal()], fixed[places[0, 0]] > 0, np.int32(0)
    directions: list[list[Array]] = []
    inverses: list[Array] = []

    def coordinates(vector: list[Array]) -> list[Array]:
        return [
            dot(direction, vector) * inverse for direction, inverse in zip(directions, inverses, strict=True)
        ]

    def combination(shares: list[Array]) -> list[Array]:
        return [dot(shares[i:], [direction[i] for direction in directions[i:]]) for i in range(len(shares))]

    for j in range(len(row)):
        column = [fixed[i] for i in places[j]]
        direction = [*(-entry for entry in combination(coordinates(column))), 1.0]
        inverse, spanned = _judge(direction, dot(direction, column), diagonal, row)
        directions.append(direction)
        inverses.append(inverse)
        spans, rank = spans & spanned, rank + (inverse > 0).astype("int32")

    def solve(right: Array) -> Array:
        return lax.custom_linear_solve(
            partial(_multiply, values, places, penalty),
            right,
            lambda _, b: jnp.stack(combination(coordinates(_entries(b)))),
            symmetric=True,
        )

    return Factor(solve, rank, spans)


def _multiply(values: Array, places: np.ndarray, penalty: Array, x: Array) -> Array:
    """M · x. Only derivatives need it. In this form its transpose is one matrix product, and no scatter."""
    spread = (np.arange(len(values))[:, None] == places.ravel()[None]).astype(values.dtype)
    product = (jnp.matmul(values, spread, precision="highest").reshape(places.shape) * x[None]).sum(1)
    return product if penalty is None else product + jnp.pad(penalty, (1, 0)) * x


def _in_arrays(values: Array, places: np.ndarray, penalty: Array, row: Array) -> Factor:
    values = values if penalty is None else values.at[places.diagonal()[1:]].add(penalty)
    gram, columns = values[places], lax.iota("int32", len(row))
    matrix, diagonal = lax.stop_gradient((gram, values[places.diagonal()]))

    def orthogonalise(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        root, rank, spans = state
        projection = dot(root, matrix[j][None])
        direction = jnp.where(columns == j, 1, -dot(root.T, projection[None]))
        inverse, spanned = _judge(direction, matrix[j, j] - dot(projection, projection), diagonal, row)
        root = jnp.where(columns[:, None] == j, direction[None] * jnp.sqrt(inverse), root)
        return root, rank + (inverse > 0).astype("int32"), spans & spanned

    start = jnp.zeros_like(matrix), jnp.zeros_like(diagonal[0], "int32"), diagonal[0] > 0
    root, rank, spans = lax.fori_loop(jnp.int32(0), jnp.int32(len(row)), orthogonalise, start)

    def solve(right: Array) -> Array:
        return lax.custom_linear_solve(
            lambda x: dot(gram, x[None]),
            right,
            lambda _, b: dot(root.T, dot(root, b[None])[None]),
            symmetric=True,
        )

    return Factor(solve, rank, spans)


def _entries(array: Array) -> list[Array]:
    return list(namespace(array).unstack(array, axis=-1))


def dot(a: Array, b: Array) -> Array:
    """The sum of products along the last axis, or along two lists as far as the shorter goes."""
    if not isinstance(a, list):
        if a.shape[-1] > _SPELT_OUT:
            return (a * b).sum(-1)
        a, b = _entries(a), _entries(b)
    return reduce(operator.add, map(_times, a, b))


def _times(a: Array, b: Array) -> Array:
    """The only Python floats here are the directions' leading ones."""
    return b if type(a) is float else a if type(b) is float else a * b
