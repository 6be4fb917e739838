"""The frozen state of a plain local fit: what the model asks for estimates, variances and gradients."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from .._inputs.arrays import Data
from .._inputs.terms import Basis, basis_values, function_name, target_points
from .._selection.copies import originals
from .._selection.criteria import Scoring, pose
from .._selection.parts import score_large
from .._selection.survey import survey
from .._smoother.local import Fit, Status, Window
from .._smoother.smoother import Points, Smoother, by_response, fit_by_response, prepare
from .._smoother.widening import evaluate_widening

_PROBES = 16


class Validation(NamedTuple):
    """The data as cross-validation sees it."""

    smoother: Smoother  # with each set of copied rows merged into one
    scoring: Scoring
    copies: int  # how many rows that removed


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
    def validation(self) -> Validation:
        """Leaving out a merged row leaves out all its copies, and GCV and AIC count it once."""
        original = originals(self.data.x, self.data.y) if self.merge_copies else None
        if original is None:
            return Validation(self.smoother, self.scoring, 0)
        kept = np.unique(original)
        y, weights = self.data.y[kept], np.bincount(original, self.data.weights)[kept]
        merged = self.prepare_like(self.rows.take(kept), y, weights)
        groups = None if self.scoring.groups is None else self.scoring.groups[kept]
        return Validation(merged, self.scoring._replace(groups=groups), len(original) - len(kept))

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
class LocalState:
    """Training data with its bandwidth."""

    training: Training
    window: Window
    per_response: bool

    def at_targets(self, x: np.ndarray, gradient: bool = False) -> Fit:
        """Fit at new points, with NaN where they are missing."""
        self.training.check_basis()
        return self._at(
            target_points(self.training.basis, x, self.training.rows.x[:1], slopes=gradient), None
        )

    def at_rows(self, extra: str | None = None) -> Fit:
        """Fit at the training rows."""
        return self._at(self.training.rows, extra)

    def _at(self, points: Points, extra: str | None) -> Fit:
        """Every field of the fit has a last axis that broadcasts over responses."""

        def part(smoother: Smoother, window: Window) -> Fit:
            return evaluate_widening(smoother, points, window, extra)

        if self.per_response:
            fit = fit_by_response(part, self.training.smoother, self.window)
        else:
            fit = Fit(
                *(
                    a if a is None or a.ndim > 1 else a[:, None]
                    for a in part(self.training.smoother, self.window)
                )
            )
        if fit.status.any():
            missing = fit.status[:, 0] == Status.INVALID
            for values in jax.tree.leaves((fit.estimate, fit.gradient)):
                values[missing] = np.nan
        return fit

    def cv_error(self) -> np.ndarray:
        """The cross-validated RSE of each response, over the rows that are not isolated."""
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
