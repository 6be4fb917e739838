"""The data that a basis is learnt from, dealt into folds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._estimator.target import Points
from .._inference.linear import Prepare
from .._inputs.search import checked_scoring, checked_search
from .._selection.criteria import Scoring
from .._selection.scales import ColumnScales, column_scales
from .._selection.search import select
from .._selection.space import Search
from .._smoother.smoother import Smoother
from .crossfit import WIDEST, CrossFit

FOLDS = 8

SMALL = 2048
"""Up to this many rows, all folds are fitted in one compiled function, which has a gradient."""


@dataclass(frozen=True, eq=False)
class FoldedData:
    """One response at rows of positive weight, with copied rows merged."""

    x: np.ndarray  # (n, d)
    y: np.ndarray  # (n,)
    weights: np.ndarray
    groups: np.ndarray | None  # rows that are left out together
    folds: int
    prepare: Prepare

    @property
    def small(self) -> bool:
        return len(self.y) <= SMALL

    @cached_property
    def scales(self) -> ColumnScales:
        return column_scales(self.x, self.weights)

    @property
    def widest(self) -> np.ndarray:
        """The bandwidth of a global fit. It is finite, so that a wildly outlying x still has no weight."""
        return self.scales.width * np.exp(WIDEST)

    @cached_property
    def counted(self) -> np.ndarray:
        """The weight of each row in a score: on average 1, but 0 if it is isolated."""
        return self.weights * self.scales.scored / self.weights[self.scales.scored].mean()

    @cached_property
    def fold(self) -> np.ndarray:
        """The fold of each row."""
        units = len(self.y if self.groups is None else np.unique(self.groups))
        return np.asarray(checked_scoring("cv", min(self.folds, units), self.groups, len(self.y)).groups)

    @cached_property
    def crossfit(self) -> CrossFit:
        """Small data, ready for searches by gradient."""
        return CrossFit(self.smoother(self.x, 1), self.scales, self.fold, self.groups)

    def held_out(self) -> Iterator[np.ndarray]:
        """For each fold, which rows are in it."""
        return (self.fold == fold for fold in range(self.fold.max() + 1))

    def part(self, rows: np.ndarray) -> "FoldedData":
        """Some of the rows. If they are all of one group, they are left out singly."""
        groups = None if self.groups is None or np.ptp(self.groups[rows]) == 0 else self.groups[rows]
        return replace(self, x=self.x[rows], y=self.y[rows], weights=self.weights[rows], groups=groups)

    def smoother(self, basis: np.ndarray, degree: int) -> Smoother:
        """The local fit of y on a basis with these values at the rows."""
        return self.prepare(Points(self.x, basis), self.y[:, None], self.weights, degree, None)

    def select(self, basis: np.ndarray, degree: int, search: Search | None = None) -> np.ndarray:
        """The cross-validated bandwidth of that fit, as if the basis were known beforehand."""
        search = search or checked_search(self.x.shape[1], None, False, False, None, None)
        return select(self.smoother(basis, degree), Scoring("cv", self.groups), search).bandwidth

    def residuals(self, learn: Callable[["FoldedData"], Callable[[np.ndarray], np.ndarray]]) -> np.ndarray:
        """Of each row, from the predictor that `learn` makes without that row's fold."""
        residuals = self.y.copy()
        for held in self.held_out():
            residuals[held] -= learn(self.part(~held))(self.x[held])
        return residuals
