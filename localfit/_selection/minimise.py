"""`minimise`: the one search. It scans some points, and goes downhill from the best few local minima among them.

Its own arithmetic is on a few numbers. For concrete data that is done on the host, between calls of the compiled
objective, so a search can be interrupted and each objective shares one compiled optimiser.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .._arrays import Array, fetch, namespace, staged, traced
from .._progress import tick

State = TypeVar("State")

_FLAT = {"float64": 3e-6, "float32": 1e-4}
"""A point is stationary if no parameter changes the loss faster than this."""

_LBFGS = optax.scale_by_lbfgs(memory_size=10)
_lbfgs_init, _lbfgs_update = jax.jit(_LBFGS.init), jax.jit(_LBFGS.update)


class Objective(Protocol):
    """What is minimised."""

    def __call__(self, points: Array, gradient: bool, /) -> tuple[Array, Array]:
        """The loss at each of the points, (P,), and if it is asked for, its gradient, (P, D)."""


def pointwise(loss: Callable[[np.ndarray], float]) -> Objective:
    """An objective with no gradient, which computes no point twice."""
    known = dict[tuple[float, ...], float]()

    def at(point: np.ndarray) -> float:
        key = tuple(point.round(9))  # Steps there and back differ by rounding.
        return known[key] if key in known else known.setdefault(key, loss(point))

    return lambda points, _: (np.array([at(point) for point in points]), None)


class Box(NamedTuple):
    """The bounds of the parameters."""

    low: Array
    high: Array

    def clip(self, points: Array) -> Array:
        low, high = (end.reshape((1,) * (points.ndim - end.ndim) + end.shape) for end in self)
        return namespace(self, points).clip(points, low, high)


class Starts(NamedTuple):
    """Which of the scanned points to go downhill from."""

    most: int = 1
    margin: float = 0.0  # by how much a start's loss may exceed the best start's
    radius: Array = 0.0  # a start has no better point within this distance, along each axis


class Pattern(NamedTuple):
    """A pattern search, for a loss with steps or no gradient: try points around the best, ever closer."""

    radius: Array
    halvings: int
    dense: bool = False  # fill the cube around the best point, rather than step along each axis


class Descent(NamedTuple):
    """A descent by gradient: L-BFGS, or else the user's optimiser, which may call `value_fn` under a trace."""

    max_steps: int = 100
    optimizer: optax.GradientTransformation | None = None
    value_fn: jax.tree_util.Partial | None = None
    least_step: float = 1e-4  # these three are the least that is worth another step
    least_gain: float = 0.0
    least_slope: float = 0.0


class Minimum(NamedTuple):
    """The end of a search. `path` and `losses` hold the accepted points of its last stage, then repeats."""

    point: Array
    loss: Array
    converged: Array
    steps: Array
    path: Array
    losses: Array

    @classmethod
    def before(cls, start: Array, max_steps: int) -> "Minimum":
        losses = np.full(max_steps + 1, np.inf, start.dtype)
        path = namespace(start).tile(start[None], (max_steps + 1, 1))
        return cls(start, losses[0], np.False_, np.int32(-1), path, losses)

    def moved(self, point: Array, loss: Array) -> "Minimum":
        xp, steps = namespace(self, point, loss), self.steps + 1
        later = np.arange(len(self.losses), dtype=np.int32) >= steps
        path, losses = xp.where(later[:, None], point[None], self.path), xp.where(later, loss, self.losses)
        return Minimum(point, loss, self.converged, steps, path, losses)


_BEST_ONLY = Starts()


def minimise(
    objective: Objective,
    points: Array,
    box: Box,
    *,
    losses: Array | None = None,
    starts: Starts = _BEST_ONLY,
    pattern: Pattern | None = None,
    descent: Descent | None = None,
) -> Minimum:
    """Scan the points, (P, D), unless their `losses` are given. From each start, run the pattern and the descent."""
    points, max_steps = box.clip(points), (descent or Descent()).max_steps
    if losses is None:
        scanning = len(points) > 1 or pattern is not None
        losses = objective(points, False)[0] if scanning else np.zeros(1, points.dtype)
    order, count = _local_minima(points, losses, starts)
    xp = jnp if staged(points, losses) else np

    def next_start(state: tuple[Array, Minimum]) -> tuple[Array, Minimum]:
        done, best = state
        start = xp.asarray(order)[done]
        run = Minimum.before(xp.asarray(points)[start], max_steps)
        run = run.moved(run.point, xp.asarray(losses)[start])
        if pattern is not None:
            run = _pattern_search(objective, run, box, pattern)
        if descent is not None:
            run = _descend(objective, run.point, box, descent)
        # A later start must be better by more than the tolerance, or rounding would decide between equals.
        return done + 1, _choose((done == 0) | (run.loss < best.loss - 1e-6), run, best)

    return _while(
        lambda state: state[0] < count, next_start, (0 * count, Minimum.before(points[0], max_steps))
    )[1]


def _local_minima(points: Array, losses: Array, starts: Starts) -> tuple[Array, Array]:
    """The places of the starts, best first, and how many there are."""
    xp = namespace(points, losses, starts.radius)
    # Among equals, as when every bandwidth fits exactly, prefer the widest.
    losses = xp.where(xp.isnan(losses), xp.inf, losses) - 1e-4 * points.mean(1)
    order = xp.argsort(losses, stable=True)
    points, losses = xp.asarray(points)[order], losses[order]
    near = (abs(points[:, None] - points[None]) <= xp.reshape(starts.radius, (1, 1, -1))).all(2)
    chosen = ~(near & np.tri(len(points), k=-1, dtype=bool)).any(1) & ~(losses > losses[0] + starts.margin)
    return order[xp.argsort(~chosen, stable=True)], xp.minimum(chosen.sum(dtype="int32"), starts.most)


def _pattern_search(objective: Objective, run: Minimum, box: Box, pattern: Pattern) -> Minimum:
    offsets = _stencil(len(run.point), pattern.dense).astype(run.point.dtype)

    def step(state: tuple[Minimum, Array]) -> tuple[Minimum, Array]:
        run, halvings = state
        radius = (pattern.radius * 0.5 ** halvings.astype(offsets.dtype)).reshape(1, -1)
        points = box.clip(run.point[None] + offsets * radius.astype(offsets.dtype))
        losses = objective(points, False)[0]
        best = namespace(losses).nanargmin(namespace(losses).append(losses, np.inf)) % len(points)
        better = losses[best] < run.loss - 1e-7
        return _choose(better, run.moved(points[best], losses[best]), run), halvings + (
            ~better | pattern.dense
        )

    def going(state: tuple[Minimum, Array]) -> Array:
        return state[1] <= pattern.halvings

    return _while(going, step, (run, np.int32(0)))[0]._replace(converged=np.True_)


def _stencil(size: int, dense: bool) -> np.ndarray:
    if not dense:
        return np.concatenate([np.eye(size), -np.eye(size)])
    # Multiples of these irrational numbers fill a cube evenly in any dimension.
    steps = np.sqrt([2, 3, 5, *(7.5 + np.arange(size) * math.pi)])[None, :size]
    return 2 * ((0.5 + np.arange(1, {1: 16, 2: 24}.get(size, 40) + 1)[:, None] * steps) % 1) - 1


class _Run(NamedTuple):
    best: Minimum
    gradient: Array  # at its point
    trial: Array  # where to evaluate next
    memory: Any  # the optimiser's state


def _descend(objective: Objective, start: Array, box: Box, descent: Descent) -> Minimum:
    flat = max(_FLAT[start.dtype.name], descent.least_slope)

    def step(run: _Run) -> _Run:
        loss, gradient = (each[0] for each in objective(run.trial[None], True))
        tick()
        xp = namespace(run.trial, loss)
        pinned = ((run.trial <= box.low) & (gradient >= 0)) | ((run.trial >= box.high) & (gradient <= 0))
        gradient = xp.where(pinned, 0, gradient)
        best = run.best.moved(run.trial, loss)._replace(converged=~(abs(gradient).max() >= flat))
        rule = _lbfgs_step if descent.optimizer is None else _optimizer_step
        return rule(run, run._replace(best=best, gradient=gradient), box, descent)

    def going(run: _Run) -> Array:
        return ~run.best.converged & (run.best.steps < descent.max_steps)

    memory = (
        _no_memory(len(start), start.dtype)
        if descent.optimizer is None
        else descent.optimizer.init(jnp.asarray(start))
    )
    return _while(going, step, _Run(Minimum.before(start, descent.max_steps), 0 * start, start, memory)).best


def _lbfgs_step(old: _Run, new: _Run, box: Box, descent: Descent) -> _Run:
    """Accept the trial point and take optax's L-BFGS direction from it, or else backtrack."""
    xp, point, first = namespace(old, new), new.best.point, old.best.steps < 0
    move, rise = point - old.best.point, new.best.loss - xp.where(first, 0, old.best.loss)
    slope, length = (move * old.gradient).sum(), abs(move).max()

    # Where the loss curves downwards the memory would point uphill: forget it, and take a longer step.
    convex = (move * (new.gradient - old.gradient)).sum() > 0
    memory = _choose(convex, old.memory, _no_memory(len(point), point.dtype))
    direction, memory = _lbfgs_update(_padded(new.gradient), memory, _padded(point))
    direction = xp.where(new.gradient == 0, 0, fetch(direction)[: len(point)])
    size = xp.maximum(abs(direction).max(), 1e-30)
    wanted = xp.minimum(xp.where(convex, size, xp.where(first, 0.2, 2.5 * length)), 1.5)
    small = (size < descent.least_step) | (abs((direction * new.gradient).sum()) < descent.least_gain)
    best = new.best._replace(converged=new.best.converged | (convex & (new.best.steps > 1) & small))
    onward = _Run(best, new.gradient, box.clip(point - direction * (wanted / size)), memory)

    # The minimum of the parabola through both losses with the known slope.
    fraction = xp.clip(-slope / xp.where(rise > slope, 2 * (rise - slope), xp.inf), 0.1, 0.5)
    # With no decrease even over a negligible step, this is a minimum at a kink or within rounding noise.
    best = old.best._replace(converged=~(length > descent.least_step))
    back = old._replace(best=best, trial=best.point + fraction * move)
    return _choose(first | (rise < 1e-4 * xp.minimum(slope, 0)), onward, back)


def _padded(vector: Array) -> Array:
    """Parameters that never move let searches of several sizes share one compiled update."""
    return namespace(vector).concatenate([vector, np.zeros(-len(vector) % 8, vector.dtype)])


@cache
def _no_memory(size: int, dtype: np.dtype) -> Any:
    """The initial state is all zeros, which NumPy makes without compiling anything."""
    state = _lbfgs_init.eval_shape(_padded(np.zeros(size, dtype)))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state)


def _optimizer_step(old: _Run, new: _Run, box: Box, descent: Descent) -> _Run:
    """One update by the user's optimiser. Its loss may rise, so the best point so far is kept apart."""
    point, loss = new.best[:2]
    update, memory = _update(descent.optimizer, descent.value_fn, box, point, loss, new.gradient, old.memory)
    best = _choose(
        loss <= old.best.loss, new.best, new.best._replace(point=old.best.point, loss=old.best.loss)
    )
    return _Run(best, new.gradient, box.clip(point + fetch(update)), memory)


@partial(jax.jit, static_argnums=0)
def _update(
    optimizer: Any, value_fn: Any, box: Box, point: Array, loss: Array, gradient: Array, memory: Any
) -> tuple[Array, Any]:
    return optax.with_extra_args_support(optimizer).update(
        gradient, memory, point, value=loss, grad=gradient, value_fn=lambda moved: value_fn(box.clip(moved))
    )


def _choose(condition: Array, yes: State, no: State) -> State:
    if traced(condition):
        return jax.tree.map(partial(jnp.where, condition), yes, no)
    return yes if condition else no


def _while(going: Callable[[State], Array], step: Callable[[State], State], state: State) -> State:
    if staged(state):
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state
