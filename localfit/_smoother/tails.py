"""The last few rows of a large sample lie many bandwidths apart, even after a warp, and a fit would trace each.

So beyond a knot near either end of a warped column, a guarded window grows to reach back toward that knot.
"""

import numpy as np

from .._engine.exact import Design
from .._engine.lattice import within
from .._warp import Warp
from .._window import Window

_ROWS_PER_ROOT = 1 / 40
"""The rows beyond a knot, over √n: one at 1,600 rows and 25 at a million. More would smooth real structure away."""

_REACH = 1.5
"""The knot lies this many of a Gaussian's standard deviations from a far target, and this far within a half-width."""

_GROWTH_PER_ROW = 2.5
"""The most that h² grows by, for each row beyond a knot but the first. The bias grows as h² does, from about the
standard error of a full window, so a larger sample can afford more before it shows beside the noise of a few rows."""

_LEAST_GROWTH = 1e-4
"""Of h². Less changes no estimate by as much as the lattice's tolerance, and is not worth an exact fit."""


def tail_knots(x: np.ndarray, warp: Warp) -> np.ndarray | None:
    """The lower and the upper knot of each column, (2, d), in the units of x; None if there are none."""
    beyond = int(_ROWS_PER_ROOT * len(x) ** 0.5)
    if not (beyond and len(warp.columns)):
        return None
    knots = np.outer([-np.inf, np.inf], np.ones(x.shape[1]))
    for j in warp.columns:
        column = x[:, j].copy()
        for end, rank in enumerate((beyond, len(x) - 1 - beyond)):
            column.partition(rank)  # NumPy finds one rank at a time several times faster than two.
            knots[end, j] = column[rank]
    return knots


def tail_windows(
    knots: np.ndarray, u: np.ndarray, window: Window, design: Design
) -> tuple[np.ndarray, Window]:
    """Which targets lie beyond the knots, and a window for each. Both are in the kernel's coordinates."""
    outside = np.flatnonzero(~within(u, *knots))
    past = u[outside] - np.clip(u[outside], knots[:1], knots[1:])
    rate = (window.sharpness[None] * (_REACH if design.kernel.compact else 1 / _REACH)) ** 2
    wanted = (rate * past**2).sum(1, keepdims=True)
    kept = wanted[:, 0] > _LEAST_GROWTH
    most = _GROWTH_PER_ROW * max(_ROWS_PER_ROOT * len(design.sources.x) ** 0.5 - 1, 0)
    share = most / (most + wanted[kept])
    square = 1 + share * wanted[kept]
    stretch = share**2 * rate * past[kept] / square
    return outside[kept], Window(window.precision / np.sqrt(square), window.whitening, stretch=stretch)
