"""The interface of the back ends, and the rule by which they share the targets."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, traced, where_rows
from .._estimator.target import Fit, Points
from .._window import Window


class Query(NamedTuple):
    """Targets in working units, and what is wanted there."""

    points: Points
    live: Array  # (m,) False where no fit is needed
    window: Window
    extra: str | None = None  # "variance" or "coefficients"
    given: Array = None  # x in the user's units, from which a span finds its neighbours

    def take(self, index: np.ndarray) -> "Query":
        given = None if self.given is None else self.given[index]
        return Query(self.points.take(index), self.live[index], self.window.take(index), self.extra, given)

    def without_span(self) -> "Query":
        """With any span turned into a bandwidth for each target."""
        window = self.window.at(self.given, self.points.slopes is not None)
        return self._replace(window=window.astype(self.points.x.dtype), given=None)


class Backend(Protocol):
    """A way to compute the local fit, which need not succeed at every target."""

    def __call__(self, query: Query, /) -> tuple[Fit, Array] | None:
        """The fits, and which of them are within the tolerance; or None, to leave every target to the next."""


def in_turn(backends: Iterable[Backend], query: Query) -> tuple[Fit, Array] | None:
    """Give each back end the live targets that none before it has vouched for. The whole is a back end too."""
    fit, pending = None, query.live
    for backend in backends:
        if fit is None:
            if (answer := backend(query)) is not None:
                fit, pending = answer[0], pending & ~answer[1]
        elif traced(fit, pending):
            fit, pending = _masked(backend, query, fit, pending)
        elif not len(index := np.flatnonzero(pending)):
            break
        elif (answer := backend(query.take(index))) is not None:
            fit.put(index, answer[0])
            pending[index] = ~answer[1]
    return None if fit is None else (fit, ~pending)


def _masked(backend: Backend, query: Query, fit: Fit, pending: Array) -> tuple[Fit, Array]:
    """Under a trace no subset can be taken. The other targets are parked at one place, in tiles that are skipped."""

    def completed() -> tuple[Fit, Array]:
        x = jnp.where(pending[:, None], query.points.x, jax.lax.stop_gradient(query.points.x.min(0))[None])
        answer = backend(query._replace(points=query.points._replace(x=x), live=pending))
        assert answer is not None
        return where_rows(pending, answer[0], fit), pending & ~answer[1]

    return jax.lax.cond(pending.any(), completed, lambda: (fit, pending))
