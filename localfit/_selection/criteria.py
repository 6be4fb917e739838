"""The scores that a bandwidth is judged by, all on the scale of the RSE (17)."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, detach, fetch, namespace, staged, take, traced, where_rows
from .._backends.interface import Query
from .._backends.nodes import Spread, fit_nodes
from .._backends.padding import can_pad, padded_design, padded_targets, padded_window, term_places
from .._backends.plan import read, spread_planned
from .._estimator.local import fit_targets, with_care
from .._estimator.target import Fit, Points, Status
from .._families import Family, least_dispersion
from .._smoother.smoother import Smoother
from .._sums.exact import Design, Targets
from .._window import Window
from .held_out import HeldOut, held_out
from .space import window_at

CRITERIA = ("cv", "gcv", "aicc")
SELECTORS = (*CRITERIA, "plugin")

FEW_UNSURE = 0.02
"""Lost digits in no more than this share of the fits do not change how bandwidths rank."""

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
    charge: Array  # on "cv", in the log score, for each degree of freedom
    least: Array = None  # for a likelihood's "gcv" and "aicc": the rows' total `least_dispersion`

    def errors(self, totals: Array) -> Array:
        """Each response's sum of squared residuals, with the criterion's charge for flexibility: (…, k)."""
        xp, total, trace = namespace(self, totals), totals[..., :-1], totals[..., -1:]
        if self.name == "cv":
            return total * xp.exp(self.charge * trace)
        share = trace / self.rows
        # Both charges grow without bound as the fit comes to interpolate; the floor keeps an exact zero from
        # cancelling them there.
        spare = 1 - share - (2 / self.rows if self.name == "aicc" else 0)
        total = xp.where(spare > 1e-3, total, xp.maximum(total, self.weight))
        spare = xp.maximum(spare, 1e-3)
        factor = spare**-2 if self.name == "gcv" else xp.exp(xp.minimum((1 + share) / spare - 1, 60))
        if self.least is None:
            return total * factor
        # Rare or separated events have a deviance far below their dispersion, which would make flexibility free.
        return total + (factor - 1) * xp.maximum(total, self.least)

    def score(self, totals: Array) -> Array:
        """The RSE of each response; 0 if y is 0."""
        return root_ratio(self.errors(totals), self.norm)

    def losses(self, totals: Array) -> Array:
        """The log of each score up to a constant, levelled off at rounding noise."""
        floor = float(np.finfo(totals.dtype).eps) ** 1.5 * self.weight
        return 0.5 * namespace(self, totals).log(self.errors(totals) + floor)

    def loss(self, totals: Array) -> Array:
        """What a search minimises."""
        return self.losses(totals).mean(-1)


def criterion_of(smoother: Smoother, name: str, y: Array, weight: Array) -> Criterion:
    """The criterion over rows with these responses, in the design's units, and weights."""
    xp = namespace(smoother, y, weight)
    y = y + (smoother.level / smoother.spread).astype(smoother.dtype)[None]
    least = None
    if (family := smoother.data.family) is None:
        squares = xp.where(weight[:, None] > 0, y, 0) ** 2
    else:
        squares = family.deviance(y, family.link(weight @ y / weight.sum())[None])
        squares = xp.maximum(squares, np.finfo(y.dtype).tiny ** 0.5)  # A constant y has none to divide by.
        least = None if name == "cv" else least_dispersion(*detach((y[:, 0], weight))).sum()
    norm = xp.where(smoother.valid, (weight[:, None] * squares).sum(0), xp.nan)
    return Criterion(name, (weight > 0).sum(dtype=y.dtype), weight.sum(), norm, np.zeros((), y.dtype), least)


def _totals(errors: Array, leverage: Array) -> Array:
    return namespace(errors, leverage).concatenate([errors.T, leverage[None]]).sum(1)


def totals(y: Array, weight: Array, fit: Fit, *, miss: Array = 1.0, left_out: bool = False) -> Array:
    """Each response's weighted sum of squared residuals, then the degrees of freedom.

    A window that fails counts as a `miss`: by default the whole range of y, which is 1 in these units.
    """
    xp = namespace(y, weight, fit)
    good = (fit.status == Status.OK.value) & (weight > 0)
    residuals = xp.where(good[:, None], y - fit.estimate, (miss * xp.ones_like(y[0]))[None])
    return _totals(weight[:, None] * residuals**2, _freedom(weight, good, fit, left_out))


def _freedom(weight: Array, good: Array, fit: Fit, left_out: bool) -> Array:
    """Each row's share in its own fit. A fit that `left_out` the row gives the odds of that share."""
    xp = namespace(weight, fit)
    leverage = xp.where(good, fit.leverage, 0)
    if not left_out:
        return weight * leverage
    odds = weight * xp.clip(leverage, 0, 1 / np.finfo(weight.dtype).eps)
    return odds / (1 + odds)


def deviances(family: Family, y: Array, weight: Array, fit: Fit, criterion: Criterion) -> Array:
    """As `totals`, for a likelihood. A window that fails counts ten times a constant's mean deviance."""
    xp = namespace(y, weight, fit, criterion)
    good = ((fit.status == Status.OK.value) | (fit.status == Status.SEPARATED.value)) & (weight > 0)
    eta, miss = xp.where(good[:, None], fit.estimate, 0), 10 * criterion.norm[None] / criterion.weight
    errors = weight[:, None] * xp.where(good[:, None], family.deviance(y, eta), miss)
    freedom = _freedom(weight * family.moments(eta)[1][:, 0], good, fit, criterion.name == "cv")
    return xp.maximum(_totals(errors, freedom), 0)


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

    @property
    def can_pad(self) -> bool:
        return self.spread is None and can_pad(self.design) and not traced(self)

    def padded(self) -> "Problem":
        """In the shape that other small problems have too."""
        design, (rows, responses) = padded_design(self.design), self.y.shape
        changes = None
        if design.ridge is not None:
            coefficients = np.zeros((rows, len(design.ridge.covariance), responses), self.y.dtype)
            if self.held_out is not None:
                coefficients[:, term_places(self.design)] = self.held_out.coefficients
            changes = HeldOut(coefficients, None, None, None)
        return replace(
            self, design=design, targets=padded_targets(self.targets, self.design), held_out=changes
        )

    def fits(self, window: Window, slack: float = 0.0) -> Fit:
        """The fits that are scored, with the careful pass if more than the share `slack` needs it."""
        if not self.can_pad or staged(window):
            return with_care(partial(self.fit, window), slack, self, window)
        # With their variances, these are the fits that a model compiles in any case.
        return with_care(partial(self.padded().fit, padded_window(window), "variance"), slack, window)

    def totals(self, window: Window, slack: float = 0.0) -> Array:
        return self.summed(self.fits(window, slack), self.weight)

    def summed(self, fit: Fit, weight: Array) -> Array:
        if self.design.family is not None:
            return deviances(self.design.family, self.y, weight, fit, self.criterion)
        return totals(self.y, weight, fit, left_out=self.criterion.name == "cv")

    def measure(self, point: Array, width: Array, *, careful: bool) -> tuple[Array, Array]:
        """As a `Part`. If many fits are unsure they are left out, which makes a lower bound."""
        return self.measured(*self.fit(window_at(point, width), careful=careful), careful)

    def measured(self, fit: Fit, unsure: Array, careful: bool) -> tuple[Array, Array]:
        if careful:
            return self.summed(fit, self.weight), jnp.zeros_like(self.criterion.rows)
        share = unsure.sum(dtype=self.weight.dtype) / jnp.count_nonzero(self.weight).astype(self.weight.dtype)
        return self.summed(fit, jnp.where(unsure & (share > FEW_UNSURE), 0, self.weight)), share

    def fit(self, window: Window, extra: str | None = None, *, careful: bool) -> tuple[Fit, Array]:
        """The fits that are scored, and which of them need the careful pass."""
        if self.spread is None:
            window = window if traced(window) else window.for_each(len(self.y))
            fit, unsure = fetch(fit_targets(self.design, self.targets, window, extra=extra, careful=careful))
            return fit if self.held_out is None else self.held_out.applied(fit), unsure
        query = Query(Points(*self.targets[:2]), self.targets.live, window)
        near, served = read(fit_nodes(self.spread, window, self.tolerance), query)
        near = without_own_rows(near, self.y, self.weight, self.criterion.name, 0.2)
        served &= near.status == Status.OK.value
        rest = self.targets._replace(live=self.targets.live & ~served)
        fit, unsure = fit_targets(self.design, rest, window, extra=None, careful=careful)
        return where_rows(served, near._replace(on_lattice=None), fit), unsure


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
    return np.asarray(_CHARGE / np.sqrt(size) / rows, rows.dtype)


def scoring_problem(smoother: Smoother, scoring: Scoring, scored: Array | None = None) -> Problem:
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
