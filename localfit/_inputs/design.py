"""From checked data and the user's basis, degree and kernel to a smoother."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array
from .._backends.plan import Plan
from .._estimator.target import Points
from .._families import Family
from .._kernels import Weighting
from .._smoother.guard import TEXTBOOK, Guard
from .._smoother.smoother import Engine, Smoother, prepare
from .._window import Window
from .arrays import Data
from .kernel import checked_kernel
from .terms import basis_values, check_terms


def prepared(
    data: Data,
    basis: Any,
    degree: Any,
    kernel: Any,
    dtype: np.dtype,
    window: Window | None,
    engine: Engine | Plan,
    orders: Sequence[bool | None] = (),
    family: Family | None = None,
    guard: Guard = TEXTBOOK,
) -> tuple[Points, Smoother]:
    """The rows of X with Φ, and their smoother. `window` is the bandwidth if it is known."""
    points, weighting = checked_terms(data.x, basis, degree, kernel, dtype, engine, orders)
    return points, prepare(
        points, data.y, data.weights, weighting, int(degree), dtype, window, None, engine, family, guard
    )


def checked_terms(
    x: Array,
    basis: Any,
    degree: Any,
    kernel: Any,
    dtype: np.dtype,
    engine: Engine | Plan,
    orders: Sequence[bool | None] = (),
) -> tuple[Points, Weighting]:
    """The rows of X with Φ, and the kernel as the engines take it."""
    check_terms(basis, degree, x)
    weighting = checked_kernel(kernel, orders or [None] * x.shape[1], dtype)
    if not weighting.continuous and (isinstance(engine, Plan) or engine.method == "lattice"):
        raise ValueError(
            "the lattice cannot estimate its error for the uniform kernel, or for a kernel given as a function:"
            " use the exact engine"
        )
    return Points(x, basis_values(basis, x, "rows of X")), weighting
