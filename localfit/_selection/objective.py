"""A score as `minimise` sees it: its logarithm, and the gradient of that in the parameters of the bandwidth."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, fetch, namespace, stack, staged, traced
from .._backends.padding import COLUMNS, to_length
from .._progress import tick
from .._sums.chunks import chunks_of
from .._sums.devices import place, threaded
from .._sums.loop import sparse_map
from .._sums.threads import in_threads
from .criteria import FEW_UNSURE, Criterion, Problem

_BATCH = 16
"""Points in a call. More would save little dispatching, and make an interrupt wait longer."""

_IN_THE_RUNNING = 0.08
"""How far above the best loss a lower bound must lie to rule its point out."""


class Part(Protocol):
    """A pytree that scores some of the rows. The totals of all the parts add."""

    @property
    def criterion(self) -> Criterion: ...

    def measure(self, point: Array, width: Array, *, careful: bool) -> tuple[Array, Array]:
        """The `totals`, and the share of the fits that need the careful pass."""


class _Values(NamedTuple):
    totals: Array
    gradient: Array
    unsure: Array


@partial(jax.jit, static_argnames="careful")
def _evaluate(
    part: Part,
    width: Array,
    others: Array,
    points: Array,
    wanted: Array,
    gradient: Array | None,
    careful: bool,
) -> Array:
    """One program serves the scan and the descent: whether it goes on to the `gradient` is a value."""

    def at(point: Array) -> Array:
        if gradient is None:
            totals, unsure = part.measure(point, width, careful=careful)
            return jnp.concatenate([totals, 0 * point, unsure[None]])
        totals, pull, unsure = jax.vjp(
            partial(part.measure, width=width, careful=careful), point, has_aux=True
        )
        # The way back skips every tile if it starts from zero.
        (slope,) = pull(jnp.where(gradient, jax.grad(part.criterion.loss)(totals + others), 0))
        return jnp.concatenate([totals, slope, unsure[None]])

    return sparse_map(at, wanted, points)


def total_loss(parts: Sequence[Part], width: Array, point: Array) -> Array:
    """The loss of all the parts together, for use under a trace."""
    return parts[0].criterion.loss(sum(part.measure(point, width, careful=True)[0] for part in parts))


class Score:
    """The objective of some parts.

    The careful pass is compiled only once more than the share `slack` of the fits need it, and the gradient only
    if a descent is to `follow` the scan.
    """

    def __init__(
        self, parts: Sequence[Part], width: Array, slack: float = 0.0, mesh: Any = None, follow: bool = True
    ) -> None:
        self.value_fn = jax.tree_util.Partial(total_loss, list(parts), width)
        self.criterion, self.slack, self.columns = parts[0].criterion, slack, len(width)
        small = [part for part in parts if isinstance(part, Problem) and part.can_pad]
        if len(small) == len(parts) and not staged(width):
            parts, width = [part.padded() for part in small], to_length(width, value=1)
        self.parts, self.width = place(mesh, (list(parts), width))
        self._careful, self._threads = [False] * len(parts), threaded(mesh)
        self._one_program = follow and not staged(parts, width)

    def __call__(self, points: Array, gradient: bool) -> tuple[Array, Array]:
        if not gradient:
            return self.criterion.loss(self.totals(points)), None
        criterion, others = (
            self.criterion,
            np.zeros((len(self.parts), len(self.criterion.norm) + 1), points.dtype),
        )
        # For one response, cross-validation is the log of a plain sum: each part's gradient then needs only a factor.
        plain = len(self.parts) == 1 or (criterion.name == "cv" and len(criterion.norm) == 1)
        if not plain:
            each = self._each(lambda i: self._scan(i, points, self.slack)[0])
            others = each.sum(0) - each
        totals, gradients = self._each(lambda i: self._differentiate(i, points, others[i]))
        loss = criterion.loss(totals.sum(0))
        factors = namespace(loss).exp(2 * (criterion.loss(totals) - loss[None]) * plain)
        return loss, (factors[..., None] * gradients).sum(0)

    def totals(self, points: Array, slack: float = FEW_UNSURE) -> Array:
        """At each point; where that is clearly not the best for any response, perhaps only a lower bound."""
        return self._each(lambda i: self._scan(i, points, slack)).sum(0)

    def _each(self, function: Any) -> Any:
        return stack(list(in_threads(function, range(len(self.parts)), self._threads)))

    def _scan(self, i: int, points: Array, slack: float) -> Array:
        """Narrow windows need the careful pass at many rows, yet are usually out of the running on the others."""
        totals, _, unsure = self._call(i, points, np.ones(len(points), bool), None, False)
        xp, losses, redo = namespace(totals), self.criterion.losses(totals), unsure > slack
        if len(self.parts) == 1:
            best = xp.where(redo[:, None], xp.inf, losses).min(0, keepdims=True)
            redo &= ~(losses > best + _IN_THE_RUNNING).all(1)
        if traced(redo) or redo.any():
            totals = xp.where(redo[:, None], self._call(i, points, redo, None, True).totals, totals)
        return totals

    def _differentiate(self, i: int, points: Array, others: Array) -> tuple[Array, Array]:
        careful = self._careful[i] or staged(points, self.parts)
        totals, gradient, unsure = self._call(i, points, np.ones(len(points), bool), others, careful)
        if careful or unsure.max() <= self.slack:
            return totals, gradient
        self._careful[i] = True
        return self._differentiate(i, points, others)

    def _call(self, i: int, points: Array, wanted: Array, others: Array | None, careful: bool) -> _Values:
        """With the totals of the `others`, also this part's share of the gradient."""
        size, count = len(self.criterion.norm) + 1, len(points)
        gradient = np.bool_(others is not None) if self._one_program or others is not None else None
        others = np.zeros(size, points.dtype) if others is None else others
        evaluate = partial(_evaluate, self.parts[i], self.width, others, careful=careful)
        points, places = self._padded(points)
        if staged(points, self.parts):
            values = evaluate(points, wanted, gradient)
        else:
            # All are sent before any is fetched, so that the device never waits for the host.
            running = [evaluate(*batch, gradient) for batch in chunks_of((points, wanted), _BATCH)]
            values = np.concatenate([_fetched(each) for each in running])[:count]
        return _Values(values[:, :size], values[:, size + places], values[:, -1])

    def _padded(self, points: Array) -> tuple[Array, np.ndarray]:
        """With the parameters of any padded columns, which come before the shears; and where the others went."""
        places = np.arange(points.shape[1])
        if len(self.width) == self.columns:
            return points, places
        places[self.columns :] += COLUMNS - self.columns
        size = COLUMNS * (1 + (len(places) > self.columns))
        return (points[:, :, None] * np.eye(size, dtype=points.dtype)[None, places]).sum(1), places


def _fetched(values: Array) -> np.ndarray:
    tick()
    return fetch(values)
