"""From a linear smoother to the limits of its intervals."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from .. import _monomials as monomials
from .._estimator.target import Points, Status
from .._smoother.fit import fit_at
from .._smoother.smoother import Smoother
from .bootstrap import Replica, student_value
from .linear import Correction
from .noise import Level, Noise, estimate_noise
from .windows import SteadyFit, steady_fit

KINDS = ("pointwise", "uniform", "prediction")

_SET_ASIDE = 1 / 3
"""The share of a band's error rate that pays for a selected bandwidth, which the bootstrap holds fixed.

A search picks a narrow window just when the noise has large bumps, and it is on those that a band fails.
"""

_REMOTE = 25.0
"""The leverage beyond which a target begins to be out of the data's sight."""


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
    selected: bool = False  # whether the bandwidth was chosen from this y
    spent: int = 0  # degrees of freedom that y lost before it came here
    _recent: list[tuple[Points, int, Level, SteadyFit]] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def noise(self) -> Noise:
        noise, freedom = estimate_noise(self.correction, self.equal_variance), len(self.correction.plain.y)
        return noise._replace(scale=noise.scale * math.sqrt(freedom / max(freedom - self.spent, 1)))

    def limits(self, points: Points, request: Request, beside: np.ndarray | None = None) -> Limits:
        """At one or more finite points with the plain fit's Φ. Their slopes ask for the gradient.

        `beside`, of shape (m, r), times r independent standard normals, is a further error of the estimates.
        """
        correction, noise = self.correction, self.noise
        given, points = points, correction.extend(points)
        # A window that holds the target's own row alone gives its value, but no slope.
        terms = 1 if points.slopes is None else monomials.count(points.x.shape[1], correction.order)
        level, fit = self._at(points, terms)
        corrected, variance = fit.estimate[:, None], fit.variance[:, None]
        if points.slopes is not None:
            corrected = np.asarray(fit_at(self._smoother, points, fit.window).gradient)[..., 0]
            variance = self._fine.gradient_variance(points, fit.window)
        beside = np.zeros((len(variance), 0)) if beside is None else beside / (noise.scale or 1)
        variance = variance + (beside**2).sum(1, keepdims=True)
        se, sigma = noise.scale * np.sqrt(variance), noise.scale * np.sqrt(level.variance)

        extremes = None
        if request.kind == "uniform":
            replica = self._coarse if points.slopes is None else self._fine
            extremes = replica.extremes(points, level, terms, beside, request.draws, request.seed)
        margin = margins(se, noise, level, request, extremes, self.selected)
        if points.slopes is None:
            margin = np.hypot(margin, self._unseen(given, fit)[:, None])
        columns = (array[:, 0] if points.slopes is None else array for array in (corrected, se, margin))
        return Limits._make([*columns, sigma, fit.status])

    def _unseen(self, points: Points, fit: SteadyFit) -> np.ndarray:
        """An allowance for bias where no rows are near enough for a correction to work.

        It grows with how far m strays from one global fit of the same terms, and how far this estimate does.
        """
        weights = self.correction.plain.weights
        leverage = np.maximum(fit.leverage * weights.mean() / weights.max(), _REMOTE)
        share = np.where(fit.status == Status.OK, 1 - np.sqrt(_REMOTE / leverage), 1)
        if not share.any():
            return share
        (overall, total), noise = self.correction.overall(points), self.noise.scale
        stray = np.sqrt(max(total - noise, 0)) * np.sqrt(total + noise)
        return share * (stray + abs(fit.estimate - overall) * 2 / 3)

    def _at(self, points: Points, terms: int) -> tuple[Level, SteadyFit]:
        """Kept for the next call, which often asks for another kind or level at the same points."""
        for before, needed, level, fit in self._recent:
            if needed == terms and all(map(np.array_equal, before[:2], points[:2])):
                return level, fit
        plain, level = self.correction.plain, self.noise.profile.at(points.x)
        fit = steady_fit(self._smoother, points, plain.window, level.variance / plain.precisions.max(), terms)
        self._recent[:] = [(points, terms, level, fit)]
        return level, fit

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


def margins(
    se: np.ndarray,
    noise: Noise,
    level: Level,
    request: Request,
    extremes: np.ndarray | None,
    selected: bool = False,
) -> np.ndarray:
    """Half the width at each target, shaped as `se`. A band comes with the `extremes` of its draws."""
    critical = scipy.special.stdtrit(level.freedom.astype(float), (1 + request.level) / 2)
    if extremes is not None:
        aim = 1 - (1 - request.level) * (1 - _SET_ASIDE * selected)
        critical = np.maximum(critical, student_value(_bound(extremes, aim), level.freedom))
    if request.kind != "prediction":
        return critical[:, None] * se
    size, sigma = _bound(abs(noise.errors), request.level), noise.scale * np.sqrt(level.variance)
    if len(noise.errors) < request.level / (1 - request.level):
        size = np.maximum(size, critical)  # The level lies beyond the largest residual.
    return np.hypot(critical[:, None] * se, (size * sigma / np.sqrt(request.precision))[:, None])


def _bound(values: np.ndarray, level: float) -> float:
    """The order statistic that one more such value stays below with probability `level`, or the largest."""
    rank = min(math.ceil(level * (len(values) + 1) - 1e-9), len(values))
    return np.partition(values, max(rank, 1) - 1)[max(rank, 1) - 1]
