"""The local fit on a lattice: solve at the nodes, check against a coarser lattice, and interpolate.

With polynomials only the channels 1 and y are spread, each node's sums are centred on it, and its fit is
interpolated. With a general basis the features themselves are spread, and a node holds the *coefficients*
of its fit: they vary on the scale of the bandwidth however fast Φ does, and need no Φ at the node.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .. import _monomials as monomials
from .._arrays import Array, staged
from .._estimator.target import Fit, Points, solve_target, squares_penalty
from .._solve import dot, factorise
from .._sums.chunks import chunks_of, stacked
from .._sums.devices import over_rows, place, summed_over_rows
from .._sums.exact import Design, Sources, Sums, features
from .._sums.lattice import (
    Lattice,
    Offsets,
    at_stencils,
    coarsen,
    interpolate,
    node_sums,
    refine,
    spread,
    within,
    worst_nearby,
)
from .._sums.planning import roughness
from .._sums.tiles import tile_sizes
from .._window import Window

SLACK = -15.0
"""The lattice reaches less far than the exact engine: to a Gaussian weight of exp(−30)."""

_REMOTE = 200.0
"""The squared Mahalanobis distance from a window beyond which its errors are magnified too much."""

_LEVERAGE_TOLERANCE = 100
"""Leverages and variances may change by this many times the tolerance; their errors are far smaller."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Spread:
    """The data on a lattice. It does not depend on the bandwidth."""

    design: Design  # without its rows
    lattice: Lattice
    grid: Array  # (*shape, channels)
    extent: Array  # (2, d) of all rows, spanned or not
    deviation: Array  # (k,) sd(y)
    extra: str | None = field(metadata={"static": True})

    @property
    def order(self) -> int:
        """The order of the basis functions that were spread."""
        return 0 if self.design.polynomial else self.design.degree


class Surface(NamedTuple):
    """The fit at the nodes."""

    spread: Spread  # without its grid
    fields: Array  # (*shape, c): what `_at_target` reads
    error: Array  # over each stencil, in units of the tolerance
    box: Array  # (2, d) where no row within reach was left off the lattice


def sizes(design: Design, extra: str | None, responses: int) -> tuple[int, int]:
    """How many sums a fit has at each target, and how many channels are spread for them."""

    def count(degree: int) -> int:
        size = design.sources.basis.shape[1]
        squares = monomials.count(size, 2 * degree) * (2 if extra == "variance" else 1)
        return squares + monomials.count(size, degree) * responses

    return count(design.degree), count(0 if design.polynomial else design.degree)


def rows_to_spread(design: Design, extra: str | None) -> tuple[Sources, int]:
    """What spreading reads of the rows, and how many it takes at a time, so that their stencils stay in cache."""
    sources = design.sources._replace(group=None, offset=None)
    stencil = 4 ** sources.x.shape[1] * sizes(design, extra, sources.y.shape[1])[1]
    size = max(tile_sizes().rows >> (stencil // 256).bit_length(), 96)
    return sources._replace(basis=None) if design.polynomial else sources, size


def spread_rows(
    design: Design, lattice: Lattice, extent: Array, deviation: Array, extra: str | None, chunks: Any = None
) -> Spread:
    """Spread the design's rows, which need no order. `chunks` of them may be on the device already."""
    sources = design.sources._replace(group=None, offset=None)
    bare = replace(design, sources=jax.tree.map(lambda a: np.zeros((0, *a.shape[1:]), a.dtype), sources))
    grid = np.zeros((*lattice.shape, sizes(design, extra, len(deviation))[1]), sources.x.dtype)
    add, rows = (
        partial(_spread_chunk, *place(design.mesh, (bare, lattice)), extra == "variance"),
        rows_to_spread(design, extra),
    )
    if staged(design, lattice):
        grid = lax.scan(lambda grid, chunk: (add(grid, chunk), None), grid, stacked(*rows))[0]
    else:
        grid = reduce(add, chunks or chunks_of(*rows), grid)
    return Spread(bare, lattice, grid, extent, deviation, extra)


@partial(jax.jit, static_argnums=2, donate_argnums=3)
def _spread_chunk(design: Design, lattice: Lattice, squares: bool, grid: Array, sources: Sources) -> Array:
    def add(grid: Array, sources: Sources) -> Array:
        if design.polynomial:
            sources = sources._replace(basis=sources.x)
        parts = features(
            design, sources, design.limits[:2].mean(0), 0 if design.polynomial else design.degree
        )
        return spread(lattice, grid, sources.x, jnp.concatenate(parts[: 2 + squares]).T)

    return summed_over_rows(design.mesh, add, grid, sources)


@jax.jit
def fit_nodes(data: Spread, window: Window, tolerance: Array | None) -> Surface:
    """Solve at every node. With a `tolerance`, also estimate the error, from the fit on every other node."""
    lattice, kernel = data.lattice, data.design.kernel
    nodes, levels = math.prod(lattice.shape), [(lattice, data.grid)]
    if tolerance is not None:
        levels.append((lattice.coarser, coarsen(data.grid)))
    parts = [_sums(data, *level, window) for level in levels]
    moments, squares = jax.tree.map(lambda *part: jnp.concatenate(part, axis=1), *parts)
    solve = _polynomial_node if data.design.polynomial else _general_node
    penalties = _penalties(data, [level[0] for level in levels], window, moments)
    if (
        tolerance is None
    ):  # In a search, the ridge's own derivative would add half to the time and turn no step.
        penalties = lax.stop_gradient(penalties)
    fields, rank = jax.vmap(partial(solve, data), -1)(moments, squares, penalties)
    # A transform leaves rounding noise, on the scale of the heaviest window, in the empty ones.
    sound = moments[0] > float(jnp.finfo(moments.dtype).eps) ** 0.65 * moments[0].max()
    sound &= rank >= (term_count(data.design) if data.design.polynomial else _whole(data)[1])
    # An unsound node has an infinite error, which spoils every stencil that holds it.
    fields = jnp.where(sound[:, None], fields, 0)
    error = jnp.where(sound, 0, jnp.inf).astype(fields.dtype)
    if tolerance is not None:
        coarse = jnp.concatenate([fields, jnp.minimum(error, 1e30)[:, None]], axis=1)[nodes:]
        coarse = lax.stop_gradient(
            refine(coarse.reshape(*lattice.coarser.shape, -1), lattice.shape).reshape(nodes, -1)
        )
        change = jax.vmap(partial(_change, data), (0, 0, 1))
        error = error[:nodes] + abs(coarse[:, -1])
        change = change(*lax.stop_gradient((fields[:nodes], coarse[:, :-1], moments[:, :nodes])))
        error += change * _share_left(data.design, len(lattice.shape)) / tolerance
        # A window between the nodes is missed by both lattices, which then agree.
        resolved = lax.stop_gradient(lattice.spacing * window.sharpness).max() * roughness(kernel) <= 1
        error = jnp.where(resolved, error, jnp.inf)

    # A score can do without the few rows that are off the lattice; it could not do without all that reach them.
    reach = 0 if tolerance is None else lax.stop_gradient(kernel.reach(window, SLACK))
    low = lattice.low + jnp.where(data.extent[0] < lattice.low, reach, 0)
    high = lattice.high - jnp.where(data.extent[1] > lattice.high, reach, 0)
    error = worst_nearby(error.astype("float32").reshape(lattice.shape))
    summary = replace(data, grid=None if data.design.polynomial else _whole(data)[0])
    return Surface(summary, fields[:nodes].reshape(*lattice.shape, -1), error, jnp.stack([low, high]))


def _share_left(design: Design, columns: int) -> float:
    """A safe guess at a fit's error, as a share of its change from the coarser lattice.

    Halving the spacing leaves about 1/15 for a Gaussian, but more where data is thin, and nearly all for a
    kernel with a kink. In one column a stencil has few nodes, so the change can be small by chance.
    """
    gaussian = 0.4 if design.degree else 0.6
    return (gaussian if design.kernel.gaussian else 1.5) * (3 if columns == 1 else 1)


def term_count(design: Design, order: int = 1) -> int:
    """The terms of the fit, or with order 2 their distinct products."""
    return monomials.count(design.sources.basis.shape[1], order * design.degree)


def _unit(data: Spread) -> Array:
    """What offsets are multiplied by: for polynomials, about 1/h."""
    return 1 / (3 * data.lattice.spacing) if data.design.polynomial else data.design.unit


def _whole(data: Spread) -> tuple[Array, Array]:
    """The Gram matrix of a general basis over all rows, and its rank."""
    products = monomials.products(data.design.sources.basis.shape[1], data.design.degree)
    gram = lax.stop_gradient(data.grid.reshape(-1, data.grid.shape[-1]).sum(0)[products])
    return gram, factorise(gram, gram[0]).rank


def _sums(data: Spread, lattice: Lattice, grid: Array, window: Window) -> tuple[Array, Array | None]:
    """The `moments` and `squares` of `Sums`, with nodes along the last axis."""
    degree, powers = data.design.degree - data.order, term_count(data.design, 2) if data.order else 1
    end = grid.shape[-1] - powers * (data.extra == "variance")

    def sums(channels: slice, order: int, power: int = 1) -> Array:
        offsets = Offsets(_unit(data), order, data.design.warp if order else None)
        return node_sums(lattice, grid[..., channels], data.design.kernel, window, offsets, power)

    squares = sums(slice(end, None), 2 * degree, 2) if data.extra == "variance" else None
    if degree == 0:
        return sums(slice(end), 0), squares
    return jnp.concatenate([sums(slice(1), 2 * degree), sums(slice(1, end), degree)]), squares


def _penalties(data: Spread, lattices: list[Lattice], window: Window, moments: Array) -> Array:
    """What any ridge adds to XᵀWX, with the nodes of these lattices along the last axis."""
    (ridge, warp, degree), unit = (
        (data.design.ridge, data.design.warp, data.design.degree),
        _unit(data)[:, None],
    )
    if ridge is None or degree == 0:
        return None
    stretch: Array = np.ones((len(data.lattice.shape), 1), unit.dtype)
    if ridge.warp is not None and (warp is not None or data.order):
        stretch = jnp.concatenate([lattice.stretches(ridge.warp) for lattice in lattices], axis=1)
    parts = ridge.fractions(window, stretch), unit if warp is None else unit / stretch
    fractions, units = (jnp.broadcast_to(part, (len(unit), moments.shape[1])) for part in parts)

    def at_node(moments: Array, fractions: Array, unit: Array) -> Array:
        return squares_penalty(ridge, degree, Sums(moments, None, None, 1), fractions, unit)

    return jax.vmap(at_node, 1, -1)(moments, fractions, units)


def _polynomial_node(
    data: Spread, moments: Array, squares: Array | None, penalty: Array
) -> tuple[Array, Array]:
    """The estimates (or coefficients), then the logs of (XᵀWX)⁻¹₁₁ and, if it is asked for, of the variance.

    Those two soar past the edge of the data, where their logs are far easier to interpolate.
    """
    origin = np.zeros(len(data.lattice.shape), moments.dtype)
    sums = Sums(moments, squares, origin, 1)
    fit = solve_target(data.design.degree, data.extra, sums, origin, origin + 1, penalty)
    values = fit.estimate if fit.coefficients is None else fit.coefficients.ravel()
    forms = jnp.stack(jax.tree.leaves((fit.leverage, fit.variance)))
    sound = (fit.leverage * moments[0] <= _REMOTE) & (forms > 0).all()
    return jnp.concatenate([values, jnp.log(jnp.where(sound, forms, 1))]), jnp.where(sound, fit.rank, 0)


def _general_node(data: Spread, moments: Array, squares: Array | None, penalty: Array) -> tuple[Array, Array]:
    """The same as polynomials in Φ(target), with no logs; then the window's total weight."""
    design = data.design
    products, powers = monomials.products(design.sources.basis.shape[1], design.degree), term_count(design, 2)
    factor = factorise(moments, moments[: len(products)], products, penalty)
    solve = jax.vmap(factor.solve, 1, 1)
    inverse = solve(jnp.eye(len(products), dtype=moments.dtype))
    forms = [inverse]
    if squares is not None:
        forms.append(solve(dot(squares[products][:, None], inverse[None])))
    coefficients = dot(inverse[:, None], moments[powers:].reshape(len(products), -1).T[None])
    forms = [jnp.zeros_like(moments[:powers]).at[products].add(form) for form in forms]
    return jnp.concatenate([coefficients.ravel(), *forms, moments[:1]]), factor.rank


def _parts(data: Spread, fields: Array) -> tuple[Array, Array]:
    """A node's coefficients, (terms, k), and its one or two quadratic forms."""
    design, responses = data.design, len(data.deviation)
    terms = term_count(design) if data.order or data.extra == "coefficients" else 1
    forms = fields[terms * responses : -1 if data.order else None]
    return fields[: terms * responses].reshape(terms, -1), forms.reshape(1 + (data.extra == "variance"), -1)


def _change(data: Spread, fine: Array, coarse: Array, moments: Array) -> Array:
    """How much two fits at a node differ: for a general basis, on average over the window."""
    (_, forms), (change, form_change) = _parts(data, fine), _parts(data, fine - coarse)
    if data.order:
        mean = moments[: forms.shape[1]] / moments[0]
        gram = mean[monomials.products(data.design.sources.basis.shape[1], data.order)]
        change = jnp.sqrt(abs(dot(dot(change.T[:, None], gram[None]), change.T)))[None]
        form_change = dot(form_change, mean[None]) / dot(forms, mean[None])
    tiny = float(jnp.finfo(fine.dtype).tiny) ** 0.5
    errors = abs(change[0]) / (data.deviation + tiny), abs(form_change) / _LEVERAGE_TOLERANCE
    return jnp.maximum(errors[0].max(), errors[1].max())


@jax.jit
def fit_points(surface: Surface, points: Points) -> tuple[Fit, Array]:
    """The fits at points, without a status, and which of them the lattice serves."""
    return over_rows(surface.spread.design.mesh, _fit_points, surface, points)


def _fit_points(surface: Surface, points: Points) -> tuple[Fit, Array]:
    data = surface.spread
    if points.slopes is not None:
        return points.differentiated(partial(_fit_points, surface))
    basis = points.basis if data.order else None
    fit, magnified = jax.vmap(partial(_at_target, data))(
        interpolate(data.lattice, surface.fields, points.x), basis
    )
    served = at_stencils(data.lattice, surface.error, points.x) * magnified <= 1
    return fit, served & within(points.x, *surface.box)


def _at_target(data: Spread, fields: Array, basis: Array | None) -> tuple[Fit, Array]:
    """The fit from interpolated fields, and the factor by which this target magnifies their errors."""
    design, unit = data.design, _unit(data)
    coefficients, forms = _parts(data, fields)
    if basis is None:
        estimate, forms, magnified, rank = (
            coefficients[0],
            jnp.exp(forms[:, 0]),
            jnp.ones_like(fields[0]),
            None,
        )
    else:
        z = (basis - design.limits[:2].mean(0)) * unit
        powers = monomials.evaluate(z, 2 * design.degree)
        row = powers[: len(coefficients)]
        estimate, forms = dot(coefficients.T, row[None]), dot(forms, powers[None])
        distance = lax.stop_gradient(forms[0] * fields[-1])
        whole = factorise(data.grid, row)
        magnified = jnp.where(
            whole.spans & (distance > 0.5) & (distance <= _REMOTE), jnp.sqrt(distance), jnp.nan
        )
        rank = whole.rank.astype("int16")
        coefficients = monomials.recentre(coefficients, z, design.degree)
    zero = np.zeros((1, len(data.lattice.shape)), fields.dtype)
    fit = Fit(estimate, None, rank, forms[0] * design.kernel.about_zero(zero, Window(zero[0]))[0])
    if data.extra == "coefficients":
        fit = fit._replace(coefficients=coefficients * monomials.evaluate(unit, design.degree)[:, None])
    return fit._replace(variance=forms[1]) if data.extra == "variance" else fit, magnified
