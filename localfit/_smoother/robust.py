"""Robustness weights: rows whose residuals are large, beside the noise near them, lose their weight."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import lax

from .._arrays import Array, detach, namespace, traced
from .._estimator.target import Points
from .._families import least_dispersion
from .._window import Window
from .nearby import Neighbourhoods, with_levels_placed
from .smoother import Smoother
from .widening import fit_widening

Selected = TypeVar("Selected")

_ROUNDS = 3
"""With one scale for all rows, as in loess with family="symmetric"."""

_LOCAL_ROUNDS = 2
"""The first gives a noisy part its rows back, and the second judges them by a fit that has seen them.

A third would cost another fit, and hardly changed the errors in simulations.
"""

_MANY_ROWS = 10_000
"""Beyond this every round is local. One scale can empty the windows of a whole noisy part, and widening them all
takes minutes, while a neighbourhood of 200 rows or more is little swayed by the outliers in it.
"""

_EXPLAINED = 2.5
"""In standard deviations: a deviance residual keeps all its weight up to this, and has none at twice this.

Small counts are skewed, so weights that fell from the start, as the plain biweight's do, would lower their mean. The
early rounds have those all the same: many outliers inflate the scale so much that this rule would not touch them.
"""

_SEARCHES = 4
"""The most that a robust fit makes. It stops sooner once the outliers stay the same."""


def robustness(
    smoother: Smoother,
    reweighted: Callable[[Array], Smoother],
    rows: Points,
    y: Array,
    present: Array,
    window: Window,
    local: bool,
) -> Array:
    """Tukey's biweight of each residual over six times their median size: near its row if `local`, else overall.

    The local rounds start from loess's weights. A fit that outliers still pull leaves large residuals all
    around them, which a local scale would take for noise.

    A likelihood has deviance residuals, whose scale is at least the family's own.

    `reweighted` gives the smoother with a factor on each row's weight. Rows of no weight are not `present`.
    """
    x, xp = smoother.data.sources.x, namespace(smoother, window)
    categorical = np.broadcast_to(smoother.data.kernel.categorical, x.shape[1])
    family, weight = smoother.data.family, smoother.data.sources.weight
    least = None if family is None else least_dispersion(*detach((y, weight))) ** 0.5
    first_local = _ROUNDS * (present.sum() <= _MANY_ROWS)
    near = Neighbourhoods.of(x, y, present) if local and not categorical.any() else None

    def one_round(factors: Array, step: Array) -> Array:
        nonlocal near
        current = reweighted(factors) if traced(step) or step else smoother
        estimate = fit_widening(current, rows, window).estimate[:, 0]
        if family is None:
            sizes = abs(y - estimate)
        else:
            sizes = xp.sqrt(
                xp.maximum(weight * family.deviance(y, estimate), np.finfo(weight.dtype).tiny ** 0.5)
            )
        scale = np.median(sizes[present]) if xp is np else xp.nanmedian(xp.where(present, sizes, np.nan))
        if local and (traced(step) or step >= first_local):
            near = near or Neighbourhoods.of(with_levels_placed(x, categorical, sizes), y, present)
            scale = xp.where(step >= first_local, near.scale(sizes), scale)
        if family is None:
            limits = xp.maximum(6 * scale, _rounding(detach(y), factors > 0, smoother.dtype))
        else:
            # Normal noise has a median size of 0.6745 standard deviations.
            deviation, last = xp.maximum(scale / 0.6745, least), step >= rounds - 1 - local
            limits = deviation * xp.where(last, _EXPLAINED, 6 * 0.6745).astype(deviation.dtype)
            sizes = xp.maximum(sizes - last * limits, 0)
        ratios = xp.minimum(sizes, limits) / limits
        return xp.where(present & (ratios <= 0.999), xp.where(ratios > 0.001, (1 - ratios**2) ** 2, 1), 0)

    factors, rounds = present.astype(y.dtype), _ROUNDS + _LOCAL_ROUNDS * local
    if xp is not np:
        return lax.fori_loop(0, rounds, lambda step, factors: one_round(factors, step), factors)
    for step in range(rounds):
        factors = one_round(factors, step)
    return factors


def _rounding(y: Array, kept: Array, dtype: np.dtype) -> Array:
    """Where most rows are fitted exactly, errors of this size must not decide which of them count."""
    xp = namespace(y, kept)
    low, high = xp.where(kept, y, xp.inf).min(), xp.where(kept, y, -xp.inf).max()
    least = xp.maximum(1e-14 * xp.maximum(-low, high), np.finfo(low.dtype).tiny)
    return xp.maximum(float(np.finfo(dtype).eps) ** 0.7 * (high - low), least)


def without_outliers(y: Array, weights: Array) -> Array:
    """With a middling y in the rows of no weight, where an outlier could overflow."""
    xp = namespace(y, weights)
    return xp.where(weights[:, None] > 0, y, namespace(y).median(detach(y)))


def select_robustly(
    select: Callable[[Array], Selected], weigh: Callable[[Selected], Array], present: Array, under_trace: bool
) -> tuple[Selected, Array]:
    """Outliers would rule the score, so the search is repeated without those that the fit has set aside.

    `select` searches among the rows that are marked, and `weigh` gives the `robustness` at what it found.
    """

    def search(kept: Array, _: None = None) -> tuple[Array, tuple[Selected, Array]]:
        factors = weigh(selection := select(kept))
        settled = ((factors > 0) != kept).sum() <= 0.001 * present.sum() * (kept != present).any()
        return namespace(settled).where(settled, kept, factors > 0), (selection, factors)

    if under_trace:
        return jax.tree.map(lambda each: each[-1], lax.scan(search, present, length=_SEARCHES)[1])
    kept = present
    for _ in range(_SEARCHES):
        before, (kept, found) = kept, search(kept)
        if np.array_equal(before, kept):
            break
    return found
