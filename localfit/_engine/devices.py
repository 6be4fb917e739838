"""Work shared among devices by `shard_map`. Without a mesh, each function here just does the work.

Results are replicated, so that every process of a distributed run holds all of them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._staging import Array, padded, staged

AXIS = "devices"
_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec(AXIS)


def memory(mesh: Mesh | None) -> int:
    """The bytes that one device can hold; a CPU, which does not say, is given 8 GiB."""
    device = jax.local_devices()[0] if mesh is None else mesh.local_devices[0]
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


def workers(mesh: Mesh | None) -> int | None:
    """How many threads may call at once. XLA does not share small tiles among a CPU's cores, so there each has one."""
    return None if mesh is None and jax.default_backend() == "cpu" else 1


def place(mesh: Mesh | None, tree: Any, split: bool = False) -> Any:
    """Move concrete arrays to the devices once: whole to each, or `split` by rows among them."""
    if staged(tree):
        return tree
    if mesh is None:
        return jax.device_put(tree)
    sharding = NamedSharding(mesh, _SPLIT if split else _WHOLE)

    def placed(array: Array) -> Array:
        if isinstance(array, jax.Array) and array.sharding.device_set == sharding.device_set:
            return array
        array = padded(np.asarray(array), mesh.size) if split else np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(placed, tree)


def over_rows(
    mesh: Mesh | None, function: Callable[[Any, Any], Any], whole: Any, rows: Any, tile: int = 1
) -> Any:
    """`function(whole, rows)`, which has a result per row. Tiles are dealt in turn, to even out the work."""
    if mesh is None:
        return function(whole, rows)
    count = len(jax.tree.leaves(rows)[0])

    def deal(a: Array, hands: int) -> Array:
        return a.reshape(len(a) // (hands * tile), hands, tile, *a.shape[1:]).swapaxes(0, 1).reshape(a.shape)

    def gathered(whole: Any, rows: Any) -> Any:
        return lax.all_gather(function(whole, rows), AXIS, tiled=True)

    dealt = jax.tree.map(lambda a: deal(a, mesh.size), padded(rows, mesh.size * tile))
    results = _mapped(mesh, gathered)(whole, dealt)
    return jax.tree.map(lambda a: deal(a, len(a) // (mesh.size * tile))[:count], results)


def over_shards(mesh: Mesh, function: Callable[[Any, Any], Any], whole: Any, rows: Any, tile: int = 1) -> Any:
    """`function(whole, one device's rows)`, which must combine the devices' results along `AXIS`."""
    return _mapped(mesh, function)(whole, padded(rows, mesh.size * tile))


def summed_over_rows(mesh: Mesh | None, add: Callable[[Array, Any], Array], total: Array, rows: Any) -> Array:
    """`add(total, rows)`, with each device adding some of the rows."""
    if mesh is None:
        return add(total, rows)
    return total + over_shards(
        mesh, lambda _, rows: lax.psum(add(jnp.zeros_like(total), rows), AXIS), (), rows
    )


def _mapped(mesh: Mesh, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return jax.shard_map(function, mesh=mesh, in_specs=(_WHOLE, _SPLIT), out_specs=_WHOLE, check_vma=False)
