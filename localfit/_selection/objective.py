"""The loss that the optimiser sees, and its gradient in the parameters of the bandwidth.

Large data is scored in parts, whose totals add. Each part is differentiated with the others held fixed.
"""

from functools import partial
from typing import Any

import jax
import numpy as np

from .._smoother.local import Care
from .._staging import Array, in_threads
from .parts import part_totals
from .space import window_at


def careful_loss(parts: list[Any], width: Array, point: Array) -> Array:
    """The loss of all the parts together, for use under a trace."""
    criterion, window = parts[0].criterion, window_at(point, width)
    return criterion.loss(criterion.errors(sum(part.measure(window, careful=True)[0] for part in parts)))


@partial(jax.jit, static_argnames="careful")
def loss_and_gradient(
    part: Any, width: Array, point: Array, others: Array | None = None, *, careful: bool
) -> tuple[tuple[Array, Array, Array], Array]:
    """The loss, one part's share of its gradient and that part's totals; and the unsure fits.

    `others` are the totals of the other parts, if there are any.
    """

    def loss(point: Array) -> tuple[Array, tuple[Array, Array]]:
        own, unsure = part.measure(window_at(point, width), careful=careful)
        return part.criterion.loss(part.criterion.errors(own if others is None else own + others)), (
            own,
            unsure,
        )

    (value, (own, unsure)), gradient = jax.value_and_grad(loss, has_aux=True)(point)
    return (value, gradient, own), unsure


def joint_objective(
    parts: list[Any], cares: list[Care], workers: int | None, width: np.ndarray, point: np.ndarray
) -> tuple[Array, Array]:
    """The loss of several concrete parts, and its gradient."""
    criterion, pairs = parts[0].criterion, list(zip(parts, cares, strict=True))
    others = np.zeros((len(parts), len(criterion.norm) + 1), width.dtype)
    # For one response, cross-validation is the log of a plain sum: each part's gradient then needs only a factor.
    plain = len(parts) == 1 or (criterion.name == "cv" and len(criterion.norm) == 1)
    if not plain:
        window = window_at(point, width)
        totals = np.array(
            list(in_threads(lambda pair: pair[1](part_totals, pair[0], window), pairs, workers))
        )
        others = totals.sum(0) - totals

    def differentiated(i: int) -> Any:
        return cares[i](loss_and_gradient, parts[i], width, point, others[i])

    losses, gradients, totals = map(
        np.array, zip(*in_threads(differentiated, range(len(parts)), workers), strict=True)
    )
    loss = criterion.loss(criterion.errors(totals.sum(0)))
    return loss, np.exp(2 * (losses - loss) * plain) @ gradients
