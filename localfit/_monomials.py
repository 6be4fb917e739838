"""The paper's power basis: products of the basis functions up to a given order.

With Φ the identity these are ordinary polynomials. A monomial is the sorted tuple of its factors' indices,
and lists of them are ordered by total order, then lexicographically: 1, z₁, z₂, z₁², z₁z₂, z₂², …
"""

import math
import operator
from collections import Counter
from functools import cache, reduce
from itertools import combinations_with_replacement

import jax.numpy as jnp
import numpy as np

from ._arrays import Array, namespace


def count(size: int, order: int) -> int:
    """The number of monomials in `size` variables up to `order`, the constant included."""
    return math.comb(size + order, order)


@cache
def _positions(size: int, order: int) -> dict[tuple[int, ...], int]:
    terms = (t for k in range(order + 1) for t in combinations_with_replacement(range(size), k))
    return {term: position for position, term in enumerate(terms)}


def exponents(size: int, order: int) -> list[tuple[int, ...]]:
    """The power of each variable in each monomial."""
    return [tuple(term.count(j) for j in range(size)) for term in _positions(size, order)]


def evaluate(z: Array, order: int) -> Array:
    """All monomials of the rows of `z`: (size, ...) to (count, ...)."""
    xp = namespace(z)
    levels = [xp.ones((1, *z.shape[1:]), z.dtype), z][: order + 1]
    for k in range(1, order):
        # The monomials of order k in the variables from j on are the last ones of their level.
        tails = [levels[-1][-math.comb(len(z) - j + k - 1, k) :] for j in range(len(z))]
        levels.append(xp.concatenate([z[j : j + 1] * tail for j, tail in enumerate(tails)]))
    return xp.concatenate(levels)


def by_table(z: Array, order: int) -> Array:
    """As `evaluate`, by looking up each factor. That compiles to one loop, but is slow for a point under `vmap`."""
    if order <= 1:
        return evaluate(z, order)
    factors = np.array(
        [[0] * (order - len(term)) + [j + 1 for j in term] for term in _positions(len(z), order)]
    )
    rows = evaluate(z, 1)
    return reduce(
        operator.mul, (rows.at[each].get(mode="promise_in_bounds") for each in factors.T.astype(np.int32))
    )


@cache
def products(size: int, order: int) -> np.ndarray:
    """Where the product of monomials a and b stands among those up to twice the order."""
    doubled, terms = _positions(size, 2 * order), _positions(size, order)
    return np.array([[doubled[tuple(sorted(a + b))] for b in terms] for a in terms], np.int32)


@cache
def _binomials(size: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    positions = _positions(size, order)
    powers = [Counter(term) for term in positions]
    factor = [[math.prod(math.comb(b[j], a[j]) for j in a) for b in powers] for a in powers]
    quotient = [[positions[tuple((b - a).elements())] for b in powers] for a in powers]
    return np.array(factor), np.array(quotient, np.int32)


def shift(z: Array, order: int) -> Array:
    """The matrix that rewrites a polynomial in powers of the offset from the point `z`."""
    factor, quotient = _binomials(len(z), order)
    return factor.astype(z.dtype) * evaluate(z, order)[quotient]


def recentre(coefficients: Array, z: Array, order: int) -> Array:
    """Polynomials, (count, k), rewritten so."""
    return jnp.matmul(shift(z, order), coefficients, precision="highest")


def derivatives(coefficients: np.ndarray, size: int, order: int) -> np.ndarray:
    """Those of polynomials, (count, k), in each variable: (size, count, k)."""
    result = np.zeros((size, *coefficients.shape))
    for factors, quotients, each in zip(
        *(table[1:] for table in _binomials(size, order)), result, strict=False
    ):
        np.add.at(each, quotients, factors[:, None] * coefficients)
    return result


def about(coefficients: Array, z: Array, order: int, unit: Array) -> Array:
    """The inverse, for one polynomial (count,) in unscaled offsets from the point whose scaled basis is `z`."""
    return recentre((coefficients / evaluate(unit, order))[:, None], -z, order)[:, 0]
