"""Simulated noise through the corrected fit. Each draw is one more column of y for the engine."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._estimator.target import Points
from .._smoother.fit import fit_at
from .._window import Window
from .cells import pool
from .linear import Correction
from .noise import Level, Noise
from .tails import error_table
from .windows import steady_fit

_PROBES = 400


@dataclass(frozen=True)
class Replica:
    """The design, pooled into cells if it is large, with the estimated noise in place of y."""

    correction: Correction
    noise: Noise
    rows: Points
    weights: np.ndarray
    variance: np.ndarray  # of each cell's mean
    counts: np.ndarray  # the effective number of rows in each cell
    level: np.ndarray  # σ² there
    freedom: np.ndarray  # of its residuals

    @classmethod
    def of(cls, correction: Correction, noise: Noise, fineness: float) -> "Replica":
        """`fineness` is the number of cells to a standard deviation of the kernel."""
        plain, (precision, whitening) = correction.plain, correction.plain.window.typical[:2]
        x = plain.rows.x if plain.warp is None else plain.warp(plain.rows.x)
        x = x if whitening is None else x @ whitening.T
        cells = pool(x, precision * fineness * (1 if plain.gaussian else 3), plain.categorical)
        weights = plain.weights / plain.weights.max()
        parts = weights**2 * noise.variance / plain.precisions
        total = cells.sum(parts)
        return cls(
            correction,
            noise,
            cells.centres(correction.rows, weights),
            cells.sum(weights),
            total / cells.sum(weights) ** 2,
            1 / cells.sum((parts / total[cells.member]) ** 2),
            cells.mean(noise.variance, noise.freedom),
            cells.sum(noise.freedom),
        )

    @cached_property
    def _batch(self) -> int:
        """Columns per call: one size, so that it is compiled once."""
        return 200 if len(self.weights) <= 50_000 else 25

    def _fit(self, y: np.ndarray, points: Points, window: Window) -> np.ndarray:
        """The estimates (m, 1, k), or with slopes the gradients (m, d, k), for columns of cell means."""
        smoother = self.correction.plain.alike(self.rows, y, self.weights, self.correction.degree)
        # A window per target gets no lattice: the cells are one already.
        fit = fit_at(smoother, points, window.for_each(len(points.x)))
        return fit.estimate[:, None] if fit.gradient is None else fit.gradient

    def gradient_variance(self, points: Points, window: Window) -> np.ndarray:
        """Σ (∇ℓᵢ)² Var(Yᵢ), shape (m, d), as the sum of the squared gradients of probes.

        Each row is in one probe, with a random sign. The result is exact if no two rows of a probe share a
        window, so rows are dealt out in order along the column that spans the most bandwidths.
        """
        widest = (self.rows.x.std(0) * self.correction.plain.window.precision).argmax()
        probe = np.argsort(np.argsort(self.rows.x[:, widest])) % _PROBES
        values = np.random.default_rng(0).choice([-1, 1], len(probe)) * np.sqrt(self.variance)
        total = np.zeros(points.x.shape)
        for start in range(0, probe.max() + 1, self._batch):
            columns = values[:, None] * (probe[:, None] == start + np.arange(self._batch))
            total += (self._fit(columns, points, window) ** 2).sum(2)
        return total

    def extremes(
        self, points: Points, level: Level, terms: int, beside: np.ndarray, draws: int, seed: int
    ) -> np.ndarray:
        """For each draw, the largest studentised error at the points, as a normal score.

        σ(x) is estimated anew from each draw, so its own noise counts. `beside` is as for `Inference.limits`.
        """
        plain, generator = self.correction.plain, np.random.default_rng(seed)
        zeros = np.zeros((len(self.weights), 1))
        smoother = plain.alike(self.rows, zeros, self.weights, self.correction.degree, self.variance)
        unit = np.median(self.variance * self.weights / self.level) / self.weights.max()
        _, variance, *_, window = steady_fit(smoother, points, plain.window, unit * level.variance, terms)
        variance = variance[:, None] if points.slopes is None else self.gradient_variance(points, window)
        variance = variance + (beside**2).sum(1, keepdims=True)

        def estimated(ratios: np.ndarray) -> np.ndarray:
            """σ² at the points, if squared residuals were these multiples of their expectations."""
            squares = self.level[:, None] * ratios
            profile = replace(self.noise.profile, x=self.rows.x, squares=squares, freedom=self.freedom)
            return np.maximum(profile.columns_at(points.x, level.factors), 0.02 * level.variance[:, None])

        table, own = error_table(self.noise.errors, self.noise.purity), self.counts[:, None] ** -0.5
        scale = estimated(np.ones_like(own)) / np.where(variance > 0, variance, np.inf)
        extremes = []
        for _ in range(0, draws, self._batch):
            errors = generator.choice(table, (len(own), self._batch))
            # The mean of squares with ν degrees of freedom in all varies 1/√ν times as much as one square.
            ratios = 1 + (errors**2 - 1) / np.sqrt(np.maximum(self.freedom, 0.05))[:, None]
            if own.min() < 1:
                # One error, mixed with normal noise in this share, has the kurtosis of a cell's mean.
                normal = generator.normal(size=errors.shape)
                errors = np.sqrt(own) * errors + np.sqrt(np.maximum(1 - own, 0)) * normal
            fits = self._fit(np.sqrt(self.variance)[:, None] * errors, points, window)
            fits = fits + (beside @ generator.normal(size=(beside.shape[1], self._batch)))[:, None]
            squares = (fits**2 * scale[..., None]).max(1) / estimated(ratios)
            extremes.append(_normal_score(squares, level.freedom[:, None]).max(0))
        return np.concatenate(extremes)[:draws]


def _normal_score(square: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Roughly the normal deviate with the tail area of Student's t = √square.

    On this scale, targets with few residuals nearby widen their own limits rather than the whole band.
    """
    return np.sqrt(np.maximum(freedom - 0.5, freedom / 2) * np.log1p(square / freedom))


def student_value(score: float, freedom: np.ndarray) -> np.ndarray:
    """The t that has this normal score."""
    return np.sqrt(freedom * np.expm1(score**2 / np.maximum(freedom - 0.5, freedom / 2)))
