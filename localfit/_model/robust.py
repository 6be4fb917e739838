"""The frozen state of a robust fit."""

from dataclasses import dataclass

import numpy as np

from .._smoother.widening import fit_widening
from .local import LocalState
from .state import noise_level


@dataclass(frozen=True)
class RobustState(LocalState):
    """For least squares. The factors on the weights of `training` are the rows' robustness."""

    local: bool  # as for the function `robustness`

    def sigma(self) -> np.ndarray:
        fit, (y, _, _) = self.at_rows("variance"), self.working()
        return noise_level(y - fit.estimate, self.training.own_weights, fit, self.training.data.weights)

    def working(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Pseudo-values: a plain fit to them varies as the robust fit to y does."""
        y, centre, root = self.training.data.y, self.at_rows().estimate, np.sqrt(self.training.factors)
        if self.local:
            # In a quiet part the residuals are mostly bias, which must not be rescaled as if it were noise.
            centre = centre + self._smoothed(np.where(root[:, None] > 0, y - centre, 0))
        slope = max(np.mean(root * (5 * root - 4)), 0.1)
        return centre + (y - centre) * self.training.factors[:, None] / slope, self.training.own_weights, 1.0

    def _smoothed(self, values: np.ndarray) -> np.ndarray:
        rows, weights = self.training.rows, self.training.data.weights
        return fit_widening(
            self.training.prepare_like(rows, values, weights, guard=self.training.guard), rows, self.window
        ).estimate

    def refusal(self, kind: str) -> str | None:
        return "a robust fit sets outliers aside, and a new y may be one" if kind == "prediction" else None
