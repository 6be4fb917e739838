"""The local fit at arranged targets: the engine's sums, then one solve per target."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .. import _monomials as monomials
from .._engine.exact import Design, Sums, Targets, kernel_sums
from .._staging import Array, fetch, namespace, staged
from .solve import REMOTE, dot, factorise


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


class Window(NamedTuple):
    """A bandwidth as the engine takes it: offsets are multiplied by `whitening`, then by `precision`."""

    precision: Array  # 1/h: (d,) or, per target, (M, d)
    whitening: Array | None = None  # B⁻¹: (d, d)

    def astype(self, dtype: Any) -> "Window":
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def usable(self) -> Array:
        """False where a traced bandwidth was not positive, or was singular."""
        finite = namespace(self).isfinite
        return finite(self.precision).all(-1) & (self.whitening is None or finite(self.whitening).all())


class Fit(NamedTuple):
    """The fit at each target, for the design's standardised y. Extras are None unless asked for."""

    estimate: Array  # (M, k), with whichever terms the window supports
    status: Array
    rank: Array  # how many terms that is
    leverage: Array  # the weight ℓ that a row of weight 1 at the target has in its estimate
    variance: Array | None = None  # (6), for the design's noise
    coefficients: Array | None = None  # α̂ of (3): (M, terms, k)
    gradient: Array | None = None  # (M, d, k)


def _solve_target(design: Design, extra: str | None, sums: Sums, basis: Array) -> Fit:
    """(4) at one target."""
    size, degree = len(basis), design.degree
    products, split = monomials.products(size, degree), monomials.count(size, 2 * degree)
    responses = sums.moments[split:].reshape(len(products), -1)
    z = (basis - sums.centre) * design.unit
    row = monomials.evaluate(z, degree)
    factor = factorise(sums.moments[products], row)
    # The equivalent kernel is ℓᵢ = Kᵢwᵢ · (row of source i) · influence.
    influence = factor.solve(row)
    quadratic = dot(influence, row)
    identified = factor.spans & (quadratic * sums.moments[0] <= REMOTE)
    status = jnp.where(identified, Status.OK.value, Status.UNIDENTIFIED.value)
    status = jnp.where(factor.rank > 0, status, Status.EMPTY.value).astype("int32")
    fit = Fit(dot(responses.T, influence[None]), status, factor.rank, quadratic * sums.peak)
    if sums.squares is not None:
        return fit._replace(variance=(influence[:, None] * sums.squares[products] * influence[None]).sum())
    if extra == "coefficients":
        scaled = monomials.recentre(jax.vmap(factor.solve, 1, 1)(responses), z, degree)
        return fit._replace(coefficients=scaled * monomials.evaluate(design.unit, degree)[:, None])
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
    precision = jnp.broadcast_to(window.precision, targets.x.shape)
    sums, unsure = kernel_sums(design, targets, precision, squares=extra == "variance", careful=careful)
    return jax.vmap(partial(_solve_target, design, extra))(sums, targets.basis), unsure


@partial(jax.jit, static_argnames="careful")
def fit_gradient(
    design: Design, targets: Targets, window: Window, slopes: Array, *, careful: bool
) -> tuple[Fit, Array]:
    """The fits and their derivatives in the target, through the kernel and through Φ.

    `slopes` is D_x at each target, (M, d, q). A fit depends on its own target alone, so moving all targets
    together along one axis gives every partial derivative along it.
    """

    def moved(step: Array) -> tuple[Array, tuple[Fit, Array]]:
        basis = targets.basis + (step[None, :, None] * slopes).sum(1)
        at = targets._replace(x=targets.x + step[None], basis=basis)
        fit, unsure = fit_targets(design, at, window, careful=careful)
        return fit.estimate, (fit, unsure)

    gradient, (fit, unsure) = jax.jacfwd(moved, has_aux=True)(jnp.zeros_like(targets.x[0]))
    return fit._replace(gradient=gradient.swapaxes(1, 2)), unsure


class Care:
    """Calls a function of the engine, compiling and running its careful pass only once it is needed.

    It is needed when more than the share `slack` of the targets are unsure; similar calls that follow then
    skip the attempt without it. Under a trace it is always compiled in.
    """

    def __init__(self, slack: float = 0.0) -> None:
        self.slack, self.needed = slack, False

    def __call__(self, function: Callable[..., tuple[Any, Array]], *arguments: Any, **options: Any) -> Any:
        if not self.needed and not staged(arguments):
            result, unsure = fetch(function(*arguments, **options, careful=False))
            if unsure.mean() <= self.slack:
                return result
            self.needed = True
        return fetch(function(*arguments, **options, careful=True)[0])
