"""What is exact for a given design, with any basis and degree: ℓ(x), the mean (5) and the variance (6)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._arrays import Array, traced
from .._estimator.equivalent import itself, summaries
from .._estimator.target import Points
from .._inputs.arrays import check_values, float_type, numbers, shaped_data, shaped_targets
from .._inputs.bandwidth import checked_window
from .._inputs.kernel import KernelLike, checked_kernel
from .._inputs.terms import Basis, basis_values, check_terms, target_points
from .._kernels import Weighting
from .._limits import check_results
from .._window import Window
from ._arguments import Field, Function, require, scalar_function


def equivalent_kernel(
    X: ArrayLike,
    targets: ArrayLike,
    bandwidth: ArrayLike,
    *,
    basis: Basis | None = None,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The weights ℓ(x) with m̂(x) = ℓ(x)ᵀy: shape (m, n), or (n,) for one point.

    The arguments are those of `lf.smooth`. A target whose window does not determine its estimate gets NaN.

    Example:
        >>> print(equivalent_kernel([0.0, 1.0], 0.25, bandwidth=1).round(4))
        [0.75 0.25]
    """
    problem = _pose(X, targets, bandwidth, basis, degree, kernel, weights)
    check_results(math.prod(problem.shape), len(problem.weights))
    return problem.each(itself, jnp.zeros_like(problem.weights))


def exact_bias(
    m: Function, X: ArrayLike, targets: ArrayLike, bandwidth: ArrayLike, **options: Any
) -> jax.Array:
    """E(m̂(x) | X) − m(x), by (5). The options are those of `equivalent_kernel`.

    Example:
        >>> print(f"{exact_bias(lambda x: x**2, [0.0, 1.0], 0.5, bandwidth=1):.4f}")
        0.2500
    """
    problem = _pose(X, targets, bandwidth, **options)
    at_rows, at_targets = (problem.values(m, "m", x) for x in (X, targets))
    level = lax.stop_gradient(at_rows.mean())  # ℓ sums to 1, so this changes nothing but the rounding.
    return problem.each(_mean, at_rows - level) - (at_targets - level).reshape(problem.shape)


def exact_variance(
    X: ArrayLike, targets: ArrayLike, bandwidth: ArrayLike, *, sigma: Field, **options: Any
) -> jax.Array:
    """Var(m̂(x) | X) = Σ ℓᵢ² σ²(Xᵢ), by (6). The options are those of `equivalent_kernel`.

    `sigma` is the standard deviation of the rows, whatever their weights: a number, one for each row, or a
    function of the point.

    Example:
        >>> print(f"{exact_variance([0.0, 1.0], 0.5, bandwidth=1, sigma=2):.4f}")
        2.0000
    """
    problem = _pose(X, targets, bandwidth, **options)
    rows = problem.weights.shape
    spread = problem.values(sigma, "sigma", X) if callable(sigma) else numbers(sigma, "sigma")
    if spread.shape not in ((), rows):
        raise ValueError(f"sigma must be a number, a function or of shape {rows}, got shape {spread.shape}")
    valid = require(spread >= 0, "sigma must be zero or positive")
    return valid * problem.each(_variance, jnp.broadcast_to(jnp.asarray(spread, problem.weights.dtype), rows))


class _Problem(NamedTuple):
    rows: Points
    targets: Points
    weights: Array
    window: Window
    kernel: Weighting
    degree: int
    shape: tuple[int, ...]

    def each(self, summary: Callable[[Array, Array], Array], values: Array) -> jax.Array:
        """`summary(ℓ(x), values)` at each target."""
        result = summaries(
            self.rows, self.targets, self.weights, self.window, self.kernel, values, summary, self.degree
        )
        return result.reshape(self.shape + result.shape[1:])

    def values(self, function: Any, name: str, x: Any) -> Array:
        points = jnp.asarray(numbers(x, name), self.weights.dtype).reshape(-1, self.rows.x.shape[1])
        return jax.vmap(scalar_function(function, name, self.rows.x[0]))(points)


def _pose(
    X: Any,
    targets: Any,
    bandwidth: Any,
    basis: Any = None,
    degree: int = 1,
    kernel: Any = "gaussian",
    weights: Any = None,
) -> _Problem:
    x, dtype = numbers(X, "X"), float_type(X, targets)
    data = shaped_data(x, np.zeros(x.shape[:1]), weights)
    check_values(data)
    check_terms(basis, degree, data.x)
    at, shape = shaped_targets(targets, data.x.shape[1])
    rows, points = (
        Points(data.x, basis_values(basis, data.x, "rows of X")),
        target_points(basis, at, data.x[:1]),
    )
    # Concrete data are centred before they are rounded to the working precision.
    origin = jax.tree.map(lambda a: 0 if traced(a) else a[:1], rows)
    rows, points = (
        jax.tree.map(lambda a, b: jnp.asarray(a - b, dtype), each, origin) for each in (rows, points)
    )
    window = checked_window(numbers(bandwidth, "bandwidth"), data.x.shape[1], 1).astype(dtype)
    weighting = checked_kernel(kernel, [None] * data.x.shape[1], dtype)
    return _Problem(rows, points, jnp.asarray(data.weights, dtype), window, weighting, int(degree), shape)


def _mean(kernel: Array, means: Array) -> Array:
    return (kernel * means).sum()


def _variance(kernel: Array, spreads: Array) -> Array:
    return ((kernel * spreads) ** 2).sum()
