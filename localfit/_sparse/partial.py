"""The fit of m = Σ g_M(x_N)·M + Σ θ_M·M: a local fit on a general basis, beside terms with constant coefficients.

With S that local fit's smoother and U those terms, θ comes from regressing (I − S)y on (I − S)U.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from .._arrays import Array, namespace
from .._estimator.target import Fit, Points, Status
from .._inference.linear import Prepare
from .._inputs.search import checked_search
from .._selection.criteria import Scoring
from .._selection.search import select
from .._smoother.function import LocalFunction
from .._smoother.smoother import Smoother
from .._smoother.widening import fit_widening
from .._window import Window
from .ranks import Ranks
from .structure import Structure, products, slopes


class Rows(NamedTuple):
    """Distinct rows, with their columns standardised."""

    z: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    copies: np.ndarray  # how many identical rows each stands for; its weight is their sum
    prepare: Prepare


class Constants(NamedTuple):
    """θ, with roots of two matrices. Where N is empty, the last term is 1."""

    values: np.ndarray
    root: np.ndarray  # of (ŨᵀWŨ)⁻¹, with Ũ = (I − S)U and a greatest weight of 1
    sandwich: np.ndarray  # of the covariance of θ, which allows for unequal noise


def _local_points(structure: Structure, ranks: list[Ranks], z: Array) -> Points:
    """The kernel sees the ranks of the nonlinear columns, shape (m, |N|)."""
    values = [each(z[:, j]) for each, j in zip(ranks, structure.nonlinear, strict=True)]
    return Points(
        namespace(values).array(values).reshape(len(values), len(z)).T, products(z, structure.local(1))
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PartialFunction:
    """The estimates of a `PartialFit`, as a JAX value."""

    structure: Structure = field(metadata={"static": True})
    ranks: list[Ranks]
    constants: Array  # θ
    local: LocalFunction | None

    def __call__(self, z: Array) -> Array:
        linear = (products(z, self.structure.parametric) * self.constants[None]).sum(1, keepdims=True)
        return linear + (self.local.at(_local_points(self.structure, self.ranks, z)) if self.local else 0)


@dataclass(frozen=True, eq=False)
class PartialFit:
    """A structure fitted to rows. The bandwidth is in ranks, with an entry for each nonlinear column."""

    rows: Rows
    structure: Structure
    bandwidth: np.ndarray

    @classmethod
    def tuned(cls, rows: Rows, structure: Structure, guess: np.ndarray) -> "PartialFit":
        """With the bandwidth that AICc selects for y − Uθ, given a first `guess` at θ."""
        unset = cls(rows, structure, np.zeros(0))
        if not structure.nonlinear:
            return unset
        rest = rows.y - products(rows.z, structure.constant) @ guess
        search = checked_search(len(structure.nonlinear), None, False, False, None, None)
        found = select(unset.smoother(rest[:, None]), Scoring("aicc", None), search)
        return replace(unset, bandwidth=np.asarray(found.bandwidth, float))

    @cached_property
    def ranks(self) -> list[Ranks]:
        return [Ranks.of(self.rows.z[:, j]) for j in self.structure.nonlinear]

    def points(self, z: np.ndarray) -> Points:
        return _local_points(self.structure, self.ranks, z)

    def function(self) -> PartialFunction:
        local = (
            LocalFunction.of(self._smoother, Window(1 / self.bandwidth)) if self.structure.nonlinear else None
        )
        return PartialFunction(self.structure, self.ranks, self.constants.values, local)

    def smoother(self, columns: np.ndarray) -> Smoother:
        return self.rows.prepare(self._points, columns, self.rows.weights, 1, None)

    @cached_property
    def constants(self) -> Constants:
        root = np.sqrt(self.rows.weights / self.rows.weights.max())[:, None]
        terms, y = np.split(self._own_rough * root, [-1], axis=1)
        left, sizes, right = np.linalg.svd(terms, full_matrices=False)
        inverse = right.T / np.where(sizes > 1e-7 * np.linalg.norm(root), sizes, np.inf)
        values = inverse @ (left.T @ y[:, 0])
        leverage = (left**2).sum(1) + self._own_leverage * root[:, 0] ** 2
        # Each squared residual, corrected for the leverage of its row, stands in for that row's variance.
        errors = (y[:, 0] - terms @ values) / np.sqrt(np.maximum(1 - leverage, 0.01))
        errors /= np.sqrt(np.maximum(1 - (left**2).sum(1), 0.01))
        return Constants(values, inverse, inverse @ np.linalg.qr(left * errors[:, None]).R.T)

    @cached_property
    def rest(self) -> np.ndarray:
        """y − Uθ."""
        return self.rows.y - self.terms(self.rows.z) @ self.constants.values

    def terms(self, z: np.ndarray) -> np.ndarray:
        """U."""
        return products(z, self.structure.parametric)

    def rough(self, z: np.ndarray) -> np.ndarray:
        """U − SU at any points: the estimate's derivative in θ."""
        if z is self.rows.z:
            return self._own_rough[:, :-1]
        return self.terms(z) - self._smoothed(self.terms(self.rows.z), z)

    def at(self, z: np.ndarray, gradient: bool = False, extra: str | None = None) -> Fit:
        """The fit at finite points. At the rows themselves, the leverage and the variance allow for θ."""
        if self.structure.nonlinear:
            fit = self._local(self._smoother, self._points if z is self.rows.z else self.points(z), extra)
        else:
            zeros = np.zeros(len(z))
            fit = Fit(zeros[:, None], np.full(len(z), Status.OK.value), zeros, zeros, extra and zeros)
        fit = fit._replace(estimate=fit.estimate + (self.terms(z) @ self.constants.values)[:, None])
        if z is self.rows.z:
            own = ((self.rough(z) @ self.constants.root) ** 2).sum(1)
            leverage, variance = jax.tree.map(lambda array: array + own, (fit.leverage, fit.variance))
            fit = fit._replace(leverage=leverage, variance=variance)
        return fit._replace(gradient=self._gradient(z)[..., None]) if gradient else fit

    def _gradient(self, z: np.ndarray) -> np.ndarray:
        """Through U, through the local basis, and through the ranks in the kernel."""
        structure, gradient = self.structure, np.zeros(z.shape)
        values, relevant = (
            self.constants.values[: len(structure.constant)],
            structure.nonlinear + structure.linear,
        )
        for j in relevant:
            gradient[:, j] = slopes(z, structure.constant, j) @ values
        if structure.nonlinear:
            points = self.points(z)
            coefficients = np.asarray(self._local(self._smoother, points, "coefficients").coefficients)
            for j in relevant:
                gradient[:, j] += (slopes(z, structure.local(1), j) * coefficients[:, 1:, 0]).sum(1)
            still = points._replace(slopes=np.zeros((*points.x.shape, points.basis.shape[1])))
            moved = np.asarray(self._local(self._smoother, still).gradient)[..., 0]
            for j, ranks, change in zip(structure.nonlinear, self.ranks, moved.T, strict=True):
                gradient[:, j] += change * ranks.slope(z[:, j])
        return gradient

    @cached_property
    def _points(self) -> Points:
        return self.points(self.rows.z)

    @cached_property
    def _smoother(self) -> Smoother:
        return self.smoother(self.rest[:, None])

    @cached_property
    def _own_fit(self) -> Fit:
        return self._local(self.smoother(self.rows.y[:, None]), self._points)

    @property
    def _own_leverage(self) -> np.ndarray | float:
        return self._own_fit.leverage if self.structure.nonlinear else 0.0

    @cached_property
    def _own_rough(self) -> np.ndarray:
        """(I − S)[U, y]."""
        terms, y = self.terms(self.rows.z), self.rows.y
        y = y - self._own_fit.estimate[:, 0] if self.structure.nonlinear else y
        return np.column_stack([terms - self._smoothed(terms, self.rows.z), y])

    def _smoothed(self, columns: np.ndarray, z: np.ndarray) -> np.ndarray:
        if not (self.structure.nonlinear and columns.size):
            return np.zeros((len(z), columns.shape[1]))
        points = self._points if z is self.rows.z else self.points(z)
        # One column at a time is compiled already. On large data a second compilation costs less.
        parts = [columns] if len(columns) > 20_000 else np.split(columns, columns.shape[1], axis=1)
        return np.hstack([self._local(self.smoother(part), points).estimate for part in parts])

    def _local(self, smoother: Smoother, points: Points, extra: str | None = None) -> Fit:
        return fit_widening(smoother, points, Window(1 / self.bandwidth), extra)
