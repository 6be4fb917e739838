"""Functions of one column, held as their values at a few nodes, and the local fits that learn them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, namespace
from .._kernels import Weighting
from .._solve import factorise

_TERMS = 6
"""The local polynomials are linear, cubic and quintic."""

_RUNGS = 11
"""How many bandwidths are tried, from infinite down to the spacing of the nodes."""


class Grid(NamedTuple):
    """The nodes of one column, at least two of them. Between nodes a curve is a cubic; beyond, a line."""

    nodes: np.ndarray

    def locate(self, x: Array) -> tuple[Array, Array]:
        """The interval that each value belongs to, and its position there, from 0 to 1 if it is inside."""
        xp = namespace(self, x)
        nodes = xp.asarray(self.nodes)
        cell = xp.clip(xp.searchsorted(nodes, x) - 1, 0, len(nodes) - 2)
        return cell, (x - nodes[cell]) / (nodes[cell + 1] - nodes[cell])

    def stencil(self, x: Array) -> tuple[Array, Array]:
        """The four nodes that give a curve's value at each of `x`, and their weights: both (m, 4).

        This is Hermite interpolation, with each node's slope from the parabola through it and its neighbours.
        """
        xp, (cell, position) = namespace(self, x), self.locate(x)
        t = xp.where(position < 0, 0, xp.where(position > 1, 1, position))
        gaps = xp.diff(self.nodes)
        share = gaps[1:] / (gaps[1:] + gaps[:-1])  # of the chord before a node
        before, after = (xp.append(1, gaps[1:] / gaps[:-1]), xp.append(gaps[:-1] / gaps[1:], 1))
        left, right = xp.append(0, share)[cell], xp.append(1 - share, 0)[cell]
        # The cubic is the chord, plus each end's departure from the chord's slope times its Hermite function.
        first, second = t * (1 - t) ** 2 * left, -(t**2) * (1 - t) * right
        rise = position - first - second
        first, second = first * before[cell], second * after[cell]
        index = xp.clip(cell[:, None] + np.arange(-1, 3)[None], 0, len(self.nodes) - 1)
        return index, xp.stack([-first, 1 + first - rise, rise - second, second], axis=1)

    def shares(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two nodes that each row is binned to, and its share at each: both (m, 2)."""
        cell, position = self.locate(x)
        position = np.clip(position, 0, 1)
        return np.stack([cell, cell + 1], axis=1), np.stack([1 - position, position], axis=1)

    def curve(self, values: np.ndarray, x: Array) -> Array:
        """The curve with these values at the nodes, at each of `x`."""
        index, weights = self.stencil(x)
        return (namespace(x).asarray(values)[index] * weights).sum(1)


def node_count(rows: int) -> int:
    """The most nodes that a column gets."""
    return 32 if rows <= 256 else 64 if rows <= 4096 else 128 if rows <= 65_536 else 256


def grid(column: np.ndarray, count: int) -> Grid:
    """Nodes at values of the column, spread half evenly and half by rank, so that none is without data."""
    values = np.unique(column)
    if len(values) == 1:
        return Grid(np.array([values[0], values[0] + max(abs(values[0]), 1)]))
    if len(values) <= count:
        return Grid(values)
    measure = (values - values[0]) / np.ptp(values) + np.linspace(0, 1, len(values))
    nearest = np.interp(np.linspace(0, 2, count), measure, np.arange(len(values))).round()
    return Grid(values[np.unique(nearest.astype(int))])


class Ladder(NamedTuple):
    """The bandwidths that a column's curve is tried with. Nodes are scaled to (0, 1), and padded."""

    nodes: np.ndarray  # (G,)
    precision: np.ndarray  # (rungs, G) 1/h at each node


def ladder(nodes: np.ndarray, size: int) -> Ladder:
    """Where nodes are sparse a window stays wide enough to reach a few, unless there are few in all."""
    unit = (nodes - nodes[0]) / np.ptp(nodes)
    reach = np.sort(abs(unit[:, None] - unit[None]), axis=1)[:, min(_TERMS, len(unit) - 1)]
    sharpest = (2.5 if len(unit) > 2 * _TERMS else 8) / reach
    rungs = np.append(0, np.geomspace(2.5, np.median(sharpest), _RUNGS - 1))
    padding = 0, size - len(unit)
    return Ladder(
        np.pad(unit, padding), np.pad(np.minimum(rungs[:, None], sharpest[None]), ((0, 0), padding))
    )


@jax.jit
def smoothers(ladder: Ladder, mass: Array) -> Array:
    """For each bandwidth and degree, the matrix from Σ w·y at the nodes to the fit there: (fits, G, G).

    `mass` is Σ w at the nodes. The first two fits are zero and the straight line.
    """
    nodes, gaussian = ladder.nodes, Weighting("gaussian")
    offsets = nodes[None] - nodes[:, None]
    powers = jnp.stack([offsets**p for p in range(2 * _TERMS - 1)], axis=1)
    kernel = jax.vmap(lambda row: gaussian.weights(nodes[:, None], nodes[None], row[None]).T)(
        ladder.precision
    )
    moments = jnp.einsum("rts,tps->rtp", kernel, powers * mass[None, None], precision="highest")
    orders, intercept = np.arange(_TERMS), jnp.eye(_TERMS, dtype=nodes.dtype)[0]
    places = orders[:, None] + orders[None]
    used = np.maximum.outer(orders, orders)[None] <= orders[1::2, None, None]
    grams = jnp.where(used[None, :, None], moments[:, None][..., places], 0)
    influence = jax.vmap(lambda gram: factorise(gram, intercept).solve(intercept))(
        grams.reshape(-1, _TERMS, _TERMS)
    )
    influence = influence.reshape(grams.shape[:-1])
    polynomials = sum(influence[..., p, None] * powers[None, None, :, p] for p in range(_TERMS))
    fits = kernel[:, None] * polynomials
    # At a node whose own rows are left out, a high degree may extrapolate wildly: the line serves there.
    variance = (fits**2 * mass[None, None, None]).sum(3, keepdims=True)
    fits = jnp.where(variance > 2 * jnp.maximum(variance[:, :1], 1), fits[:, :1], fits)
    return jnp.pad(fits.reshape(-1, len(nodes), len(nodes)), ((1, 0), (0, 0), (0, 0)))
