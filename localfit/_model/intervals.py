"""`Model.interval`: its arguments, and the way from a fitted state to inference."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._estimator.target import Status
from .._families import Family
from .._inference.limits import KINDS, Limits, Request
from .._inputs.arrays import numbers
from .interval import Estimates
from .state import Limiting, State

_MOST_DRAWS = 1_000_000


def checked_request(level: Any, kind: Any, gradient: bool, draws: Any, seed: Any) -> Request:
    """By default a band gets 400 draws, or as many as leave 10 beyond its critical value."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, got {level!r}")
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}, got {kind!r}")
    if gradient and kind == "prediction":
        raise ValueError("kind must be 'pointwise' or 'uniform' for the gradient, which is never observed")
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise ValueError(f"seed must be a non-negative integer, got {seed!r}")
    tail = 1 - float(level)
    if kind != "uniform":
        if draws is not None:
            raise ValueError(f"draws would have no effect: it is for kind='uniform', and kind is {kind!r}")
        return Request(float(level), kind)
    least = math.ceil(1 / tail - 1 - 1e-9)
    if least > _MOST_DRAWS:
        raise ValueError(f"level must be at most {1 - 1 / _MOST_DRAWS} for a uniform band, got {level!r}")
    if draws is None:
        draws = min(max(400, round(10 / tail)), _MOST_DRAWS)
    if not isinstance(draws, Integral) or not least <= int(draws) <= _MOST_DRAWS:
        raise ValueError(
            f"draws must be an integer from {least:,} to {_MOST_DRAWS:,} at level {level}, got {draws!r}"
        )
    return Request(float(level), kind, int(draws), int(seed))


def checked_precision(weights: Any, kind: str, targets: int) -> np.ndarray:
    """The weights of new observations, one per target."""
    if kind != "prediction":
        raise ValueError(
            f"weights would have no effect: they are for kind='prediction', and kind is {kind!r}"
        )
    values = numbers(weights, "weights")
    if values.shape not in ((), (targets,)):
        raise ValueError(f"weights must be a number or have shape ({targets},), got shape {values.shape}")
    if not (values > 0).all():
        raise ValueError(
            f"weights of new observations must be positive, got {values[~(values > 0)].flat[0]:g}"
        )
    return np.broadcast_to(values, (targets,))


def on_scale_of_y(interval: Estimates, family: Family, dispersion: float) -> Estimates:
    """From the link's scale. The limits are mapped, so they stay within the range of the mean."""
    (estimate, variance), (corrected, slope) = map(family.moments, (interval.estimate, interval.corrected))
    lower, upper = (family.moments(end)[0] for end in (interval.lower, interval.upper))
    sigma = dispersion * np.sqrt(variance)
    return Estimates(
        estimate, estimate - corrected, corrected, interval.se * slope, lower, upper, sigma, interval.status
    )


class Intervals:
    """The intervals of a fit. It keeps the estimates of the noise between calls."""

    def __init__(self, state: State) -> None:
        self.state, self.responses = state, dict[bool, Sequence[Limiting]]()

    def at(
        self, x: np.ndarray, request: Request, gradient: bool, equal_variance: bool, only: int | None = None
    ) -> Estimates:
        """Every field has a last axis for responses. Missing targets get NaN, and take no part in a band.

        With `only`, the other responses' limits are left as NaN.
        """
        if reason := self.state.refusal(request.kind):
            raise ValueError(f"kind={request.kind!r} is not available: {reason}")
        fit = self.state.at_targets(x, gradient)
        estimate = np.asarray(fit.gradient if gradient else fit.estimate)
        status = np.broadcast_to(fit.status, fit.estimate.shape)
        known = status[:, 0] != Status.INVALID
        limits = Limits._make(
            [np.full(a.shape, np.nan) for a in (estimate, estimate, estimate, status)] + [status.copy()]
        )
        if known.any():
            points = self.state.points(x[known], gradient)
            if equal_variance not in self.responses:
                self.responses[equal_variance] = self.state.inferences(equal_variance)
            request = request._replace(precision=np.broadcast_to(request.precision, known.shape)[known])
            for j, inference in enumerate(self.responses[equal_variance]):
                if only in (None, j):
                    for whole, part in zip(limits, inference.limits(points, request), strict=True):
                        whole[known, ..., j] = part
        corrected, se, margin, sigma, marks = limits
        lower, upper = corrected - margin, corrected + margin
        return Estimates(
            estimate, estimate - corrected, corrected, se, lower, upper, sigma, np.maximum(status, marks)
        )
