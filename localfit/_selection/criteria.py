"""The scores that a bandwidth is judged by, all on the scale of the RSE (17)."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from .._engine.exact import Design, Targets
from .._smoother.local import Care, Fit, Status, Window, fit_targets
from .._smoother.smoother import Smoother
from .._staging import Array, namespace, take

CRITERIA = ("cv", "gcv", "aicc")


class Scoring(NamedTuple):
    """Which criterion, and for "cv" which rows are left out together (None: each by itself)."""

    criterion: str
    groups: Array | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """A design whose own rows are the targets, and all else that their score needs."""

    design: Design
    targets: Targets
    weight: Array  # (N,) of each row in the score
    norm: Array  # (k,) ‖y‖², in the design's units
    criterion: str = field(metadata={"static": True})

    def errors(self, window: Window, care: Care | None = None) -> Array:
        """The squared error of each response at this bandwidth, in the design's units."""
        return self.errors_of((care or Care())(fit_targets, self.design, self.targets, window, extra=None))

    def errors_of(self, fit: Fit) -> Array:
        """The same from the fits: a sum of squared residuals, with the criterion's charge for flexibility."""
        sources, xp = self.design.sources, namespace(self, fit)
        good = (fit.status == Status.OK.value) & (self.weight > 0)
        # A window that fails counts as a miss by the whole range of y, which is 1 in these units.
        residuals = xp.where(
            good[:, None], sources.y - fit.estimate, (self.weight > 0)[:, None].astype(sources.y.dtype)
        )
        total = (self.weight[:, None] * residuals**2).sum(0)
        if self.criterion == "cv":
            return total
        rows = (self.weight > 0).sum(dtype=total.dtype)
        share = xp.where(good, fit.leverage * sources.weight, 0).sum() / rows
        # Both charges grow without bound as the fit comes to interpolate; the floor keeps an exact zero from
        # cancelling them there.
        spare = 1 - share - (2 / rows if self.criterion == "aicc" else 0)
        total = xp.where(spare > 1e-3, total, xp.maximum(total, self.weight.sum()))
        spare = xp.maximum(spare, 1e-3)
        return (
            total / spare**2
            if self.criterion == "gcv"
            else total * xp.exp(xp.minimum((1 + share) / spare - 1, 60))
        )

    def score(self, errors: Array) -> Array:
        """The RSE that these squared errors amount to; 0 if y is 0."""
        return root_ratio(errors, self.norm)

    def loss(self, errors: Array) -> Array:
        """What the search minimises: the mean log score up to a constant, levelled off at rounding noise."""
        xp = namespace(self, errors)
        floor = float(np.finfo(errors.dtype).eps) ** 1.5 * self.weight.sum()
        return 0.5 * xp.log(errors + floor).mean()


def root_ratio(numerator: Array, denominator: Array) -> Array:
    """√(numerator / denominator), which is 0, with a finite derivative, wherever the numerator is."""
    xp = namespace(numerator, denominator)
    zero = numerator == 0
    return xp.where(zero, 0, xp.sqrt(xp.where(zero, 1, numerator) / xp.where(zero, 1, denominator)))


def pose(smoother: Smoother, scoring: Scoring, scored: Array | None = None) -> Problem:
    """The problem of scoring this smoother, on all its rows or on those `scored` (in the design's order)."""
    design, xp = smoother.design, namespace(smoother, scored)
    if scoring.groups is not None:
        design = design.with_sources(group=take(scoring.groups, smoother.order))
    sources = design.sources
    weight = sources.weight if scored is None else xp.where(scored, sources.weight, 0)
    group = sources.group if scoring.criterion == "cv" else np.full(len(weight), -1, np.int32)
    y = sources.y + (smoother.level / smoother.spread).astype(smoother.dtype)[None]
    norm = xp.where(
        smoother.valid, (weight[:, None] * xp.where(weight[:, None] > 0, y, 0) ** 2).sum(0), xp.nan
    )
    return Problem(
        design, Targets(sources.x, sources.basis, group, weight > 0), weight, norm, scoring.criterion
    )
