"""The fitted model: its results, and how it is shown and saved."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._estimator.target import Status
from .._inference.limits import KINDS
from .._inference.linear import TooFew
from .._inputs.tables import Column
from .._inputs.terms import basis_values
from .._saving import file
from .._sums.devices import computing_on
from .intervals import checked_request
from .learnt import LearntState
from .local import LocalState
from .results import Results
from .summary import Summary, summarise

if TYPE_CHECKING:
    from .._plots.fits import Band, Scene

_MOST_PANELS = 24


@dataclass(frozen=True, eq=False, repr=False)
class Model(Results):
    """A local regression, as returned by `fit`. Results are NumPy arrays, computed when first asked for.

    Each plot needs matplotlib. It takes `ax`, with as many axes as it has panels, and returns its axes.

    Attributes:
        bandwidth: As it was given, or as selected: shape (d,), (d, d), or a `PerResponse`. With a span it is
            None, or a dict of λ for the columns of categories.
        selection: The search's score, convergence and path; None if the bandwidth was given or the basis
            was learnt.
    """

    def summary(self) -> Summary:
        """The settings and the quality of the fit, as a table for a terminal or a notebook."""
        names = "edf", "sigma", "R²", "held-out R²", "held-out RMSE", "cv error (RSE)"
        if self._settings.family is not None:
            explained = "deviance explained"
            names = (
                "edf",
                "√dispersion",
                explained,
                f"held-out {explained}",
                "",
                "cv error (√ deviance share)",
            )
        values = self.edf, self.sigma, self.r_squared, *self._held_out(), self.cv_error
        measures = {name: value for name, value in zip(names, values, strict=True) if name}
        copies, served = self._state.copies, self.on_lattice()[self._sample.in_use]
        return summarise(self._sample, self._settings, measures, copies, self.status(), served)

    def plot(
        self,
        ax: Any = None,
        *,
        columns: Any = None,
        slices: bool = False,
        at: Mapping[Any, Any] | None = None,
        response: int = 0,
        band: str | None = "auto",
        level: float = 0.95,
    ) -> Any:
        """Draw the data with the fit: a curve for one column, a surface for two, and else a slice per column.

        A surface is blank far from the data, and solid if `ax` is three-dimensional. In a slice the other
        columns are held fixed, and each row is drawn at the slice's value plus its residual.

        Args:
            ax: Where to draw; by default a new figure.
            columns: The names or places of the columns to draw; by default all that the model uses.
            slices: Draw slices even for two numeric columns.
            at: Where to hold columns, by name or place; by default at their median, or commonest category.
            response: Which column of y.
            band: A kind of `interval`, or None. By default curves get one uniform band, if there are rows
                enough, and a surface gets none.
            level: Of the band.
        """
        from .._plots import fits

        chosen, held = self._chosen(columns), self._held(at or {})
        flat = len(chosen) == 2 and not slices and not self._sample.columns.categorical[chosen].any()
        if band not in (None, "auto", *KINDS):
            raise ValueError(
                f"band must be None, 'auto' or one of {', '.join(map(repr, KINDS))}, got {band!r}"
            )
        kind = band if band != "auto" else None if flat else "uniform"
        scene = self._scene(response)._replace(
            band=None if kind is None else self._band(kind, level, response)
        )
        if flat:
            return fits.surface_plot(ax, scene._replace(label=f"fitted {scene.label}"), chosen, held)
        partial = self._settings.family is None
        try:
            return fits.slices(ax, scene, chosen, held, partial)
        except TooFew:
            if band != "auto":
                raise
            return fits.slices(ax, scene._replace(band=None), chosen, held, partial)

    def plot_residuals(self, ax: Any = None, *, response: int = 0) -> Any:
        """Three panels: the residuals and their sizes against the fit, and their normal quantiles.

        Residuals are scaled to a row of average weight. With a `family` they are deviance residuals.
        """
        from .._plots.diagnostics import residual_plots

        (_, y, weights, _), family, label = (
            self._sample.used,
            self._settings.family,
            self._scene(response).label,
        )
        raw, y = self._own.estimate[self._sample.in_use, response], y[:, response]
        fitted = raw if family is None else family.moments(raw)[0]
        residuals = y - raw if family is None else np.sign(y - fitted) * np.sqrt(abs(family.deviance(y, raw)))
        name = "residual" if family is None else "deviance residual"
        return residual_plots(ax, fitted, residuals * np.sqrt(weights / weights.mean()), name, label)

    def plot_selection(self, ax: Any = None, *, response: int = 0) -> Any:
        """Draw the score around this fit's bandwidth or span, with the path of the search if there was one."""
        from .landscape import selection_plot

        self._scene(response)
        with computing_on(self._device):
            state = self._local("plot_selection", response)
            return selection_plot(ax, state, self._settings, self._sample.columns, response)

    def plot_kernel(self, target: Any, ax: Any = None, *, columns: Any = None, response: int = 0) -> Any:
        """Draw the equivalent kernel: each row's weight in the estimate at one target, over one or two columns."""
        from .._plots.diagnostics import kernel_plot

        x, scene = self._sample.columns.targets(target)[0], self._scene(response)
        if len(x) != 1 or not np.isfinite(x).all():
            raise ValueError(f"target must be one point with no missing value, got {target!r}")
        with computing_on(self._device):
            weights = self._local("plot_kernel", response).equivalent_kernel(x, response)
        if np.isnan(weights).any():
            raise ValueError("the rows within the bandwidth of this target do not determine its estimate")
        return kernel_plot(ax, scene.x, x[0], weights, scene.columns, self._chosen(columns)[:2])

    def plot_basis(self, ax: Any = None, *, response: int = 0) -> Any:
        """Draw each basis function, and then the fit. There must be one or two columns, and no categories."""
        from .._plots import canvas, fits

        scene, basis, held = self._scene(response), self.basis, self._held({})
        if len(held) > 2 or scene.columns.categorical.any():
            raise ValueError("plot_basis() draws fits with one or two numeric columns")
        stage = self._state.leader.basis if isinstance(self._state, LearntState) else None

        def values(x: np.ndarray) -> np.ndarray:
            with computing_on(self._device):
                return basis_values(basis, x, "plotted points") if stage is None else stage.points(x).basis

        parts = [
            scene._replace(y=None, surface=lambda x, j=j: values(x)[:, j], label=f"basis function {j + 1}")  # type: ignore[misc]
            for j in range(min(values(scene.x[:1]).shape[1], _MOST_PANELS - 1))
        ]
        axes, draw = canvas.panels(ax, len(parts) + 1), fits.slices if len(held) == 1 else fits.surface_plot
        for each, part in zip(axes, [*parts, scene._replace(label=f"fitted {scene.label}")], strict=True):
            draw(each, part, list(range(len(held))), held)
        return canvas.returned(axes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its data, to one file that `load` opens. The file holds no code and no pickle."""
        with computing_on(self._device):
            file.write(self._origin.record(self._sample), path)

    def __repr__(self) -> str:
        return str(summarise(self._sample, self._settings))

    def _repr_html_(self) -> str:
        return summarise(self._sample, self._settings)._repr_html_()

    @property
    def _relevant(self) -> list[int]:
        return list(range(len(self._sample.columns.labels)))

    def _chosen(self, columns: Any) -> list[int]:
        named = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
        chosen = self._relevant if columns is None else [self._sample.columns.index(each) for each in named]
        if not 0 < len(chosen) <= _MOST_PANELS:
            raise ValueError(
                f"a plot takes from 1 to {_MOST_PANELS} columns, not {len(chosen)}: pass columns=[…]"
            )
        return chosen

    def _held(self, at: Mapping[Any, Any]) -> np.ndarray:
        x, columns = self._sample.used.x, self._sample.columns
        held = np.quantile(x[:: len(x) // 50_000 + 1], 0.5, axis=0, method="nearest")
        for j in np.flatnonzero(columns.categorical).tolist():
            held[j] = np.bincount(x[:, j].astype(int)).argmax()
        for column, value in at.items():
            j = columns.index(column)
            held[j] = columns.take([j]).convert([Column(np.array([value], object))], "at")[0, 0]
        if not np.isfinite(held).all():
            raise ValueError(f"at must have no missing value, got {at!r}")
        return held

    def _scene(self, response: int) -> "Scene":
        from .._plots.fits import Scene

        used = self._sample.used
        if not 0 <= response < used.y.shape[1]:
            raise ValueError(f"response must be from 0 to {used.y.shape[1] - 1}, got {response!r}")

        def surface(x: np.ndarray) -> np.ndarray:
            with computing_on(self._device):
                return self._scaled(self._state.at_targets(x)).estimate[:, response]

        return Scene(
            used.x, used.y[:, response], self._sample.columns, surface, self._sample.responses[response]
        )

    def _band(self, kind: str, level: float, response: int) -> "Band":
        from .._plots.fits import Band

        request = checked_request(level, kind, False, None, 0)

        def limits(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            result = self._limits(x, request, gradient=False, equal_variance=False, only=response)
            # The limits of a widened window are a rough guess.
            hidden = np.where(result.status[:, response] == Status.OK, 0, np.nan)
            return result.lower[:, response] + hidden, result.upper[:, response] + hidden

        return Band(limits, f"{100 * level:g}% {kind} band")

    def _local(self, plot: str, response: int) -> LocalState:
        """The state that holds this response."""
        if not isinstance(state := self._parts[response % len(self._parts)], LocalState):
            raise ValueError(
                f"{plot}() draws a single local fit, which a learnt basis or lf.bid does not give"
            )
        return state
