"""The local fit at arranged targets: the engine's sums, then one solve per target."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._engine.devices import memory, over_rows, over_shards
from .._engine.exact import Design, Sources, Sums, Targets, kernel_sums
from .._engine.tiles import tile_sizes
from .._staging import Array, fetch, staged
from .._window import Window
from .likelihood import fit_likelihood
from .target import Fit, Points, solve_target, squares_penalty

_MANY_RESPONSES = 32


@partial(jax.jit, static_argnames=("extra", "careful"))
def fit_targets(
    design: Design, targets: Targets, window: Window, *, extra: str | None = None, careful: bool
) -> tuple[Fit, Array]:
    """The fits, with `extra` ("variance" or "coefficients"), and which still need the careful pass."""
    if design.ridge is not None:
        targets = targets._replace(fractions=design.ridge.at(targets.x, window))
    if window.whitening is not None:
        origin = jax.lax.stop_gradient(design.sources.x.mean(0, keepdims=True))
        whiten = partial(jnp.matmul, b=window.whitening.T, precision="highest")
        targets = targets._replace(x=whiten(targets.x - origin))
        design = design.with_sources(x=whiten(design.sources.x - origin))
    rows = targets, jnp.broadcast_to(window.precision, targets.x.shape)
    if design.mesh is None or not splits_sources(design, len(targets.x)):
        tile = design.tile_shape(len(targets.x))[1]
        return over_rows(design.mesh, partial(_fit_rows, extra, careful, False), design, rows, tile)

    def on_shard(whole: tuple[Design, Any], sources: Sources) -> tuple[Fit, Array]:
        return _fit_rows(extra, careful, True, replace(whole[0], sources=sources), whole[1])

    whole = replace(design, sources=None), rows  # type: ignore[arg-type]
    return over_shards(design.mesh, on_shard, whole, design.sources, tile_sizes().sources)


def splits_sources(design: Design, targets: int) -> bool:
    """Whether devices share out the sources: if they are too big for one, or the targets too few for all."""
    if design.mesh is None:
        return False
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(design.sources))
    return size > memory(design.mesh) / 8 or targets < design.mesh.size * tile_sizes().targets < len(
        design.sources.x
    )


def _fit_rows(
    extra: str | None, careful: bool, shard: bool, design: Design, rows: tuple[Targets, Array]
) -> tuple[Fit, Array]:
    targets, precision = rows
    sums_of = partial(kernel_sums, careful=careful, shard=shard)
    if design.family is not None:
        return fit_likelihood(sums_of, design, targets, precision, extra, careful)
    sums_of = partial(sums_of, precision=precision)

    def solved(design: Design, kind: str | None) -> tuple[Fit, Array]:
        sums, unsure = sums_of(design, targets, squares=extra == "variance")
        return jax.vmap(partial(_solve, design, kind))(sums, targets.basis, targets.fractions), unsure

    if design.sources.y.shape[1] < _MANY_RESPONSES or design.degree == 0 or extra == "coefficients":
        return solved(design, extra)
    # A second pass with the equivalent kernel sums each response once, rather than once for each term.
    fit, unsure = solved(design.with_sources(y=design.sources.y[:, :0]), "influence")
    sums, _ = sums_of(design, targets._replace(influence=fit.estimate), squares=False)
    return fit._replace(estimate=sums.estimate), unsure


def _solve(design: Design, extra: str | None, sums: Sums, basis: Array, fractions: Array | None) -> Fit:
    degree, unit, ridge = design.degree, design.unit, design.ridge
    penalty = ridge and squares_penalty(ridge, degree, sums, fractions, unit)
    return solve_target(degree, extra, sums, (basis - sums.centre) * unit, unit, penalty, ridge)


@partial(jax.jit, static_argnames="careful")
def fit_gradient(
    design: Design, targets: Targets, window: Window, slopes: Array, *, careful: bool
) -> tuple[Fit, Array]:
    """The fits with their gradients. `slopes` is D_x at each target."""

    def fit_at(at: Points) -> tuple[Fit, Array]:
        moved = window
        if window.stretch is not None:
            shrinking = 1 - ((at.x - targets.x) * window.stretch).sum(1, keepdims=True)
            moved = Window(window.precision * shrinking, window.whitening)
        return fit_targets(design, targets._replace(x=at.x, basis=at.basis), moved, careful=careful)

    return Points(targets.x, targets.basis, slopes).differentiated(fit_at)


class Care:
    """Calls a function of the engine, compiling and running its careful pass only once it is needed.

    It is needed when more than the share `slack` of the targets are unsure; similar calls that follow then
    skip the attempt without it. Under a trace it is always compiled in.
    """

    def __init__(self, slack: float = 0.0, needed: bool = False) -> None:
        self.slack, self.needed = slack, needed

    def __call__(
        self, function: Callable[..., tuple[Any, Array]], *arguments: Any, context: Any = None, **options: Any
    ) -> Any:
        """`context` is what the function closes over."""
        if not self.needed and not staged(arguments, context):
            result, unsure = fetch(function(*arguments, **options, careful=False))
            if np.count_nonzero(unsure) <= self.slack * unsure.size:
                return result
            self.needed = True
        return fetch(function(*arguments, **options, careful=True)[0])
