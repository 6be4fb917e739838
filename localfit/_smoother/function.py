"""A local fit as a JAX value: a callable pytree that gives the estimates of `fit_widening`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array
from .._estimator.span import Neighbours, window_at
from .._estimator.target import Points, Status
from .._sums.loop import unsharded
from .._window import Window
from .resolution import came_rounded, too_coarse
from .smoother import Smoother, by_response, in_working_units
from .widening import fit_widening

Function = Callable[[Array], Array]
"""A callable pytree from finite points, (m, d), to some values at each, (m, k)."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LocalFunction:
    """Concrete targets are centred before they are rounded, and so is all that the leaves hold."""

    smoother: Smoother
    window: Window | Neighbours
    basis: Function | None  # None for the identity
    per_response: bool = field(metadata={"static": True})

    @classmethod
    def of(
        cls, smoother: Smoother, window: Window, basis: Function | None = None, per_response: bool = False
    ) -> "LocalFunction":
        smoother = replace(smoother.in_order().centred(), valid=None)
        if window.span is None:
            return cls(smoother, window, basis, per_response)
        # The smoother holds the rows already.
        origin = np.zeros_like(smoother.origin.x)
        return cls(smoother, window.span.neighbours._replace(rows=None, origin=origin), basis, per_response)

    def __call__(self, x: Array) -> Array:
        return self.at(Points(x, x if self.basis is None else self.basis(x)))

    def at(self, points: Points) -> Array:
        """The estimates at points that have their Φ already."""
        origin, warp = self.smoother.origin, self.smoother.warp
        dtype = jax.dtypes.canonicalize_dtype(self.smoother.dtype)
        smoother, window = jax.tree.map(partial(_cast, dtype), (self.smoother, self.window))
        working = in_working_units(replace(smoother, origin=origin, warp=warp), points)
        options = {"per_response": self.per_response, "rounded": came_rounded(points.x, origin.x)}
        with jax.default_matmul_precision("highest"):
            return unsharded(partial(_estimates, **options), smoother, window, working)


def _cast(dtype: np.dtype, leaf: Array) -> Array:
    leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    return leaf.astype(dtype, copy=False) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


@partial(jax.jit, static_argnames=("per_response", "rounded"))
def _estimates(
    smoother: Smoother, window: Window | Neighbours, points: Points, per_response: bool, rounded: bool
) -> Array:
    """At points in working units. If they came `rounded` too coarsely for the window, they get NaN."""
    rows, origin = smoother.data.sources.x, smoother.origin
    smoother = replace(smoother, origin=jax.tree.map(jnp.zeros_like, origin), warp=None, valid=np.True_)
    if isinstance(window, Neighbours):
        window = window._replace(rows=window.scaled(rows))

    def fit_with(smoother: Smoother, window: Window | Neighbours) -> Array:
        fit = fit_widening(smoother, points, window_at(window, points.x, smoother.data))
        invalid = fit.status == Status.INVALID.value
        if rounded:
            invalid |= too_coarse(rows + origin.x, points.x + origin.x, window)
        return jnp.where(invalid[:, None], jnp.nan, fit.estimate)

    return by_response(fit_with, smoother, window)[..., 0].T if per_response else fit_with(smoother, window)
