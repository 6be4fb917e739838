"""A smooth stand-in for a column's ranks. In the kernel it gives every window about the same number of rows."""

from typing import NamedTuple

import jax
import numpy as np
import scipy

from .._arrays import Array, namespace, traced

_LEVELS = (np.arange(32) + 0.5) / 32
_BLUR = 0.15
"""The share of the rows on either side over which each step is smoothed."""


class Ranks(NamedTuple):
    """The mean of normal distribution functions, one at each of some quantiles: it rises from 0 to 1."""

    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray) -> "Ranks":
        levels = np.clip(_LEVELS + np.array([[-_BLUR], [0], [_BLUR]]), _LEVELS[0], _LEVELS[-1])
        low, centres, high = np.quantile(column, levels)
        # Ties leave no gap between quantiles.
        least = 0.01 * (centres[-1] - centres[0]) or np.ptp(column) or 1.0
        return cls(centres, np.maximum((high - low) / 2, least))

    def __call__(self, values: Array) -> Array:
        special = jax.scipy.special if traced(self, values) else scipy.special
        return special.ndtr(self._scores(values)).mean(-1)

    def slope(self, values: np.ndarray) -> np.ndarray:
        return (np.exp(-(self._scores(values) ** 2) / 2) / self.scales).mean(-1) / np.sqrt(2 * np.pi)

    def _scores(self, values: Array) -> Array:
        xp, lead = namespace(self, values), (None,) * np.ndim(values)
        return xp.clip((xp.asarray(values)[..., None] - self.centres[lead]) / self.scales[lead], -40, 40)
