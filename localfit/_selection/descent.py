"""Minimisation within a box by optax, as a state machine that takes one evaluation a step.

Taking evaluations from outside lets one compiled objective serve a Python loop and `lax.while_loop` alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .._progress import tick
from .._staging import Array, fetch, namespace, repeat

_TOLERANCE = {"float64": 3e-6, "float32": 1e-4}
"""A point is stationary if no parameter changes the loss faster than this."""

_LBFGS = optax.scale_by_lbfgs(memory_size=10)
_lbfgs_memory = jax.jit(_LBFGS.init)


class Box(NamedTuple):
    low: Array
    high: Array

    def clip(self, point: Array) -> Array:
        return namespace(self, point).clip(point, self.low, self.high)

    def pinned(self, point: Array, gradient: Array) -> Array:
        """Which parameters are at a bound that they press against."""
        return ((point <= self.low) & (gradient >= 0)) | ((point >= self.high) & (gradient <= 0))


class Descent(NamedTuple):
    """A run so far. `path` and `losses` hold the accepted points, then repeats of the last."""

    point: Array
    loss: Array
    gradient: Array
    trial: Array  # where to evaluate next
    memory: Any  # the optimiser's state
    steps: Array
    converged: Array
    path: Array
    losses: Array
    resolution: Array  # the least length of a step, and the least gain from it, that are worth having


def descend(
    objective: Callable[[Array], tuple[Array, ...]],
    pure: jax.tree_util.Partial,
    start: Array,
    box: Box,
    optimizer: optax.GradientTransformation | None,
    max_steps: int,
    wanted: Array,
    resolution: tuple[float, float] = (1e-4, 0.0),
) -> Descent:
    """Minimise from `start`; if the run is not `wanted`, return at once with an infinite loss.

    `objective` gives the loss and its gradient first. `pure` gives the loss alone, for optimisers that call it.
    """

    def step(state: Descent) -> Descent:
        loss, gradient, *_ = objective(state.trial)
        tick()
        if optimizer is None:
            return fetch(_lbfgs_step(state, loss, gradient, box))
        return fetch(_optimizer_step(optimizer, pure, state, loss, gradient, box))

    state = _begin(start, optimizer, max_steps)._replace(resolution=np.asarray(resolution, start.dtype))
    state = repeat(lambda s: ~s.converged & (s.steps < max_steps) & wanted, step, state, pure, box, wanted)
    return state._replace(memory=None)


def lower_step(box: Box, max_steps: int) -> jax.stages.Lowered:
    """The default optimiser's step, ready to compile."""
    state = _begin(box.low, None, max_steps)
    return _lbfgs_step.lower(state, state.loss, state.gradient, box)


def _begin(start: Array, optimizer: optax.GradientTransformation | None, max_steps: int) -> Descent:
    if optimizer is None:
        # Its initial state is all zeros, which NumPy makes without compiling anything.
        memory = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), _lbfgs_memory.eval_shape(start))
    else:
        memory = fetch(optimizer.init(jnp.asarray(start)))
    path, losses = (
        namespace(start).tile(start[None], (max_steps + 1, 1)),
        np.full(max_steps + 1, np.inf, start.dtype),
    )
    gradient = np.zeros(start.shape, start.dtype)
    return Descent(
        start, losses[0], gradient, start, memory, np.int32(-1), np.False_, path, losses, losses[:1].repeat(2)
    )


def _accept(state: Descent, loss: Array, gradient: Array, box: Box) -> Descent:
    """Move to the trial point."""
    steps = state.steps + 1
    later = jnp.arange(len(state.losses), dtype="int32") >= steps
    gradient = jnp.where(box.pinned(state.trial, gradient), 0, gradient)
    return state._replace(
        point=state.trial,
        loss=loss,
        gradient=gradient,
        steps=steps,
        converged=abs(gradient).max() < _TOLERANCE[loss.dtype.name],
        path=jnp.where(later[:, None], state.trial[None], state.path),
        losses=jnp.where(later, loss, state.losses),
    )


def _choose(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), yes, no)


@jax.jit
def _lbfgs_step(state: Descent, loss: Array, gradient: Array, box: Box) -> Descent:
    """Accept the trial point and take optax's L-BFGS direction from it, or else backtrack."""
    move, first = state.trial - state.point, state.steps < 0
    slope, length = (move * state.gradient).sum(), abs(move).max()

    new = _accept(state, loss, gradient, box)
    # Where the loss curves downwards the memory would point uphill: forget it, and take a longer step.
    convex = (move * (new.gradient - state.gradient)).sum() > 0
    known = state.memory._replace(count=jnp.where(convex, state.memory.count, 0))
    known = known._replace(weights_memory=jnp.where(convex, known.weights_memory, 0))
    direction, memory = _LBFGS.update(new.gradient, known, new.point)
    direction = jnp.where(new.gradient == 0, 0, direction)
    size = jnp.maximum(abs(direction).max(), 1e-30)
    wanted = jnp.minimum(jnp.where(convex, size, jnp.where(first, 0.2, 2.5 * length)), 1.5)
    new = new._replace(trial=box.clip(new.point - direction * (wanted / size)), memory=memory)

    small = (size < state.resolution[0]) | (abs((direction * new.gradient).sum()) < state.resolution[1])
    new = new._replace(converged=new.converged | (convex & (new.steps > 1) & small))

    # The minimum of the parabola through both losses with the known slope.
    fraction = jnp.clip(jnp.nan_to_num(-slope / (2 * (loss - state.loss - slope))), 0.1, 0.5)
    # With no decrease even over a negligible step, this is a minimum at a kink or within rounding noise.
    shorter = state._replace(trial=state.point + fraction * move, converged=~(length > state.resolution[0]))
    return _choose(first | (loss < state.loss + 1e-4 * jnp.minimum(slope, 0)), new, shorter)


@partial(jax.jit, static_argnums=0)
def _optimizer_step(
    optimizer: optax.GradientTransformation, pure: Any, state: Descent, loss: Array, gradient: Array, box: Box
) -> Descent:
    """One update by the user's optimiser. Its loss may rise, so the best point so far is kept apart."""
    new = _accept(state, loss, gradient, box)
    updates, memory = optax.with_extra_args_support(optimizer).update(
        new.gradient,
        state.memory,
        new.point,
        value=loss,
        grad=new.gradient,
        value_fn=lambda p: pure(box.clip(p)),
    )
    new = new._replace(trial=box.clip(new.point + updates), memory=memory)
    return _choose(loss <= state.loss, new, new._replace(point=state.point, loss=state.loss))
