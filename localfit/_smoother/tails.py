"""The last few rows of a large sample lie many bandwidths apart, even after a warp, and a fit would trace each.

So beyond a knot near either end of a warped column, a guarded window grows to reach back toward that knot.
"""

import numpy as np

from .._arrays import Array, namespace
from .._sums.exact import Design
from .._sums.lattice import within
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


def grown(knots: Array, u: Array, window: Window, design: Design) -> Window:
    """The window of each target, which is as given between the knots. Both are in the kernel's coordinates."""
    xp = namespace(knots, u, window)
    past = u - xp.clip(u, knots[:1], knots[1:])
    rate = (xp.atleast_2d(window.sharpness) * (_REACH if design.kernel.compact else 1 / _REACH)) ** 2
    wanted = (rate * past**2).sum(1, keepdims=True)
    most = _GROWTH_PER_ROW * max(_ROWS_PER_ROOT * len(design.sources.x) ** 0.5 - 1, 0)
    share = (wanted > _LEAST_GROWTH) * most / (most + xp.maximum(wanted, _LEAST_GROWTH))
    square = 1 + share * wanted
    precision = xp.atleast_2d(window.precision) / xp.where(
        np.atleast_2d(design.kernel.categorical), 1, xp.sqrt(square)
    )
    return Window(precision, window.whitening, stretch=share**2 * rate * past / square)


def tail_windows(
    knots: np.ndarray, u: np.ndarray, window: Window, design: Design
) -> tuple[np.ndarray, Window]:
    """Which targets have a window that has `grown`, and those windows."""
    outside = np.flatnonzero(~within(u, *knots))
    windows = grown(knots, u[outside], window, design)
    kept = np.flatnonzero((windows.precision < window.precision).any(1))
    return outside[kept], windows.take(kept)
