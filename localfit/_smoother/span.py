"""A nearest-neighbour bandwidth, as loess defines it."""

import math
from functools import cached_property
from typing import Any

import jax
import numpy as np

from .._engine.neighbours import kth_nearest
from .._engine.planning import sample
from .._kernels import Weighting
from .._window import Window

_TIED = 1e-9
"""The radius where all the neighbours lie at the target, in units of the columns' spread."""


@jax.tree_util.register_static
class Span:
    """The radius at any target: the distance within which this share of the rows lies."""

    def __init__(self, x: np.ndarray, share: float, like: "Span | None" = None) -> None:
        """`like` is a span of the same rows, whose scaling is reused."""
        self.x, self.share = x, share
        self.scale: np.ndarray = like.scale if like else _trimmed_deviation(x)
        self.count = min(max(math.floor(len(x) * share + 1e-5), 1), len(x))
        self._origin = np.median(x[:: max(len(x) // 128, 1)], axis=0)
        self._recent = list[tuple[np.ndarray, np.ndarray]]()
        self._rows: np.ndarray = like._rows if like else self._scaled(np.sort(x, 0) if x.shape[1] == 1 else x)
        self.levels = dict[Any, Any]()  # by their lattice

    def with_share(self, share: float) -> "Span":
        return Span(self.x, share, self)

    def window(self, kernel: Weighting, dtype: np.dtype) -> Window:
        """A compact kernel ends at the radius, and a Gaussian's standard deviation is the radius ÷ 2.5."""
        # The farthest neighbour has full weight in a uniform window, so rounding must not shut it out.
        slack = float(np.finfo(dtype).eps) ** 0.6 * (kernel.shape == "uniform")
        return Window((2.5 if kernel.gaussian else 1 - slack) / self.scale, span=self)

    def radius(self, targets: np.ndarray, index: Any = slice(None)) -> np.ndarray:
        """At some of the targets, in units of `scale`. The last few answers are kept, since each refit asks again."""
        radius = next((known for before, known in self._recent if np.array_equal(before, targets)), None)
        if radius is None:
            radius = np.full(len(targets), np.nan)
            self._recent = [(targets.copy(), radius), *self._recent[:3]]
        if len(new := np.arange(len(targets))[index][np.isnan(radius[index])]):
            radius[new] = self._stretched(_offsets(self._rows, self._scaled(targets[new]), self.count))
        return radius[index]

    def slopes(self, targets: np.ndarray) -> np.ndarray:
        """The gradient of the radius's logarithm."""
        offsets = _offsets(self._rows, self._scaled(targets), self.count)
        return offsets / np.maximum((offsets**2).sum(1, keepdims=True), _TIED**2) / self.scale

    @cached_property
    def least(self) -> float:
        """About the radius where the rows are densest."""
        # A thinned set of rows, with as much smaller a count, has about the same radii.
        generator, step = np.random.default_rng(0), max(self.count // 64, 1)
        rows = (
            self._rows if step == 1 else self._rows[generator.integers(len(self.x), size=len(self.x) // step)]
        )
        offsets = _offsets(rows, generator.choice(self._rows, 64), min(self.count // step, len(rows)))
        return float(np.quantile(self._stretched(offsets), 0.2))

    @cached_property
    def ties(self) -> float:
        """About how many rows equal a typical one."""
        counts = np.unique(some := sample(self.x, 4096), axis=0, return_counts=True)[1]
        return 1 + float(counts @ (counts - 1)) * len(self.x) / len(some) ** 2

    def _scaled(self, points: np.ndarray) -> np.ndarray:
        return np.clip((points - self._origin) / self.scale, -1e100, 1e100)

    def _stretched(self, offsets: np.ndarray) -> np.ndarray:
        return np.maximum(np.linalg.norm(offsets, axis=1), _TIED) * math.sqrt(max(self.share, 1))


def _offsets(rows: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    return targets - kth_nearest(rows, targets, k)


def _trimmed_deviation(x: np.ndarray) -> np.ndarray:
    """Each column's standard deviation without a tenth of its values at either end; if that is 0, with them."""
    trim, scales = math.ceil(0.1 * len(x)), []
    for column in x.T:
        middle = np.sort(column)[trim : len(x) - trim]
        kept = middle if len(middle) > 1 and middle[-1] > middle[0] else column
        scales.append((kept / width).std(ddof=1) * width if (width := np.ptp(kept)) else 1.0)
    return np.array(scales)
