"""A basis with parameters: the floating-point leaves of a callable pytree, tuned with the bandwidths."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array
from .._estimator.local import with_care
from .._estimator.target import Points
from .._inputs.terms import Basis, target_points
from .._selection.criteria import FEW_UNSURE, Problem
from .._selection.minimise import Box, Descent, Minimum, minimise
from .._selection.space import Search, window_at
from .._window import Window
from .crossfit import with_basis
from .folds import FoldedData
from .stage import Candidate, Response, Stage

MOST_PARAMETERS = 200

_STEP = 0.1
"""A unit of the search is this share of a parameter's size, so that the optimiser's steps suit both kinds."""

_SCAN = np.linspace(-4.0, 4.0, 25)
_MOST_SCANNED = 8
_STARTS = 3
_SAMPLE = 1536


def _tunable(leaf: Any) -> bool:
    array = isinstance(leaf, np.ndarray | np.generic | jax.Array)
    return isinstance(leaf, float) or (array and jnp.issubdtype(leaf.dtype, jnp.floating))


def parameters(basis: Any) -> np.ndarray:
    """The numbers of this basis that would be tuned."""
    leaves = jax.tree.leaves(basis) if callable(basis) else []
    return np.concatenate([[], *(np.ravel(leaf) for leaf in leaves if _tunable(leaf))])


def with_parameters(basis: Any, values: np.ndarray) -> Any:
    """The inverse of `parameters`."""
    leaves, tree = jax.tree.flatten(basis)
    parts = iter(np.split(values, np.cumsum([np.size(leaf) for leaf in leaves if _tunable(leaf)])))
    return jax.tree.unflatten(
        tree, [next(parts).reshape(np.shape(leaf)) if _tunable(leaf) else leaf for leaf in leaves]
    )


class BasisFamily:
    """The bases like a given one, by their parameters' offsets from it in units of the search."""

    def __init__(self, basis: Basis, degree: int) -> None:
        leaves, self.tree = jax.tree.leaves(basis), jax.tree.structure(basis)
        self.leaves = [np.array(leaf, float) if _tunable(leaf) else leaf for leaf in leaves]
        self.size, self.degree = len(parameters(basis)), degree
        # Compiled anew for each fit, so that they see the present value of any variable that the basis reads.
        self.values = jax.jit(self.traced_values)
        self.pull = jax.jit(
            lambda offsets, x, slopes: jax.vjp(lambda at: self.traced_values(at, x), offsets)[1](slopes)[0]
        )

    def member(self, offsets: Array) -> Basis:
        """The pytree with these parameters."""
        leaves, used = [], 0
        for leaf in self.leaves:
            if _tunable(leaf):
                size = np.maximum(abs(leaf), 0.1 * abs(leaf).max(initial=0) or 1)
                leaf, used = (
                    leaf + _STEP * size * offsets[used : used + leaf.size].reshape(leaf.shape),
                    used + leaf.size,
                )
            leaves.append(leaf)
        return jax.tree.unflatten(self.tree, leaves)

    def traced_values(self, offsets: Array, x: Array) -> Array:
        """Φ at the rows, less its value at the first: float32 then loses no digits to an offset."""
        basis = self.member(offsets)
        values = jax.vmap(lambda point: jnp.atleast_1d(jnp.asarray(basis(point))).astype(x.dtype))(x)
        return (values - jax.lax.stop_gradient(values[:1])).astype(offsets.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParametricStage(Stage):
    """A local fit on one member of a family."""

    family: BasisFamily
    offsets: np.ndarray

    @cached_property
    def function(self) -> Basis:
        return self.family.member(self.offsets)

    def refit(self, folded: FoldedData) -> "ParametricStage":
        return replace(self, folded=folded).stepped()

    def stepped(self) -> "ParametricStage":
        """After a Gauss–Newton step in the parameters, if that lowers the residuals."""
        x, y, weights = self.folded.x, self.folded.y, self.folded.counted
        moved = replace(self, offsets=self.offsets + np.clip(self._solver @ (y - self.predict(x)), -1, 1))
        return min(self, moved, key=lambda stage: weights @ (y - stage.predict(x)) ** 2)

    def respond(self, noise: np.ndarray) -> Response:
        """The parameters move by the least-squares step that the change in the residuals calls for."""
        direct = self.smooth(noise)
        step = self._solver @ (noise - direct(self.folded.x))
        return Response(
            direct, lambda x: (self._own_jacobian if x is self.folded.x else self._jacobian(x)) @ step
        )

    @cached_property
    def _solver(self) -> np.ndarray:
        root = np.sqrt(self.folded.counted)
        # Some parameters, such as a factor before a basis function, change nothing but rounding errors.
        left, sizes, right = np.linalg.svd(self._own_jacobian * root[:, None], full_matrices=False)
        kept = sizes > 1e-2 * self._nudge * np.linalg.norm(root) * self.folded.y.std()
        return right[kept].T / sizes[kept] @ (left[:, kept].T * root)

    @cached_property
    def _own_jacobian(self) -> np.ndarray:
        return self._jacobian(self.folded.x)

    @property
    def _nudge(self) -> float:
        return 1e-4 if self._smoother.dtype == np.float64 else 3e-2

    def _jacobian(self, x: np.ndarray) -> np.ndarray:
        """Of the fit in the parameters; by differences, which every engine serves."""
        steps = self._nudge * np.eye(self.family.size)
        fits = np.stack([replace(self, offsets=self.offsets + step).predict(x) for step in steps], axis=1)
        return (fits - self.predict(x)[:, None]) / self._nudge

    def _points(self, x: np.ndarray, slopes: bool = False) -> Points:
        return target_points(self.function, x, x[:1], slopes)


def tuned(folded: FoldedData, family: BasisFamily, search: Search) -> Candidate:
    """On large data the search runs on a sample, and its result is then refined on all rows."""
    count = len(folded.y)
    sample = folded if folded.small else folded.part(np.random.default_rng(0).permutation(count) < _SAMPLE)
    offsets, bandwidth = _Search(sample, family, search).run()
    stage = ParametricStage(folded, None, bandwidth, family.degree, family=family, offsets=offsets)
    if not folded.small:
        stage = stage.stepped().stepped()
        stage = replace(stage, bandwidth=folded.select(stage.rows.basis, family.degree, search)).stepped()
    return Candidate("tuned", stage, family.size + len(bandwidth))


@partial(jax.jit, static_argnames="careful")
def _loss_and_gradients(problem: Problem, width: Array, point: Array, basis: Array, *, careful: bool) -> Any:
    def loss(point: Array, basis: Array) -> tuple[Array, Array]:
        moved = with_basis(problem, basis, problem.design.degree)
        fit, unsure = moved.fit(window_at(point, width), careful=careful)
        return moved.criterion.loss(moved.summed(fit, moved.weight)), unsure

    (value, unsure), gradients = jax.value_and_grad(loss, (0, 1), has_aux=True)(point, basis)
    return (value, *gradients), unsure


class _Search:
    """Leave-one-out over a point made of log(h / width), then the parameters' offsets."""

    def __init__(self, folded: FoldedData, family: BasisFamily, search: Search) -> None:
        self.folded, self.family, self.search, self.crossfit = folded, family, search, folded.crossfit
        self.x, self.columns = self.crossfit.layout.arrange(folded.x), folded.x.shape[1]
        self.zero = np.zeros(family.size, self.crossfit.dtype)
        self.problem = with_basis(
            self.crossfit.singly, np.asarray(family.values(self.zero, self.x)), family.degree
        )
        ends = zip(self.crossfit.box(search.bounds), (-1e3, 1e3), strict=True)
        self.box = Box(*(np.pad(end, (0, family.size), constant_values=limit) for end, limit in ends))

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and the bandwidth.

        Wrong parameters want narrow windows, in which the parameters hardly matter: a descent would stay there.
        So they are first scanned with the window opened along each column in turn, and along all.
        """
        given = target_points(self.family.member(self.zero), self.folded.x, self.folded.x[:1]).basis
        narrow = self.crossfit.point(Window(1 / self.folded.select(given, self.family.degree, self.search)))
        opened = np.unique(
            np.vstack([np.zeros(self.columns), np.eye(self.columns), np.ones(self.columns)]), axis=0
        )
        starts = [
            self._scanned(np.append(np.where(o, 0.5, np.minimum(narrow, 0.5)), self.zero)) for o in opened
        ]
        best = min(
            map(self._descended, sorted(starts, key=self._loss)[:_STARTS]), key=lambda run: run.loss
        ).point
        if self._loss(again := self._scanned(best)) < self._loss(best):
            best = self._descended(again).point
        bandwidth = np.clip(self.crossfit.bandwidth(best[: self.columns]), *self.search.bounds)
        return best[self.columns :].astype(float), bandwidth

    def _scanned(self, point: np.ndarray) -> np.ndarray:
        """Move one parameter after another to its best value; or, if there are many, along random directions."""
        directions = np.eye(self.family.size)
        if self.family.size > _MOST_SCANNED:
            directions = np.random.default_rng(0).choice([-1, 0, 1], (_MOST_SCANNED // 2, self.family.size))
        point = self.box.clip(point.astype(self.zero.dtype))
        for direction in np.pad(directions, ((0, 0), (self.columns, 0))):
            trials = point + np.outer(sorted(_SCAN, key=abs), direction).astype(point.dtype)
            point = trials[
                (np.array([self._loss(trial) for trial in trials]) + 1e-7 * np.arange(len(trials))).argmin()
            ]
        return point

    def _loss(self, point: np.ndarray) -> float:
        basis = np.asarray(self.family.values(point[self.columns :], self.x))
        if not np.isfinite(basis).all():
            return np.inf
        problem = with_basis(self.problem, basis, self.family.degree)
        window = window_at(point[: self.columns], self.crossfit.width)
        return float(problem.criterion.loss(problem.totals(window, FEW_UNSURE)))

    def _objective(self, points: np.ndarray, gradient: bool) -> tuple[Array, Array]:
        if not gradient:
            return np.array([self._loss(point) for point in points], points.dtype), None
        logs, offsets = np.split(points[0], [self.columns])
        basis = self.family.values(offsets, self.x)
        score = partial(_loss_and_gradients, self.problem, self.crossfit.width, logs, basis)
        loss, by_logs, by_basis = with_care(score, FEW_UNSURE)
        slope = np.append(by_logs, self.family.pull(offsets, self.x, by_basis))
        if np.isfinite(basis).all() and np.isfinite(slope).all():
            return loss[None], slope[None]
        return np.full(1, np.inf, points.dtype), np.zeros_like(points)

    def _descended(self, start: np.ndarray) -> Minimum:
        def loss(point: Array) -> Array:
            logs, basis = point[: self.columns], self.family.traced_values(point[self.columns :], self.x)
            return _loss_and_gradients(self.problem, self.crossfit.width, logs, basis, careful=True)[0][0]

        descent = Descent(self.search.max_steps, self.search.optimizer, jax.tree_util.Partial(loss))
        descent = descent._replace(least_slope=0.5 / len(self.folded.y))
        return minimise(self._objective, start[None], self.box, descent=descent)
