"""The failure policy of the model: widen the windows that do not determine their estimate, and mark thin ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays import Array, namespace, traced
from .._backends.nodes import term_count
from .._estimator.target import Fit, Points, Status
from .._window import Window
from .fit import fit_at
from .smoother import Smoother, in_working_units
from .tails import grown

_FACTORS = 0.5 ** np.arange(100)

_NOISIEST = 9.0
"""The variance of an estimate, over that of an observation in its window, beyond which it is marked."""

_FARTHEST = 1e9
"""The leverage beyond which a guarded estimate is marked too. No row then lies within about six bandwidths."""


def fit_widening(smoother: Smoother, points: Points, window: Window, extra: str | None = None) -> Fit:
    """`fit_at`, with each failed target refitted and, unless traced, marked `WIDENED` or `REDUCED`.

    The narrowest window that identifies an estimate extrapolates wildly from a couple of rows. So a window
    doubles until it has all the terms of the global fit, and a variance near that of one observation or,
    for a target far outside the data, near the global fit's.
    """
    if traced(smoother, points, window):
        smoother = smoother.in_order()
        factors = _widening_factors(*lax.stop_gradient((smoother, points, window)))
        return _fit_scaled(smoother, points, window, factors, extra)
    fit = fit_at(smoother, points, window, extra)
    if points.slopes is None and not fit.status.any():
        return fit
    failed, terms = _failed(fit), term_count(smoother.data)
    # A window that holds the target's own row alone gives its value, but no slope.
    if points.slopes is not None and (short := (fit.status == Status.OK) & (fit.rank < terms)).any():
        failed |= short & (fit.rank < _probe(smoother, points, window, np.flatnonzero(short)[:1], 0).rank)
    if not failed.any():
        return fit

    def steady(_: np.ndarray, trial: Fit, widest: Fit) -> np.ndarray:
        return _steady(smoother, trial, widest)

    for index, factor, found in widened(
        smoother, points, window, np.flatnonzero(failed), terms, _FACTORS, steady
    ):
        if points.slopes is not None or extra == "coefficients":
            refit = fit_at(smoother, points.take(index), window.scaled_by(factor), extra, trial=True)
            found = refit._replace(status=found.status)
        fit.put(index, found)
    return fit


def _failed(fit: Fit) -> Array:
    return (fit.status == Status.UNIDENTIFIED.value) | (fit.status == Status.EMPTY.value)


def _complete(trial: Fit, widest: Fit, terms: int) -> Array:
    """Whether a fit has this many terms, or as many as the global fit. If even that fails, it needs no more."""
    xp, hopeless = namespace(trial, widest), widest.status != Status.OK.value
    enough = trial.rank >= xp.where(hopeless, widest.rank, xp.minimum(widest.rank, terms))
    return enough & ((trial.status == Status.OK.value) | hopeless)


def _steady(smoother: Smoother, trial: Fit, widest: Fit) -> Array:
    most = namespace(smoother, widest).maximum(1 / smoother.mean_weight, 4 * widest.variance)
    return _resolved(smoother, trial) & (trial.variance <= most)


def _widening_factors(smoother: Smoother, points: Points, window: Window) -> Array:
    """The factor on 1/h at each traced target: 1 unless its window fails.

    One loop tries the window as given, then the widest, then each width in between, so one fit is compiled.
    """
    schedule = jnp.asarray([1, 0, *_FACTORS], smoother.dtype)

    def attempt(state: tuple[Array, Array, Array, Fit]) -> tuple[Array, Array, Array, Fit]:
        step, pending, factors, widest = state
        # Missing targets cost nothing.
        some = points._replace(x=jnp.where(pending[:, None], points.x, jnp.nan))
        trial = _fit_scaled(smoother, some, window, jnp.full_like(factors, schedule[step]), "variance")
        latest = Fit(None, trial.status, trial.rank, None, trial.variance)
        widest = jax.tree.map(
            lambda new, old: jnp.where(step == 1, new, old).astype(old.dtype), latest, widest
        )
        suits = _complete(trial, widest, term_count(smoother.data)) & _steady(smoother, trial, widest)
        done = pending & jnp.where(step == 0, ~_failed(trial), (step > 1) & suits)
        return step + 1, pending & ~done, jnp.where(done, schedule[step], factors), widest

    zeros = jnp.zeros(len(points.x), smoother.dtype)
    start = 0, zeros == 0, zeros, Fit(None, zeros, zeros, None, zeros)
    return lax.while_loop(lambda state: (state[0] < len(schedule)) & state[1].any(), attempt, start)[2]


def _fit_scaled(smoother: Smoother, points: Points, window: Window, factors: Array, extra: str | None) -> Fit:
    """`fit_at` traced targets, with each one's 1/h multiplied by its factor before any tail makes it grow."""
    window = window._replace(precision=jnp.atleast_2d(window.precision) * factors[:, None])
    if smoother.knots is not None:
        u = in_working_units(smoother, points).x
        window = grown(smoother.knots, jnp.where(jnp.isfinite(u), u, 0), window, smoother.data)
    return fit_at(replace(smoother, knots=None), points, window._replace(stretch=None), extra)


def doubtful(smoother: Smoother, fit: Fit, least: float = _NOISIEST) -> np.ndarray:
    """The targets whose leverage, as least squares would have it, may exceed the `least`."""
    design = smoother.data
    # On the link's scale, a leverage is smaller by at most the greatest variance of y.
    most = 1 if design.family is None else design.family.variance(design.sources.y.max(initial=0.5) / 2) * 2
    return (fit.status == Status.OK) & (fit.leverage > least / most)


def thin_windows(smoother: Smoother, points: Points, window: Window, fit: Fit) -> np.ndarray:
    """The targets to mark `THIN`. That depends on X alone, so a likelihood's are judged as by least squares.

    Σℓᵢ² is at most the leverage, and so is computed for few targets.
    """
    thin = doubtful(smoother, fit)
    if len(index := np.flatnonzero(thin)):
        trial, weight = _probe(smoother.equal_noise, points, window, index, 1), smoother.data.sources.weight
        # A ridge keeps the variance small however far off the rows are, and clear of rounding errors.
        if smoother.guarded:
            remote = doubtful(smoother, fit, _FARTHEST / smoother.mean_weight)[index]
        else:
            remote = ~_resolved(smoother, trial, weight[weight > 0].min())
        thin[index] = (trial.variance > _NOISIEST) | remote
    return thin


def _resolved(smoother: Smoother, fit: Fit, noise: float = 1.0) -> np.ndarray:
    """A variance far below the leverage is rounding noise: the sums of K² have lost the rows that decide."""
    return fit.variance >= 10 * np.finfo(smoother.dtype).eps ** 0.5 * noise * fit.leverage


def widened(
    smoother: Smoother,
    points: Points,
    window: Window,
    pending: np.ndarray,
    terms: int,
    factors: Iterable[float],
    steady: Callable[[np.ndarray, Fit, Fit], np.ndarray],
) -> Iterator[tuple[np.ndarray, float, Fit]]:
    """Multiply 1/h by each factor in turn, and last by 0. Gives the targets that each one suits, with their fits.

    It suits if the fit has `terms` terms, or as many as the global fit, and is `steady(targets, fit, global fit)`.
    """
    widest = _probe(smoother, points, window, pending, 0)
    for factor in [*factors, 0]:
        trial = _probe(smoother, points, window, pending, factor)
        good = (_complete(trial, widest, terms) & steady(pending, trial, widest)) | (factor == 0)
        if good.any():
            marks = np.where(widest.status == Status.OK, Status.WIDENED.value, Status.REDUCED.value)
            yield pending[good], factor, trial._replace(status=marks).take(good)
        if good.all():
            return
        pending, widest = pending[~good], widest.take(~good)


def _probe(smoother: Smoother, points: Points, window: Window, index: np.ndarray, factor: float) -> Fit:
    at = points._replace(slopes=None).take(index)
    return fit_at(smoother, at, window.take(index).scaled_by(factor), "variance", trial=True)
