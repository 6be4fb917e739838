"""Work shared among devices by `shard_map`. Without a mesh, each function here just does the work.

Results are replicated, so that every process of a distributed run holds all of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._arrays import Array, padded, staged, traced

AXIS = "devices"
_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec(AXIS)


def device_in_use() -> jax.Device:
    """The one that `computing_on` chose, or else JAX's default. It sets the sizes of tiles, and the precision."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def platform() -> str:
    """That device's: "cpu", "gpu" or "tpu"."""
    return device_in_use().platform


def device_of(*arrays: Any, mesh: Mesh | None = None) -> Any:
    """The first of the mesh's, or the one that holds the data, or else the one in use."""
    held = (a.sharding.addressable_devices for a in arrays if isinstance(a, jax.Array) and not traced(a))
    return min(
        next(held, [device_in_use()]) if mesh is None else mesh.local_devices, key=lambda each: each.id
    )


@contextmanager
def computing_on(device: jax.Device) -> Iterator[None]:
    """Compute there, at once even inside the user's `jit`, and except on a TPU in float64."""
    # Naming the default device would compile anew what the pure functions have compiled for it.
    chosen = nullcontext() if device == device_in_use() else jax.default_device(device)
    with chosen, jax.enable_x64(platform() != "tpu"), jax.core.eval_context():
        yield


def memory() -> int:
    """The bytes that one device can hold; a CPU, which does not say, is given 8 GiB."""
    return (device_in_use().memory_stats() or {}).get("bytes_limit", 2**33)


def threaded(mesh: Mesh | None) -> bool:
    """Whether calls gain from a thread each. Several devices must all get their calls in one order."""
    return mesh is None and platform() == "cpu"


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


def replicated(tree: Any) -> Any:
    """With tracers that are split along a mesh's explicit axes made whole, since rows are sorted and sliced."""

    def whole(leaf: Array) -> Array:
        if not (traced(leaf) and any((sharding := jax.typeof(leaf).sharding).spec)):
            return leaf
        return jax.sharding.reshard(leaf, sharding.update(spec=_WHOLE))

    return jax.tree.map(whole, tree)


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
