"""The scores that a bandwidth is judged by, all on the scale of the RSE (17)."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np

from .._engine.exact import Design, Targets
from .._families import Family
from .._smoother.local import Care, fit_targets
from .._smoother.nodes import Spread, fit_nodes
from .._smoother.planned import merged, read, spread_planned
from .._smoother.smoother import Smoother
from .._smoother.target import Fit, Points, Status
from .._staging import Array, namespace, take, traced
from .._window import Window
from .held_out import HeldOut, held_out

CRITERIA = ("cv", "gcv", "aicc")
SELECTORS = (*CRITERIA, "plugin")

_CHARGE = 10.0
"""The charged score is cv · exp(this / √n · edf / n). Leave-one-out is unbiased but noisy, so in a small sample its
minimum often lies at a fit that is far too flexible. Of 5 to 20, this did best on real tables."""


class Scoring(NamedTuple):
    """Which criterion, and for "cv" which rows are left out together (None: each by itself)."""

    criterion: str
    groups: Array | None
    charged: bool = False  # whether "cv" is multiplied by a charge for the degrees of freedom


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Criterion:
    """From `totals` over the scored rows to their score."""

    name: str = field(metadata={"static": True})
    rows: Array
    weight: Array  # of all those rows
    norm: Array  # (k,) ‖y‖², in the design's units; for a likelihood, the deviance of a constant
    charge: Array | None = None  # on "cv", in the log score, for each degree of freedom

    def errors(self, totals: Array) -> Array:
        """Each response's sum of squared residuals, with the criterion's charge for flexibility."""
        xp, total = namespace(self, totals), totals[:-1]
        if self.name == "cv":
            return total if self.charge is None else total * xp.exp(self.charge * totals[-1])
        share = totals[-1] / self.rows
        # Both charges grow without bound as the fit comes to interpolate; the floor keeps an exact zero from
        # cancelling them there.
        spare = 1 - share - (2 / self.rows if self.name == "aicc" else 0)
        total = xp.where(spare > 1e-3, total, xp.maximum(total, self.weight))
        spare = xp.maximum(spare, 1e-3)
        if self.name == "gcv":
            return total / spare**2
        return total * xp.exp(xp.minimum((1 + share) / spare - 1, 60))

    def score(self, errors: Array) -> Array:
        """The RSE that these squared errors amount to; 0 if y is 0."""
        return root_ratio(errors, self.norm)

    def loss(self, errors: Array) -> Array:
        """What the search minimises: the mean log score up to a constant, levelled off at rounding noise."""
        floor = float(np.finfo(errors.dtype).eps) ** 1.5 * self.weight
        return 0.5 * namespace(self, errors).log(errors + floor).mean(-1)


def criterion_of(smoother: Smoother, name: str, y: Array, weight: Array) -> Criterion:
    """The criterion over rows with these responses, in the design's units, and weights."""
    xp = namespace(smoother, y, weight)
    y = y + (smoother.level / smoother.spread).astype(smoother.dtype)[None]
    if (family := smoother.data.family) is None:
        squares = xp.where(weight[:, None] > 0, y, 0) ** 2
    else:
        squares = family.deviance(y, family.link(weight @ y / weight.sum())[None])
        squares = xp.maximum(squares, np.finfo(y.dtype).tiny ** 0.5)  # A constant y has none to divide by.
    norm = xp.where(smoother.valid, (weight[:, None] * squares).sum(0), xp.nan)
    return Criterion(name, (weight > 0).sum(dtype=y.dtype), weight.sum(), norm)


def totals(y: Array, weight: Array, fit: Fit, *, miss: Array = 1.0) -> Array:
    """Each response's weighted sum of squared residuals, then the sum of the leverages.

    A window that fails counts as a `miss`: by default the whole range of y, which is 1 in these units.
    """
    xp = namespace(y, weight, fit)
    good = (fit.status == Status.OK.value) & (weight > 0)
    residuals = xp.where(good[:, None], y - fit.estimate, (miss * xp.ones_like(y[0]))[None])
    trace = (weight * xp.where(good, fit.leverage, 0)).sum()
    return xp.concatenate([(weight[:, None] * residuals**2).sum(0), trace[None]])


def _trace(weight: Array, good: Array, fit: Fit, criterion: Criterion) -> Array:
    """The degrees of freedom for a charge, (1,), from fits that left their own rows out."""
    xp = namespace(weight, fit)
    if criterion.charge is None:
        return xp.zeros(1, weight.dtype)
    odds = weight * xp.clip(xp.where(good, fit.leverage, 0), 0, 1 / np.finfo(weight.dtype).eps)
    return (odds / (1 + odds)).sum()[None]


def deviances(family: Family, y: Array, weight: Array, fit: Fit, criterion: Criterion) -> Array:
    """As `totals`, for a likelihood. A window that fails counts ten times a constant's mean deviance."""
    xp = namespace(y, weight, fit, criterion)
    good = ((fit.status == Status.OK.value) | (fit.status == Status.SEPARATED.value)) & (weight > 0)
    deviance = family.deviance(y, xp.where(good[:, None], fit.estimate, 0))
    total = (
        weight[:, None] * xp.where(good[:, None], deviance, 10 * criterion.norm[None] / criterion.weight)
    ).sum(0)
    variance = family.moments(xp.where(good[:, None], fit.estimate, 0))[1][:, 0]
    return xp.concatenate([xp.maximum(total, 0), _trace(weight * variance, good, fit, criterion)])


def without_own_rows(fit: Fit, y: Array, weight: Array, criterion: str, most: float) -> Fit:
    """What the criterion needs from plain fits at the rows themselves, if their leverage is under `most`."""
    xp, leverage = namespace(fit, y, weight), weight * fit.leverage
    good = (fit.status == Status.OK.value) & (leverage < most)
    fit = fit._replace(status=xp.where(good, Status.OK.value, Status.UNIDENTIFIED.value).astype("int32"))
    if criterion != "cv":
        return fit
    return fit._replace(estimate=y - (y - fit.estimate) / (1 - xp.where(good, leverage, 0))[:, None])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """A design with some of its own rows as targets, and all else that their score needs."""

    design: Design
    targets: Targets
    y: Array  # at the targets
    weight: Array  # of each target in the score
    criterion: Criterion
    spread: Spread | None = None  # a plan's lattice, which serves the rows that it can
    tolerance: Array | None = None
    held_out: HeldOut | None = None

    def errors(self, window: Window, care: Care | None = None) -> Array:
        """The squared error of each response at this bandwidth, in the design's units."""
        return self.criterion.errors(self.totals(window, care))

    def totals(self, window: Window, care: Care | None = None) -> Array:
        return self.summed((care or Care())(self.fit, window, context=self), self.weight)

    def summed(self, fit: Fit, weight: Array) -> Array:
        if self.design.family is not None:
            return deviances(self.design.family, self.y, weight, fit, self.criterion)
        summed = totals(self.y, weight, fit)
        if self.criterion.charge is None:
            return summed
        trace = _trace(weight, fit.status == Status.OK.value, fit, self.criterion)
        return namespace(summed).concatenate([summed[:-1], trace])

    def measure(self, window: Window, *, careful: bool) -> tuple[Array, Array]:
        """The `totals`, and which fits still need the careful pass."""
        fit, unsure = self.fit(window, careful=careful)
        return self.summed(fit, self.weight), unsure

    def fit(self, window: Window, *, careful: bool) -> tuple[Fit, Array]:
        """The fits that are scored, and which of them still need the careful pass."""
        if self.spread is None:
            window = window if traced(window) else window.for_each(len(self.y))
            fit, unsure = fit_targets(self.design, self.targets, window, extra=None, careful=careful)
            if self.held_out is not None:
                fit = self.held_out.applied(fit)
            return fit, unsure
        near = read(fit_nodes(self.spread, window, self.tolerance), Points(*self.targets[:2]))
        near = without_own_rows(near, self.y, self.weight, self.criterion.name, 0.2)
        near = near._replace(on_lattice=near.on_lattice & (near.status == Status.OK.value))
        rest = self.targets._replace(live=self.targets.live & ~near.on_lattice)
        fit, unsure = fit_targets(self.design, rest, window, extra=None, careful=careful)
        return merged(near, fit), unsure

    def loss(self, errors: Array) -> Array:
        return self.criterion.loss(errors)

    def score(self, errors: Array) -> Array:
        return self.criterion.score(errors)


def root_ratio(numerator: Array, denominator: Array) -> Array:
    """√(numerator / denominator), which is 0, with a finite derivative, wherever the numerator is."""
    xp = namespace(numerator, denominator)
    zero = numerator == 0
    return xp.where(zero, 0, xp.sqrt(xp.where(zero, 1, numerator) / xp.where(zero, 1, denominator)))


def _charge(design: Design, rows: Array) -> Array:
    """For each degree of freedom. Where events are rare, it is their number that makes the sample small."""
    size = rows
    if design.family is not None:
        size = np.clip(rows * design.family.moments(design.scales.overall)[1] / design.scales.event, 1, rows)
    return _CHARGE / np.sqrt(size) / rows


def pose(smoother: Smoother, scoring: Scoring, scored: Array | None = None) -> Problem:
    """The problem of scoring this smoother, on all its rows or on those `scored` (in the design's order)."""
    design, xp = smoother.design, namespace(smoother, scored)
    if scoring.groups is not None:
        design = design.with_sources(group=take(scoring.groups, smoother.layout.index))
    sources = design.sources
    weight = sources.weight if scored is None else xp.where(scored, sources.weight, 0)
    group = sources.group if scoring.criterion == "cv" else np.full(len(weight), -1, np.int32)
    targets = Targets(sources.x, sources.basis, group, weight > 0)
    criterion = criterion_of(smoother, scoring.criterion, design.observed, weight)
    if scoring.charged:
        criterion = replace(criterion, charge=_charge(design, criterion.rows))
    changes = held_out(smoother.data, smoother.layout.index, scoring.groups, scoring.criterion == "cv")
    problem = Problem(design, targets, sources.y, weight, criterion, held_out=changes)
    if smoother.plan is None or scoring.groups is not None:
        return problem
    spread = spread_planned(smoother.data, smoother.plan, None)
    return replace(problem, spread=spread, tolerance=smoother.plan.tolerance.astype(smoother.dtype))
