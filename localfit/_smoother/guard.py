"""The guard against thin windows: a warp, a ridge and a global model, and how they enter a design."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import _monomials as monomials
from .._arrays import Array
from .._estimator.target import Points
from .._ridge import Ridge
from .._sums.exact import Design
from .._warp import Warp
from .global_fit import GlobalFit, fit_global, global_terms, level_codes


class Guard(NamedTuple):
    """How a fit departs from the textbook estimator. The guarded fit has all of these."""

    warp: Warp | None = None  # evens out the kernel's coordinates
    ridge: Array = None  # λ, which shrinks the local slopes
    centred: bool = False  # whether it shrinks them toward a global model's, rather than toward 0
    knots: np.ndarray | None = None  # beyond which the windows grow, as from `tail_knots`

    @property
    def active_warp(self) -> Warp | None:
        """None if no column is changed."""
        return self.warp if self.warp is not None and len(self.warp.columns) else None


RIDGE = 0.5
"""The guarded fit's λ. More is safer in thin windows, and costs bias in full ones. Tuning it gained nothing."""

TEXTBOOK = Guard()


def warped(points: Points, warp: Warp | None) -> Points:
    """With the kernel's coordinates for x, and any slopes taken with respect to those."""
    if warp is None:
        return points
    u = warp(points.x)
    slopes = None if points.slopes is None else points.slopes * warp.stretch(u)[:, :, None]
    return Points(u, points.basis, slopes)


def with_guard(
    design: Design, guard: Guard, x: Array, origin: np.ndarray, y: Array
) -> tuple[Design, GlobalFit | None]:
    """The design, whose x is warped already and less `origin`, with the rest of the guard; and any global model.

    `x` is as the user gave it, and `y` is the design's before rounding.
    """
    sources, dtype = design.sources, design.sources.x.dtype
    identity = design.polynomial and design.degree > 0
    if identity and (warp := guard.active_warp) is not None:
        design = replace(design, warp=cast(warp.in_units(origin), dtype))
    if design.family is not None and guard.ridge is None:
        design, guard = replace(design, textbook=True), Guard(None, RIDGE, centred=True)
    if guard.ridge is None:
        return design, None
    numeric = ~np.broadcast_to(design.kernel.categorical, x.shape[1])
    if identity or guard.active_warp is None:  # The design then holds x already, in working units.
        x = sources.basis if identity else sources.x
    u = x if guard.active_warp is None else sources.x
    ridge = cast(Ridge.of(guard.ridge, x, u, sources.basis, sources.weight, numeric), dtype)
    design = replace(design, ridge=ridge)
    if not guard.centred:
        if design.family is None:
            return design, None
        # With no global model, a likelihood is shrunk toward a constant.
        flat = np.eye(monomials.count(len(ridge.mean), design.degree), 1, dtype=dtype) * design.scales.overall
        return replace(design, ridge=ridge._replace(prior=flat)), None

    # A textbook likelihood is penalised only where it has no maximum, so its levels get no effects.
    codes = np.zeros((len(y), 0), int) if design.textbook else level_codes(design, sources.x)
    whole = fit_global(design, y, codes)
    ridge = ridge._replace(
        # A constant function keeps no ridge, so that a target which departs from that constant is marked.
        varying=design.limits[1] > design.limits[0],
        warp=(guard.warp or Warp.identity(len(origin))).in_units(origin),
        prior=None if design.family is None else whole.coefficients,
        covariance=whole.covariance,
        level_ridges=whole.level_ridges,
    )
    design = replace(design, ridge=cast(ridge, dtype))
    if (offset := global_offset(design, whole, Points(*sources[:2]))) is not None:
        y = y - offset if design.family is None else y
        design = design.with_sources(y=y.astype(dtype, copy=False), offset=offset.astype(dtype, copy=False))
    return design, whole


def global_offset(design: Design, whole: GlobalFit | None, points: Points) -> Array | None:
    """What the engines' estimates lack of the global model. For a likelihood they include its polynomial."""
    if whole is None:
        return None
    if points.x is design.sources.x and design.sources.offset is not None:
        return design.sources.offset
    offset = whole.of_levels(level_codes(design, points.x)) if whole.effects else None
    if design.family is not None:
        return offset
    polynomial = global_terms(design, points.basis).T @ whole.coefficients
    return polynomial if offset is None else polynomial + offset


def cast(tree: Any, dtype: np.dtype) -> Any:
    """With every leaf an array of this dtype, on the host or the device where it was."""
    return jax.tree.map(lambda a: a.astype(dtype) if isinstance(a, jax.Array) else np.asarray(a, dtype), tree)
