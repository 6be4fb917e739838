"""A curve for each column by backfitting, refined with the few products of curves that the data support.

The model is y = b + Σ fⱼ(xⱼ) + Σ γ·u·v, where u and v are each a column or a curve. Without the products, an
interaction would act as noise on the curves, and a curve would be learnt as much from rows where it hardly
matters as from those where it does. With them, the model is linearised about the current fit: curve j gets
the multiplier ∂m/∂fⱼ, and backfitting is one linear system in the values at the nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
import scipy

from .._arrays import Array, namespace
from .curves import Grid, grid, ladder, node_count, smoothers
from .folds import FoldedData
from .products import choose, inverse, least_squares

_CHARGE = 2.5
"""For each degree of freedom of a curve, in units of σ². Mallows's 2 undersmooths too often."""

_TEMPERATURE = 2.5
"""A curve is the mean of its local fits, weighted by exp(−charged error / this)."""

_PLAIN_BONUS = 8.0
"""Zero and the straight line would otherwise be outweighed by the many fits that are nearly straight."""

_DAMPING = 1 - 1e-10
"""Columns that repeat each other share their curve evenly, where undamped backfitting has no one solution."""

Stencil = tuple[np.ndarray, np.ndarray]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Curves:
    """The model, for standardised y. Its *atoms* are the standardised columns, then the curves."""

    grids: tuple[Grid, ...]
    centre: np.ndarray
    scale: np.ndarray
    values: np.ndarray  # (d, G) at the nodes
    pairs: np.ndarray  # (products, 2) the atoms in each product
    coefficients: np.ndarray  # b, then each γ

    def atoms(self, x: Array, stencils: Sequence[Stencil] | None = None) -> Array:
        """Shape (m, 2d), from NumPy or traced points."""
        xp, stencils = namespace(self, x), stencils or self.stencils(x)
        curves = [(xp.asarray(v)[at] * by).sum(1) for v, (at, by) in zip(self.values, stencils, strict=True)]
        return xp.concatenate([(x - self.centre[None]) / self.scale[None], xp.stack(curves, axis=1)], axis=1)

    def stencils(self, x: Array) -> list[Stencil]:
        return [nodes.stencil(x[:, j]) for j, nodes in enumerate(self.grids)]

    def products(self, atoms: Array) -> Array:
        """The terms that `coefficients` multiply."""
        xp, products = namespace(atoms), atoms[:, self.pairs[:, 0]] * atoms[:, self.pairs[:, 1]]
        return xp.concatenate([xp.ones_like(atoms[:, :1]), products], axis=1)

    def total(self, atoms: Array) -> Array:
        """The whole model, shape (m,)."""
        return atoms[:, len(self.grids) :].sum(1) + (self.products(atoms) * self.coefficients[None]).sum(1)

    def tangent(
        self, atoms: np.ndarray, stencils: Sequence[Stencil], weights: np.ndarray | None = None
    ) -> "scipy.sparse.csr_array":
        """The derivative of the model at some points in its parameters: `values`, then `coefficients`."""
        (columns, size), products = self.values.shape, self.products(atoms)
        slopes = np.ones_like(atoms)
        for (u, v), coefficient in zip(self.pairs, self.coefficients[1:], strict=True):
            slopes[:, [u, v]] += coefficient * atoms[:, [v, u]]
        parts = [(at + j * size, by * slopes[:, columns + j, None]) for j, (at, by) in enumerate(stencils)]
        parts.append(
            (np.broadcast_to(self.values.size + np.arange(len(products.T)), products.shape), products)
        )
        index, entries = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        if weights is not None:
            entries *= weights[:, None]
        starts = np.arange(len(atoms) + 1) * index.shape[1]
        shape = len(atoms), self.values.size + len(self.coefficients)
        return scipy.sparse.csr_array((entries.ravel(), index.ravel(), starts), shape=shape)


class Backfit(NamedTuple):
    """The curves, and the linear map from y to their parameters with all choices held fixed."""

    curves: Curves
    freedom: np.ndarray  # of each curve
    about: Curves  # where the model was linearised
    binning: "scipy.sparse.csc_array"  # from y to its sums at the nodes
    smoother: np.ndarray  # from the sums of partial residuals to the parameters
    system: np.ndarray

    def parameters(self, y: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.system, self.smoother @ (self.binning @ y))


class Backfitter:
    """What backfitting needs of the data, whichever of its rows are left out. Isolated rows always are."""

    def __init__(self, folded: FoldedData) -> None:
        x, y = (array[folded.scales.scored] for array in (folded.x, folded.y))
        self.folded, self.level, self.spread = folded, float(np.median(y)), float(np.ptp(y)) or 1.0
        self.y, size = (folded.y - self.level) / self.spread, node_count(len(x))
        grids = tuple(grid(column, size) for column in x.T)
        values, pairs = np.zeros((len(grids), size)), np.zeros((0, 2), int)
        self.start = Curves(grids, np.median(x, axis=0), folded.scales.width, values, pairs, np.zeros(1))
        self.stencils = self.start.stencils(folded.x)
        self.shares = [nodes.shares(column) for nodes, column in zip(grids, folded.x.T, strict=True)]
        self.ladders = [ladder(nodes.nodes, size) for nodes in grids]

    def fit(self) -> Backfit:
        """Learn the curves; then choose products, and learn the curves again."""
        weights = self.folded.counted
        fit = self._step(self.start, weights, np.zeros(len(self.stencils)), sweeps=3)
        pairs = choose(fit.curves.atoms(self.folded.x, self.stencils), self.y, weights, fit.freedom)
        if len(pairs) == 0:
            return fit
        return self._step(
            self._balanced(replace(fit.curves, pairs=pairs), weights), weights, fit.freedom, sweeps=2
        )

    def again(self, fit: Backfit, kept: np.ndarray) -> Backfit:
        """The same products and multipliers, with curves and their smoothing from the rows that are `kept`."""
        return self._step(fit.curves, self.folded.counted * kept, fit.freedom, sweeps=1)

    def _balanced(self, curves: Curves, weights: np.ndarray) -> Curves:
        """With the best coefficients for these curves. A linearised step misses them if a factor changes much."""
        atoms = curves.atoms(self.folded.x, self.stencils)
        rest = self.y - atoms[:, len(curves.grids) :].sum(1)
        return replace(curves, coefficients=least_squares(curves.products(atoms), rest, weights))

    def _step(self, about: Curves, weights: np.ndarray, freedom: np.ndarray, sweeps: int) -> Backfit:
        """One Gauss–Newton step. Each sweep chooses every curve's smoother anew, then solves for all at once.

        A curve is the local fit to its own values plus the binned residuals, so binning adds no bias to it.
        """
        atoms, (columns, size) = about.atoms(self.folded.x, self.stencils), about.values.shape
        reading, binning = about.tangent(atoms, self.stencils), about.tangent(atoms, self.shares, weights).T
        point, residuals = np.append(about.values, about.coefficients), self.y - about.total(atoms)
        working = residuals + reading @ point
        point[columns * size] += np.average(residuals, weights=weights)
        others, sums = (binning @ reading).toarray(), binning @ working

        blocks, rest = [slice(j * size, (j + 1) * size) for j in range(columns)], slice(columns * size, None)
        masses = [others[block, block].sum(1) for block in blocks]
        fits = [np.asarray(smoothers(*pair), float) for pair in zip(self.ladders, masses, strict=True)]
        smoother, freedom = np.zeros_like(others), freedom.copy()
        smoother[rest, rest], others[rest, rest] = _DAMPING * inverse(others[rest, rest]), 0
        for block, mass in zip(blocks, masses, strict=True):
            others[block, block] -= np.diag(mass)
        for _ in range(sweeps):
            for j, (block, mass) in enumerate(zip(blocks, masses, strict=True)):
                residuals, partial = working - reading @ point, sums[block] - others[block] @ point
                variance = (
                    weights @ residuals**2 / max(np.count_nonzero(weights) - freedom.sum() - 1, 1) + 1e-24
                )
                charges = traces = fits[j].diagonal(axis1=1, axis2=2) @ mass
                if self.folded.groups is not None:
                    charges = np.maximum(
                        traces, self._covariances(fits[j], binning[block], residuals) / variance
                    )
                shares = _shares(fits[j] @ partial, partial, mass, variance, charges)
                mean = np.tensordot(shares[shares > 0], fits[j][shares > 0], 1)
                smoother[block, block] = _DAMPING * (mean - (mass @ mean)[None] / mass.sum())
                point[block], freedom[j] = smoother[block, block] @ partial, shares[1:] @ (traces[1:] - 1)
            system = np.eye(len(others)) + smoother @ others
            point = np.linalg.solve(system, smoother @ sums)
        curves = self._balanced(
            replace(about, values=point[: columns * size].reshape(columns, size)), weights
        )
        return Backfit(curves, freedom, about, binning, smoother, system)

    def _covariances(
        self, fits: np.ndarray, binning: "scipy.sparse.csc_array", residuals: np.ndarray
    ) -> np.ndarray:
        """Σ Cov(ŷᵢ, yᵢ) for each fit, if the errors within a group may be correlated."""
        sums = binning @ scipy.sparse.csr_array((residuals, (np.arange(len(residuals)), self.folded.groups)))
        return np.tensordot(fits, (sums @ sums.T).toarray(), 2)


def _shares(
    fits: np.ndarray, sums: np.ndarray, mass: np.ndarray, variance: float, freedom: np.ndarray
) -> np.ndarray:
    """The weight of each local fit in the curve. Slight ones are dropped, so that a curve can be exactly zero."""
    errors = (fits * (fits * mass - 2 * sums)).sum(1) + sums.sum() ** 2 / mass.sum() * (freedom > 0)
    scores = errors / variance + _CHARGE * np.maximum(freedom - 1, 0)
    scores[:2] -= _PLAIN_BONUS
    shares = np.exp((scores.min() - scores) / _TEMPERATURE)
    shares[shares < 0.05] = 0
    return shares / shares.sum()
