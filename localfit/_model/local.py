"""The frozen state of a plain local fit: what the model asks for estimates, variances and gradients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from .._arrays import Array
from .._estimator.equivalent import itself, summaries
from .._estimator.target import Fit, Points, Status
from .._families import Family
from .._inference.limits import Inference
from .._inference.linear import Correction, LinearSmoother
from .._inference.narrowing import narrowed
from .._inputs.arrays import Data
from .._inputs.terms import Basis, basis_function, basis_values, function_name, target_points
from .._selection.copies import merge_copies
from .._selection.criteria import Scoring
from .._selection.direct import Validation, cross_validate
from .._selection.held_out import with_level_leverage
from .._selection.scales import scales_of
from .._smoother.function import Function, LocalFunction
from .._smoother.global_fit import global_terms
from .._smoother.guard import TEXTBOOK, Guard
from .._smoother.robust import robustness, without_outliers
from .._smoother.smoother import Smoother, by_response, fit_by_response, in_working_units, prepare
from .._smoother.tails import tail_windows
from .._smoother.widening import fit_widening, thin_windows
from .._window import Window
from .state import noise_level, trace, with_response_axis

_PROBES = 16

_TIGHTER = 1.15
"""How much narrower an interval's fit is along a warped column. Windows that widen in the tails leave more bias
there, and this brought bands on a normal design back to their level. More would only widen the limits."""


@dataclass(frozen=True)
class Training:
    """The rows of positive weight, made ready, and how to score them."""

    smoother: Smoother
    rows: Points
    data: Data
    basis: Basis | None
    scoring: Scoring
    merge_copies: bool
    guard: Guard
    prior: "Training | None" = None  # these rows before `factors` multiplied their weights
    factors: Array = 1.0

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """As from `merge_copies`."""
        return merge_copies(self.data.x, self.data.y, self.merge_copies)

    @cached_property
    def validation(self) -> Validation:
        """Leaving out a merged row leaves out all its copies, and GCV and AIC count it once."""
        kept, places = self.distinct
        if len(kept) == len(places):
            return Validation(self.smoother, self.scoring, self.rows)
        y, weights = self.data.y[kept], np.bincount(places, self.data.weights)
        merged = self.prepare_like(
            self.rows.take(kept), y, weights, family=self.smoother.data.family, guard=self.guard
        )
        groups = None if self.scoring.groups is None else self.scoring.groups[kept]
        return Validation(merged, self.scoring._replace(groups=groups), self.rows.take(kept))

    def reweighted(self, factors: np.ndarray) -> "Training":
        """With each row's weight multiplied, perhaps by 0."""
        data = self.data._replace(weights=self.data.weights * factors)
        y = without_outliers(data.y, data.weights)
        smoother = self.prepare_like(
            self.rows, y, data.weights, family=self.smoother.data.family, guard=self.guard
        )
        return replace(self, data=data, smoother=smoother, prior=self, factors=factors)

    @property
    def searched(self) -> "Training":
        """The rows as a search scores them: with their own weights, but without any outliers."""
        return self if self.prior is None else self.prior.reweighted(np.sign(self.factors))

    @property
    def own_weights(self) -> np.ndarray:
        """Before any factors."""
        return (self.prior or self).data.weights

    def robustness(self, window: Window, local: bool) -> np.ndarray:
        """The factor on each row's weight in a robust fit with this window."""

        def reweighted(factors: np.ndarray) -> Smoother:
            return self.reweighted(factors).smoother

        y, present = self.data.y[:, 0], self.data.weights > 0
        return robustness(self.smoother, reweighted, self.rows, y, present, window, local)

    def prepare_like(
        self,
        rows: Points,
        y: np.ndarray,
        weights: np.ndarray,
        degree: int | None = None,
        variance: np.ndarray | None = None,
        family: Family | None = None,
        guard: Guard = TEXTBOOK,
    ) -> Smoother:
        """A smoother of other data, terms or noise, with this one's kernel, precision and engine."""
        design = self.smoother.data
        degree = design.degree if degree is None else degree
        return prepare(
            rows,
            y,
            weights,
            design.kernel,
            degree,
            self.smoother.dtype,
            None,
            variance,
            self.smoother.engine,
            family,
            guard,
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
class Trained(ABC):
    """What all states that hold a `Training` share."""

    training: Training

    @property
    def dtype(self) -> np.dtype:
        return self.training.smoother.dtype

    @property
    def copies(self) -> int:
        kept, places = self.training.distinct
        return len(places) - len(kept)

    @abstractmethod
    def at_rows(self, extra: str | None = None) -> Fit: ...

    def sigma(self) -> np.ndarray:
        fit, (_, y, weights, _) = self.at_rows("variance"), self.training.data
        return noise_level(y - fit.estimate, weights, fit, weights)

    def refusal(self, kind: str) -> str | None:
        return None

    def points(self, x: np.ndarray, gradient: bool) -> Points:
        self.training.check_basis()
        return target_points(self.training.basis, x, self.training.rows.x[:1], slopes=gradient)


@dataclass(frozen=True)
class LocalState(Trained):
    """Training data with its bandwidth."""

    window: Window
    per_response: bool
    selected: bool
    score: np.ndarray | None  # the cross-validated error, if the search has given it

    def at_targets(self, x: np.ndarray, gradient: bool = False) -> Fit:
        return self._at(self.points(x, gradient), None)

    def function(self) -> Function:
        basis = basis_function(self.training.basis)
        return LocalFunction.of(self.training.smoother, self.window, basis, self.per_response)

    def at_rows(self, extra: str | None = None) -> Fit:
        return self._own if extra is None else self._at(self.training.rows, extra)

    def edf(self) -> np.ndarray:
        return trace(self._own.leverage, self.training.data.weights)

    @cached_property
    def _own(self) -> Fit:
        return self._at(self.training.rows, None)

    def _at(self, points: Points, extra: str | None) -> Fit:
        def part(smoother: Smoother, window: Window) -> Fit:
            fit = fit_widening(smoother, points, window, extra)
            fit.status[thin_windows(smoother, points, window, fit)] = Status.THIN
            return with_level_leverage(fit, smoother.data) if points is self.training.rows else fit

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
        if self.score is not None:
            return np.ravel(self.score)
        validation = self.training.validation
        scoring = validation.scoring._replace(criterion="cv", charged=False)

        def score(smoother: Smoother, window: Window) -> np.ndarray:
            return cross_validate(smoother, scoring, validation.rows, window)

        if self.per_response:
            return by_response(score, validation.smoother, self.window)[:, 0]
        return score(validation.smoother, self.window)

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        smoother = self.training.validation.smoother
        y = self.training.data.y[self.training.distinct[0]]
        return y, smoother.data.sources.weight * scales_of(smoother).scored

    def window_of(self, response: int) -> Window:
        return jax.tree.map(lambda array: array[response], self.window) if self.per_response else self.window

    def equivalent_kernel(self, x: np.ndarray, response: int) -> np.ndarray:
        """ℓ at one finite target, (1, d), less any effects of levels. A likelihood has that of its last step."""
        smoother, design = self.training.smoother, self.training.smoother.data
        window = self.window_of(response)
        window = window._replace(precision=window.at(x).precision.ravel(), span=None)
        weights = self.working()[1] * self.training.factors if design.family else self.training.data.weights
        weights, ridge = weights / weights.max(), None if design.textbook else design.ridge
        rows, target = Points(*design.sources[:2]), in_working_units(smoother, self.points(x, False))
        if smoother.knots is not None:
            beyond, grown = tail_windows(smoother.knots, target.x, window, design)
            window = window._replace(precision=grown.precision[0]) if len(beyond) else window
        local = summaries(rows, target, weights, window, design.kernel, None, itself, design.degree, ridge)
        kernel = np.asarray(local)[0]
        if ridge is None:
            return kernel
        terms, root = global_terms(design, rows.basis), np.sqrt(weights)
        global_weights = global_terms(design, target.basis)[:, 0] - terms @ kernel
        return kernel + root * (np.linalg.pinv(terms * root) @ global_weights)

    def inferences(self, equal_variance: bool) -> list[Inference]:
        return [Inference(each, equal_variance, self.selected) for each in self._corrections]

    def working(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """y and weights whose least-squares fit this is, to first order; and the weights over the precisions."""
        return self.training.data.y, self.training.data.weights, 1.0

    @cached_property
    def _corrections(self) -> list[Correction]:
        """Copies of a row are merged, since they tell no more than the row."""
        training, design, (kept, places) = self.training, self.training.smoother.data, self.training.distinct
        (responses, weights, excess), corrections = self.working(), []
        for j, y in enumerate(responses[kept].T):
            plain = LinearSmoother(
                training.rows.take(kept),
                y,
                np.bincount(places, weights),
                self.window_of(j),
                design.degree,
                training.prepare_like,
                polynomial=training.basis is None,
                gaussian=design.kernel.gaussian,
                copies=np.bincount(places, np.broadcast_to(excess, places.shape)),
                categorical=design.kernel.categorical,
                warp=training.smoother.warp,
            )
            if plain.warp is not None:
                plain = plain._replace(
                    window=plain.window.scaled_along(np.where(plain.warp.rate > 0, _TIGHTER, 1))
                )
            narrow = self.selected and design.family is None
            corrections.append(Correction(plain._replace(window=narrowed(plain)) if narrow else plain))
        return corrections
