"""A weighted average of fits. Every procedure gives one, most of them with a single member."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from .._arrays import Array
from .._estimator.target import Fit
from .._smoother.function import Function
from .folds import FoldedData
from .stage import Candidate, Change, Response, Stage


class Average(NamedTuple):
    """The candidates that were compared, and their weights, which add up to 1."""

    candidates: tuple[Candidate, ...]
    weights: np.ndarray

    @property
    def folded(self) -> FoldedData:
        return self.candidates[0].stage.folded

    def members(self) -> Iterator[tuple[float, Stage]]:
        """The fits that have weight."""
        return ((w, each.stage) for w, each in zip(self.weights, self.candidates, strict=True) if w > 0)

    def at(self, x: np.ndarray, gradient: bool = False) -> Fit:
        """The fit at finite points, marked wherever a member is. Its leverage holds the bases fixed."""
        weights, fits = zip(
            *((weight, stage.at(x, gradient)) for weight, stage in self.members()), strict=True
        )

        def mean(field: str) -> Array:
            return sum(weight * getattr(fit, field) for weight, fit in zip(weights, fits, strict=True))

        status, rank = (np.max([getattr(fit, field) for fit in fits], axis=0) for field in ("status", "rank"))
        served = [fit.on_lattice for fit in fits if fit.on_lattice is not None]
        return Fit(
            mean("estimate"),
            status,
            rank,
            mean("leverage"),
            gradient=mean("gradient") if gradient else None,
            on_lattice=np.any(served, axis=0) if served else None,
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.at(x).estimate[:, 0]

    def function(self) -> Function:
        """The estimates, as a JAX value."""
        return Partial(_weighted_sum, [(weight, stage.surface) for weight, stage in self.members()])

    def refit(self, folded: FoldedData) -> "Average":
        """The same members with the same weights and bandwidths, on other rows."""
        kept = [each for each, weight in zip(self.candidates, self.weights, strict=True) if weight > 0]
        members = tuple(Candidate(each.name, each.stage.refit(folded), each.tuned) for each in kept)
        return Average(members, self.weights[self.weights > 0])

    def respond(self, noise: np.ndarray) -> Response:
        """The change in the fit when a column of `noise` is added to y."""
        weights, responses = zip(
            *((weight, stage.respond(noise)) for weight, stage in self.members()), strict=True
        )

        def mean(changes: tuple[Change | None, ...]) -> Change | None:
            parts = [(weight, change) for weight, change in zip(weights, changes, strict=True) if change]
            return (
                (lambda x: np.sum([weight * change(x) for weight, change in parts], axis=0))
                if parts
                else None
            )

        return Response._make(map(mean, zip(*responses, strict=True)))


def _weighted_sum(members: list[tuple[Array, Function]], x: Array) -> Array:
    return sum(weight * function(x) for weight, function in members)
