"""One piece of code for concrete values and for traced ones.

Sorting, padding and the steps of a search cost less to run than to compile. They are written against
the functions here, which give NumPy and Python loops for concrete values, and JAX under a trace.
"""

from collections.abc import Callable, Iterator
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
    return traced(trees) or traced(jax.device_put(0))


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
    return namespace(array, index).take(array, index, axis=0)


def each(function: Callable[[Any], Any], items: Any, *context: Any) -> Any:
    """`lax.map`, or a Python loop if the items and `context` (what `function` closes over) are concrete."""
    if staged(items, context):
        return lax.map(function, items)
    leaves, tree = jax.tree.flatten(items)
    results = [function(tree.unflatten(item)) for item in zip(*leaves, strict=True)]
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


@contextmanager
def compiling(*lowerings: Callable[[], jax.stages.Lowered]) -> Iterator[None]:
    """Compile functions that will soon be called, on other threads, while the block runs."""
    x64 = jax.enable_x64.value

    def compile_one(lower: Callable[[], jax.stages.Lowered]) -> None:
        with jax.enable_x64(x64):
            lower().compile()

    with ThreadPoolExecutor() as pool:
        for lower in lowerings:
            pool.submit(compile_one, lower)  # An error here is raised again by the call itself.
        yield
