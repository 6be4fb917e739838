"""The distributions of local likelihood, each with its canonical link. η is the fit on the link's scale."""

from enum import Enum

import numpy as np

from ._staging import Array, namespace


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
        return self.constant(1e12 * mean, 1e12 + 0 * mean)

    def constant(self, total: Array, mass: Array) -> Array:
        """η for rows of this total y and weight, with half an event added, so that it is finite."""
        xp = namespace(total, mass)
        rest = xp.maximum(mass - total, 0) + 0.5 if self is Family.BINOMIAL else xp.maximum(mass, 1e-30)
        return xp.log(xp.maximum(total, 0) + 0.5) - xp.log(rest)
