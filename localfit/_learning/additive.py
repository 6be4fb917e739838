"""Backfitted curves as the basis of a local fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from .._arrays import Array
from .._estimator.target import Points
from .._inputs.terms import target_points
from .backfit import Backfit, Backfitter, Curves
from .crossfit import WIDEST
from .folds import FoldedData
from .stage import Candidate, Change, Stage


@dataclass(frozen=True, eq=False, repr=False)
class Additive:
    """A learnt curve for each column, in the units of y; or if `joined`, their sum with its products.

    Attributes:
        joined: Whether the basis is that one function.
    """

    _backfitter: Backfitter
    _fit: Backfit
    joined: bool

    @classmethod
    def of(cls, folded: FoldedData, joined: bool = False) -> "Additive":
        backfitter = Backfitter(folded)
        return cls(backfitter, backfitter.fit(), joined)

    @property
    def values(self) -> Partial:
        function = _joined if self.joined else _separate
        return Partial(function, self._fit.curves, self._backfitter.level, self._backfitter.spread)

    def __call__(self, point: Array) -> Array:
        """The basis at one point: shape (d,), or (1,) if joined."""
        return self.values(jnp.reshape(point, (1, -1)))[0]

    def __repr__(self) -> str:
        return f"Additive(joined={self.joined})"

    def points(self, x: np.ndarray, slopes: bool = False) -> Points:
        if slopes:
            return target_points(self, x, x[:1], slopes)
        return Points(
            x, self.values(x, self._backfitter.stencils if x is self._backfitter.folded.x else None)
        )

    def refit(self, folded: FoldedData) -> "Additive":
        return Additive.of(folded, self.joined)

    def change(self, noise: np.ndarray) -> Change:
        curves, parameters = self._fit.about, self._fit.parameters(noise)

        def at(x: np.ndarray) -> np.ndarray:
            stencils = curves.stencils(x)
            if self.joined:
                return (curves.tangent(curves.atoms(x, stencils), stencils) @ parameters)[:, None]
            values = parameters[: curves.values.size].reshape(*curves.values.shape, -1)
            return np.stack(
                [(v[at] * by[..., None]).sum(1) for v, (at, by) in zip(values, stencils, strict=True)], 1
            )

        return at

    @cached_property
    def by_fold(self) -> np.ndarray:
        """The basis at the rows as learnt without each fold, (folds, n, q)."""
        folded = self._backfitter.folded
        bases = (replace(self, _fit=self._backfitter.again(self._fit, ~held)) for held in folded.held_out())
        return np.stack([basis.points(folded.x).basis for basis in bases])


def _joined(curves: Curves, level: Array, spread: Array, x: Array, stencils: Any = None) -> Array:
    return level + spread * curves.total(curves.atoms(x, stencils))[:, None]


def _separate(curves: Curves, level: Array, spread: Array, x: Array, stencils: Any = None) -> Array:
    return spread * curves.atoms(x, stencils)[:, len(curves.grids) :]


def tuned(folded: FoldedData, basis: Additive | None = None, name: str = "additive") -> Candidate:
    """The local fit on this basis, by default on the curves."""
    basis, columns = basis or Additive.of(folded), folded.x.shape[1]
    if not folded.small:
        # The curves' few degrees of freedom leak too little to matter beside this many rows.
        return Candidate(name, Stage(folded, basis, folded.select(basis.points(folded.x).basis, 1)), columns)
    crossfit, folds = folded.crossfit, folded.crossfit.on_bases(basis.by_fold)
    point = crossfit.tune(folds, np.full(columns, -1.3 if columns < 3 else -0.8)).point
    return Candidate(
        name, Stage(folded, basis, crossfit.bandwidth(point)), columns, crossfit.residuals(folds, point)
    )


def unsmoothed(folded: FoldedData, basis: Additive, name: str) -> Candidate:
    """The global fit on this basis."""
    stage = Stage(folded, basis, folded.widest)
    if not folded.small:
        return Candidate(name, stage, 0)
    folds = folded.crossfit.on_bases(basis.by_fold)
    return Candidate(name, stage, 0, folded.crossfit.residuals(folds, np.full(len(stage.bandwidth), WIDEST)))
