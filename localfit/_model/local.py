"""The frozen state of a plain local fit: what the model asks for estimates, variances and gradients."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from .._inference.limits import Inference
from .._inference.linear import Correction, LinearSmoother
from .._inference.narrowing import narrowed
from .._inputs.arrays import Data
from .._inputs.terms import Basis, basis_values, function_name, target_points
from .._selection.copies import merge_copies
from .._selection.criteria import Scoring, pose
from .._selection.parts import score_large
from .._selection.space import Selection
from .._selection.survey import survey
from .._smoother.local import Fit, Status, Window
from .._smoother.smoother import Points, Smoother, by_response, fit_by_response, prepare
from .._smoother.widening import evaluate_widening
from .state import with_response_axis

_PROBES = 16


class Validation(NamedTuple):
    """The data as cross-validation sees it."""

    smoother: Smoother  # with each set of copied rows merged into one
    scoring: Scoring


@dataclass(frozen=True)
class Training:
    """The rows of positive weight, made ready, and how to score them."""

    smoother: Smoother
    rows: Points
    data: Data
    basis: Basis | None
    scoring: Scoring
    merge_copies: bool

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """As from `merge_copies`."""
        return merge_copies(self.data.x, self.data.y, self.merge_copies)

    @cached_property
    def validation(self) -> Validation:
        """Leaving out a merged row leaves out all its copies, and GCV and AIC count it once."""
        kept, places = self.distinct
        if len(kept) == len(places):
            return Validation(self.smoother, self.scoring)
        y, weights = self.data.y[kept], np.bincount(places, self.data.weights)
        merged = self.prepare_like(self.rows.take(kept), y, weights)
        groups = None if self.scoring.groups is None else self.scoring.groups[kept]
        return Validation(merged, self.scoring._replace(groups=groups))

    def prepare_like(
        self,
        rows: Points,
        y: np.ndarray,
        weights: np.ndarray,
        degree: int | None = None,
        variance: np.ndarray | None = None,
    ) -> Smoother:
        """A smoother of other data, terms or noise, with this one's kernel, precision and engine."""
        design = self.smoother.data
        degree = design.degree if degree is None else degree
        return prepare(
            rows, y, weights, design.kernel, degree, self.smoother.dtype, None, variance, self.smoother.engine
        )

    def check_basis(self) -> None:
        """Φ(X) is stored, so Φ at new targets must come from the same function."""
        if self.basis is None:
            return
        probes = self.rows.take(np.linspace(0, len(self.rows.x) - 1, _PROBES).astype(int))
        tolerance = 1e-6 * np.ptp(probes.basis, axis=0) + 1e-12 * abs(probes.basis).max(0)
        now = basis_values(self.basis, probes.x, "rows that the model was fitted to")
        if now.shape != probes.basis.shape or (abs(now - probes.basis) > tolerance).any():
            raise ValueError(
                f"basis {function_name(self.basis)} has changed since the fit: it reads a variable that now has"
                " another value. Fit again, or bind the value, as in lambda x, a=a: …"
            )


@dataclass(frozen=True)
class Trained:
    """What all states that hold a `Training` share."""

    training: Training

    @property
    def dtype(self) -> np.dtype:
        return self.training.smoother.dtype

    @property
    def copies(self) -> int:
        kept, places = self.training.distinct
        return len(places) - len(kept)

    def points(self, x: np.ndarray, gradient: bool) -> Points:
        self.training.check_basis()
        return target_points(self.training.basis, x, self.training.rows.x[:1], slopes=gradient)


@dataclass(frozen=True)
class LocalState(Trained):
    """Training data with its bandwidth, and the search that found it if there was one."""

    window: Window
    per_response: bool
    selection: Selection | None

    def at_targets(self, x: np.ndarray, gradient: bool = False) -> Fit:
        return self._at(self.points(x, gradient), None)

    def at_rows(self, extra: str | None = None) -> Fit:
        return self._at(self.training.rows, extra)

    def _at(self, points: Points, extra: str | None) -> Fit:
        def part(smoother: Smoother, window: Window) -> Fit:
            return evaluate_widening(smoother, points, window, extra)

        if self.per_response:
            fit = fit_by_response(part, self.training.smoother, self.window)
        else:
            fit = with_response_axis(part(self.training.smoother, self.window))
        if fit.status.any():
            missing = fit.status[:, 0] == Status.INVALID
            for values in jax.tree.leaves((fit.estimate, fit.gradient)):
                values[missing] = np.nan
        return fit

    def cv_error(self) -> np.ndarray:
        """The cross-validated RSE of each response, over the rows that are not isolated."""
        # The search of large data scores a sample of its rows.
        if (
            self.selection is not None
            and self.training.scoring.criterion == "cv"
            and not self.training.smoother.large
        ):
            return np.ravel(self.selection.score)
        validation = self.training.validation
        sources, scoring = validation.smoother.data.sources, validation.scoring._replace(criterion="cv")
        scored = survey(sources.x, sources.weight).scored

        def score(smoother: Smoother, window: Window) -> np.ndarray:
            window = window.astype(smoother.dtype)
            if smoother.large:
                return score_large(smoother, scoring, scored, window)
            problem = pose(smoother, scoring, smoother.layout.arrange(scored))
            return problem.score(problem.errors(window))

        if self.per_response:
            return by_response(score, validation.smoother, self.window)[:, 0]
        return score(validation.smoother, self.window)

    def inferences(self, equal_variance: bool) -> list[Inference]:
        return [Inference(each, equal_variance, self.selection is not None) for each in self._corrections]

    @cached_property
    def _corrections(self) -> list[Correction]:
        """Copies of a row are merged, since they tell no more than the row."""
        training, design, (kept, places) = self.training, self.training.smoother.data, self.training.distinct
        rows, weights, corrections = training.rows.take(kept), np.bincount(places, training.data.weights), []
        for j, y in enumerate(training.data.y[kept].T):
            plain = LinearSmoother(
                rows,
                y,
                weights,
                jax.tree.map(lambda array, j=j: array[j], self.window) if self.per_response else self.window,
                design.degree,
                training.prepare_like,
                polynomial=training.basis is None,
                gaussian=design.kernel.gaussian,
                copies=np.bincount(places),
            )
            corrections.append(
                Correction(plain._replace(window=narrowed(plain)) if self.selection else plain)
            )
        return corrections
