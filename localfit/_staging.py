"""One piece of code for concrete values and for traced ones.

Sorting, padding and the steps of a search cost less to run than to compile. They are written against
the functions here, which give NumPy and Python loops for concrete values, and JAX under a trace.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""

State = TypeVar("State")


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


def each(function: Callable[[Any], Any], items: Any, *context: Any) -> Any:
    """`lax.map`, or a Python loop if the items and `context` (what `function` closes over) are concrete."""
    if staged(items, context):
        return lax.map(function, items)
    leaves, tree = jax.tree.flatten(items)
    results = [function(jax.tree.unflatten(tree, item)) for item in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


def repeat(
    going: Callable[[State], Array], step: Callable[[State], State], state: State, *context: Any
) -> State:
    """`lax.while_loop`, or a Python loop if the state and `context` are concrete."""
    if staged(state, context):
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def when(condition: Array, function: Callable[[], State], otherwise: State, *context: Any) -> State:
    """`lax.cond`, or a Python `if` where the condition and `context` are concrete."""
    if staged(condition, context):
        return lax.cond(condition, function, lambda: otherwise)
    return function() if condition else otherwise


def fold_chunks(
    function: Callable[[State, Any], State], state: State, rows: Any, size: int, *context: Any
) -> State:
    """Apply `function(state, chunk)` to chunks of `size` rows in turn, the last padded with zeros."""
    if staged(state, rows, context):
        return lax.scan(lambda state, chunk: (function(state, chunk), None), state, _stacked(rows, size))[0]
    for chunk in _chunks(rows, size):
        state = function(state, chunk)
    return state


def map_chunks(function: Callable[[Any], Any], rows: Any, size: int, *context: Any) -> Any:
    """`function(rows)`, a tuple of results per row, computed in such chunks."""
    count = len(jax.tree.leaves(rows)[0])
    if staged(rows, context):
        results = lax.map(function, _stacked(rows, size))
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], results)
    joined, running = None, deque[Any]()
    # A few chunks stay in flight, so that the device works while the host copies.
    for step, chunk in enumerate([*_chunks(rows, size), None, None], -2):
        running.append(None if chunk is None else function(chunk))
        if step >= 0:
            part = running.popleft()
            if joined is None:
                joined = jax.tree.map(lambda a: np.empty((count, *a.shape[1:]), a.dtype), part)
            for whole, values in zip(jax.tree.leaves(joined), jax.tree.leaves(part), strict=True):
                whole[step * size : (step + 1) * size] = np.asarray(values)[: count - step * size]
    return joined


def padded(rows: Any, multiple: int) -> Any:
    """With rows of zeros, which have no weight and are not live, up to a multiple."""

    def pad(a: Array) -> Array:
        xp = np if isinstance(a, np.ndarray) else jnp
        extra = -len(a) % multiple
        return xp.concatenate([a, xp.zeros((extra, *a.shape[1:]), a.dtype)]) if extra else a

    return jax.tree.map(pad, rows)


def _stacked(rows: Any, size: int) -> Any:
    return jax.tree.map(lambda a: a.reshape(len(a) // size, size, *a.shape[1:]), padded(rows, size))


def _chunks(rows: Any, size: int) -> Iterator[Any]:
    leaves, tree = jax.tree.flatten(rows)
    for start in range(0, len(leaves[0]), size):
        yield jax.tree.unflatten(tree, padded([leaf[start : start + size] for leaf in leaves], size))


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


def in_threads(
    function: Callable[[Any], Any], items: Sequence[Any], workers: int | None = None
) -> Iterator[Any]:
    """`map`, by default on a thread for each core. An interrupt drops the items that have not begun."""
    if len(items) < 2 or workers == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers or os.cpu_count())
    try:
        yield from pool.map(configured(function), items)
    finally:
        pool.shutdown(cancel_futures=True)


def configured(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with this thread's precision and device, which another thread would not inherit."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    return call


@contextmanager
def compiling(*lowerings: Callable[[], jax.stages.Lowered]) -> Iterator[None]:
    """Compile functions that will soon be called, on other threads, while the block runs."""
    with ThreadPoolExecutor() as pool:
        for lower in lowerings:
            # An error here is raised again by the call itself.
            pool.submit(configured(lambda lower: lower().compile()), lower)
        yield
