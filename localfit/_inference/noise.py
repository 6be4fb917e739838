"""The noise of model (2): its variance σ²(x), and the distribution of ε."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._estimator.target import Fit, Points
from .._kernels import LATTICE_COLUMNS
from .._smoother.fit import fit_at
from .._smoother.smoother import Smoother
from .._window import Window
from .cells import Cells, pool, spread
from .linear import Correction, Prepare, TooFew
from .windows import scaled

_LEAST_SHARE = 0.05
"""A residual that keeps less than this share of its row's variance says too little about it."""

_LEAST_MASS = 8.0
"""The kernel-weighted number of residuals that a window for σ²(x) is widened to hold."""

_PER_CELL = 16
"""In large data, about this many residuals are computed in each cell: more would hardly improve σ²(x)."""

_MANY_TARGETS = 50_000

_FLOOR = 1e-12
"""Of σ²(x), relative to its mean: parts of the data may have no noise at all."""


class Residuals(NamedTuple):
    """Those of the corrected fit, which carry less bias than the plain fit's."""

    values: np.ndarray  # scaled to have the variance σ²(Xᵢ)
    freedom: np.ndarray  # the share of a degree of freedom that each is worth
    purity: float  # the share of the errors' excess kurtosis that they keep


class Level(NamedTuple):
    """σ²(x) at some targets, relative to its mean over the rows."""

    variance: np.ndarray
    freedom: np.ndarray  # of that estimate, by Satterthwaite's rule
    mass: np.ndarray  # the kernel-weighted degrees of freedom in its window
    factors: np.ndarray  # by which that window's 1/h was multiplied


@dataclass(frozen=True)
class Profile:
    """Local means of columns of squared residuals, with the rows weighted by their degrees of freedom."""

    prepare: Prepare
    x: np.ndarray
    squares: np.ndarray  # (n, k)
    freedom: np.ndarray
    window: Window
    categorical: Any

    def at(self, x: np.ndarray) -> Level:
        """For the first column. Where data are thin the window grows, in a way that is continuous in x."""
        factors, pending = np.ones(len(x)), np.arange(len(x))
        fit = self._fit(self._flat, x, factors, "variance")
        for step in range(6 if self.window.precision.any() else 0):
            mass = self._mass(fit)[pending]
            if (mass > 0.9 * _LEAST_MASS).all():
                break
            # Far from all data, the last step is to the global mean.
            pending, mass = pending[mass < _LEAST_MASS], mass[mass < _LEAST_MASS]
            factors[pending] *= np.maximum(mass / _LEAST_MASS, 0.25) ** 0.5 if step < 5 else mass > 1
            fit.put(pending, self._fit(self._flat, x[pending], factors[pending], "variance"))
        variance = self._tilted(fit.estimate, x, factors)[:, 0]
        return Level(
            np.maximum(variance, _FLOOR), self.freedom.max() / fit.variance, self._mass(fit), factors
        )

    def columns_at(self, x: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The estimate for every column, in the windows that `at` chose."""
        return self._tilted(self._fit(self._flat, x, factors).estimate, x, factors)

    def _tilted(self, means: np.ndarray, x: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Where σ² rises towards the edge of the data a local mean falls short, and a local line does not.

        Where it falls, the line may reach 0. So the line counts only above the mean, and up to four times it.
        """
        if not self.window.precision.any():
            return means
        return np.fmax(means, np.minimum(self._fit(self._sloped, x, factors).estimate, 4 * means))

    def _fit(self, smoother: Smoother, x: np.ndarray, factors: np.ndarray, extra: str | None = None) -> Fit:
        """With each target's 1/h multiplied by its factor. Very many targets repay a lattice, however few the cells."""
        if len(x) <= _MANY_TARGETS or smoother.engine.method == "exact" or x.shape[1] > LATTICE_COLUMNS:
            return fit_at(smoother, self._points(x), scaled(self.window, factors), extra, trial=True)
        smoother = replace(smoother, engine=smoother.engine._replace(method="lattice", tolerance=5e-3))
        fit = fit_at(smoother, self._points(x), self.window, extra)
        if len(index := np.flatnonzero(factors != 1)):
            fit.put(
                index, fit_at(smoother, self._points(x[index]), scaled(self.window, factors[index]), extra)
            )
        return fit

    def _mass(self, fit: Fit) -> np.ndarray:
        return self.freedom.max() / np.where(fit.leverage > 0, fit.leverage, np.inf)

    def _points(self, x: np.ndarray) -> Points:
        """Categories, and columns along which σ is constant, are zeroed, and so drop out of the line."""
        varying = (self.window.precision > 0) & ~np.asarray(self.categorical)
        return Points(x, x if varying.all() else x * varying)

    @cached_property
    def _flat(self) -> Smoother:
        return self.prepare(self._points(self.x), self.squares, self.freedom, 0, None)

    @cached_property
    def _sloped(self) -> Smoother:
        return self.prepare(self._points(self.x), self.squares, self.freedom, 1, None)


class Noise(NamedTuple):
    """All that intervals need to know of the noise."""

    scale: float  # the root of the mean of σ²(x) over the rows
    profile: Profile
    variance: np.ndarray  # σ²(Xᵢ) / scale²
    freedom: np.ndarray  # of each row's residual
    errors: np.ndarray  # residuals, each over an estimate of its standard deviation made without it
    purity: float


def estimate_noise(correction: Correction, equal_variance: bool) -> Noise:
    """The noise that the corrected fit leaves."""
    plain = correction.plain
    return noise_from(
        partial(_residuals, correction), plain.rows.x, plain.prepare, equal_variance, plain.categorical
    )


def noise_from(
    left: Callable[[np.ndarray], Residuals],
    x: np.ndarray,
    prepare: Prepare,
    equal_variance: bool,
    categorical: Any = False,
) -> Noise:
    """Smooth the squared residuals, with a bandwidth of their own: σ may vary where m is flat.

    `left` gives the residuals at the rows that it is asked for.
    """
    member = pool(x, 0, categorical).member
    chosen = Cells(member).sample(_PER_CELL)
    residuals, freedom, purity = left(chosen)
    peak = abs(residuals).max()
    scale = peak * np.sqrt(np.average((residuals / peak) ** 2, weights=freedom)) if peak > 0 else 0.0
    residuals = residuals / scale if scale > 0 else np.ones_like(residuals)

    cells, weights = Cells(member[chosen]), np.maximum(freedom, _FLOOR)
    centres, mass = cells.centres(Points(x, x).take(chosen), weights), cells.sum(weights)
    window = Window(np.zeros(x.shape[1]))
    if not equal_variance:
        window = _select(prepare, centres, cells.mean(abs(residuals), weights), mass, spread(x))
    profile = Profile(
        prepare, centres.x, cells.mean(residuals**2, weights)[:, None], mass, window, categorical
    )

    level = profile.at(centres.x)
    variance, share = level.variance[cells.member], np.minimum(freedom / level.mass[cells.member], 0.9)
    without = np.maximum((variance - share * residuals**2) / (1 - share), 0.01 * variance)
    errors = (residuals / np.sqrt(without))[freedom > 0]
    everywhere = np.maximum(np.bincount(chosen, freedom, len(x)), _FLOOR)
    return Noise(float(scale), profile, level.variance[member], everywhere, errors, purity)


def _residuals(correction: Correction, chosen: np.ndarray) -> Residuals:
    """Var(Yᵢ − m̂(Xᵢ)) is Var(Yᵢ) · (1 − 2ℓᵢ) plus (6). A fit that all but interpolates is widened."""
    plain, precisions = correction.plain, correction.plain.precisions
    smoother, rows = correction.smoother(1 / precisions), correction.rows.take(chosen)
    y, weights, precisions = plain.y[chosen], plain.weights[chosen] / plain.weights.max(), precisions[chosen]
    for factor in [*0.5 ** np.arange(40), 0]:
        window = plain.window._replace(precision=plain.window.precision * factor)
        fit = fit_at(smoother, rows, window, "variance")
        own = fit.leverage * weights
        share = 1 - 2 * own + fit.variance * precisions
        freedom = _freedom(share)
        if freedom.sum() >= min(0.2 * len(share), 30):
            break
    if not freedom.any():
        raise TooFew(
            f"{len(share)} rows are too few for an interval: the bias-corrected fit has {fit.rank.max()}"
            " terms, which leaves nothing to estimate the noise from"
        )
    return standardised((y - fit.estimate[:, 0]) * np.sqrt(precisions), own, share)


def standardised(residuals: np.ndarray, own: np.ndarray, share: np.ndarray) -> Residuals:
    """From residuals that keep this `share` of the variance σ²(Xᵢ), at rows with the leverage `own`."""
    freedom, residuals = _freedom(share), residuals / np.sqrt(np.maximum(share, _LEAST_SHARE))
    purity = np.minimum((1 - own[freedom > 0]) ** 2 / share[freedom > 0], 1) ** 2
    return Residuals(np.where(freedom > 0, residuals, 0), freedom, float(purity.mean()))


def _freedom(share: np.ndarray) -> np.ndarray:
    return np.where(share > _LEAST_SHARE, np.minimum(share, 1), 0)


def _select(prepare: Prepare, rows: Points, sizes: np.ndarray, mass: np.ndarray, width: np.ndarray) -> Window:
    """One column after another, take the bandwidth under which left-out |residuals| are most likely.

    The likelihood is Laplace's, so that a few large errors do not decide. A narrower window must gain 2 in
    its logarithm: one that wins by chance follows runs of small residuals, and the limits shrink with it.
    """
    smoother, mean = prepare(rows, sizes[:, None], mass, 0, None), np.average(sizes, weights=mass)

    def loss(precision: np.ndarray) -> float:
        # The variance is asked for as in `Profile.at`, which makes one compilation.
        fit = fit_at(smoother, rows, Window(precision), "variance", trial=True)
        total = mass.max() / fit.leverage
        # One residual of average size joins each window, which would else be empty for an isolated row.
        others = np.maximum(total * fit.estimate[:, 0] - mass * sizes, 0) + mean
        expected = others / (np.maximum(total - mass, 0) + 1)
        return mass @ (np.log(expected) + sizes / expected)

    best = np.zeros(len(width))
    least = loss(best)
    for column in np.flatnonzero(width > 0):
        start = best.copy()
        for cuts in 2.0 ** np.arange(1, np.log2(mass.sum() / 4)):
            trial = start.copy()
            trial[column] = cuts / width[column]
            if (value := loss(trial)) < least - 2:
                best, least = trial, value
            elif value > least + 4:
                break
    return Window(best)
