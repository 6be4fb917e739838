"""Responses that have weights or spans of their own, and so are fitted one by one."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array
from .._estimator.target import Fit, Points
from .._inference.limits import Inference
from .._smoother.function import Function
from .local import LocalState


@dataclass(frozen=True)
class SeparateState:
    """A `State` from the state of each response. They share their rows and their options."""

    parts: tuple[LocalState, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.parts[0].dtype

    @property
    def copies(self) -> int:
        return max(part.copies for part in self.parts)

    def at_targets(self, x: np.ndarray, gradient: bool = False) -> Fit:
        return _side_by_side([part.at_targets(x, gradient) for part in self.parts])

    def function(self) -> Function:
        return jax.tree_util.Partial(_estimates, [part.function() for part in self.parts])

    def at_rows(self, extra: str | None = None) -> Fit:
        return _side_by_side([part.at_rows(extra) for part in self.parts])

    def edf(self) -> np.ndarray:
        return np.concatenate([part.edf() for part in self.parts])

    def sigma(self) -> np.ndarray:
        return np.concatenate([part.sigma() for part in self.parts])

    def refusal(self, kind: str) -> str | None:
        return self.parts[0].refusal(kind)

    def cv_error(self) -> np.ndarray:
        return np.concatenate([part.cv_error() for part in self.parts])

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        y = np.hstack([part.training.data.y for part in self.parts])
        weights = np.zeros_like(y)
        for j, part in enumerate(self.parts):
            weights[part.training.distinct[0], j] = part.scored()[1]
        return y, weights

    def inferences(self, equal_variance: bool) -> list[Inference]:
        return [each for part in self.parts for each in part.inferences(equal_variance)]

    def points(self, x: np.ndarray, gradient: bool) -> Points:
        return self.parts[0].points(x, gradient)


def _estimates(functions: list[Function], x: Array) -> Array:
    return jnp.hstack([function(x) for function in functions])


def _side_by_side(fits: list[Fit]) -> Fit:
    """The fields that a model reads."""
    read = (Fit(*fit[:5], gradient=fit.gradient, on_lattice=fit.on_lattice) for fit in fits)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, -1), *read)
