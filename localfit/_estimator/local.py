"""The local fit at arranged targets: the engine's sums, then one solve per target."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import _monomials as monomials
from .._arrays import Array, fetch, staged
from .._solve import dot
from .._sums.devices import memory, over_rows, over_shards
from .._sums.exact import Design, Sources, Sums, Targets, equivalent_sums, kernel_sums
from .._sums.tiles import SMALL, tile_sizes
from .._window import Window
from .likelihood import fit_likelihood
from .target import Fit, Points, solve_target, squares_penalty

_FEW_RESPONSES = 31
"""With more, a second pass over the tiles is cheaper than a sum for each response and term."""


@partial(jax.jit, static_argnames=("extra", "careful"))
def fit_targets(
    design: Design, targets: Targets, window: Window, *, extra: str | None = None, careful: bool
) -> tuple[Fit, Array]:
    """The fits, with `extra` ("variance", "influence" or "coefficients"), and where the quick pass lost digits."""
    if design.ridge is not None:
        targets = targets._replace(fractions=design.ridge.at(targets.x, window))
    return _on_devices(partial(_fit_rows, extra, careful), design, targets, window)


@jax.jit
def smooth_responses(design: Design, targets: Targets, window: Window, unsure: Array | None) -> Array:
    """ℓ(x)ᵀY from the targets' influence. This sums each response once, rather than once for each term."""

    def sums(shard: bool, design: Design, targets: Targets, precision: Array, unsure: Array | None) -> Array:
        return equivalent_sums(design, targets, precision, unsure, shard)

    return _on_devices(sums, design, targets, window, unsure)


def _on_devices(
    function: Callable[..., Any], design: Design, targets: Targets, window: Window, *more: Array
) -> Any:
    """`function(shard, design, targets, 1/h, *more)`, in coordinates where the window is not oblique."""
    if window.whitening is not None:
        origin = jax.lax.stop_gradient(design.sources.x[:1])
        targets = targets._replace(x=dot((targets.x - origin)[:, None], window.whitening[None]))
        design = design.with_sources(x=dot((design.sources.x - origin)[:, None], window.whitening[None]))
    rows = targets, jnp.broadcast_to(window.precision, targets.x.shape), *more
    if design.mesh is None or not splits_sources(design, len(targets.x)):
        tile = design.tile_shape(len(targets.x))[1]
        return over_rows(design.mesh, lambda design, rows: function(False, design, *rows), design, rows, tile)

    def on_shard(whole: tuple[Design, Any], sources: Sources) -> Any:
        return function(True, replace(whole[0], sources=sources), *whole[1])

    whole = replace(design, sources=None), rows  # type: ignore[arg-type]
    return over_shards(design.mesh, on_shard, whole, design.sources, tile_sizes().sources)


def splits_sources(design: Design, targets: int) -> bool:
    """Whether devices share out the sources: if they are too big for one, or the targets too few for all."""
    if design.mesh is None:
        return False
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(design.sources))
    return size > memory() / 8 or targets < design.mesh.size * tile_sizes().targets < len(design.sources.x)


def _fit_rows(
    extra: str | None, careful: bool, shard: bool, design: Design, targets: Targets, precision: Array
) -> tuple[Fit, Array]:
    sums_of = partial(kernel_sums, careful=careful, shard=shard)
    if design.family is not None:
        return fit_likelihood(sums_of, design, targets, precision, extra, careful)
    sums, unsure = sums_of(design, targets, precision, squares=extra == "variance")
    return jax.vmap(partial(_solve, design, extra))(sums, targets.basis, targets.fractions), unsure


def _solve(design: Design, extra: str | None, sums: Sums, basis: Array, fractions: Array | None) -> Fit:
    degree, unit, ridge = design.degree, design.unit, design.ridge
    penalty = ridge and squares_penalty(ridge, degree, sums, fractions, unit)
    spelt_out = len(design.sources.x) > SMALL or monomials.count(len(basis), degree) <= 4
    return solve_target(degree, extra, sums, (basis - sums.centre) * unit, unit, penalty, ridge, spelt_out)


def fit_responses(
    design: Design, targets: Targets, window: Window, extra: str | None, careful: bool
) -> tuple[Fit, Array]:
    """`fit_targets`, for any number of responses."""
    few = 1 if len(design.sources.x) <= SMALL else _FEW_RESPONSES
    if design.sources.y.shape[1] <= few or design.degree == 0 or extra == "coefficients":
        return fit_targets(design, targets, window, extra=extra, careful=careful)
    first = design.with_sources(y=np.zeros((len(design.sources.y), 1), design.sources.y.dtype))
    fit, unsure = fit_targets(first, targets, window, extra=extra or "influence", careful=careful)
    targets, design = targets._replace(influence=fit.influence), replace(design, ridge=None)
    estimate = smooth_responses(design, targets, window, unsure if careful else None)
    return fit._replace(estimate=estimate), unsure


@partial(jax.jit, static_argnames="careful")
def fit_gradient(
    design: Design, targets: Targets, window: Window, slopes: Array, *, careful: bool
) -> tuple[Fit, Array]:
    """The fits with their gradients. `slopes` is D_x at each target."""

    def fit(at: Points) -> tuple[Fit, Array]:
        moved = window
        if window.stretch is not None:
            shrinking = 1 - ((at.x - targets.x) * window.stretch).sum(1, keepdims=True)
            shrinking = jnp.where(np.atleast_2d(design.kernel.categorical), 1, shrinking)
            moved = Window(window.precision * shrinking, window.whitening)
        return fit_responses(design, targets._replace(x=at.x, basis=at.basis), moved, None, careful)

    return Points(targets.x, targets.basis, slopes).differentiated(fit)


def with_care(function: Callable[..., tuple[Any, Array]], slack: float, *inputs: Any) -> Any:
    """`function(careful=…)`, with the careful pass only if more than the share `slack` of its fits need it.

    If its `inputs` are traced, that pass is always compiled in.
    """
    if not staged(inputs):
        result, unsure = fetch(function(careful=False))
        if np.count_nonzero(unsure) <= slack * unsure.size:
            return result
    return fetch(function(careful=True)[0])
