"""The distributions of local likelihood, each with its canonical link. η is the fit on the link's scale."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from ._arrays import Array, namespace

_SMALLEST = 0.05
"""The share of the weight whose steps may be smaller than an event. With none, one light row would decide it."""


class Scales(NamedTuple):
    """What a likelihood's penalties and starting values are measured in."""

    row: Array  # the mean weight
    event: Array  # the y that one event adds to a row of that weight
    overall: Array  # η for all the rows together


class Family(Enum):
    BINOMIAL = "binomial"
    POISSON = "poisson"

    def moments(self, eta: Array) -> tuple[Array, Array]:
        """The mean μ, and dμ/dη, which is also the variance of y."""
        xp, most = namespace(eta), 0.4 * float(np.log(np.finfo(eta.dtype).max))
        odds = xp.exp(xp.clip(eta, -most, most))
        if self is Family.POISSON:
            return odds, odds
        rest = 1 / (1 + odds)
        return odds * rest, odds * rest * rest

    def variance(self, mean: Array) -> Array:
        """That of y, for this mean."""
        return namespace(mean).maximum(mean if self is Family.POISSON else mean * (1 - mean), 0)

    def score_limits(self, mean: Array, reach: Array) -> tuple[Array, Array]:
        """The two μ with (μ − mean)² = reach · variance(μ): for a binomial y, Wilson's limits."""
        middle, half = mean + reach / 2, (reach * self.variance(mean) + reach**2 / 4) ** 0.5
        shrink = 1 + reach if self is Family.BINOMIAL else 1
        return (middle - half) / shrink, (middle + half) / shrink

    def deviance(self, y: Array, eta: Array) -> Array:
        """Twice the log-likelihood that η loses beside a perfect fit."""
        xp = namespace(y, eta)

        def entropy(p: Array) -> Array:
            return p * xp.log(xp.where(p > 0, p, 1))

        if self is Family.POISSON:
            return 2 * (entropy(y) - y - y * eta + self.moments(eta)[0])
        return 2 * (entropy(y) + entropy(1 - y) - y * eta + xp.logaddexp(0, eta))

    def link(self, mean: Array) -> Array:
        """η for a mean, kept finite."""
        return self.constant(mean, 1 + 0 * mean, float(np.finfo(mean.dtype).tiny) ** 0.4)

    def constant(self, total: Array, mass: Array, extra: Array) -> Array:
        """η for rows of this total y and weight, with `extra` added to the events and to the failures."""
        xp = namespace(total, mass, extra)
        rest = xp.maximum(mass - total, 0) + extra if self is Family.BINOMIAL else mass
        return xp.log(xp.maximum(total, 0) + extra) - xp.log(rest)

    def admits(self, y: Array) -> Array:
        """Whether all of y is in range."""
        return ((y >= 0) & (y <= (1 if self is Family.BINOMIAL else np.inf))).all()

    def scales(self, y: Array, weights: Array) -> Scales:
        """An event is about the least step that the data show, so that trials and the units of y are allowed for."""
        xp, row = namespace(y, weights), weights.sum() / (weights > 0).sum(dtype=weights.dtype)
        outcomes = [y, 1 - y] if self is Family.BINOMIAL else [y]
        least = xp.stack([_least_step(each * weights / row, weights) for each in outcomes]).min()
        event = xp.where(least < np.inf, least, 1)
        return Scales(row, event, self.constant((weights * y).sum(), weights.sum(), row * event / 2))


def least_dispersion(y: Array, weights: Array) -> Array:
    """Each row's weighted variance over the family's, if there is no overdispersion. It is 1 for plain counts.

    It is the size of one event: the least gap in y if that holds counts, or else in y times an exposure or trials.
    """
    xp = namespace(y, weights)

    def least_gap(values: Array) -> Array:
        ordered = xp.sort(xp.append(xp.where(weights > 0, values, 0), 0))
        gaps = xp.diff(ordered)
        gap = xp.where(gaps > 100 * np.finfo(weights.dtype).eps * ordered[1:], gaps, np.inf).min()
        return xp.where(gap < np.inf, gap, 1).astype(weights.dtype)

    return xp.maximum(weights * least_gap(y), least_gap(weights * y)) * (weights > 0)


def _least_step(sizes: Array, weights: Array) -> Array:
    """A low quantile of the sizes that are positive; infinite if none is."""
    xp = namespace(sizes, weights)
    if xp is np and (positive := sizes > 0).any():  # Fewer are sorted sooner.
        sizes, weights = sizes[positive], weights[positive]
    order = xp.argsort(sizes)
    mass = xp.where(sizes > 0, weights, 0)[order].cumsum()
    return xp.where(mass[-1] > 0, sizes[order[(mass < _SMALLEST * mass[-1]).sum()]], np.inf)
