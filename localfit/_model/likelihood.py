"""The frozen state of a local likelihood fit. Its estimates are η, on the link's scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from .._estimator.target import Status
from .._families import Family
from .._inference.limits import Inference
from .._inference.noise import Noise, Residuals, noise_from
from .._smoother.widening import fit_widening
from .interval import Estimates
from .local import LocalState
from .state import trace

_LOOSEST = 2.0
"""The standard error on the link's scale that a quarter of an event gives. Wald's limits then say nothing."""


@dataclass(frozen=True)
class LikelihoodState(LocalState):
    family: Family
    trials: np.ndarray  # of each row; the training weights have been multiplied by them

    def edf(self) -> np.ndarray:
        fit = self.at_rows()
        return trace(fit.leverage * self._variance[:, None], self.training.data.weights)

    def sigma(self) -> np.ndarray:
        """The root of the dispersion: Var(y) is its square times the family's variance, at the average weight.

        It is known for 0/1 data. Otherwise it is estimated, so counts may be overdispersed, and weights in any unit.
        """
        y, weights = self.training.data.y[:, 0], self.training.data.weights
        if self._binary:
            return np.array([self.trials.mean() ** -0.5])
        fit = self.at_rows()
        kept = np.maximum(1 - weights / weights.max() * self._variance * fit.leverage[:, 0], 0.01)
        squares = (y - self.family.moments(fit.estimate[:, 0])[0]) ** 2
        return np.sqrt([weights @ squares / weights.mean() / (self._variance @ kept)])

    def working(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """The working response of a GLM, and its weights. For a robust fit these are pseudo-values."""
        eta, y, weights = self.at_rows().estimate, self.training.data.y, self.training.own_weights
        pull = self.training.factors / np.mean(self.training.factors) / self._variance
        response = eta + (y - self.family.moments(eta)[0]) * pull[:, None]
        return response, weights * self._variance, weights / self.trials if self._binary else 1.0

    def inferences(self, equal_variance: bool) -> list[Inference]:
        precisions = self.trials if self._binary else self.training.own_weights
        information = np.average(self._variance, weights=precisions) * np.mean(self.training.factors)
        scale = self.sigma()[0] / np.sqrt(information)
        return [_Known(self._corrections[0], True, self.selected, scale=float(scale))]

    def beyond_wald(self, x: np.ndarray, interval: Estimates, level: float, j: int) -> Estimates:
        """Where the penalty alone keeps an estimate finite, its limits come from the score test instead.

        They reach out from both that estimate and the least-squares one, with the latter's variance. This
        state's response is column `j` of the interval.
        """
        smoother, se, status = self.training.smoother, interval.se[:, j], interval.status[:, j]
        eventless = self.family.variance(self.training.data.y.mean()) == 0
        loose = (status == Status.SEPARATED) | (smoother.guarded & ((se > _LOOSEST) | eventless))
        if not loose.any():
            return interval
        plain = fit_widening(smoother.least_squares, self.points(x[loose], False), self.window, "variance")
        means = np.column_stack([self.family.moments(interval.estimate[loose, j])[0], plain.estimate])
        means = np.clip(means, 0, 1 if self.family is Family.BINOMIAL else None)
        critical = (interval.upper - interval.corrected)[loose, j] / np.where(se > 0, se, np.inf)[loose]
        critical = np.fmax(critical, scipy.special.ndtri((1 + level) / 2))
        dispersion = max(self.sigma()[0] ** 2, 0 if self._binary else smoother.data.scales.event)
        reach = critical**2 * dispersion * plain.variance * smoother.mean_weight
        low, high = map(self.family.link, self.family.score_limits(means, reach[:, None]))
        lower, upper = interval.lower.copy(), interval.upper.copy()
        lower[loose, j], upper[loose, j] = low.min(1), high.max(1)
        return interval._replace(lower=lower, upper=upper)

    def cv_error(self) -> np.ndarray:
        """A constant y has no deviance to compare with."""
        return super().cv_error() if np.ptp(self.training.data.y) else np.zeros(1)

    def refusal(self, kind: str) -> str | None:
        return (
            f"a new y is {self.family.value}, with the estimate as its mean" if kind == "prediction" else None
        )

    @cached_property
    def _variance(self) -> np.ndarray:
        """Kept clear of 0, where the working response would be infinite."""
        variance = self.family.moments(self.at_rows().estimate[:, 0].astype(float))[1]
        return np.maximum(variance, 1e-9 * variance.max())

    @cached_property
    def _binary(self) -> bool:
        """Whether y is 0 or 1 throughout. Its variance then follows from the trials, whatever the weights."""
        return self.family is Family.BINOMIAL and bool(np.isin(self.training.data.y, (0, 1)).all())


@dataclass(frozen=True, kw_only=True)
class _Known(Inference):
    """The family gives the variance, so the limits are those for normal noise of this scale."""

    scale: float

    @cached_property
    def noise(self) -> Noise:
        def normal(chosen: np.ndarray) -> Residuals:
            levels = np.random.default_rng(0).permutation(len(chosen)) + 0.5
            return Residuals(scipy.special.ndtri(levels / len(chosen)), np.ones(len(chosen)), 1.0)

        plain = self.correction.plain
        return noise_from(normal, plain.rows.x, plain.prepare, True, plain.categorical)._replace(
            scale=self.scale
        )
