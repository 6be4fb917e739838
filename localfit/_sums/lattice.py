"""The lattice engine: rows are spread onto a grid, where the kernel sums are convolutions.

Spreading is the transpose of cubic Lagrange interpolation. So summing a smooth function over the nodes, with
the spread weights, is summing its interpolant over the rows.
"""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .. import _monomials as monomials
from .._arrays import Array, namespace
from .._kernels import Weighting
from .._warp import Warp
from .._window import Window

_LAGRANGE = np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-2, -3, 6, -1], [0, 6, 0, 0]]) / 6
"""The coefficients of t³, t², t and 1 in the weights of the nodes at −1, 0, 1 and 2."""

_LONGEST_PRODUCT = 1024
"""Along a longer axis a transform is cheaper than a matrix."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Lattice:
    """A regular grid. It spans all but its outermost cells."""

    origin: Array  # (d,) the first node
    spacing: Array
    shape: tuple[int, ...] = field(metadata={"static": True})

    @property
    def low(self) -> Array:
        return self.origin + self.spacing

    @property
    def high(self) -> Array:
        return self.origin + self.spacing * (np.array(self.shape, self.spacing.dtype) - 2)

    @property
    def coarser(self) -> "Lattice":
        """The lattice of every other node, extended so that it spans all of this one's."""
        return Lattice(
            self.origin - 2 * self.spacing, 2 * self.spacing, tuple((g + 1) // 2 + 3 for g in self.shape)
        )

    @property
    def nodes(self) -> np.ndarray:
        """Shape (nodes, d)."""
        return self.origin + np.indices(self.shape).reshape(len(self.shape), -1).T * self.spacing

    def axis(self, j: int) -> Array:
        """The nodes' coordinates along one axis, (size, 1)."""
        return self.origin[j] + np.arange(self.shape[j], dtype=self.spacing.dtype)[:, None] * self.spacing[j]

    def along(self, j: int, values: Array) -> Array:
        """Values for that axis, repeated over the others."""
        return lax.broadcast_in_dim(values.ravel(), self.shape, (j,))

    def stretches(self, warp: Warp) -> Array:
        """dx/du at the nodes, (d, nodes)."""
        parts = (self.along(j, warp.column(j).stretch(self.axis(j))) for j in range(len(self.shape)))
        return jnp.stack([part.ravel() for part in parts])

    def moved(self, offset: Array) -> "Lattice":
        return replace(self, origin=self.origin + offset)

    def locate(self, x: Array) -> tuple[Array, Array]:
        """The first of each point's four nodes along each axis, and how far it lies past the second.

        A point that is not spanned is moved to the edge.
        """
        sizes = np.array([self.shape], x.dtype)
        place = (x - self.origin[None]) * (1 / self.spacing)[None]
        place = jnp.where(place >= 1, jnp.minimum(place, sizes - 2), 1)
        cell = lax.stop_gradient(jnp.minimum(jnp.floor(place), sizes - 3))
        return cell.astype("int32") - 1, place - cell


def within(x: Array, low: Array, high: Array) -> Array:
    """Which points lie in a box."""
    return reduce(operator.and_, [(x[:, j] >= low[j]) & (x[:, j] <= high[j]) for j in range(x.shape[1])])


def _weights(fraction: Array) -> Array:
    """Those of the four nodes, (rows, 4)."""
    powers = _LAGRANGE.astype(fraction.dtype)[:, None]
    return reduce(lambda total, coefficients: total * fraction[:, None] + coefficients, powers)


def _folded(grid: Array, first: Array) -> tuple[Array, Array]:
    """With the channels folded into the last axis, a stencil is a few contiguous runs."""
    steps = np.array([[1] * (grid.ndim - 2) + [grid.shape[-1]]], np.int32)
    return grid.reshape(*grid.shape[:-2], -1), first * steps


def spread(lattice: Lattice, grid: Array, x: Array, values: Array) -> Array:
    """Add `values`, (rows, c), to `grid`, (*shape, c). Rows that the lattice does not span are left out."""
    (first, fraction), axes = lattice.locate(x), tuple(range(x.shape[1]))
    updates = jnp.where(within(x, lattice.low, lattice.high)[:, None], values, 0)
    for j in reversed(axes):
        updates = (_weights(fraction[:, j])[:, :, None] * updates[:, None]).reshape(len(x), -1)
    return lax.scatter_add(
        *_folded(grid, first),
        updates.reshape(len(x), *(4,) * (len(axes) - 1), -1),
        lax.ScatterDimensionNumbers(tuple(j + 1 for j in axes), (), axes),
        mode="promise_in_bounds",
    ).reshape(grid.shape)


def interpolate(lattice: Lattice, grid: Array, x: Array) -> Array:
    """`grid`, (*shape, c), at the points: (rows, c)."""
    (first, fraction), axes = lattice.locate(x), tuple(range(x.shape[1]))
    values = lax.gather(
        *_folded(grid, first),
        lax.GatherDimensionNumbers(tuple(j + 1 for j in axes), (), axes),
        (*(4,) * (len(axes) - 1), 4 * grid.shape[-1]),
        mode="promise_in_bounds",
    )
    for j in axes:
        weights, values = _weights(fraction[:, j]), values.reshape(len(x), 4, -1)
        values = reduce(operator.add, [weights[:, i, None] * values[:, i] for i in range(4)])
    return values


def worst_nearby(grid: Array) -> Array:
    """For the stencil that starts at each node, the greatest value on it."""
    for axis, size in enumerate(grid.shape):
        grid = reduce(namespace(grid).maximum, [grid[_along(axis, i, i + size - 3)] for i in range(4)])
    return grid


def at_stencils(lattice: Lattice, grid: Array, x: Array) -> Array:
    """`grid` at the first node of each point's stencil."""
    return _lookup(grid, tuple(lattice.locate(x)[0].T))


def _lookup(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def refine(grid: Array, shape: tuple[int, ...]) -> Array:
    """Interpolate a grid on `lattice.coarser`, (*shape, c), at the nodes of `lattice`, which has this shape."""
    xp = namespace(grid)
    for axis, size in enumerate(grid.shape[:-1]):
        a, b, c, d = (grid[_along(axis, i, i + size - 3)] for i in range(4))
        pairs = xp.stack([b, (9 * (b + c) - (a + d)) * (1 / 16)], axis + 1)
        grid = pairs.reshape(*grid.shape[:axis], -1, *grid.shape[axis + 1 :])[_along(axis, 0, shape[axis])]
    return grid


def coarsen(grid: Array) -> Array:
    """Spread the nodes of a lattice onto those of its `coarser`: the transpose of `refine`."""
    xp = namespace(grid)
    for axis, size in enumerate(grid.shape[:-1]):
        wide = xp.pad(grid, [(5, 6 + size % 2) if each == axis else (0, 0) for each in range(grid.ndim)])
        a, b, own, c, d = (wide[_along(axis, i, i + size + size % 2 + 5, 2)] for i in (0, 2, 3, 4, 6))
        grid = own + (9 * (b + c) - (a + d)) * (1 / 16)
    return grid


def _along(axis: int, *ends: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(*ends))


class Offsets(NamedTuple):
    """The monomials, up to an order, of a row's offset from a node, times `unit`.

    On a warped lattice the offset is in the user's coordinates, divided by the warp's stretch at the node.
    """

    unit: Array
    order: int
    warp: Warp | None = None


def node_sums(
    lattice: Lattice, grid: Array, kernel: Weighting, window: Window, offsets: Offsets, power: int = 1
) -> Array:
    """Σ Kᵖᵒʷᵉʳ · (monomials of the offset) · channel at each node: (monomials · c, nodes)."""
    channels = jnp.moveaxis(grid, -1, 0)
    separable = kernel.separable(len(lattice.shape)) and window.whitening is None
    method = _by_products if separable and max(lattice.shape) <= _LONGEST_PRODUCT else _by_transform
    sums = method(lattice, channels, kernel, window, offsets, power)
    return jnp.concatenate([part.reshape(len(channels), -1) for part in sums])


def _by_products(
    lattice: Lattice, channels: Array, kernel: Weighting, window: Window, offsets: Offsets, power: int
) -> list[Array]:
    """One matrix uᵃK(u) for each axis and exponent."""
    sums: dict[tuple[int, ...], Array] = {(): channels}
    unit, order, warp = offsets
    product = partial(jnp.tensordot, axes=(2, -1), precision="highest")
    for axis, size in reversed(list(enumerate(lattice.shape))):
        offset = np.arange(1 - size, size, dtype=channels.dtype) * lattice.spacing[axis]
        taps = kernel.about_zero(offset[:, None], Window(window.precision[axis, None])) ** power
        index = lax.iota("int32", size)
        toeplitz = index[None] - index[:, None] + (size - 1)
        if warp is None:
            taps = monomials.evaluate(offset[None] * unit[axis], order) * taps[None]
            matrices = jax.vmap(_lookup, (0, None))(taps, toeplitz)
        else:
            along = warp.column(axis)
            odd, even = (_lookup(step[:, 0], toeplitz) for step in along.steps(offset[:, None]))
            bent = odd + along.bend(lattice.axis(axis)) * even
            matrices = monomials.evaluate(bent[None] * unit[axis], order) * _lookup(taps, toeplitz)[None]
        # Each product takes the last axis and puts it first, so the axes end in the order they began.
        sums = {
            (a, *tail): part
            for tail, values in sums.items()
            for a, part in enumerate(product(matrices[: order - sum(tail) + 1], values))
        }
    return [jnp.moveaxis(sums[e], -1, 0) for e in monomials.exponents(len(lattice.shape), order)]


def _by_transform(
    lattice: Lattice, channels: Array, kernel: Weighting, window: Window, offsets: Offsets, power: int
) -> list[Array]:
    """Any kernel and bandwidth matrix, by a Fourier transform that is padded so as not to wrap around."""
    padded, axes = tuple(2 * size for size in lattice.shape), tuple(range(-len(lattice.shape), 0))
    steps = [np.fft.fftfreq(size, -1 / size).astype(channels.dtype) for size in padded]
    offset = (
        jnp.stack(jnp.meshgrid(*steps, indexing="ij"), -1).reshape(-1, len(padded)) * lattice.spacing[None]
    )
    taps = kernel.about_zero(offset, window) ** power
    (unit, order, warp), columns = offsets, len(padded)
    parts = [offset] if warp is None else warp.steps(offset)
    taps = monomials.evaluate(jnp.concatenate([part.T * unit[:, None] for part in parts]), order) * taps[None]
    spectrum = (
        jnp.fft.rfftn(taps.reshape(-1, 1, *padded), axes=axes) * jnp.fft.rfftn(channels, padded, axes)[None]
    )
    sums = jnp.fft.irfftn(spectrum, padded, axes)[(..., *map(slice, lattice.shape))]
    if warp is None:
        return list(sums)
    # A warped offset is odd + bend · even, of which only the bend depends on the node. Expand its powers.
    bends = [lattice.along(j, warp.column(j).bend(lattice.axis(j)))[None] for j in range(columns)]
    whole: dict[tuple[int, ...], Array] = {}
    for exponents, part in zip(monomials.exponents(2 * columns, order), sums, strict=True):
        odd, even = exponents[:columns], exponents[columns:]
        factor = math.prod(math.comb(a + b, b) * bend**b for a, b, bend in zip(odd, even, bends, strict=True))
        total = tuple(map(operator.add, odd, even))
        whole[total] = whole.get(total, 0) + factor * part
    return [whole[exponents] for exponents in monomials.exponents(columns, order)]
