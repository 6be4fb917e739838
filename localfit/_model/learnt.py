"""The frozen state of a fit with a learnt basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._estimator.target import Fit
from .._learning.average import Average
from .._learning.folds import FOLDS, FoldedData
from .._learning.intervals import LearntInference
from .._learning.learn import FEWEST_ROWS, Procedure
from .._learning.parametric import parameters
from .._learning.prefit import Prefit
from .._learning.probes import Probed
from .._learning.stage import Stage
from .._selection.criteria import root_ratio
from .._smoother.function import Function
from .local import Trained, Training
from .state import at_known, for_copies, trace
from .summary import listed_numbers


class Compared(NamedTuple):
    """One of the fits that `basis="auto"` compared.

    Attributes:
        name: What kind of fit it is.
        weight: Its share in the model.
        score: Its RSE on held-out folds. It was tuned on these, so `Model.cv_error` is the one to report.
        bandwidth: Of its last stage; in days for times.
        basis: Its basis function, or None for a polynomial.
    """

    name: str
    weight: float
    score: float
    bandwidth: np.ndarray
    basis: Any


def folded_data(training: Training, folds: int | None, groups: Any) -> FoldedData:
    """Copies of a row are merged first, or each would vouch for the noise in the other."""
    (x, y, weights), (kept, places) = training.data[:3], training.distinct
    if len(kept) < FEWEST_ROWS:
        raise ValueError(f"learning a basis takes at least {FEWEST_ROWS} distinct rows, got {len(kept)}")
    codes = None if groups is None else np.unique(groups, return_inverse=True)[1].astype(np.int32)
    weights = np.bincount(places, weights)
    return FoldedData(
        x[kept], y[kept, 0], weights, codes, min(folds or FOLDS, len(kept)), training.prepare_like
    )


@dataclass(frozen=True)
class LearntState(Trained):
    """What a procedure learnt from the training data, and the procedure, to cross-validate it."""

    procedure: Procedure
    average: Average

    @property
    def leader(self) -> Stage:
        """The stage with the greatest weight."""
        return self.average.candidates[self.average.weights.argmax()].stage

    @property
    def candidates(self) -> tuple[Compared, ...]:
        """The comparison, if there was one."""
        found, weights = self.average
        return tuple(
            Compared(
                each.name,
                float(weight),
                self._score(each.error),
                each.stage.bandwidth.copy(),
                each.stage.function,
            )
            for each, weight in zip(found, weights, strict=True)
            if len(found) > 1
        )

    def at_targets(self, x: np.ndarray, gradient: bool = False) -> Fit:
        self.training.check_basis()
        return at_known(lambda x: self.average.at(x, gradient), x, self.average.folded.x[:1])

    def function(self) -> Function:
        return self.average.function()

    def at_rows(self, extra: str | None = None) -> Fit:
        """Fit at the training rows. With an `extra`, leverages and variances allow for the learning."""
        fit, weights = self.average.at(self.average.folded.x), self.average.folded.weights
        if extra is not None:
            self.training.check_basis()
            leverage, variance = self._probed.diagonals
            fit = fit._replace(leverage=leverage, variance=variance)
        return for_copies(fit, self.training.distinct[1], self.training.data.weights.max() / weights.max())

    def edf(self) -> np.ndarray:
        return trace(self.at_rows("variance").leverage, self.training.data.weights)

    def cv_error(self) -> np.ndarray:
        """Each fold is predicted by the whole procedure, searches included, run again without it.

        On large data, where the searches gain next to nothing by seeing a fold, their results are kept.
        """
        self.training.check_basis()
        folded = self.average.folded
        learn = self.procedure if folded.small else self.average.refit
        return np.array(
            [self._score(folded.counted @ folded.residuals(lambda part: learn(part).predict) ** 2)]
        )

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        return self.average.folded.y[:, None], self.average.folded.counted

    def inferences(self, equal_variance: bool) -> list[LearntInference]:
        """What gives intervals, for the one response."""
        return [LearntInference(self._probed, np.bincount(self.training.distinct[1]), equal_variance)]

    def notes(self) -> tuple[tuple[str, str], ...]:
        """Lines for the summary."""
        if compared := self.candidates:
            return tuple(
                (each.name, f"weight {each.weight:.2f}, score {each.score:.4g}") for each in compared
            )
        basis = self.leader.function
        if isinstance(basis, Prefit):
            return (("first stage", f"degree {basis.degree}, bandwidth {listed_numbers(basis.bandwidth)}"),)
        values = parameters(basis)
        return (("parameters", listed_numbers(values)),) if len(values) else ()

    @property
    def title(self) -> str:
        if self.candidates:
            return "Average of local regressions"
        return f"Local regression on the {self.average.candidates[0].name} basis"

    @cached_property
    def _probed(self) -> Probed:
        return Probed(self.average)

    def _score(self, error: float) -> float:
        folded = self.average.folded
        return float(root_ratio(error, folded.counted @ folded.y**2))
