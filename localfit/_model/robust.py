"""A robust fit, as by loess with family="symmetric": rows with large residuals lose their weight."""

from dataclasses import dataclass

import numpy as np

from .._smoother.widening import evaluate_widening
from .._window import Window
from .local import LocalState, Training
from .state import noise_level

_REWEIGHTINGS = 3


def robustness(training: Training, window: Window) -> np.ndarray:
    """Tukey's biweight of each residual over six times their median size, after three rounds."""
    y, weights = training.data.y[:, 0], np.ones(len(training.data.y))
    for step in range(_REWEIGHTINGS):
        smoother = (training.reweighted(weights) if step else training).smoother
        sizes = abs(y - evaluate_widening(smoother, training.rows, window).estimate[:, 0])
        # Where most rows are fitted exactly, rounding errors must not decide which of them count.
        rounding = np.finfo(smoother.dtype).eps ** 0.7 * np.ptp(y[weights > 0])
        ratios = sizes / (max(6 * np.median(sizes), rounding) or 1)
        weights = np.where(ratios > 0.999, 0, np.where(ratios > 0.001, (1 - ratios**2) ** 2, 1))
    return weights


@dataclass(frozen=True)
class RobustState(LocalState):
    """`training` has the rows' own weights, `prior`, times their `robustness`."""

    prior: np.ndarray
    robustness: np.ndarray

    @property
    def searched(self) -> Training:
        """With their own weights, but without the outliers."""
        return self.training.reweighted(1 / np.where(self.robustness > 0, self.robustness, np.inf))

    def sigma(self) -> np.ndarray:
        fit, (y, _, _) = self.at_rows("variance"), self.working()
        return noise_level(y - fit.estimate, self.prior, fit, self.training.data.weights)

    def working(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Pseudo-values: a plain fit to them varies as the robust fit to y does."""
        fitted, root = self.at_rows().estimate, np.sqrt(self.robustness)
        slope = max(np.mean(root * (5 * root - 4)), 0.1)
        return fitted + (self.training.data.y - fitted) * self.robustness[:, None] / slope, self.prior, 1.0

    def refusal(self, kind: str) -> str | None:
        return "a robust fit sets outliers aside, and a new y may be one" if kind == "prediction" else None
