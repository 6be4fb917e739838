"""From a linear smoother to the limits of its intervals."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .. import _monomials as monomials
from .._smoother.local import Points
from .._smoother.smoother import Smoother, evaluate
from .bootstrap import Replica, student_value
from .linear import Correction
from .noise import Noise, estimate_noise
from .windows import steady_fit

KINDS = ("pointwise", "uniform", "prediction")


class Request(NamedTuple):
    """The checked settings of an interval."""

    level: float = 0.95
    kind: str = "pointwise"
    draws: int = 400
    seed: int = 0
    precision: np.ndarray | float = 1.0  # of each new observation, relative to the rows' mean


class Limits(NamedTuple):
    """The interval is `corrected` ± `margin`. The first three have shape (m,), or (m, d) for gradients."""

    corrected: np.ndarray
    se: np.ndarray
    margin: np.ndarray
    sigma: np.ndarray
    status: np.ndarray


@dataclass(frozen=True)
class Inference:
    """Intervals for one response. What does not depend on the targets is computed once, when first needed."""

    correction: Correction
    equal_variance: bool = False

    @cached_property
    def noise(self) -> Noise:
        return estimate_noise(self.correction, self.equal_variance)

    def limits(self, points: Points, request: Request) -> Limits:
        """At one or more finite points with the plain fit's Φ. Their slopes ask for the gradient."""
        correction, noise = self.correction, self.noise
        points, level = correction.extend(points), noise.profile.at(points.x)
        # A window that holds the target's own row alone gives its value, but no slope.
        terms = 1 if points.slopes is None else monomials.count(points.x.shape[1], correction.order)
        unit = correction.plain.precisions.max()
        fit = steady_fit(self._smoother, points, correction.plain.window, level.variance / unit, terms)
        corrected, variance = fit.estimate[:, None], fit.variance[:, None]
        if points.slopes is not None:
            corrected = np.asarray(evaluate(self._smoother, points, fit.window).gradient)[..., 0]
            variance = self._fine.gradient_variance(points, fit.window)
        se, sigma = noise.scale * np.sqrt(variance), noise.scale * np.sqrt(level.variance)

        critical = stdtrit(level.freedom.astype(float), (1 + request.level) / 2)
        if request.kind == "uniform":
            replica = self._coarse if points.slopes is None else self._fine
            extremes = replica.extremes(points, level, terms, request.draws, request.seed)
            critical = np.maximum(critical, student_value(_bound(extremes, request.level), level.freedom))
        margin = critical[:, None] * se
        if request.kind == "prediction":
            size = _bound(abs(noise.errors), request.level)
            if len(noise.errors) < request.level / (1 - request.level):
                size = np.maximum(size, critical)  # The level lies beyond the largest residual.
            margin = np.hypot(margin, (size * sigma / np.sqrt(request.precision))[:, None])
        columns = (array[:, 0] if points.slopes is None else array for array in (corrected, se, margin))
        return Limits._make([*columns, sigma, fit.status])

    @cached_property
    def _smoother(self) -> Smoother:
        return self.correction.smoother(self.noise.variance / self.correction.plain.precisions)

    @cached_property
    def _coarse(self) -> Replica:
        """Enough for the correlations between targets, which are all that a critical value depends on."""
        return Replica.of(self.correction, self.noise, 1)

    @cached_property
    def _fine(self) -> Replica:
        return Replica.of(self.correction, self.noise, 4)


def _bound(values: np.ndarray, level: float) -> float:
    """The order statistic that one more such value stays below with probability `level`, or the largest."""
    rank = min(math.ceil(level * (len(values) + 1) - 1e-9), len(values))
    return np.partition(values, max(rank, 1) - 1)[max(rank, 1) - 1]
