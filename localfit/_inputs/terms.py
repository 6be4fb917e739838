"""The local model: a basis and a degree. A user's basis is called here, outside the library's own `jit`.

So a new function compiles nothing big, and one that reads a variable sees its current value.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from .. import _monomials as monomials
from .._arrays import Array, column_range, fetch, finite_rows, namespace, traced
from .._estimator.target import Points
from .._limits import MOST_DEGREE, MOST_TERMS, check_size
from .._sums.tiles import bucket
from .arrays import float_type, numbers

Basis: TypeAlias = Callable[[Array], Array]
"""Φ: one point, shape (d,), to the values of the basis functions there, shape (q,)."""


def function_name(function: Any) -> str:
    """What to call a user's function in messages."""
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def blaming(role: str, function: Any, columns: int) -> Iterator[None]:
    """Turn a failure inside a user's function into an error that names the function and the cause."""
    try:
        yield
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise ValueError(
            f"{role} {function_name(function)} cannot be traced by JAX: write it with jax.numpy rather than"
            " NumPy or math, and with jnp.where rather than `if`"
        ) from error
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"{role} {function_name(function)} failed on one point of shape ({columns},): {error}"
        ) from error


def check_terms(basis: Any, degree: Any, x: Array) -> None:
    """Refuse a basis that cannot be evaluated at the rows of `x`, and models past the limits."""
    if not isinstance(degree, Integral) or isinstance(degree, bool) or not 0 <= int(degree) <= MOST_DEGREE:
        raise ValueError(f"degree must be an integer from 0 to {MOST_DEGREE}, got {degree!r}")
    size = x.shape[1] if basis is None else _basis_size(basis, x)
    check_size("the basis at the rows", len(x), size)
    if (terms := monomials.count(size, int(degree))) > MOST_TERMS:
        raise ValueError(
            f"degree {degree} in {size} {'columns' if basis is None else 'basis functions'} makes {terms:,}"
            f" terms at each target; the limit is {MOST_TERMS}. Lower the degree, or pass a smaller basis"
        )


def checked_ridge(ridge: Any) -> Array | None:
    """λ as a scalar."""
    if ridge is None:
        return None
    value = numbers(ridge, "ridge")
    if value.shape != () or not (traced(value) or 0 <= value < np.inf):
        raise ValueError(f"ridge must be one finite number, zero or positive, got {ridge!r}")
    return value


def _basis_size(basis: Any, x: Array) -> int:
    if not callable(basis):
        raise ValueError(f"basis must be None or a function of one point, got {basis!r}")
    columns, dtype = x.shape[1], float_type()
    with blaming("basis", basis, columns):
        result = jax.eval_shape(
            lambda point: jnp.asarray(basis(point)), jax.ShapeDtypeStruct((columns,), dtype)
        )
        try:
            # JAX clamps an index that is past the last column; NumPy reports it.
            with np.errstate(all="ignore"):
                jax.eval_shape(lambda: basis(np.ones(columns, dtype)))
        except (AttributeError, TypeError, ArithmeticError, jax.errors.TracerIntegerConversionError):
            pass  # It uses what only JAX arrays offer.
    if result.ndim > 1 or result.size == 0 or jnp.issubdtype(result.dtype, jnp.complexfloating):
        raise ValueError(
            f"basis {function_name(basis)} must map a point of shape ({columns},) to real values of shape (q,),"
            f" but returned shape {result.shape} of {result.dtype}. Take single columns as x[0], x[1], …"
        )
    if dtype == np.float32 and not traced(x):
        width = np.ptp(column_range(x), axis=0)
        if ((abs(x.astype(dtype) - x).max(0) > 1e-3 * width) & (width > 0)).any():
            raise ValueError(
                f"basis {function_name(basis)} would see X in float32, which cannot tell its rows apart."
                " Subtract the offset from X, or enable float64 with jax.config.update('jax_enable_x64', True)"
            )
    return result.size


def basis_values(basis: Basis | None, x: Array, where: str) -> Array:
    """Φ at the rows of `x`, shape (n, q); `where` says which rows those are."""
    if basis is None:
        return x
    return _at_rows(_as_vector(basis), x, f"basis {function_name(basis)}", where)


def basis_function(basis: Basis | None) -> Callable[[Array], Array] | None:
    """`basis_values` as a callable pytree. A basis that is a pytree of arrays keeps them as leaves."""
    if basis is None:
        return None
    if not all(
        isinstance(leaf, float | np.ndarray | np.generic | jax.Array) for leaf in jax.tree.leaves(basis)
    ):
        try:
            hash(basis)
        except TypeError:  # `jit` must hash what is static.
            basis = partial(basis)
        basis = Partial(basis)
    return Partial(_at_targets, basis)


def _at_targets(basis: Basis, x: Array) -> Array:
    return basis_values(basis, x, "targets")


def target_points(basis: Basis | None, x: Array, stand_in: Array, slopes: bool = False) -> Points:
    """The targets with Φ, and D_x if `slopes`. For a missing target the basis sees the row `stand_in`."""
    safe = x
    if basis is not None and (traced(known := finite_rows(x)) or not known.all()):
        safe = namespace(x, stand_in).where(known[:, None], x, stand_in.astype(x.dtype))
    return Points(
        x, basis_values(basis, safe, "targets"), _basis_slopes(basis, safe, "targets") if slopes else None
    )


def _basis_slopes(basis: Basis | None, x: Array, where: str) -> Array:
    if basis is None:
        return np.broadcast_to(np.eye(x.shape[1]), (len(x), x.shape[1], x.shape[1]))
    name = f"the derivative of basis {function_name(basis)}"
    return _at_rows(jax.jacfwd(_as_vector(basis)), x, name, where).swapaxes(1, 2)


def _as_vector(basis: Basis) -> Basis:
    return lambda point: jnp.atleast_1d(jnp.asarray(basis(point))).astype(point.dtype)


def _at_rows(function: Basis, x: Array, name: str, where: str) -> Array:
    # Padding lets data of a similar size reuse the compiled operations.
    padded = x if traced(x) else np.resize(x, (bucket(len(x)), x.shape[1])).astype(float_type())
    values = fetch(jax.vmap(function)(jnp.asarray(padded)))[: len(x)]
    if traced(values):
        return values
    if (bad := ~np.isfinite(values).all(tuple(range(1, values.ndim)))).any():
        raise ValueError(
            f"{name} is NaN or infinite at {bad.sum()} of the {where}, such as {x[bad.argmax()].tolist()}:"
            " they lie outside its domain"
        )
    return values.astype(np.float64, copy=False)
