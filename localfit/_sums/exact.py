"""The exact engine: kernel-weighted sums of the features, tile by tile, skipping tiles out of reach.

Φ(Xᵢ) − Φ(x) only reparametrises the regression on (1, Φ(Xᵢ)), so the targets of a tile can share one set
of features, centred on the tile, and their sums are one matrix product. That *quick* pass loses digits for
a target whose window is narrow beside its tile, or far from all data. Its own sums show when, and the
*careful* pass redoes just those targets, each centred on its heaviest source and scaled by that weight.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from .. import _monomials as monomials
from .._arrays import Array, column_range, detach, namespace, where_rows
from .._families import Family
from .._kernels import CUTOFF, Weighting
from .._ridge import Ridge
from .._warp import Warp
from .devices import AXIS
from .loop import sparse_map, sparse_sum
from .tiles import SMALL, tile_shape, tile_sizes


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
    influence: Array | None = None  # (M, terms) as in `Fit`, for `equivalent_sums`
    coefficients: Array = None  # (M, terms) for a likelihood: α so far, about which it is expanded
    fractions: Array = None  # (M, q) as from `Ridge.at`


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """All that defines a local fit but its targets and bandwidth."""

    sources: Sources
    kernel: Weighting
    limits: Array  # as from `limits_of`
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
        return self.limits[2] * 1e12 ** (0.5 / max(self.degree, 1))

    def tile_shape(self, targets: int) -> tuple[int, int]:
        return tile_shape(len(self.sources.x), targets, self.scattered)

    def with_sources(self, **changes: Array) -> "Design":
        """A copy with some fields of the sources replaced."""
        return replace(self, sources=self.sources._replace(**changes))


def limits_of(basis: Array) -> Array:
    """Shape (3, q): the least and the greatest value of each basis function, and 1 over the range if it has any."""
    (low, high), xp = column_range(detach(basis)), namespace(basis)
    return xp.stack([low, high, 1 / xp.where(high > low, high - low, 1)])


class Sums(NamedTuple):
    """The sums at each target, with z = (Φ(Xᵢ) − centre) · unit, K the kernel and w the sample weight."""

    moments: Array  # Σ K w · (monomials of z up to twice the degree, then those up to the degree times y)
    squares: Array | None  # Σ K² w · noise · monomials up to twice the degree, if asked for
    centre: Array  # (q,)
    peak: Array  # K at zero offset, on the scale of these sums
    mass: Array = None  # for a likelihood, Σ K w · (1, z, y): its moments are weighted by the variance too
    own: Array = (
        None  # for each column whose levels have effects: the first moments over the target's level alone
    )


class _Accuracy(NamedTuple):
    cancellation: float  # the factor by which the quick pass may magnify rounding errors
    faint: float  # a Gaussian window whose total weight is below exp(−faint) needs rescaling
    cutoff: float  # weights below exp(−cutoff) are negligible beside any window that is not faint


_ACCURACY = {"float64": _Accuracy(1e5, 14.0, CUTOFF), "float32": _Accuracy(300.0, 7.0, 25.0)}
_times = partial(jnp.matmul, precision="highest")


def _accuracy(design: Design) -> _Accuracy:
    """Small data has few tiles to skip, so it reaches further and spares its isolated rows the careful pass."""
    usual = _ACCURACY[design.sources.x.dtype.name]
    further = -0.1 * np.log(np.finfo(design.sources.x.dtype).tiny) * (len(design.sources.x) <= SMALL)
    return usual._replace(faint=usual.faint + float(further), cutoff=usual.cutoff + float(further))


def features(design: Design, sources: Sources, centre: Array, degree: int) -> tuple[Array, Array, Array]:
    """What `Sums` adds up, with rows along the last axis: powers, those times y, and those times noise."""
    z = (sources.basis.T - centre[:, None]) * design.unit[:, None]
    powers = monomials.by_table(z, 2 * degree) * sources.weight[None]
    responses = powers[: monomials.count(len(centre), degree), None] * sources.y.T[None]
    noisy = powers if sources.noise is None else powers * sources.noise[None]
    return powers, responses.reshape(-1, len(sources.x)), noisy


def kernel_sums(
    design: Design, targets: Targets, precision: Array, *, squares: bool, careful: bool, shard: bool = False
) -> tuple[Sums, Array]:
    """The sums for bandwidths 1/`precision`, shape (M, d), and at which targets the quick pass lost digits.

    With `shard`, the design holds one device's share of the sources, and the sums are over all devices.
    """
    passes, summand = _Passes(design, targets, precision, shard), partial(_moments, design, squares)
    sums, centre, middle = passes.quick(summand)
    sums = sums._replace(centre=centre, peak=_peak(design.kernel, targets.x, jnp.zeros_like(centre[:, 0])))
    unsure = targets.live & ~_precise(*lax.stop_gradient((design, sums, targets, precision, middle)))
    if not careful:
        return sums, unsure
    redone, centre, shift = passes.careful(summand, unsure)
    redone = redone._replace(centre=centre, peak=_peak(design.kernel, targets.x, shift))
    return where_rows(unsure, redone, sums), unsure


def equivalent_sums(
    design: Design, targets: Targets, precision: Array, unsure: Array | None, shard: bool = False
) -> Array:
    """Σ ℓᵢ(x) Yᵢ, shape (M, k), from the targets' `influence`. Those that were `unsure` are centred as they were."""
    passes, summand = _Passes(design, targets, precision, shard), partial(_equivalent, design)
    sums = passes.quick(summand)[0]
    return sums if unsure is None else where_rows(unsure, passes.careful(summand, unsure)[0], sums)


Summand = Callable[[Targets, Array, Sources, Array], Any]
"""From a tile of targets, their centre, a tile of sources and its weights (S, T) to sums of shape (…, T)."""


class _Passes:
    """The two ways to add up a `Summand` over the tiles in reach."""

    def __init__(self, design: Design, targets: Targets, precision: Array, shard: bool) -> None:
        self.design, self.targets, self.precision, self.shard = design, targets, precision, shard
        self.shape, self.cutoff = design.tile_shape(len(targets.x)), _accuracy(design).cutoff
        self.tiles = _cut(design.sources, self.shape[0])
        self.boxes = _bounds(self.tiles.x, abs(self.tiles.weight)[..., None])

    def quick(self, summand: Summand) -> tuple[Any, Array, Array]:
        """The sums; and for each target, the centre of its tile's basis and the middle of its tile."""
        tiles, precision = _cut((self.targets, self.precision), self.shape[1])
        boxes = _bounds(tiles.x, precision, tiles.basis, tiles.live[..., None].astype(precision.dtype))
        columns = precision.shape[-1]
        basis = boxes.columns(2 * columns, -1)
        centres = jnp.clip(basis.middle, self.design.limits[:1], self.design.limits[1:2])

        def sums(item: tuple[Targets, Array, _Range, Array]) -> Any:
            tile, precision, box, centre = item
            near = self._least_decay(box.columns(0, columns), box.low[columns : 2 * columns]) < self.cutoff
            return self._sweep(summand, near, tile, precision, centre, 0.0)

        found = sparse_map(sums, boxes.high[:, -1] > 0, (tiles, precision, boxes, centres))
        each = partial(jnp.repeat, repeats=self.shape[1], axis=0)
        return self._total(found), each(centres), each(boxes.columns(0, columns).middle)

    def careful(self, summand: Summand, wanted: Array) -> tuple[Any, Array, Array]:
        """The sums at the wanted targets; each one's centre, and the logarithm that its weights were raised by."""
        kernel, together = self.design.kernel, math.gcd(tile_sizes().careful, len(wanted))

        def sums(item: tuple[Targets, Array]) -> tuple[Any, Array, Array]:
            tile, precision = _cut(item, 0)
            bound = lax.stop_gradient(self._least_decay(_Range(tile.x[0], tile.x[0]), precision[0]))
            centre, shift = _heaviest(*lax.stop_gradient((kernel, self.tiles, bound, tile, precision)))
            if self.shard:
                centres, shifts = lax.all_gather((centre, shift), AXIS)
                centre, shift = centres[shifts.argmin()], shifts.min()
            shift = jnp.where(kernel.gaussian & jnp.isfinite(shift), shift, 0)
            near = bound < shift + self.cutoff
            return self._sweep(summand, near, tile, precision, centre, shift), centre, shift

        items = _cut((self.targets, self.precision), together)
        found, centre, shift = _join(sparse_map(jax.vmap(sums), _cut(wanted, together).any(1), items))
        return self._total(found), centre, shift

    def _least_decay(self, x: "_Range", precision: Array) -> Array:
        boxes = self.boxes.columns(0, -1)
        gap = jnp.maximum(jnp.maximum(boxes.low - x.high[None], x.low[None] - boxes.high), 0)
        return jnp.where(self.boxes.high[:, -1] > 0, self.design.kernel.least_decay(gap, precision), jnp.inf)

    def _sweep(
        self, summand: Summand, near: Array, tile: Targets, precision: Array, centre: Array, shift: Array
    ) -> Any:
        x, precision = tile.x.T, precision.T  # Outside the loop, so that each column is contiguous within it.

        def pair(sources: Sources) -> Any:
            weights = self.design.kernel.weights(sources.x, x, precision, shift)
            weights = jnp.where(sources.group[:, None] == tile.group[None], 0, weights)
            return summand(tile, centre, sources, weights)

        return sparse_sum(pair, near, self.tiles)

    def _total(self, tiled: Any) -> Any:
        """From (tiles, …, T) to a row for each target, over all devices."""
        sums = _join(jax.tree.map(lambda array: array.swapaxes(1, 2), tiled))
        return lax.psum(sums, AXIS) if self.shard else sums


def _moments(
    design: Design, squares: bool, tile: Targets, centre: Array, sources: Sources, weights: Array
) -> Sums:
    """As a `Summand`, so without the centre and the peak."""
    powers, responses, noisy = features(design, sources, centre, design.degree)
    terms = powers[: monomials.count(len(centre), design.degree)]
    if design.family is None:
        moments, mass, information = _times(jnp.concatenate([powers, responses]), weights), None, weights
    else:
        # The information takes the place of XᵀWX, and the score that of XᵀWy.
        about = jax.vmap(partial(monomials.about, order=design.degree, unit=design.unit), out_axes=1)
        predictor = about(tile.coefficients, (tile.basis - centre[None]) * design.unit[None])
        z = (sources.basis.T - centre[:, None]) * design.unit[:, None]
        eta = _times(monomials.evaluate(z, design.degree).T, predictor)
        mean, variance = design.family.moments(eta if sources.offset is None else eta + sources.offset)
        information = weights * variance
        moments = jnp.concatenate([_times(powers, information), _times(terms, weights * (sources.y - mean))])
        mass = _times(jnp.concatenate([powers[: 1 + len(z)], responses[:1]]), weights)
    own = None
    if design.ridge is not None and design.ridge.level_ridges is not None and len(design.ridge.level_ridges):
        same = (
            sources.x[:, j, None] == tile.x[None, :, j] for j in np.flatnonzero(design.kernel.categorical)
        )
        own = jnp.concatenate([_times(terms, jnp.where(each, information, 0)) for each in same])
    return Sums(moments, _times(noisy, weights * information) if squares else None, None, None, mass, own)


def _equivalent(design: Design, tile: Targets, centre: Array, sources: Sources, weights: Array) -> Array:
    assert tile.influence is not None
    z = (sources.basis.T - centre[:, None]) * design.unit[:, None]
    terms = monomials.by_table(z, design.degree) * sources.weight[None]
    return _times(sources.y.T, weights * _times(terms.T, tile.influence.T))


def _peak(kernel: Weighting, x: Array, shift: Array) -> Array:
    origin = jnp.zeros_like(x[:1])
    return kernel.weights(origin, origin.T, origin.T, shift[None])[0] + 0 * shift


class _Range(NamedTuple):
    low: Array
    high: Array

    @property
    def middle(self) -> Array:
        return self.low + (self.high - self.low) / 2

    def columns(self, start: int, stop: int) -> "_Range":
        return _Range(self.low[..., start:stop], self.high[..., start:stop])


def _bounds(*tiled: Array) -> _Range:
    """The range of each column within each tile. One joint reduction, as each costs time to compile."""
    columns = lax.stop_gradient(jnp.concatenate(tiled, axis=2))
    infinity = np.array(np.inf, columns.dtype)

    def widest(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return lax.min(a[0], b[0]), lax.max(a[1], b[1])

    return _Range(*lax.reduce((columns, columns), (infinity, -infinity), widest, (1,)))


def _precise(design: Design, sums: Sums, tile: Targets, precision: Array, middle: Array) -> Array:
    """Which targets the quick pass served without losing more digits than allowed."""
    total, size, accuracy = sums.moments[:, :1], tile.basis.shape[1], _accuracy(design)
    offset = (tile.x - middle) * precision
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
