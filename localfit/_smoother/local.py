"""The local fit at arranged targets: the engine's sums, then one solve per target."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .. import _monomials as monomials
from .._engine.devices import memory, over_rows, over_shards
from .._engine.exact import Design, Sources, Sums, Targets, kernel_sums
from .._engine.tiles import tile_sizes
from .._staging import Array, fetch, staged, take
from .._window import Window
from .solve import REMOTE, dot, factorise

_MANY_RESPONSES = 32


class Status(IntEnum):
    """What happened at a target. Pure functions give NaN for any but `OK`."""

    OK = 0
    UNIDENTIFIED = 1
    """The rows in the window do not determine the estimate."""
    EMPTY = 2
    """No row has weight in the window."""
    INVALID = 3
    """The target, or under a trace the data or the bandwidth, is missing or out of range."""
    WIDENED = 4
    """The model widened this target's window."""
    REDUCED = 5
    """No width would do, so the model fitted fewer terms here."""


class Points(NamedTuple):
    """Rows of X or targets, with what the basis gives there."""

    x: Array  # (m, d)
    basis: Array  # (m, q)
    slopes: Array | None = None  # D_x, (m, d, q): its presence asks for the gradient

    def take(self, index: Array) -> "Points":
        x = take(self.x, index)
        basis = x if self.basis is self.x else take(self.basis, index)
        return Points(x, basis, None if self.slopes is None else take(self.slopes, index))

    def differentiated(self, fit_at: Callable[["Points"], tuple["Fit", Array]]) -> tuple["Fit", Array]:
        """`fit_at` these points, with the derivatives in the target through the kernel and through Φ.

        A fit depends on its own target alone, so moving all targets together along one axis gives every
        partial derivative along it.
        """

        def moved(step: Array) -> tuple[Array, tuple[Fit, Array]]:
            fit, marks = fit_at(
                Points(self.x + step[None], self.basis + (step[None, :, None] * self.slopes).sum(1))
            )
            return fit.estimate, (fit, marks)

        gradient, (fit, marks) = jax.jacfwd(moved, has_aux=True)(jnp.zeros_like(self.x[0]))
        return fit._replace(gradient=gradient.swapaxes(1, 2)), marks


class Fit(NamedTuple):
    """The fit at each target, for the design's standardised y. Extras are None unless asked for."""

    estimate: Array  # (M, k), with whichever terms the window supports
    status: Array
    rank: Array  # how many terms that is
    leverage: Array  # the weight ℓ that a row of weight 1 at the target has in its estimate
    variance: Array | None = None  # (6), for the design's noise
    coefficients: Array | None = None  # α̂ of (3): (M, terms, k)
    gradient: Array | None = None  # (M, d, k)
    on_lattice: Array = None  # whether the lattice served this target, where it might have


def solve_target(degree: int, extra: str | None, sums: Sums, z: Array, unit: Array) -> Fit:
    """(4) at the target where the scaled basis is `z`. With the `extra` "influence", that is the estimate."""
    products, split = monomials.products(len(z), degree), monomials.count(len(z), 2 * degree)
    responses = sums.moments[split:].reshape(len(products), len(sums.moments[split:]) // len(products))
    row = monomials.evaluate(z, degree)
    factor = factorise(sums.moments, row, products)
    # The equivalent kernel is ℓᵢ = Kᵢwᵢ · (row of source i) · influence.
    influence = factor.solve(row)
    quadratic = dot(influence, row)
    identified = factor.spans & (quadratic * sums.moments[0] <= REMOTE)
    status = jnp.where(identified, Status.OK.value, Status.UNIDENTIFIED.value)
    status = jnp.where(factor.rank > 0, status, Status.EMPTY.value).astype("int32")
    estimate = influence if extra == "influence" else dot(responses.T, influence[None])
    fit = Fit(estimate, status, factor.rank.astype("int16"), quadratic * sums.peak)
    if sums.squares is not None:
        return fit._replace(variance=(influence[:, None] * sums.squares[products] * influence[None]).sum())
    if extra == "coefficients":
        scaled = monomials.recentre(jax.vmap(factor.solve, 1, 1)(responses), z, degree)
        return fit._replace(coefficients=scaled * monomials.evaluate(unit, degree)[:, None])
    return fit


@partial(jax.jit, static_argnames=("extra", "careful"))
def fit_targets(
    design: Design, targets: Targets, window: Window, *, extra: str | None = None, careful: bool
) -> tuple[Fit, Array]:
    """The fits, with `extra` ("variance" or "coefficients"), and which still need the careful pass."""
    if window.whitening is not None:
        origin = jax.lax.stop_gradient(design.sources.x.mean(0, keepdims=True))
        whiten = partial(jnp.matmul, b=window.whitening.T, precision="highest")
        targets = targets._replace(x=whiten(targets.x - origin))
        design = design.with_sources(x=whiten(design.sources.x - origin))
    rows = targets, jnp.broadcast_to(window.precision, targets.x.shape)
    if design.mesh is None or not splits_sources(design, len(targets.x)):
        tile = tile_sizes(len(targets.x), design.scattered).targets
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
    sums_of = partial(kernel_sums, precision=precision, careful=careful, shard=shard)

    def solved(design: Design, kind: str | None) -> tuple[Fit, Array]:
        sums, unsure = sums_of(design, targets, squares=extra == "variance")
        z = (targets.basis - sums.centre) * design.unit[None]
        return jax.vmap(partial(solve_target, design.degree, kind, unit=design.unit))(sums, z), unsure

    if design.sources.y.shape[1] < _MANY_RESPONSES or design.degree == 0 or extra == "coefficients":
        return solved(design, extra)
    # A second pass with the equivalent kernel sums each response once, rather than once for each term.
    fit, unsure = solved(design.with_sources(y=design.sources.y[:, :0]), "influence")
    sums, _ = sums_of(design, targets._replace(influence=fit.estimate), squares=False)
    return fit._replace(estimate=sums.estimate), unsure


@partial(jax.jit, static_argnames="careful")
def fit_gradient(
    design: Design, targets: Targets, window: Window, slopes: Array, *, careful: bool
) -> tuple[Fit, Array]:
    """The fits with their gradients. `slopes` is D_x at each target."""
    return Points(targets.x, targets.basis, slopes).differentiated(
        lambda at: fit_targets(design, targets._replace(x=at.x, basis=at.basis), window, careful=careful)
    )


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
