"""Intervals for BID: those of the local fit to y − Uθ, with the error of θ added."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from .._estimator.target import Points
from .._inference.limits import Inference, Limits, Request
from .._inference.linear import Correction, LinearSmoother, TooFew
from .._limits import MOST_TERMS
from .._window import Window
from .partial import PartialFit
from .ranks import Ranks
from .structure import products


class _Given(Correction):
    """Its points come with the corrected fit's basis: quadratics in x_N, times each varying term."""

    order = 2

    def _with_terms(self, points: Points, order: int) -> Points:
        return points


@dataclass(frozen=True)
class PartialInference:
    """As `Inference`. Points are given by their standardised columns."""

    fit: PartialFit
    equal_variance: bool

    def limits(self, points: Points, request: Request) -> Limits:
        z, constants = points.x, self.fit.constants
        root = constants.sandwich
        if self.equal_variance:
            weights = self.fit.rows.weights / self.fit.rows.copies
            root = constants.root * self._inference.noise.scale * np.sqrt(weights.mean() / weights.max())
        rough, rows = self.fit.rough(z), self.fit.rows
        if not self.fit.structure.nonlinear:  # The local fit is then a mean, which has the intercept's error.
            rough = rough - np.average(self.fit.terms(rows.z), 0, rows.weights)
        limits = self._inference.limits(self._points(z), request, rough @ root)
        return limits._replace(corrected=limits.corrected + self.fit.terms(z) @ constants.values)

    @cached_property
    def _inference(self) -> Inference:
        rows, points = self.fit.rows, self._points(self.fit.rows.z)
        precision = np.zeros(points.x.shape[1])
        precision[: len(self.fit.bandwidth)] = 1 / self.fit.bandwidth
        plain = LinearSmoother(
            points, self.fit.rest, rows.weights, Window(precision), 1, rows.prepare, False, True, rows.copies
        )
        nonlinear = bool(self.fit.structure.nonlinear)
        return Inference(_Given(plain), self.equal_variance, nonlinear, self.fit.terms(rows.z[:1]).size)

    def _points(self, z: np.ndarray) -> Points:
        if len(terms := self.fit.structure.local(2)) >= MOST_TERMS:
            raise TooFew(
                f"an interval would take {len(terms) + 1:,} terms at each target; the limit is {MOST_TERMS}"
            )
        x, basis = self.fit.points(z).x, products(z, terms)
        if self._noisy is not None:
            x = np.column_stack([x, self._noisy[1](z[:, self._noisy[0]])])
        return Points(x, basis if basis.shape[1] else np.zeros((len(z), 1)))

    @cached_property
    def _noisy(self) -> tuple[int, Ranks] | None:
        """The column outside N along which σ varies most, if it clearly does or N is empty; and its ranks."""
        (z, y, weights, copies, _), nonlinear = self.fit.rows, self.fit.structure.nonlinear
        sizes = scipy.stats.rankdata(
            abs(y - self.fit.at(z).estimate[:, 0]) * np.sqrt(weights / copies)
        ) / len(y)
        sizes, scores = (sizes - sizes.mean()) * np.sqrt(12 / len(y)), np.zeros(z.shape[1])
        for j in set(range(z.shape[1])) - set(nonlinear):
            place = scipy.stats.rankdata(z[:, j]) / len(y) - 0.5
            scores[j] = sum((sizes @ shape) ** 2 / (shape.var() + 1e-9) for shape in (place, place**2))
        # Each score is χ² with two degrees of freedom where σ is constant.
        if nonlinear and scores.max() < 2 * np.log(200 * len(scores)):
            return None
        return int(scores.argmax()), Ranks.of(z[:, scores.argmax()])
