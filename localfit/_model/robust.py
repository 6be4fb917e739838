"""A robust fit: rows whose residuals are large, beside the noise near them, lose their weight."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._smoother.widening import evaluate_widening
from .._window import Window
from .local import LocalState, Training
from .nearby import Neighbourhoods
from .state import noise_level

_ROUNDS = 3
"""With one scale for all rows, as in loess with family="symmetric"."""

_LOCAL_ROUNDS = 2
"""The first gives a noisy part its rows back, and the second judges them by a fit that has seen them.

A third would cost another fit, and hardly changed the errors in simulations.
"""

_MANY_ROWS = 10_000
"""Beyond this every round is local. One scale can empty the windows of a whole noisy part, and widening them all
takes minutes, while a neighbourhood of 200 rows or more is little swayed by the outliers in it.
"""


def robustness(training: Training, window: Window, local: bool) -> np.ndarray:
    """Tukey's biweight of each residual over six times their median size: near its row if `local`, else overall.

    The local rounds start from loess's weights. A fit that outliers still pull leaves large residuals all
    around them, which a local scale would take for noise.
    """
    x, y, weights = training.data.x, training.data.y[:, 0], np.ones(len(training.data.y))
    scale: Callable[[np.ndarray], np.ndarray] = np.median
    for step in range(_ROUNDS + _LOCAL_ROUNDS * local):
        smoother = (training.reweighted(weights) if step else training).smoother
        sizes = abs(y - evaluate_widening(smoother, training.rows, window).estimate[:, 0])
        if local and step == (_ROUNDS if len(y) <= _MANY_ROWS else 0):
            categorical = np.broadcast_to(smoother.data.kernel.categorical, x.shape[1])
            scale = Neighbourhoods.of(x, categorical, sizes).scale
        limits = np.maximum(6 * scale(sizes), _rounding(y[weights > 0], smoother.dtype))
        ratios = np.minimum(sizes, limits) / limits
        weights = np.where(ratios > 0.999, 0, np.where(ratios > 0.001, (1 - ratios**2) ** 2, 1))
    return weights


def _rounding(y: np.ndarray, dtype: np.dtype) -> float:
    """Where most rows are fitted exactly, errors of this size must not decide which of them count."""
    return max(np.finfo(dtype).eps ** 0.7 * np.ptp(y), 1e-14 * abs(y).max(), np.finfo(float).tiny)


@dataclass(frozen=True)
class RobustState(LocalState):
    """`training` has the rows' own weights, `prior`, times their `robustness`."""

    prior: np.ndarray
    robustness: np.ndarray
    local: bool  # as for the function `robustness`

    @property
    def searched(self) -> Training:
        """With their own weights, but without the outliers."""
        return self.training.reweighted(1 / np.where(self.robustness > 0, self.robustness, np.inf))

    def sigma(self) -> np.ndarray:
        fit, (y, _, _) = self.at_rows("variance"), self.working()
        return noise_level(y - fit.estimate, self.prior, fit, self.training.data.weights)

    def working(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Pseudo-values: a plain fit to them varies as the robust fit to y does."""
        y, centre, root = self.training.data.y, self.at_rows().estimate, np.sqrt(self.robustness)
        if self.local:
            # In a quiet part the residuals are mostly bias, which must not be rescaled as if it were noise.
            centre = centre + self._smoothed(np.where(root[:, None] > 0, y - centre, 0))
        slope = max(np.mean(root * (5 * root - 4)), 0.1)
        return centre + (y - centre) * self.robustness[:, None] / slope, self.prior, 1.0

    def _smoothed(self, values: np.ndarray) -> np.ndarray:
        rows, weights = self.training.rows, self.training.data.weights
        return evaluate_widening(
            self.training.prepare_like(rows, values, weights, guard=self.training.guard), rows, self.window
        ).estimate

    def refusal(self, kind: str) -> str | None:
        return "a robust fit sets outliers aside, and a new y may be one" if kind == "prediction" else None
