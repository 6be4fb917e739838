"""Data made ready for the engine, and fits at any targets, in the user's order and units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh

from .._arrays import Array, column_range, detach, namespace, stack, take, traced
from .._backends.dataset import Dataset
from .._backends.plan import Plan
from .._estimator.target import Fit, Points
from .._families import Family
from .._kernels import Weighting
from .._progress import progress
from .._sums.exact import Design, Sources, limits_of
from .._sums.tiles import FEW_ROWS, Layout, bucket
from .._warp import Warp
from .._window import Window
from .global_fit import GlobalFit, fit_global, global_gradient
from .guard import TEXTBOOK, Guard, cast, global_offset, warped, with_guard

ALWAYS_EXACT = 5_000
"""Up to this many rows the method "auto" is the exact one."""


class Engine(NamedTuple):
    """How concrete data is to be computed with."""

    method: str = "exact"
    tolerance: float = 1e-3
    mesh: Mesh | None = None


EXACT = Engine()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Smoother:
    """The data in working units, and the way between those and the user's."""

    data: Design  # in the user's order
    origin: Points  # subtracted before rounding to the working precision
    level: Array  # (k,) the design's y is (y − level) / spread
    spread: Array
    valid: Array  # False if traced data has missing values or negative weights
    guide: Window | None  # the bandwidth, if it is known, for the spatial order
    plan: Plan | None
    engine: Engine = field(metadata={"static": True})
    warp: Warp | None = None  # from the user's x to the design's
    global_fit: GlobalFit | None = None
    warped_rows: tuple[Points, Points] | None = None  # as given and in working units, so as to warp them once
    knots: np.ndarray | None = None  # the guard's, in working units
    ordered: bool = field(default=False, metadata={"static": True})  # the rows are in a spatial order already

    @property
    def dtype(self) -> np.dtype:
        return self.data.sources.x.dtype

    @property
    def large(self) -> bool:
        """Whether this data is past the size where everything is done exactly."""
        method = self.engine.method
        return method == "lattice" or (method == "auto" and len(self.data.sources.x) > ALWAYS_EXACT)

    @property
    def guarded(self) -> bool:
        return self.global_fit is not None and not self.data.textbook

    @cached_property
    def mean_weight(self) -> Array:
        """Of the rows that have any. Leverages and variances are stated for a row of weight 1."""
        weights = self.data.sources.weight
        return weights.sum() / namespace(weights).count_nonzero(weights)

    @cached_property
    def least_squares(self) -> "Smoother":
        """For a likelihood: a least-squares fit of its y with the same windows, and any guard's ridge."""
        data = replace(self.data.with_sources(offset=None), family=None, scales=None, textbook=False)
        if self.guarded and data.ridge is not None:
            whole = fit_global(data, data.sources.y, np.zeros((len(data.sources.y), 0), int))
            data = replace(data, ridge=data.ridge._replace(covariance=whole.covariance.astype(self.dtype)))
        else:
            data = replace(data, ridge=None)
        return replace(self, data=data, global_fit=None)

    @cached_property
    def equal_noise(self) -> "Smoother":
        """The least-squares fit whose variance is Σℓᵢ², as if every row were as noisy whatever its weight."""
        plain, weight = self if self.data.family is None else self.least_squares, self.data.sources.weight
        if weight.min() == 1:
            return plain
        if (ridge := plain.data.ridge) is not None:
            # The global model's share of the variance is taken for rows of the mean weight.
            ridge = ridge._replace(covariance=ridge.covariance * self.mean_weight)
        return replace(plain, data=replace(plain.data.with_sources(noise=weight), ridge=ridge))

    @cached_property
    def dataset(self) -> Dataset:
        """The rows, with what has been worked out about them."""
        dataset = Dataset(self.data, self.engine.tolerance, forced=self.engine.method == "lattice")
        dataset.guide = self.guide
        if self.plan is not None:
            dataset.order = Layout(self.plan.order, len(dataset.x))
        elif self.ordered:
            rows = len(dataset.x)
            dataset.order = Layout(np.minimum(np.arange(bucket(rows), dtype=np.int32), rows - 1), rows)
        return dataset

    @property
    def layout(self) -> Layout:
        """The spatial order of the rows."""
        return self.dataset.order

    @property
    def design(self) -> Design:
        """The data as the exact engine takes it."""
        return self.dataset.tiles

    @property
    def condensed(self) -> Dataset:
        """`dataset`, for fits that leave no row out."""
        return (
            self.dataset
            if len(self.dataset.x) <= FEW_ROWS // 2 or traced(self.data)
            else self.dataset.condensed
        )

    def in_order(self) -> "Smoother":
        """The same fit by the exact engine, with the rows in their spatial order, so that no trace sorts them."""
        if self.ordered:
            return self
        index = self.layout.index[: self.layout.rows]
        sources = jax.tree.map(lambda array: take(array, index), self.data.sources)
        data = replace(self.data, sources=sources, polynomial=False, mesh=None, warp=None)
        return replace(self, data=data, guide=None, plan=None, engine=EXACT, warped_rows=None, ordered=True)

    def centred(self) -> "Smoother":
        """With the origin among the rows, so that all else can be rounded to float32 later."""
        data, (x, basis) = self.data, self.data.sources[:2]
        shift = Points(np.where(data.kernel.categorical, 0, _middle(x)), _middle(basis))
        if (ridge := data.ridge) is not None:
            warp = ridge.warp and ridge.warp.in_units(shift.x[0])
            ridge = ridge._replace(mean=ridge.mean - shift.basis[0], warp=warp)
        data = data.with_sources(x=x - shift.x, basis=basis - shift.basis)
        return replace(
            self,
            data=replace(data, limits=limits_of(data.sources.basis), ridge=ridge),
            origin=Points(self.origin.x + shift.x, self.origin.basis + shift.basis),
            knots=None if self.knots is None else self.knots - shift.x,
        )

    def response(self, column: Array) -> "Smoother":
        """The same smoother for one column of y."""
        data, xp = self.data, namespace(self.data.sources.y, column)
        pick = partial(jax.tree.map, lambda array: xp.asarray(array)[..., column, None])
        data = data.with_sources(y=pick(data.sources.y), offset=pick(data.sources.offset))
        part = replace(self, data=data, level=pick(self.level), spread=pick(self.spread))
        if (whole := self.global_fit) is not None and data.ridge is not None:
            own = pick(whole._replace(covariance=None))._replace(covariance=whole.covariance)
            ridge = data.ridge._replace(level_ridges=pick(data.ridge.level_ridges))
            part = replace(part, data=replace(data, ridge=ridge), global_fit=own)
        if not self.large:
            part.dataset.order = self.layout
        return part


def prepare(
    points: Points,
    y: Array,
    weights: Array,
    kernel: Weighting,
    degree: int,
    dtype: np.dtype,
    window: Window | None,
    variance: Array | None = None,
    engine: Engine | Plan = EXACT,
    family: Family | None = None,
    guard: Guard = TEXTBOOK,
) -> Smoother:
    """Standardise and cast the data.

    `window`, if known, guides the spatial order. `variance` is σ² at each row, for (6); the default is the
    greatest weight over the row's own.
    """
    plan, engine = (engine, EXACT) if isinstance(engine, Plan) else (None, engine)
    polynomial = degree == 0 or points.basis is points.x
    given, warp = points, guard.active_warp
    points = warped(points, warp)
    origin = Points(np.where(kernel.categorical, 0, _origin(given.x, dtype)), _origin(given.basis, dtype))
    x, basis = _rounded(points, origin, dtype)[:2]
    if degree == 0:
        basis = basis[:, :1]
    if plan is not None:
        plan = replace(plan, lattice=plan.lattice.moved(-origin.x[0]))

    y, weights = (a.astype(dtype) if traced(y, weights) else a for a in (y, weights))
    greatest = detach(weights.max())
    weights = weights / greatest if traced(weights) or greatest != 1 else weights
    y, level, spread = _standardised(y, detach(weights)) if family is None else (y, np.zeros(1), np.ones(1))
    noise = None if variance is None else (weights * variance).astype(dtype)
    sources = Sources(x, basis, y.astype(dtype, copy=False), weights.astype(dtype, copy=False), None, noise)
    valid = namespace(x, basis, weights).asarray(True)
    if traced(guard.ridge):
        valid = valid & (guard.ridge >= 0)
    for array in filter(traced, (x, basis, weights)):
        valid &= namespace(array).isfinite(array).all() & ((array >= 0).all() if array is weights else True)
    data = Design(sources, kernel, limits_of(basis), degree, polynomial, mesh=engine.mesh, family=family)
    if family is not None:
        valid = valid & family.admits(y) if traced(y) else valid
        data = replace(data, scales=cast(family.scales(y[:, 0], weights), dtype))
    data, whole = with_guard(data, guard, given.x, origin.x[0], y)
    own = None if warp is None else (given, Points(x, basis))
    knots = None if warp is None or guard.knots is None else warp(guard.knots) - origin.x
    smoother = Smoother(data, origin, level, spread, valid, window, plan, engine, warp, whole, own, knots)
    if traced(smoother):
        _ = smoother.design  # If first needed inside a loop, it would be traced there and could not be kept.
    return smoother


def _standardised(y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """y with mean 0 and range 1, its mean and its range. Any would give the same fit, so they are constants."""
    xp, fixed = namespace(y, weights), detach(y)
    if xp is np:
        fixed = fixed if weights.min() > 0 else fixed[weights > 0]
        (low, high), mean = column_range(fixed), np.einsum("ij->j", fixed) / len(fixed)
    else:
        present = weights[:, None] > 0
        low, high = xp.where(present, fixed, xp.inf).min(0), xp.where(present, fixed, -xp.inf).max(0)
        mean = xp.where(present, fixed, 0).sum(0) / present.sum(dtype=y.dtype)
    level, spread = xp.clip(mean, low, high), xp.where(high > low, high - low, 1)
    y = y - level[None]
    y /= spread[None]
    return y, level, spread


def _origin(array: Array, dtype: np.dtype) -> np.ndarray:
    """A middling value of each column if the array is about to lose digits, else zero."""
    if traced(array) or array.dtype == dtype:
        return np.zeros((1, array.shape[1]))
    return _middle(array)


def _middle(array: np.ndarray) -> np.ndarray:
    sample = np.sort(array[:: max(1, len(array) // 128)], axis=0)
    return sample[None, len(sample) // 2]


def _rounded(points: Points, origin: Points, dtype: np.dtype) -> Points:
    def rounded(array: Array, origin: Array) -> Array:
        if traced(origin) or origin.any():
            array = array - origin
        return array.astype(dtype, copy=False)

    slopes = None if points.slopes is None else points.slopes.astype(dtype)
    x = rounded(points.x, origin.x)
    return Points(x, x if points.basis is points.x else rounded(points.basis, origin.basis), slopes)


def in_working_units(smoother: Smoother, points: Points) -> Points:
    """Targets as the engines take them."""
    if smoother.warped_rows is not None and points is smoother.warped_rows[0]:
        return smoother.warped_rows[1]
    points = _rounded(warped(points, smoother.warp), smoother.origin, smoother.dtype)
    return (
        points if smoother.data.degree else Points(points.x, *jax.tree.map(lambda a: a[..., :1], points[1:]))
    )


def in_user_units(fit: Fit, smoother: Smoother, points: Points) -> Fit:
    """A fit from the engines at these points, in the units of x and y. Its estimate may be overwritten."""
    xp = namespace(fit, smoother)
    level, spread = (
        a[None].astype(smoother.dtype) if xp is not np else a[None] for a in (smoother.level, smoother.spread)
    )
    estimate = fit.estimate if xp is np and fit.estimate.flags.writeable else fit.estimate.copy()
    data, whole, gradient = smoother.data, smoother.global_fit, fit.gradient
    if (offset := global_offset(data, whole, points)) is not None:
        estimate += offset
    if gradient is not None and whole is not None and data.family is None:
        gradient = gradient + points.slopes @ global_gradient(data, whole.coefficients, points.basis)
    if gradient is not None and smoother.warp is not None:
        gradient = gradient / smoother.warp.stretch(points.x + smoother.origin.x)[:, :, None]
    estimate *= spread
    estimate += level
    fit = fit._replace(estimate=estimate)
    if fit.coefficients is not None:
        slopes = fit.coefficients[:, 1:] * spread[None]
        fit = fit._replace(coefficients=xp.concatenate([fit.estimate[:, None], slopes], axis=1))
    return fit if gradient is None else fit._replace(gradient=gradient * spread[None])


def by_response(
    function: Callable[[Smoother, Any], Any], smoother: Smoother, items: Any, *context: Any
) -> Any:
    """Stack `function(smoother of one response, its item)` along a new first axis."""
    columns = np.arange(len(smoother.level))

    def one(item: tuple[Array, Any]) -> Any:
        return function(smoother.response(item[0]), item[1])

    if traced(smoother, items, context):
        return lax.map(one, (columns, items))
    results = []
    with progress("responses", "responses", len(columns)) as advance:
        for column in columns:
            results.append(one((column, jax.tree.map(itemgetter(column), items))))
            advance(1)
    return stack(results)


def fit_by_response(
    function: Callable[[Smoother, Window], Fit], smoother: Smoother, windows: Window, *context: Any
) -> Fit:
    """Join fits made with a window for each response."""
    return joined(by_response(function, smoother, windows, *context))


def joined(fits: Fit) -> Fit:
    """From fits of one response each, stacked. Every field gets responses as its last axis."""
    return jax.tree.map(lambda a: namespace(a).moveaxis(a if a.ndim == 2 else a[..., 0], 0, -1), fits)
