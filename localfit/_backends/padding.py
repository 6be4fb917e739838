"""Small problems padded to one shape, so that they share their compiled programs.

A constant column changes no fit, nor does a ridge of no strength. So one program serves a local mean and a local
line in one, two or three columns, guarded or not, and a second one serves the quadratics.
"""

from dataclasses import replace

import jax
import numpy as np

from .. import _monomials as monomials
from .._arrays import traced
from .._ridge import Ridge
from .._sums.exact import Design, Targets
from .._sums.tiles import SMALL
from .._warp import Warp
from .._window import Window

COLUMNS = 3


def can_pad(design: Design) -> bool:
    """Whether it is small, and has nothing that would need a program of its own in any case."""
    (rows, columns), kernel = design.sources.x.shape, design.kernel
    usual = isinstance(kernel.shape, str) and not kernel.categories and design.family is None
    small = rows <= SMALL and max(columns, design.sources.basis.shape[1]) <= COLUMNS and design.degree <= 2
    return usual and small and not traced(design)


def to_length(array: np.ndarray, length: int = COLUMNS, value: float = 0) -> np.ndarray:
    """With its last axis filled up to this length."""
    result = np.full((*array.shape[:-1], length), value, array.dtype)
    result[..., : array.shape[-1]] = array
    return result


def term_places(design: Design) -> list[int]:
    """Where the design's terms stand among those of the padded one."""
    size, every = design.sources.basis.shape[1], monomials.exponents(COLUMNS, max(design.degree, 1))
    return [every.index(each + (0,) * (COLUMNS - size)) for each in monomials.exponents(size, design.degree)]


def padded_design(design: Design) -> Design:
    """With constant columns in x and in the basis, and for a mean or a line, with a ridge."""
    sources, degree, used = design.sources, max(design.degree, 1), min(design.degree, 1)
    sources = sources._replace(
        x=to_length(sources.x),
        basis=to_length(sources.basis * used),
        noise=np.ones_like(sources.weight) if sources.noise is None else sources.noise,
        offset=None,
    )
    limits = np.vstack([to_length(design.limits[:2] * used), to_length(design.limits[2], value=1)])
    ridge = _padded_ridge(design) if design.ridge is not None or degree == 1 else None
    return replace(design, sources=sources, limits=limits, degree=degree, ridge=ridge)


def padded_targets(targets: Targets, design: Design) -> Targets:
    """For the padded form of this design."""
    return targets._replace(x=to_length(targets.x), basis=to_length(targets.basis * min(design.degree, 1)))


def padded_window(window: Window) -> Window:
    """Infinitely wide along the new columns."""
    whitening = None if window.whitening is None else to_length(to_length(window.whitening).T).T
    return Window(to_length(window.precision), whitening)


def _padded_ridge(design: Design) -> Ridge:
    ridge, dtype, places = design.ridge, design.sources.x.dtype, term_places(design)
    covariance = np.zeros((monomials.count(COLUMNS, max(design.degree, 1)),) * 2, dtype)
    if ridge is None:
        none = np.zeros(0)
        ridge = Ridge(np.array(0.0), np.array(1.0), none, none, none, none, none, np.zeros((0, 0)))
    if ridge.covariance is not None:
        covariance[np.ix_(places, places)] = ridge.covariance
    warp = ridge.warp or Warp.identity(0)
    ridge = ridge._replace(
        mean=to_length(ridge.mean),
        varying=to_length(ridge.varying * min(design.degree, 1)),
        shares=to_length(to_length(ridge.shares).T).T,
        warp=Warp(to_length(warp.centre), to_length(warp.rate), to_length(warp.gain, value=1)),
        covariance=covariance,
        level_ridges=None,
        **{name: to_length(getattr(ridge, name), value=1) for name in ("deviation", "widths", "ratios")},
    )
    return jax.tree.map(lambda array: np.asarray(array, dtype), ridge)
