"""The `kernel` argument."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, fetch, traced
from .._kernels import NAMES, ORDERED, Formula, Kernel, Weighting
from .terms import blaming, function_name

KernelLike: TypeAlias = str | Kernel | Callable[[Array], Array]


def as_kernel(kernel: Any) -> Kernel:
    """A name or a function as a `Kernel`."""
    return kernel if isinstance(kernel, Kernel) else Kernel(kernel)


def checked_kernel(kernel: Any, orders: Sequence[bool | None], dtype: np.dtype) -> Weighting:
    """The kernel as the engines take it. `orders` says of each column of categories whether it is ordered."""
    kernel = as_kernel(kernel)
    if kernel.ordered not in ORDERED:
        raise ValueError(
            f"the kernel's ordered must be {' or '.join(map(repr, ORDERED))}, got {kernel.ordered!r}"
        )
    kinds = tuple({None: None, False: "unordered", True: kernel.ordered}[order] for order in orders)
    return replace(_numeric(kernel, max(kinds.count(None), 1), dtype), categories=kinds if any(kinds) else ())


def _numeric(kernel: Kernel, columns: int, dtype: np.dtype) -> Weighting:
    """A function is traced now, which fixes what it reads."""
    shape = kernel.shape
    if isinstance(shape, str) and shape in NAMES:
        if kernel.radius != math.inf:
            raise ValueError(f"kernel {shape!r} has its own support; radius is for functions only")
        return Weighting(shape, product=bool(kernel.product) and shape != "gaussian" and columns > 1)
    if not callable(shape):
        raise ValueError(f"kernel must be a function or one of {', '.join(map(repr, NAMES))}, got {shape!r}")
    if not kernel.radius > 0:
        raise ValueError(f"the kernel's radius must be positive, got {kernel.radius!r}")

    def trace(dtype: Any) -> Any:
        with blaming("kernel", shape, columns):
            return jax.make_jaxpr(lambda u: jnp.asarray(shape(u)))(jax.ShapeDtypeStruct((columns,), dtype))

    closed = trace(dtype)
    if (result := closed.out_avals[0].shape) not in ((), (columns,)):
        raise ValueError(
            f"kernel {function_name(shape)} must return one weight, or one factor per column,"
            f" for u of shape ({columns},), but returned shape {result}"
        )
    _check_sign(shape, np.linspace(-1, 1, 129, dtype=dtype)[:, None] * min(kernel.radius, 4), columns)
    constants = tuple(c if traced(c) else np.array(c) for c in closed.consts)
    jaxprs = {jax.enable_x64.value: closed.jaxpr}
    if jax.enable_x64.value and not traced(constants):
        with jax.enable_x64(False):  # A model is fitted with x64, but its function may be called without.
            jaxprs[False] = trace(np.float32).jaxpr
    return Weighting(
        Formula(getattr(shape, "__code__", type(shape)), str(closed.jaxpr), jaxprs),
        True,
        float(kernel.radius),
        constants,
    )


def _check_sign(function: Any, steps: np.ndarray, columns: int) -> None:
    values = fetch(jax.vmap(function)(jnp.asarray(steps * np.eye(1, columns, dtype=steps.dtype))))
    if not traced(values) and not (np.isfinite(values).all() and values.min() >= 0 < values.max()):
        raise ValueError(
            f"kernel {function_name(function)} must be finite, non-negative and somewhere positive, but ranges"
            f" from {values.min():g} to {values.max():g}. To cut it off, pass lf.Kernel(function, radius=…)"
        )
