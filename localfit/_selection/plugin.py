"""The inflation and deflation selector: a plug-in bandwidth that needs no pilot.

The bias is about Σ bⱼ(x)·hⱼʳ, with r = 2 for a local linear fit, so the fit's change with hⱼ shows bⱼ and its
sign. Each hⱼ is inflated until that change, pooled over the rows, stands clear of its noise. The curvature is
read there, less the noise's share, and the bandwidths are deflated to the minimum of the asymptotic MISE.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._estimator.target import Points, Status
from .._progress import progress, tick
from .._smoother.fit import fit_at
from .._smoother.guard import Guard
from .._smoother.smoother import Smoother, prepare
from .._smoother.widening import fit_widening
from .._sums.neighbours import kth_nearest
from .._sums.planning import sample
from .._window import Window
from .criteria import criterion_of
from .direct import Validation, cross_validate
from .scales import scales_of
from .scan import gaussian_ratio
from .space import Search, Selection, box_of

_CLEAR = 2.5
"""How many times its noise's mean square a change must have beyond that noise."""

_NUDGE, _INFLATION = 0.15, 0.3
"""Steps in log h: for a derivative, and for inflating."""

_SMALL, _SCORED = 4096, 1536
_FLAT = 0.5
"""log(h / width) at which a Gaussian is as good as flat."""

_ROUNDS = 3
"""Of a likelihood's selection. The first sees y itself, the second its working response, and the third moves little."""


class _Reading(NamedTuple):
    """The model of the MISE about a point. A step t in log h makes it wᵀBw + V·exp(−a·t), with w = exp(r·t)."""

    point: np.ndarray
    products: np.ndarray  # B: the mean of bⱼhⱼʳ · bₖhₖʳ
    noise: np.ndarray  # what was taken off its diagonal
    variance: float  # V
    elasticity: np.ndarray  # a


def select_plugin(smoother: Smoother, search: Search) -> Selection:
    """For one response. The score is the RSE that a new observation would have, by the asymptotic MISE."""
    x, y, weight = smoother.data.sources.x, smoother.data.observed, smoother.data.sources.weight
    scales, (rows, columns) = scales_of(smoother), x.shape
    box, ratio = box_of(scales, search.bounds), gaussian_ratio(smoother.data.kernel, columns)
    # The first window holds a few rows for each term.
    point = np.full(columns, ratio + np.log(4 * (columns + 1) / min(rows, _SMALL)) / columns - np.log(2.5))
    point = np.maximum(
        np.minimum(point, ratio + _neighbourhood(x / scales.width)), ratio + np.log(scales.gap / scales.width)
    )
    flat, path = np.minimum(ratio + _FLAT, box.high), list[np.ndarray]()
    with progress("selecting a bandwidth", "trials"):
        for count in sorted({min(rows, _SMALL), rows}):
            run = _Pilot(smoother, sample(np.flatnonzero(weight), count), scales.scored, scales.width)
            for _ in range(2 if count <= _SMALL else 1):
                reading = run.inflated(np.minimum(point, flat), flat, path)
                found, risk = run.deflated(reading, flat)
                point = found - (np.log(rows / count) / (2 * run.order + columns) if count < rows else 0)
    found = box.clip(np.where((found >= flat) | scales.constant, box.high, found))
    bandwidths = np.exp([*path, found]) * scales.width
    bandwidths[-1] = np.clip(bandwidths[-1], *search.bounds)
    criterion = criterion_of(smoother, "cv", y, weight)
    score = criterion.score(np.array([(run.noise_variance + risk) * criterion.weight, 0]))
    kept = np.minimum(np.arange(search.max_steps + 1), len(path))
    scores = np.where(kept == len(path), score, np.nan)
    return Selection(bandwidths[-1], score, np.True_, np.int32(kept[-1]), bandwidths[kept], scores)


def select_plugin_likelihood(data: Validation, search: Search, guard: Guard) -> Selection:
    """To first order a local likelihood is the least-squares fit of its working response, which it gives itself.

    So the two are found in turn, from a constant. The score is the cross-validated one.
    """
    (smoother, scoring, rows), design = data, data.smoother.data
    family, y, weight = design.family, design.sources.y.astype(float), design.sources.weight
    assert family is not None
    eta = np.full_like(y, design.scales.overall)
    for _ in range(_ROUNDS):
        mean, variance = family.moments(eta)
        variance = np.maximum(
            variance, 1e-3 * variance.mean()
        )  # Else one rare event would rule the selection.
        response, settings = eta + (y - mean) / variance, (design.kernel, design.degree, smoother.dtype)
        working = prepare(
            rows, response, weight * variance[:, 0], *settings, None, engine=smoother.engine, guard=guard
        )
        selection = select_plugin(working, search)
        window = Window(1 / selection.bandwidth)
        eta = fit_widening(smoother, rows, window).estimate.astype(float)
    score = cross_validate(smoother, scoring._replace(criterion="cv"), rows, window)
    return selection._replace(
        score=score, path_scores=np.where(np.isnan(selection.path_scores), np.nan, score)
    )


def _neighbourhood(x: np.ndarray) -> float:
    """The log of the distance that holds a few rows for each term. Clusters make it far less than the range tells."""
    rows, targets = sample(x, _SMALL), sample(x, 64)
    offsets = kth_nearest(rows, targets, min(4 * (x.shape[1] + 1), len(rows))) - targets
    return float(np.log(1.5 * np.median(np.linalg.norm(offsets, axis=1)) + 1e-30))


class _Pilot:
    """Some of the rows, with columns of random signs beside y, which show how much noise any fit lets through."""

    def __init__(self, smoother: Smoother, rows: np.ndarray, scored: np.ndarray, width: np.ndarray) -> None:
        self.width, self.order, self.noise_variance = width, smoother.data.degree // 2 * 2 + 2, np.inf
        sources = smoother.data.sources
        points, y, weight = Points(*sources[:2]).take(rows), sources.y[rows], sources.weight[rows]
        signs = np.random.default_rng(0).choice([-1, 1], (len(y), 11 if len(y) <= _SMALL else 3))
        columns = np.column_stack([y, signs * np.sqrt(weight.mean() / weight)[:, None]]).astype(y.dtype)
        self._smoother = replace(
            smoother,
            data=smoother.data.with_sources(
                x=points.x, basis=points.basis, y=columns, weight=weight, offset=None
            ),
            origin=Points(*(0 * array for array in smoother.origin[:2])),
            level=np.zeros(columns.shape[1]),
            spread=np.ones(columns.shape[1]),
            warp=None,
            global_fit=None,
        )
        chosen = sample(np.flatnonzero(scored[rows]), _SCORED if len(y) <= _SMALL else 16 * _SCORED)
        self._points, self._columns, self._weight = points.take(chosen), columns[chosen], weight[chosen]

    def _fits(self, point: np.ndarray) -> np.ndarray:
        tick()
        fit = fit_at(self._smoother, self._points, Window(np.exp(-point) / self.width))
        return np.where((fit.status == Status.OK)[:, None], fit.estimate, self._columns)

    def _read(self, point: np.ndarray) -> _Reading:
        weight, here = self._weight / self._weight.sum(), self._fits(point)
        squares = weight @ (self._columns - here) ** 2
        if squares[1:].mean() > 0.2:  # Bias can only raise this estimate, so the least so far is kept.
            self.noise_variance = min(self.noise_variance, squares[0] / squares[1:].mean())
        level = min(self.noise_variance, 1.0) + np.finfo(here.dtype).eps ** 1.5
        nudged = np.array([self._fits(point + step) for step in _NUDGE * np.eye(len(point))])
        changes = (nudged - here) / np.expm1(self.order * _NUDGE)
        products = np.einsum("jik,lik,i->kjl", changes, changes, weight)
        noise = level * products[1:].mean(0)
        variances = (np.array([here, *nudged])[..., 1:] ** 2).mean(2) @ weight + np.finfo(float).tiny
        elasticity = np.clip(np.log(variances[0] / variances[1:]) / _NUDGE, 0.02, 1.5)
        return _Reading(point, products[0] - noise, noise.diagonal(), level * variances[0], elasticity)

    def inflated(self, point: np.ndarray, flat: np.ndarray, path: list[np.ndarray]) -> _Reading:
        """The reading where each column's change is clear, or its bandwidth is as good as infinite."""
        rising = np.ones(len(point), bool)
        while True:
            path.append(point)
            reading = self._read(point)
            rising &= (reading.products.diagonal() <= _CLEAR * reading.noise) & (point < flat)
            if not rising.any():
                return reading
            point = np.minimum(point + rising * _INFLATION, flat)

    def deflated(self, reading: _Reading, flat: np.ndarray) -> tuple[np.ndarray, float]:
        """The minimum of the MISE, by the best step along each column in turn; and its value."""
        sizes, vectors = np.linalg.eigh(reading.products)
        products = vectors * np.maximum(sizes, 0) @ vectors.T
        # Curvatures of opposite sign cancel at best in part, so no saving in bias may rest on that alone.
        products = 0.8 * products + 0.2 * np.diag(products.diagonal())
        free = (reading.point < flat) | (reading.products.diagonal() > _CLEAR * reading.noise)
        step, trials = np.zeros(len(flat)), np.linspace(-2.0, 0.3, 231)[:, None]

        def risk(steps: np.ndarray) -> np.ndarray:
            powers = np.exp(self.order * steps) * free
            return ((powers @ products) * powers).sum(-1) + reading.variance * np.exp(
                -steps @ reading.elasticity
            )

        for j in np.tile(np.flatnonzero(free), 20):
            steps = np.where(np.arange(len(step)) == j, trials, step)
            step = steps[risk(steps).argmin()]
        return reading.point + step, float(risk(step))
