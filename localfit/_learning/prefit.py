"""The two-stage algorithm of the paper's section 5: a first fit is the only basis function of a second."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .._arrays import Array, namespace
from .._estimator.target import Points
from .._smoother.function import Function
from .._smoother.widening import fit_widening
from .._window import Window
from . import polynomials
from .folds import FoldedData
from .stage import Candidate, Change, Stage

_FIRST, _SECOND = 0.25, 0.5
"""Where searches start: the logarithm of each stage's bandwidth over the first fit's own optimum."""

_FACTORS = (1.0, 1.2, 1.45), (1.5, 3.0, 100.0)
"""The same ratios as they are tried on large data, which is held out until it makes `_ENOUGH` rows."""

_ENOUGH = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Prefit:
    """A local polynomial fit as a basis function.

    Attributes:
        bandwidth: Of that first stage.
        degree: Of its polynomials.
    """

    _stage: Stage

    @property
    def bandwidth(self) -> np.ndarray:
        return self._stage.bandwidth

    @property
    def degree(self) -> int:
        return self._stage.degree

    @property
    def values(self) -> Function:
        return self._stage.surface

    def __call__(self, point: Array) -> Array:
        """The first fit at one point, shape (1,)."""
        return self.values(namespace(point).reshape(point, (1, -1)))[0]

    def __repr__(self) -> str:
        return f"Prefit(bandwidth={np.asarray(self.bandwidth).tolist()}, degree={self.degree})"

    def points(self, x: np.ndarray, slopes: bool = False) -> Points:
        fit = self._stage.at(x, slopes)
        return Points(x, fit.estimate, fit.gradient)

    def refit(self, folded: FoldedData) -> "Prefit":
        return Prefit(self._stage.refit(folded))

    def change(self, noise: np.ndarray) -> Change:
        smooth = self._stage.smooth(noise)
        return lambda x: smooth(x)[:, None]


def tuned(folded: FoldedData) -> Candidate:
    """Take the better of local linear and quadratic as the first stage, and tune both stages together."""
    quadratic = polynomials.affords_quadratic(folded)
    if not folded.small:
        # Many rows favour the quadratic, and a comparison would cost more than all the rest.
        return on_top_of(polynomials.refined(polynomials.straight(folded).stage, 1 + quadratic, matrix=False))
    first = polynomials.linear(folded)
    if quadratic:
        first = min(first, polynomials.refined(first.stage, 2, matrix=False), key=lambda each: each.error)
    crossfit = folded.crossfit
    start = crossfit.point(first.stage.window)
    start = np.concatenate([np.minimum(start + _SECOND, 0), start + _FIRST])
    second, earlier = np.split(crossfit.tune(crossfit.on_first_stage(first.stage.degree), start).point, 2)
    basis = replace(first.stage, bandwidth=crossfit.bandwidth(earlier))
    residuals = crossfit.residuals(
        crossfit.on_bases(crossfit.first_stage(basis.degree, basis.window)), second
    )
    return Candidate(
        "pre-fit", Stage(folded, Prefit(basis), crossfit.bandwidth(second)), len(start), residuals
    )


def on_top_of(first: Candidate) -> Candidate:
    """A quicker search, which only widens the bandwidth that the first fit has by itself."""
    folded, bandwidth = first.stage.folded, first.stage.bandwidth
    if not folded.small:
        return Candidate("pre-fit", _by_factors(first.stage), first.tuned + 2)
    crossfit, wider = folded.crossfit, replace(first.stage, bandwidth=bandwidth * np.exp(_FIRST))
    folds = crossfit.on_bases(crossfit.first_stage(wider.degree, wider.window))
    point = crossfit.tune(folds, np.minimum(crossfit.point(first.stage.window) + _SECOND, 0)).point
    stage = Stage(folded, Prefit(wider), crossfit.bandwidth(point))
    return Candidate("pre-fit", stage, first.tuned + len(point), crossfit.residuals(folds, point))


def _by_factors(first: Stage) -> Stage:
    """On the lattice each first stage costs a pass over the data, so a few are compared instead of descending."""
    folded, sharpness = first.folded, first.window.sharpness
    errors, seen = np.zeros([len(factors) for factors in _FACTORS]), 0
    for held in folded.held_out():
        part, x = folded.part(~held), folded.x[held]
        for i, factor in enumerate(_FACTORS[0]):
            basis = Prefit(Stage(part, None, first.bandwidth * factor, first.degree))
            smoother, targets = part.smoother(basis.points(part.x).basis, 1), basis.points(x)
            for j, second in enumerate(_FACTORS[1]):
                fit = fit_widening(smoother, targets, Window(sharpness / second))
                errors[i, j] += folded.counted[held] @ (folded.y[held] - fit.estimate[:, 0]) ** 2
        if (seen := seen + held.sum()) >= _ENOUGH:
            break
    factor, second = list(product(*_FACTORS))[errors.argmin()]
    with np.errstate(divide="ignore"):
        return Stage(folded, Prefit(replace(first, bandwidth=first.bandwidth * factor)), second / sharpness)
