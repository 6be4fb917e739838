"""The loss that the optimiser sees, and its gradient in the parameters of the bandwidth.

Large data is scored in parts, whose totals add. Each part is differentiated with the others held fixed.
"""

from functools import partial
from typing import Any

import jax

from .._staging import Array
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
