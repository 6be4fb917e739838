"""The exact engine: kernel-weighted sums of the features, tile by tile, skipping tiles out of reach.

Φ(Xᵢ) − Φ(x) only reparametrises the regression on (1, Φ(Xᵢ)), so the targets of a tile can share one set
of features, centred on the tile, and their sums are one matrix product. That *quick* pass loses digits for
a target whose window is narrow beside its tile, or far from all data. Its own sums show when, and the
*careful* pass redoes just those targets, each centred on its heaviest source and scaled by that weight.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from .. import _monomials as monomials
from .._families import Family
from .._kernels import CUTOFF, Weighting
from .._ridge import Ridge
from .._staging import Array
from .._warp import Warp
from .devices import AXIS
from .loop import sparse_map, sparse_sum
from .tiles import tile_shape, tile_sizes


class Sources(NamedTuple):
    """The data; for the exact engine, in a spatial order. Weights of rows are at most 1, and 0 for padding."""

    x: Array  # (N, d)
    basis: Array  # (N, q)
    y: Array  # (N, k)
    weight: Array  # (N,)
    group: Array  # (N,) a source is left out of the windows of targets in its own group
    noise: Array | None = None  # (N,) weight · σ², if that is not 1: it enters the variance (6) alone
    offset: Array | None = (
        None  # (N, k) of a global model: taken from y already, or for a likelihood added to η
    )


class Targets(NamedTuple):
    """Where to fit, in a spatial order."""

    x: Array  # (M, d)
    basis: Array  # (M, q)
    group: Array  # (M,) −1 leaves nothing out
    live: Array  # (M,) False for padding
    influence: Array | None = None  # (M, terms) if it is known, y is summed against the equivalent kernel
    coefficients: Array = None  # (M, terms) for a likelihood: α so far, about which it is expanded
    fractions: Array = None  # (M, q) as from `Ridge.at`


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """All that defines a local fit but its targets and bandwidth."""

    sources: Sources
    kernel: Weighting
    limits: Array  # (2, q) the least and the greatest value of each basis function
    degree: int = field(metadata={"static": True})
    polynomial: bool = field(default=False, metadata={"static": True})  # Φ is the identity, or unused
    scattered: bool = field(default=False, metadata={"static": True})  # its targets are few and far between
    mesh: Mesh | None = field(default=None, metadata={"static": True})
    family: Family | None = field(default=None, metadata={"static": True})  # None for least squares
    scales: Any = None  # the family's `Scales`
    ridge: Ridge | None = None
    textbook: bool = field(
        default=False, metadata={"static": True}
    )  # the ridge serves separated windows alone
    warp: Warp | None = None  # if Φ is the identity, but the kernel's coordinates are evened out

    @property
    def observed(self) -> Array:
        """y, with any global model that was taken from it."""
        y, offset = self.sources.y, self.sources.offset
        return y if offset is None or self.family is not None else y + offset

    @property
    def unit(self) -> Array:
        """A factor for each basis function that keeps its highest powers within float32's range."""
        width = self.limits[1] - self.limits[0]
        return 1e12 ** (0.5 / max(self.degree, 1)) / jnp.where(width > 0, width, 1)

    def tile_shape(self, targets: int) -> tuple[int, int]:
        return tile_shape(len(self.sources.x), targets, self.scattered)

    def with_sources(self, **changes: Array) -> "Design":
        """A copy with some fields of the sources replaced."""
        return replace(self, sources=self.sources._replace(**changes))


class Sums(NamedTuple):
    """The sums at each target, with z = (Φ(Xᵢ) − centre) · unit, K the kernel and w the sample weight."""

    moments: Array  # Σ K w · (monomials of z up to twice the degree, then those up to the degree times y)
    squares: Array | None  # Σ K² w · noise · monomials up to twice the degree, if asked for
    centre: Array  # (q,)
    peak: Array  # K at zero offset, on the scale of these sums
    estimate: Array | None = (
        None  # Σ ℓ y, in place of y's moments, where the targets came with their influence
    )
    mass: Array = None  # for a likelihood, Σ K w · (1, z, y): its moments are weighted by the variance too
    own: Array = (
        None  # for each column whose levels have effects: the first moments over the target's level alone
    )


class _Accuracy(NamedTuple):
    cancellation: float  # the factor by which the quick pass may magnify rounding errors
    faint: float  # a Gaussian window whose total weight is below exp(−faint) needs rescaling
    cutoff: float  # weights below exp(−cutoff) are negligible beside any window that is not faint


_ACCURACY = {"float64": _Accuracy(1e5, 14.0, CUTOFF), "float32": _Accuracy(300.0, 7.0, 25.0)}


def features(design: Design, sources: Sources, centre: Array, degree: int) -> tuple[Array, Array, Array]:
    """What `Sums` adds up, with rows along the last axis: powers, those times y, and those times noise."""
    z = (sources.basis.T - centre[:, None]) * design.unit[:, None]
    powers = monomials.evaluate(z, 2 * degree) * sources.weight[None]
    responses = powers[: monomials.count(len(centre), degree), None] * sources.y.T[None]
    noisy = powers if sources.noise is None else powers * sources.noise[None]
    return powers, responses.reshape(-1, len(sources.x)), noisy


def kernel_sums(
    design: Design, targets: Targets, precision: Array, *, squares: bool, careful: bool, shard: bool = False
) -> tuple[Sums, Array]:
    """The sums for bandwidths 1/`precision`, shape (M, d), and which targets still need the careful pass.

    With `shard`, the design holds one device's share of the sources, and the sums are over all devices.
    """
    shape, together = design.tile_shape(len(targets.x)), math.gcd(tile_sizes().careful, len(targets.x))
    tiles = _cut(design.sources, shape[0])
    boxes = _bounds(tiles.x, abs(tiles.weight))
    accuracy = _ACCURACY[precision.dtype.name]

    def least_decay(x: _Range, precision: Array) -> Array:
        gap = jnp.maximum(boxes[0].low - x.high[None], x.low[None] - boxes[0].high)
        bound = design.kernel.least_decay(jnp.maximum(gap, 0), precision)
        return jnp.where(boxes[1].high > 0, bound, jnp.inf)

    def quick(item: tuple[Targets, Array, Array, Array]) -> Sums:
        tile, precision, near, centre = item
        near = least_decay(*near) < accuracy.cutoff
        return _sweep(design, tiles, near, tile, precision, centre, 0.0, squares)

    def alone(item: tuple[Targets, Array]) -> Sums:
        tile, precision = _cut(item, 0)
        bound = lax.stop_gradient(least_decay(_Range(tile.x[0], tile.x[0]), precision[0]))
        centre, shift = _heaviest(*lax.stop_gradient((design.kernel, tiles, bound, tile, precision)))
        if shard:
            centres, shifts = lax.all_gather((centre, shift), AXIS)
            centre, shift = centres[shifts.argmin()], shifts.min()
        shift = jnp.where(design.kernel.gaussian & jnp.isfinite(shift), shift, 0)
        return _sweep(design, tiles, bound < shift + accuracy.cutoff, tile, precision, centre, shift, squares)

    def total(sums: Sums) -> Sums:
        if not shard:
            return sums
        parts = {name: getattr(sums, name) for name in ("moments", "squares", "estimate", "mass", "own")}
        return sums._replace(**lax.psum(parts, AXIS))

    items = _cut((targets, precision), shape[1])
    x, basis, reach, live = _bounds(
        items[0].x, items[0].basis, items[1], items[0].live.astype(precision.dtype)
    )
    centre = jnp.clip(basis.middle, design.limits[:1], design.limits[1:])
    sums = total(sparse_map(quick, live.high > 0, (*items, (x, reach.low), centre)))
    check: Any = jax.vmap(partial(_precise, lax.stop_gradient(design), accuracy))
    sums, unsure = _join((sums, items[0].live & ~check(*lax.stop_gradient((sums, *items, x.middle)))))
    if not careful:
        return sums, unsure
    items = _cut((targets, precision), together)
    redone = total(_join(_join(sparse_map(jax.vmap(alone), _cut(unsure, together).any(1), items))))
    return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(unsure, new, old), redone, sums), unsure & False


class _Range(NamedTuple):
    low: Array
    high: Array

    @property
    def middle(self) -> Array:
        return self.low + (self.high - self.low) / 2


def _bounds(*tiled: Array) -> list[_Range]:
    """The range of each column within each tile. One joint reduction, as each costs time to compile."""
    columns = lax.stop_gradient(jnp.concatenate([jnp.atleast_3d(array) for array in tiled], axis=2))
    infinity = np.array(np.inf, columns.dtype)
    ends = lax.reduce(
        (columns, columns),
        (infinity, -infinity),
        lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])),
        (1,),
    )
    cuts = np.cumsum([0, *(math.prod(array.shape[2:]) for array in tiled)])
    return [
        _Range(*(end[:, start:stop].reshape(len(end), *array.shape[2:]) for end in ends))
        for array, start, stop in zip(tiled, cuts, cuts[1:], strict=False)
    ]


def _sweep(
    design: Design,
    tiles: Sources,
    near: Array,
    tile: Targets,
    precision: Array,
    centre: Array,
    shift: Array | float,
    squares: bool,
) -> Sums:
    """Sum over the near source tiles for one tile of targets."""
    x, precision, kernel = tile.x.T, precision.T, design.kernel
    times = partial(jnp.matmul, precision="highest")
    if design.family is not None:
        about = jax.vmap(partial(monomials.about, order=design.degree, unit=design.unit), out_axes=1)
        predictor = about(tile.coefficients, (tile.basis - centre[None]) * design.unit[None])

    def own(sources: Sources, powers: Array, weights: Array) -> Array:
        if design.ridge is None or design.ridge.level_ridges is None or not len(design.ridge.level_ridges):
            return None
        terms = powers[: monomials.count(len(centre), design.degree)]
        same = (sources.x[:, j, None] == x[None, j] for j in np.flatnonzero(kernel.categorical))
        return jnp.concatenate([times(terms, jnp.where(each, weights, 0)) for each in same])

    def pair(sources: Sources) -> tuple[Array, ...]:
        weights = kernel.weights(sources.x, x, precision, shift)
        weights = jnp.where(sources.group[:, None] == tile.group[None], 0, weights)
        powers, responses, noisy = features(design, sources, centre, design.degree)
        if tile.influence is not None:
            equivalent = weights * times(powers[: tile.influence.shape[1]].T, tile.influence.T)
            return times(powers, weights), None, None, None, times(equivalent.T, sources.y)
        if design.family is not None:
            # The information takes the place of XᵀWX, and the score that of XᵀWy.
            z = (sources.basis.T - centre[:, None]) * design.unit[:, None]
            eta = times(monomials.evaluate(z, design.degree).T, predictor)
            mean, variance = design.family.moments(eta if sources.offset is None else eta + sources.offset)
            scores = times(powers[: len(predictor)], weights * (sources.y - mean))
            moments = jnp.concatenate([times(powers, weights * variance), scores])
            mass = times(jnp.concatenate([powers[: 1 + len(z)], responses[:1]]), weights)
            squared = times(noisy, weights**2 * variance) if squares else None
            return moments, squared, mass, own(sources, powers, weights * variance), None
        moments = times(jnp.concatenate([powers, responses]), weights)
        return (
            moments,
            times(noisy, weights**2) if squares else None,
            None,
            own(sources, powers, weights),
            None,
        )

    *totals, estimate = sparse_sum(pair, near, tiles)
    moments, squared, mass, of_level = jax.tree.map(jnp.transpose, totals)
    origin = jnp.zeros_like(x[:, :1])
    peak = kernel.weights(origin.T, origin, origin, shift)[0]
    centres, peaks = jnp.tile(centre[None], (len(tile.x), 1)), jnp.tile(peak, len(tile.x))
    return Sums(moments, squared, centres, peaks, estimate, mass, of_level)


def _precise(
    design: Design, accuracy: _Accuracy, sums: Sums, tile: Targets, precision: Array, middle: Array
) -> Array:
    """Which targets of a tile the quick pass served without losing more digits than allowed."""
    total, size = sums.moments[:, :1], tile.basis.shape[1]
    offset = (tile.x - middle[None]) * precision
    precise = (offset**2 <= accuracy.cancellation).all(1)
    if design.kernel.gaussian:
        precise &= total[:, 0] > math.exp(-accuracy.faint)
    if design.degree == 0:
        return precise
    mean = sums.moments[:, 1 : size + 1] / total
    square = sums.moments[:, monomials.products(size, 1).diagonal()[1:]] / total
    variance, noise = square - mean**2, 16 * float(jnp.finfo(total.dtype).eps)
    if (ridge := design.ridge) is not None and design.family is None:
        # The ridge steadies the solve as much as spread within the window does.
        slopes = jax.vmap(ridge.slopes, (0, None))(tile.fractions, design.unit)
        variance += slopes * ridge.per_mass(total, sums.peak[:, None])
    target = (tile.basis - sums.centre) * design.unit[None]
    # A function that has the target's value all over the window drops out of the fit, whatever the centre.
    tied = (variance <= noise * square) & (abs(mean - target) <= noise * abs(target))
    resolved = square <= accuracy.cancellation ** (1 / design.degree) * variance
    if total.dtype == jnp.float32 and size > 1:
        # Two functions that are nearly collinear in the window leave few digits for the tile's centre to take.
        cross = sums.moments[:, monomials.products(size, 1)[1:, 1:]] / total[:, None]
        joint = variance[:, None] * variance[:, :, None]
        own = (
            1
            - (cross - mean[:, None] * mean[:, :, None]) ** 2 / joint
            + np.eye(size, dtype=total.dtype)[None]
        )
        lost = (square / variance)[:, None]
        resolved &= ~((lost > 4) & (lost > 10 * accuracy.cancellation * own)).any(1)
    return precise & (resolved | tied | (total == 0)).all(1)


def _heaviest(
    kernel: Weighting, tiles: Sources, bound: Array, target: Targets, precision: Array
) -> tuple[Array, Array]:
    """Φ at the source with the greatest weight for one target, and minus the log of that weight."""

    def visit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bound, least, basis = state
        nearest = bound.argmin()
        sources = jax.tree.map(lambda array: array[nearest], tiles)
        decay = kernel.decay(sources.x, target.x.T, precision.T)[:, 0] - jnp.log(abs(sources.weight))
        decay = jnp.where(sources.group == target.group, jnp.inf, decay)
        row = decay.argmin()
        basis = jnp.where(decay[row] < least, sources.basis[row], basis)
        return bound.at[nearest].set(jnp.inf), jnp.fmin(decay[row], least), basis

    start = bound, jnp.full_like(bound[0], jnp.inf), tiles.basis[0, 0] + 0 * target.basis[0]
    _, least, basis = lax.while_loop(lambda state: state[0].min() < state[1], visit, start)
    return basis, least


def _cut(tree: Any, size: int) -> Any:
    """Split the rows into tiles of `size`; with size 0, make a tile of one row."""
    return jax.tree.map(lambda a: a.reshape(len(a) // size, size, *a.shape[1:]) if size else a[None], tree)


def _join(tree: Any) -> Any:
    return jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), tree)
