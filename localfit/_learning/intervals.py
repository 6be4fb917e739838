"""Intervals for a learnt fit, from L = ∂m̂/∂y through all its stages.

The bias is corrected by fitting the residuals in the same way and adding that fit, which makes the operator
2L − L². Adding polynomial terms, as for a plain fit, would leave the bias of the basis itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._estimator.target import Points
from .._inference.limits import Limits, Request, margins
from .._inference.linear import TooFew
from .._inference.noise import Noise, noise_from, standardised
from .._inference.tails import error_table
from .probes import Probed, batch_size, signs
from .stage import Change

_STEP = 2e-3
"""Of the differences that give a gradient's change, in widths of the column."""


@dataclass(frozen=True)
class LearntInference:
    """As `Inference`. `copies` is the number of identical rows that each of the merged rows stands for."""

    probed: Probed
    copies: np.ndarray
    equal_variance: bool

    @cached_property
    def noise(self) -> Noise:
        folded, (leverage, variance) = self.probed.average.folded, self.probed.diagonals
        own, relative = (each * folded.weights / folded.weights.max() for each in (leverage, variance))
        share = 1 - 2 * own + relative
        if share.sum() < 0.05 * len(share) + 1:
            raise TooFew("the fit all but interpolates, which leaves nothing to estimate the noise from")
        columns = np.stack([self._residuals * np.sqrt(self._precisions), own, share])
        return noise_from(
            lambda chosen: standardised(*columns[:, chosen]), folded.x, folded.prepare, self.equal_variance
        )

    def limits(self, points: Points, request: Request) -> Limits:
        """At one or more finite points. Their slopes ask for the gradient."""
        x, gradient, noise = points.x, points.slopes is not None, self.noise
        fit, level = self.probed.average.at(x, gradient), noise.profile.at(x)

        def changes(columns: np.ndarray) -> np.ndarray:
            """L · columns: (m, 1, k), or for the gradient (m, d, k)."""
            change = self.probed.change(columns)
            return self._differences(change, x) if gradient else change(x)[:, None]

        corrected = (np.asarray(fit.gradient)[..., 0] if gradient else fit.estimate) + changes(
            self._residuals[:, None]
        )[..., 0]
        count = sum(batch.shape[1] for batch in self._probes)
        spread = np.sqrt(sum((changes(batch) ** 2).sum(2) for batch in self._probes) / count)
        extremes = self._extremes(changes, spread, request) if request.kind == "uniform" else None
        # A band's draws are divided by these same standard errors, and so allow for their noise by themselves.
        if extremes is None:
            level = level._replace(freedom=1 / (1 / level.freedom + 1 / count))
        se = noise.scale * spread
        columns = (corrected, se, margins(se, noise, level, request, extremes))
        sigma = noise.scale * np.sqrt(level.variance)
        return Limits._make([*(array if gradient else array[:, 0] for array in columns), sigma, fit.status])

    def _extremes(
        self, changes: Callable[[np.ndarray], np.ndarray], spread: np.ndarray, request: Request
    ) -> np.ndarray:
        """For each draw of the noise, its largest error at the targets, in standard errors."""
        generator, rows = np.random.default_rng([1, request.seed]), len(self.copies)
        table, scale = error_table(self.noise.errors, self.noise.purity), np.where(spread > 0, spread, np.inf)
        batches = (
            generator.choice(table, (rows, batch_size(rows)))
            for _ in range(0, request.draws, batch_size(rows))
        )
        ratios = [(abs(changes(self._twiced(batch))) / scale[..., None]).max((0, 1)) for batch in batches]
        return np.concatenate(ratios)[: request.draws]

    @cached_property
    def _probes(self) -> list[np.ndarray]:
        rows = len(self.copies)
        return [self._twiced(batch) for batch in signs(rows, int(np.clip(3e7 // rows, 32, 256)))]

    def _twiced(self, errors: np.ndarray) -> np.ndarray:
        """(2 − L) · noise, from errors of variance 1."""
        noise = errors * np.sqrt(self.noise.variance / self._precisions)[:, None]
        return 2 * noise - self.probed.change(noise)(self.probed.average.folded.x)

    def _differences(self, change: Change, x: np.ndarray) -> np.ndarray:
        steps = _STEP * self.probed.average.folded.scales.width
        return np.stack(
            [(change(x + move) - change(x - move)) / (2 * move.sum()) for move in np.diag(steps)], axis=1
        )

    @cached_property
    def _residuals(self) -> np.ndarray:
        folded = self.probed.average.folded
        return folded.y - self.probed.average.predict(folded.x)

    @cached_property
    def _precisions(self) -> np.ndarray:
        precisions = self.probed.average.folded.weights / self.copies
        return precisions / precisions.mean()
