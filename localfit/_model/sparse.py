"""The model that `bid` returns, and its frozen state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from .._arrays import Array
from .._estimator.target import Fit, Points
from .._selection.criteria import root_ratio
from .._smoother.function import Function
from .._sparse.limits import PartialInference
from .._sparse.partial import PartialFit
from .._sparse.roles import Evidence
from .._sparse.structure import Term
from .._sums.devices import computing_on
from .model import Model
from .state import at_known, for_copies, noise_level, trace
from .summary import Summary
from .tables import Table

_LISTED = 8
"""Irrelevant columns in a summary."""


class Scaling(NamedTuple):
    """Standardised columns are (x − centre) / scale."""

    centre: np.ndarray
    scale: np.ndarray

    def __call__(self, x: Array) -> Array:
        lead = (None,) * (x.ndim - 1)
        return (x - self.centre[lead]) / self.scale[lead]


def _of_scaled(function: Function, scaling: Scaling, x: Array) -> Array:
    return function(scaling(x))


@dataclass(frozen=True)
class SparseState:
    """A partial fit, between the user's columns and its own."""

    fit: PartialFit
    scaling: Scaling
    merged: np.ndarray  # the fit's row for each training row
    weights: np.ndarray  # of the training rows
    evidence: Evidence
    dtype: np.dtype

    @property
    def copies(self) -> int:
        return len(self.merged) - len(self.fit.rows.y)

    def at_targets(self, x: np.ndarray, gradient: bool = False) -> Fit:
        fit = at_known(lambda x: self.fit.at(self.scaling(x), gradient), x, self.scaling.centre)
        return fit._replace(gradient=fit.gradient / self.scaling.scale[:, None]) if gradient else fit

    def function(self) -> Function:
        return Partial(_of_scaled, self.fit.function(), self.scaling)

    def at_rows(self, extra: str | None = None) -> Fit:
        unit = self.weights.max() / self.fit.rows.weights.max()
        return for_copies(self.fit.at(self.fit.rows.z, extra=extra), self.merged, unit)

    def edf(self) -> np.ndarray:
        return trace(self.at_rows().leverage, self.weights)

    def sigma(self) -> np.ndarray:
        fit = self.at_rows("variance")
        return noise_level(self.fit.rows.y[self.merged, None] - fit.estimate, self.weights, fit, self.weights)

    def refusal(self, kind: str) -> str | None:
        return None

    def cv_error(self) -> np.ndarray:
        """Each row is left out of the fit, but not of the search for roles and bandwidths."""
        z, y, weights = self.fit.rows[:3]
        fit = self.fit.at(z)
        residuals = (y - fit.estimate[:, 0]) / np.maximum(1 - fit.leverage * weights / weights.max(), 1e-3)
        return root_ratio(weights @ residuals**2, weights @ y**2)[None]

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        return self.fit.rows.y[:, None], self.fit.rows.weights

    def points(self, x: np.ndarray, gradient: bool) -> Points:
        if gradient:
            raise ValueError(
                "a model from lf.bid has no intervals for its gradient. For the linear terms, use"
                " model.coefficients and model.standard_errors"
            )
        return Points(self.scaling(x), None)

    def inferences(self, equal_variance: bool) -> list[PartialInference]:
        return [PartialInference(self.fit, equal_variance)]


@dataclass(frozen=True, eq=False, repr=False)
class SparseModel(Model):
    """What `bid` returns: a `Model` that also knows each column's role.

    Columns are given by name if X had names, and otherwise by their index. `bandwidth` has an entry for each
    of `nonlinear`: the equivalent of `rank_bandwidth` in the column's units, at its median.
    """

    _state: SparseState

    @property
    def nonlinear(self) -> list[Any]:
        """The columns that are smoothed over."""
        return self._named(self._state.fit.structure.nonlinear)

    @property
    def linear(self) -> list[Any]:
        """The columns in which m is linear when all others are held fixed."""
        return self._named(self._state.fit.structure.linear)

    @property
    def irrelevant(self) -> list[Any]:
        """The columns that the model does not use."""
        every = self._named(range(len(self._sample.columns.labels)))
        return [column for column in every if column not in self.nonlinear + self.linear]

    @property
    def varying(self) -> list[Any]:
        """The linear terms whose coefficient is a function of the nonlinear columns. `gradient` shows it."""
        return [self._key(term) for term in self._state.fit.structure.varying[1:]]

    @property
    def rank_bandwidth(self) -> np.ndarray:
        """The Gaussian's standard deviation for each nonlinear column, on a scale of ranks from 0 to 1."""
        return self._state.fit.bandwidth.copy()

    @property
    def coefficients(self) -> dict[Any, float]:
        """Of the terms with a constant coefficient, in the units of X and y; per day for times.

        A product's key is the tuple of its columns. If no column is nonlinear, the key () has the intercept.
        """
        return {self._key(term): value for term, value, _ in self._constants}

    @property
    def standard_errors(self) -> dict[Any, float]:
        """Of `coefficients`. They allow for unequal noise, and take the roles as known."""
        return {self._key(term): error for term, _, error in self._constants}

    @property
    def evidence(self) -> dict[Any, tuple[float, float]]:
        """For each column, the p-values of "m does not depend on it" and of "m is linear in it"."""
        values = np.exp(-self._state.evidence.found).tolist()
        return dict(zip(self._named(range(len(values))), map(tuple, values), strict=True))

    def summary(self) -> Summary:
        """As for any model, with the evidence for each column's role, and the linear terms."""
        labels, structure = self._sample.columns.labels, self._state.fit.structure
        found, needed = self._state.evidence
        roles, others = self._ranked
        rows = [
            (labels[j], roles.get(j, "irrelevant"), *map(_p_value, found[j]))
            for j in [*roles, *others[:_LISTED]]
        ]
        rows += [(f"{len(others) - _LISTED:,} more", "irrelevant", "", "")] * (len(others) > _LISTED)
        rows.append(("what it takes", "", *map(_p_value, needed[0])))

        def name(term: Term) -> str:
            return " × ".join(labels[j] for j in term) or "(intercept)"

        terms = [(name(term), f"{value:.4g}", f"{error:.2g}") for term, value, error in self._constants]
        terms += [(name(term), "varies", "") for term in structure.varying[1:]]
        tables = [
            Table(("column", "role", "p (no effect)", "p (linear)"), tuple(rows), 2),
            Table(("term", "coefficient", "std. error"), tuple(terms), 2),
        ]
        plain = super().summary()
        return Summary(plain.title, plain.lines, tuple(table for table in tables if table.rows))

    def plot_roles(self, ax: Any = None) -> Any:
        """Draw each column's role with its evidence. Needs matplotlib."""
        from .._plots.sparse import roles_plot

        (roles, others), (found, needed) = self._ranked, self._state.evidence
        order = [*roles, *others]
        labels = [self._sample.columns.labels[j] for j in order]
        return roles_plot(ax, labels, [roles.get(j, "irrelevant") for j in order], found[order], needed[0])

    @property
    def _relevant(self) -> list[int]:
        return list(self._ranked[0]) or [0]

    @cached_property
    def _ranked(self) -> tuple[dict[int, str], list[int]]:
        """The roles of the columns in use; and the others, from the most evidence to the least."""
        structure, (found, needed) = self._state.fit.structure, self._state.evidence
        roles = dict.fromkeys(structure.nonlinear, "nonlinear") | dict.fromkeys(structure.linear, "linear")
        return roles, sorted(set(range(len(found))) - set(roles), key=lambda j: -(found - needed)[j].max())

    @cached_property
    def _constants(self) -> list[tuple[Term, float, float]]:
        fit = self._state.fit
        with computing_on(self._device):
            values, _, sandwich = fit.constants
        change = fit.structure.in_units(*self._state.scaling)[: len(values), : len(values)]
        errors = np.hypot.reduce(change @ sandwich, axis=1, initial=0)
        return list(
            zip([*fit.structure.constant, ()], (change @ values).tolist(), errors.tolist(), strict=False)
        )

    def _named(self, columns: Any) -> list[Any]:
        names = self._sample.columns.names
        return [j if names is None else names[j] for j in columns]

    def _key(self, term: Term) -> Any:
        return self._named(term)[0] if len(term) == 1 else tuple(self._named(term))


def _p_value(surprise: float) -> str:
    return f"{np.exp(-surprise):.2g}" if surprise < 36.8 else "< 1e-16"
