"""Many rows, a chunk at a time. Chunks of one size stay in cache, and share one program whatever their number."""

from collections import deque
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._arrays import padded, staged


def chunks_of(rows: Any, size: int) -> list[Any]:
    """The last is padded with zeros."""
    leaves, tree = jax.tree.flatten(rows)
    parts = ([leaf[start : start + size] for leaf in leaves] for start in range(0, len(leaves[0]), size))
    return [jax.tree.unflatten(tree, padded(part, size) if len(part[0]) < size else part) for part in parts]


def stacked(rows: Any, size: int) -> Any:
    """The same chunks along a new first axis, for a loop under a trace."""
    return jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), padded(rows, size))


def map_chunks(function: Callable[[Any, Any], Any], whole: Any, rows: Any, size: int) -> Any:
    """`function(whole, rows)`, which has results for each row. Concrete ones come to the host."""
    count = len(jax.tree.leaves(rows)[0])
    if staged(whole, rows):
        results = jax.lax.map(lambda chunk: function(whole, chunk), stacked(rows, size))
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], results)
    joined, running = None, deque[Any]()
    # A few chunks stay in flight, so that the device works while the host copies.
    for step, chunk in enumerate([*chunks_of(rows, size), None, None], -2):
        running.append(None if chunk is None else function(whole, chunk))
        if step >= 0:
            part = running.popleft()
            if joined is None:
                joined = jax.tree.map(lambda a: np.empty((count, *a.shape[1:]), a.dtype), part)
            for each, values in zip(jax.tree.leaves(joined), jax.tree.leaves(part), strict=True):
                each[step * size : (step + 1) * size] = np.asarray(values)[: count - step * size]
    return joined
