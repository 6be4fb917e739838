"""One function applied to many small problems of like shape, a chunk at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh

from .._progress import progress
from .devices import memory, over_rows, platform, threaded
from .threads import in_threads
from .tiles import tile_shape

_CPU_CHUNK = 16
_TILES_HELD = 12
"""About how many weight tiles a member has in memory at once, derivatives included."""


def map_members(
    function: Callable[..., Any],
    members: Sequence[Any],
    kinds: Sequence[Hashable],
    mesh: Mesh | None,
    label: str,
) -> list[Any]:
    """`function(member, kind)` for each member: a pytree of arrays whose longest axis is its padded rows.

    A kind is static. Members that are alike in kind, structure and shapes are run together.
    """
    alike, results = defaultdict[Hashable, list[int]](list), list[Any]([None] * len(members))
    flat = [jax.tree.flatten(member) for member in members]
    for i, (leaves, tree) in enumerate(flat):
        alike[kinds[i], tree, tuple(map(np.shape, leaves))].append(i)
    chunks = []
    for indices in alike.values():
        size = _chunk_size(
            max(max(np.shape(leaf), default=1) for leaf in flat[indices[0]][0]), len(indices), mesh
        )
        chunks += [(indices[start : start + size], size) for start in range(0, len(indices), size)]

    def run(chunk: tuple[list[int], int]) -> int:
        indices, size = chunk
        columns = zip(*(flat[i][0] for i in np.resize(indices, size)), strict=True)
        stacked = jax.tree.unflatten(flat[indices[0]][1], [np.stack(column) for column in columns])
        leaves, tree = jax.tree.flatten(_run_chunk(function, kinds[indices[0]], mesh, stacked))
        leaves = list(map(np.asarray, leaves))
        for place, i in enumerate(indices):
            results[i] = jax.tree.unflatten(tree, [leaf[place] for leaf in leaves])
        return len(indices)

    with progress(label, "data sets", len(members)) as advance:
        for count in in_threads(run, chunks, threaded(mesh)):
            advance(count)
    return results


def _chunk_size(rows: int, count: int, mesh: Mesh | None) -> int:
    devices = 1 if mesh is None else mesh.size
    if platform() == "cpu":
        return devices * int(np.clip(_CPU_CHUNK * (512 / rows) ** 2, 1, _CPU_CHUNK))
    fitting = memory() // (2 * 8 * _TILES_HELD * math.prod(tile_shape(rows, rows)))
    return devices * max(min(fitting, 1 << (-(-count // devices) - 1).bit_length()), 1)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run_chunk(function: Callable[..., Any], kind: Hashable, mesh: Mesh | None, members: Any) -> Any:
    """A CPU takes members in turn, so that none waits for another's steps. An accelerator takes all at once."""

    def apply(_: tuple[()], members: Any) -> Any:
        return lax.map(one, members) if platform() == "cpu" else jax.vmap(one)(members)

    def one(member: Any) -> Any:
        return function(member, kind)

    return over_rows(mesh, apply, (), members)
