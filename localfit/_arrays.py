"""Arrays that are on the host or under a trace.

Checks and plans, such as the order of the rows, cost less to run than to compile. They are written for either
array module, so that concrete data is planned by NumPy and traced data by JAX.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""


def traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def staged(*trees: Any) -> bool:
    """Whether a JAX function of these would return tracers, as even constants do inside `jit`."""
    return traced(trees) or traced(lax.stop_gradient(0.0))


def namespace(*trees: Any) -> Any:
    """The array module that can compute with these."""
    return jnp if traced(trees) else np


def detach(tree: Any) -> Any:
    """`lax.stop_gradient` that leaves concrete values concrete."""
    return lax.stop_gradient(tree) if traced(tree) else tree


def fetch(tree: Any) -> Any:
    """Bring concrete results to the host; tracers pass through."""
    return tree if traced(tree) else jax.tree.map(np.asarray, tree)


def take(array: Array, index: Array) -> Array:
    """The rows of `array` at `index`."""
    xp = namespace(array, index)
    return xp.take(xp.asarray(array), xp.asarray(index), axis=0)


def where_rows(chosen: Array, new: Any, old: Any) -> Any:
    """From two pytrees of arrays, the `chosen` rows of the first and the other rows of the second."""
    return jax.tree.map(partial(jax.vmap(jnp.where), chosen), new, old)


def stack(trees: Sequence[Any]) -> Any:
    """Pytrees of one structure, joined along a new first axis."""
    return jax.tree.map(lambda *parts: namespace(parts).stack(parts), *trees)


def padded(rows: Any, multiple: int) -> Any:
    """With rows of zeros, which have no weight and are not live, up to a multiple."""

    def pad(a: Array) -> Array:
        xp = np if isinstance(a, np.ndarray) else jnp
        extra = -len(a) % multiple
        return xp.concatenate([a, xp.zeros((extra, *a.shape[1:]), a.dtype)]) if extra else a

    return jax.tree.map(pad, rows)


def column_range(array: Array) -> Array:
    """The least and the greatest value of each column, (2, columns)."""
    if traced(array) or array.shape[1] > 8:
        return namespace(array).stack([array.min(0), array.max(0)])
    # NumPy reduces along the long axis of a narrow array twenty times slower than this.
    return np.array([[column.min() for column in array.T], [column.max() for column in array.T]])


def finite_rows(array: Array) -> Array:
    """Whether each row is finite throughout."""
    finite = namespace(array).isfinite(array)
    return np.ones(len(array), bool) if not traced(array) and finite.all() else finite.all(1)
