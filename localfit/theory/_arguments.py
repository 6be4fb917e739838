"""The arguments that the theorems share, and the way that a failed condition is reported."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, traced
from .._inputs.arrays import float_type, numbers
from .._inputs.bandwidth import checked_window
from .._inputs.terms import Basis, blaming, check_terms, function_name

Function: TypeAlias = Callable[[Array], Array]
"""From one point, shape (d,), to a number."""

Field: TypeAlias = Function | Array
"""A function of the point, or its value there."""

einsum = partial(jnp.einsum, precision="highest")


def require(holds: Array, message: str) -> Array:
    """Raise if a concrete condition fails. Gives a factor for the result: 1, or NaN if a traced one fails."""
    if traced(holds):
        return jnp.where(holds.all(), 1.0, jnp.nan)
    if not np.all(holds):
        raise ValueError(message)
    return 1.0


def point(x: Any, name: str = "x") -> jax.Array:
    """One point as a vector of floats."""
    values = numbers(x, name)
    if values.ndim > 1 or values.size == 0:
        raise ValueError(
            f"{name} must be one point, of shape (d,), got shape {values.shape}. Use jax.vmap for several"
        )
    if not traced(values):
        require(np.isfinite(values), f"{name} must be finite, got {values.tolist()}")
    return jnp.asarray(values.reshape(-1), float_type(x))


def vector_basis(basis: Basis | None, x: jax.Array) -> Basis:
    """Φ, checked, as a function that returns shape (q,)."""
    if basis is None:
        return lambda z: z
    check_terms(basis, 1, x[None] if traced(x) else np.asarray(x)[None])
    return lambda z: jnp.atleast_1d(jnp.asarray(basis(z))).astype(z.dtype)


def scalar_function(function: Any, name: str, x: Array) -> Function:
    """A function of points like `x`, checked, that returns shape ()."""
    if not callable(function):
        raise ValueError(f"{name} must be a function of one point, got {function!r}")
    with blaming(name, function, len(x)):
        shape = jax.eval_shape(lambda z: jnp.asarray(function(z)), x).shape
    if shape not in ((), (1,)):
        raise ValueError(
            f"{name} {function_name(function)} must map a point of shape ({len(x)},) to one number,"
            f" but returned shape {shape}"
        )
    return lambda z: jnp.asarray(function(z)).reshape(()).astype(z.dtype)


def field(value: Any, name: str, x: Array) -> Function:
    """A function of the point, from a function or a constant."""
    if callable(value):
        return scalar_function(value, name, x)
    constant = numbers(value, name)
    if constant.size != 1:
        raise ValueError(f"{name} must be a number or a function of one point, got shape {constant.shape}")
    return lambda z: jnp.asarray(constant, z.dtype).reshape(())


def noise_factor(n: Any, density: Array, sigma: Array) -> Array:
    """σ²(x) / (n f(x)), under condition (A2)."""
    size = jnp.asarray(numbers(n, "n"), density.dtype)
    if size.ndim:
        raise ValueError(f"n must be one number, got shape {size.shape}")
    valid = require(size > 0, f"n must be positive, got {n!r}")
    valid *= require(density > 0, "density must be positive wherever the variance is wanted: condition (A2)")
    valid *= require(sigma >= 0, "sigma must be zero or positive")
    return valid * sigma**2 / (size * density)


def bandwidth_matrix(bandwidth: Any, x: Array) -> jax.Array:
    """B, for the paper's H = BBᵀ; NaN if a traced bandwidth is not usable."""
    values = numbers(bandwidth, "bandwidth")
    usable = checked_window(values, len(x), 1).usable()
    values = jnp.asarray(values, x.dtype)
    valid = require(
        usable & jnp.isfinite(values).all(), "bandwidth must be finite: the theorems are for small ones"
    )
    return valid * (values if values.ndim == 2 else jnp.diag(jnp.broadcast_to(values, x.shape)))


def box(support: Any, x: Array | None = None) -> jax.Array:
    """(lower, upper) as an array (2, d). Without `x`, they alone say what d is."""
    allowed = "support must be (lower, upper), each a number or one per column"
    try:
        ends = [numbers(end, "support") for end in support]
        shape = np.broadcast_shapes(*(end.shape for end in ends), (1,) if x is None else x.shape)
    except (TypeError, ValueError):
        raise ValueError(f"{allowed}, got {support!r}") from None
    if len(ends) != 2 or len(shape) > 1 or (x is not None and shape != x.shape):
        raise ValueError(f"{allowed}, got {support!r}")
    dtype = float_type(*support) if x is None else x.dtype
    limits = jnp.stack([jnp.broadcast_to(jnp.asarray(end, dtype), shape) for end in ends])
    return limits * require(limits[0] < limits[1], f"support must have lower < upper, got {support!r}")
