"""Whether X, if it came in float32, can tell its rows apart on the scale of the bandwidth.

NumPy's float64 is centred before it is rounded. But JAX rounds the arguments of a user's `jit` first, and Unix
times then move in steps of two minutes.
"""

from typing import Any

import jax
import numpy as np

from .._arrays import Array, detach, namespace
from .._estimator.span import Neighbours
from .._window import Window

_COARSEST = 0.03
"""In bandwidths. Rounding then moves an estimate by up to about 1% of the curve's change across a window."""


def came_rounded(*arguments: Any) -> bool:
    """Whether any of these has been through float32, as integers under a trace without x64 soon will."""
    return any(
        getattr(each, "dtype", None) == np.float32
        or (isinstance(each, jax.core.Tracer) and not jax.enable_x64.value)
        for each in arguments
    )


def too_coarse(x: Array, targets: Array, window: Window | Neighbours) -> Array:
    """The targets at which float32's steps are too long for the window. It holds moderate whole numbers exactly."""
    if isinstance(window, Neighbours):
        # This is about the window among evenly spread rows. The real one closes up on ties, which is harmless.
        window = Window(1 / (window.scale * window.share))
    x, targets, window = detach((x, targets, window))
    xp, largest = namespace(x, targets, window), abs(x).max(0)
    exact = (x == x.round()).all(0) & (largest <= 2**24)
    sizes = abs(targets).astype(np.float32), xp.where(exact, 0, largest)[None].astype(np.float32)
    steps = xp.minimum(*sizes) * np.finfo(np.float32).eps
    window = jax.tree.map(abs, window.astype(np.float32))
    return (window.scaled(steps) > _COARSEST).any(1)
