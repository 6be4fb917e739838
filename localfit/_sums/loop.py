"""A loop over the active items of an array that can be differentiated in both modes.

Skipping tiles needs a trip count that depends on the data, and `lax.while_loop` has no reverse mode.
But when the iterations do not depend on each other, the loop's tangent, its transpose and its batched
form are each another such loop over the same items. So it is a JAX primitive whose rules bind it again:
derivatives of any order skip what the value skipped, and recompute each item rather than store it.

Operands and results are either *sliced* (one entry per item, along axis 0) or whole. A whole operand is
read by every item, and a whole result is the sum over items.

Inside a user's `shard_map`, JAX records in each type the mesh axes along which the value varies, and wants every
loop to start from values of the type that it ends with. A body here is traced with none of those axes, and its
results vary along all that any operand does. So no loop within it needs to know about them.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import ManualAxisType, PartitionSpec, auto_axes, get_abstract_mesh, use_abstract_mesh

from .._arrays import Array, traced

Flags = Sequence[bool]

_loop = Primitive("sparse_loop")
_loop.multiple_results = True


def sparse_map(function: Callable[[Any], Any], active: Array, items: Any) -> Any:
    """Stack `function(item)` over the items, with zeros for those that are not active.

    Under `vmap` an item is visited if it is active in any member of the batch, so `active` may only
    save work: the caller must not depend on an inactive item being left out.
    """
    return _over_items(function, active, items, stack=True)


def sparse_sum(function: Callable[[Any], Any], active: Array, items: Any) -> Any:
    """Sum `function(item)` over the active items. Inactive ones must contribute nothing that matters."""
    return _over_items(function, active, items, stack=False)


def unsharded(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, traced as if there were no mesh, whatever the arguments' types say about one.

    The compiler is left to share out the work along a mesh's explicit axes, and results are whole along those.
    """
    leaves, tree = jax.tree.flatten(arguments)
    tracers = {id(leaf): leaf for leaf in leaves if traced(leaf)}

    def call(values: Sequence[Array]) -> Any:
        new = dict(zip(tracers, values, strict=True))
        return function(*jax.tree.unflatten(tree, [new.get(id(leaf), leaf) for leaf in leaves]))

    def on_device(values: Sequence[Array]) -> Any:
        if not any(map(_varying, values)):
            return call(values)
        results = sparse_map(call, np.ones(1, bool), [value[None] for value in values])
        return jax.tree.map(lambda result: result[0], results)

    meshes = (jax.typeof(tracer).sharding.mesh for tracer in tracers.values())
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return on_device([*tracers.values()])

    def on_mesh(values: Sequence[Array]) -> Any:
        with use_abstract_mesh(mesh):
            return auto_axes(on_device, axes=mesh.explicit_axes, out_sharding=PartitionSpec())(values)

    # Without `jax.set_mesh`, only a compiled call learns the mesh's devices, from its arguments.
    return (jax.jit(on_mesh) if get_abstract_mesh().empty else on_mesh)([*tracers.values()])


def _varying(value: Array) -> frozenset[Any]:
    return jax.typeof(value).manual_axis_type.varying


def _retyped(old: Any, shape: tuple[int, ...], like: Any = None) -> Any:
    """A type that is not split among devices. It varies among them only as the type `like` does."""
    axes = ManualAxisType() if like is None else like.manual_axis_type
    sharding = (like if axes.varying else old).sharding.update(spec=PartitionSpec())
    return old.update(shape=shape, sharding=sharding, manual_axis_type=axes)


def _over_items(function: Callable[[Any], Any], active: Array, items: Any, stack: bool) -> Any:
    leaves, tree = jax.tree.flatten(items)
    structure = []

    def body(*item: Array) -> list[Array]:
        results, result_tree = jax.tree.flatten(function(jax.tree.unflatten(tree, item)))
        structure.append(result_tree)
        return results

    results = _bind(body, active, leaves, [True] * len(leaves), stack)
    return jax.tree.unflatten(structure[0], results)


def _bind(
    body: Callable[..., Any],
    active: Array,
    operands: Sequence[Array],
    sliced: Flags,
    stacked: Flags | bool,
    cotangents: int = 0,
) -> list[Array]:
    """Trace `body` on one item; whatever it closes over becomes whole operands.

    The results are linear in the last few operands, the `cotangents`, so items where those are zero are skipped.
    """
    types = [jax.typeof(operand) for operand in operands]
    item = [_retyped(t, t.shape[cut:]) for t, cut in zip(types, sliced, strict=True)]
    closed = jax.make_jaxpr(body)(*item)
    jaxpr, count = closed.jaxpr, len(closed.consts)
    inputs = [active, *closed.consts, *operands]
    if axes := frozenset().union(*map(_varying, inputs)):
        inputs = [lax.pcast(each, tuple(axes - _varying(each)), to="varying") for each in inputs]
    return _loop.bind(
        *inputs,
        body=lambda *values: jax.core.eval_jaxpr(jaxpr, values[:count], *values[count:]),
        types=tuple(closed.out_avals),
        cotangents=cotangents,
        sliced=(False,) * count + tuple(sliced),
        stacked=(stacked,) * len(closed.out_avals) if isinstance(stacked, bool) else tuple(stacked),
    )


def _result_types(active: Any, *_: Any, types: Sequence[Any], stacked: Flags, **__: Any) -> list[Any]:
    return [_retyped(t, active.shape * s + t.shape, active) for t, s in zip(types, stacked, strict=True)]


def _run(
    active: Array,
    *operands: Array,
    body: Any,
    types: Sequence[Any],
    sliced: Flags,
    stacked: Flags,
    cotangents: int,
) -> list[Array]:
    end = np.int32(len(active))
    if cotangents:
        last = zip(operands[-cotangents:], sliced[-cotangents:], strict=True)
        active &= reduce(operator.or_, [(x != 0).any(range(cut, x.ndim)) for x, cut in last])
    places = jnp.where(active, lax.iota("int32", len(active)), end)

    def visit(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        index, results = state
        # Without the barrier XLA fuses the slices into the body's loops, which then do not vectorise.
        item = lax.optimization_barrier([_entry(x, index) for x in compress(operands, sliced)])
        parts = body(*_merge(sliced, item, operands))
        return jnp.where(places > index, places, end).min(), [
            lax.dynamic_update_index_in_dim(whole, part, index, 0, allow_negative_indices=False)
            if stack
            else whole + part
            for whole, part, stack in zip(results, parts, stacked, strict=True)
        ]

    zeros = [ad.zeros_like_aval(t) for t in _result_types(jax.typeof(active), types=types, stacked=stacked)]
    return lax.while_loop(lambda state: state[0] < end, visit, (places.min(), zeros))[1]


def _lower(context: Any, *operands: Any, **params: Any) -> Any:
    inputs, outputs = ([_retyped(t, t.shape) for t in each] for each in (context.avals_in, context.avals_out))
    lowered = mlir.lower_fun(_run, multiple_results=True)
    return lowered(context.replace(avals_in=inputs, avals_out=outputs), *operands, **params)


def _entry(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _merge(chosen: Flags, new: Sequence[Any], old: Sequence[Any]) -> list[Any]:
    """`old`, with its chosen entries replaced in turn by those of `new`."""
    source = iter(new)
    return [next(source) if flag else value for flag, value in zip(chosen, old, strict=True)]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[list[Array], list[Any]]:
    results = _loop.bind(*primals, **params)
    (active, *operands), body, sliced = primals, params["body"], params["sliced"]
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents[1:]]
    real = [jnp.issubdtype(result.dtype, jnp.floating) for result in results]

    def tangent_body(*values: Array) -> list[Array]:
        point, direction = values[: len(operands)], values[len(operands) :]
        return jax.jvp(
            lambda *moved: list(compress(body(*_merge(moving, moved, point)), real)),
            tuple(compress(point, moving)),
            direction,
        )[1]

    changes = _bind(
        tangent_body,
        active,
        [*operands, *compress(tangents[1:], moving)],
        [*sliced, *compress(sliced, moving)],
        list(compress(params["stacked"], real)),
    )
    return results, _merge(real, changes, [ad.Zero(jax.typeof(r).to_tangent_aval()) for r in results])


def _transpose(
    cotangents: Sequence[Any],
    /,
    active: Array,
    *operands: Any,
    body: Any,
    sliced: Flags,
    stacked: Flags,
    **_: Any,
) -> list[Array | None]:
    linear = [ad.is_undefined_primal(operand) for operand in operands]
    known = [not flag for flag in linear]
    needed = [not isinstance(cotangent, ad.Zero) for cotangent in cotangents]
    unknowns = [
        _retyped(operand.aval, operand.aval.shape[cut:])
        for operand, cut in compress(zip(operands, sliced, strict=True), linear)
    ]

    def transposed_body(*values: Array) -> Sequence[Array]:
        point = _merge(known, values, operands)
        return jax.linear_transpose(
            lambda *free: list(compress(body(*_merge(linear, free, point)), needed)), *unknowns
        )(list(values[sum(known) :]))

    results = _bind(
        transposed_body,
        active,
        [*compress(operands, known), *compress(cotangents, needed)],
        [*compress(sliced, known), *compress(stacked, needed)],
        list(compress(sliced, linear)),
        sum(needed),
    )
    return [None, *_merge(linear, results, [None] * len(operands))]


def _batch(
    values: Sequence[Array], axes: Sequence[int | None], *, body: Any, sliced: Flags, stacked: Flags, **_: Any
) -> tuple[list[Array], list[int]]:
    size = next(value.shape[axis] for value, axis in zip(values, axes, strict=True) if axis is not None)
    active = values[0] if axes[0] is None else values[0].any(axes[0])
    operands = [
        value if axis is None else jnp.moveaxis(value, axis, int(cut))
        for value, axis, cut in zip(values[1:], axes[1:], sliced, strict=True)
    ]
    batched = jax.vmap(body, [None if axis is None else 0 for axis in axes[1:]], axis_size=size)
    return _bind(batched, active, operands, sliced, stacked), [int(stack) for stack in stacked]


_loop.def_impl(_run)
_loop.def_abstract_eval(_result_types)
mlir.register_lowering(_loop, _lower)
ad.primitive_jvps[_loop] = _jvp
ad.primitive_transposes[_loop] = _transpose
batching.primitive_batchers[_loop] = _batch
