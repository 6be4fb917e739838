"""A nearest-neighbour bandwidth, as loess defines it."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from .._arrays import Array, detach, namespace
from .._kernels import Weighting
from .._sums.exact import Design
from .._sums.neighbours import kth_nearest
from .._sums.planning import sample
from .._window import Window

_TIED = 1e-9
"""The radius where all the neighbours lie at the target, in units of the columns' spread."""


class Neighbours(NamedTuple):
    """The radius at any target: the distance within which a share of the rows lies."""

    rows: Array  # as `scaled`
    origin: Array  # (1, d)
    scale: Array  # (d,) the unit of distance along each column; infinite for categories
    share: Array
    count: Array  # of the rows within the radius. It is a float, so that every leaf has derivatives
    across: Array = None  # (d,) 1/h across the levels of categories, whatever the radius; 0 for other columns

    @classmethod
    def of(cls, x: Array, share: Array, present: Array) -> "Neighbours":
        """Among the rows that are `present`."""
        xp = namespace(x, present)
        origin = detach(xp.median(x[:: max(len(x) // 128, 1)], axis=0))[None]
        unset = cls(
            None, origin, xp.stack([_trimmed_deviation(column, present) for column in x.T]), None, None
        )
        rows = unset.scaled(x)
        if xp is not np or not present.all():
            rows = xp.where(present[:, None], rows, 4 * _farthest(rows))
        return unset._replace(rows=rows).with_share(share, present.sum())

    def with_share(self, share: Array, rows: Array) -> "Neighbours":
        xp = namespace(share, rows)
        # In float32 the product may fall short of a whole number by more than loess's margin.
        margin = 1e-5 + 2 * np.finfo(xp.asarray(share * 1.0).dtype).eps * rows * share
        return self._replace(
            share=xp.asarray(share * 1.0), count=xp.clip(xp.floor(rows * share + margin), 1, rows)
        )

    def scaled(self, points: Array) -> Array:
        points = (points - self.origin) / self.scale[None]
        return namespace(points).clip(points, -_farthest(points), _farthest(points))

    def offsets(self, targets: Array) -> Array:
        """To each target from the farthest of its neighbours, in units of `scale`."""
        targets = self.scaled(targets)
        return targets - kth_nearest(self.rows, targets, self.count.astype(int))

    def radius(self, offsets: Array) -> Array:
        """From those. A share beyond 1 stretches the distance to the last row."""
        xp = namespace(self, offsets)
        return xp.sqrt(xp.maximum((offsets**2).sum(1), _TIED**2) * xp.maximum(self.share, 1))

    def precision(self, kernel: Weighting, dtype: np.dtype) -> Array:
        """1/h for a radius of 1: a compact kernel ends there, and a Gaussian's standard deviation is 1 ÷ 2.5."""
        # The farthest neighbour has full weight in a uniform window, so rounding must not shut it out.
        slack = float(np.finfo(dtype).eps) ** 0.6 * (kernel.shape == "uniform")
        precision = (2.5 if kernel.gaussian else 1 - slack) / self.scale
        return precision if self.across is None else precision + self.across

    def stretched(self, precision: Array, radius: Array) -> Array:
        """From 1/h for a radius of 1 to that for each of these radii, (m, d)."""
        xp = namespace(self, precision, radius)
        return xp.atleast_2d(precision) / xp.where(self.scale[None] < np.inf, radius[:, None], 1)


def window_at(window: Window | Neighbours, targets: Array, design: Design) -> Window:
    """With a span turned into a bandwidth for each of these targets, even a missing one."""
    if isinstance(window, Window):
        return window
    xp = namespace(window, targets)
    radius = window.radius(window.offsets(xp.where(xp.isfinite(targets), targets, window.origin)))
    return Window(window.stretched(window.precision(design.kernel, design.sources.x.dtype), radius))


@jax.tree_util.register_static
class Span:
    """The `Neighbours` among a model's rows, with what has been worked out about them."""

    def __init__(self, x: np.ndarray, categorical: np.ndarray) -> None:
        """With a share of 1. Neighbours are found by the numeric columns."""
        near = Neighbours.of(np.sort(x, 0) if x.shape[1] == 1 else x, 1.0, np.ones(len(x), bool))
        near = near._replace(rows=near.rows * ~categorical, scale=np.where(categorical, np.inf, near.scale))
        self.x, self.categorical, self.scale = x, categorical, near.scale
        self._use(near)

    def _use(self, neighbours: Neighbours) -> None:
        self.neighbours, self.share, self.count = neighbours, float(neighbours.share), int(neighbours.count)
        self._recent = list[tuple[np.ndarray, np.ndarray]]()
        self.levels = dict[Any, Any]()  # by their lattice
        vars(self).pop("least", None)

    def share_in(self, setting: Any) -> float:
        """A setting is a share, or (d,) that share in the numeric columns and a width in the others."""
        return float(np.ravel(setting)[self.categorical.argmin() if np.ndim(setting) else 0])

    def at(self, setting: Any) -> "Span":
        """The span of the same rows with this setting."""
        across = 1 / np.where(self.categorical, setting, np.inf) if self.categorical.any() else None
        span = copy.copy(self)
        span._use(self.neighbours.with_share(self.share_in(setting), len(self.x))._replace(across=across))
        return span

    def window(self, kernel: Weighting, dtype: np.dtype) -> Window:
        return Window(self.neighbours.precision(kernel, dtype), span=self)

    def radius(self, targets: np.ndarray, index: Any = slice(None)) -> np.ndarray:
        """At some of the targets, in units of `scale`. The last few answers are kept, since each refit asks again."""
        radius = next((known for before, known in self._recent if np.array_equal(before, targets)), None)
        if radius is None:
            radius = np.full(len(targets), np.nan)
            self._recent = [(targets.copy(), radius), *self._recent[:3]]
        if len(new := np.arange(len(targets))[index][np.isnan(radius[index])]):
            radius[new] = self.neighbours.radius(self.neighbours.offsets(targets[new]))
        return radius[index]

    def slopes(self, targets: np.ndarray) -> np.ndarray:
        """The gradient of the radius's logarithm."""
        offsets = self.neighbours.offsets(targets)
        return offsets / np.maximum((offsets**2).sum(1, keepdims=True), _TIED**2) / self.scale

    @cached_property
    def least(self) -> float:
        """About the radius where the rows are densest."""
        # A thinned set of rows, with as much smaller a count, has about the same radii.
        generator, step, every = np.random.default_rng(0), max(self.count // 64, 1), self.neighbours.rows
        rows = every if step == 1 else every[generator.integers(len(every), size=len(every) // step)]
        targets = generator.choice(every, 64)
        offsets = targets - kth_nearest(rows, targets, min(self.count // step, len(rows)))
        return float(np.quantile(self.neighbours.radius(offsets), 0.2))

    @cached_property
    def ties(self) -> float:
        """About how many rows equal a typical one."""
        counts = np.unique(some := sample(self.x, 4096), axis=0, return_counts=True)[1]
        return 1 + float(counts @ (counts - 1)) * len(self.x) / len(some) ** 2


def _farthest(points: Array) -> float:
    """A distance whose square is well within range."""
    return float(np.finfo(points.dtype).max) ** 0.32


def _trimmed_deviation(column: Array, present: Array) -> Array:
    """The standard deviation without a tenth of the values at either end; if that is 0, with them."""
    xp, count = namespace(column, present), present.sum()
    ordered, trim = xp.sort(xp.where(present, column, xp.inf)), -(-count // 10)
    trim = xp.where(ordered[count - 1 - trim] > ordered[xp.minimum(trim, count - 1)], trim, 0)
    low, high = detach((ordered[trim], ordered[count - 1 - trim]))
    width, places = xp.where(high > low, high - low, 1), xp.arange(len(column))
    kept, count = (places >= trim) & (places < count - trim), (count - 2 * trim).astype(column.dtype)
    z = xp.where(kept, ordered - low, 0) / width  # Dividing by it keeps the squares in range.
    variance = (kept * (z - z.sum() / count) ** 2).sum() / xp.maximum(count - 1, 1)
    return width * xp.sqrt(xp.where(high > low, variance, 1))
