"""The fitted model."""

import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from .._inference.limits import KINDS
from .._inputs.sample import Sample
from .._selection.search import Selection
from .._smoother.local import Fit, Status
from .intervals import Interval, Intervals, checked_precision, checked_request
from .learnt import Compared, LearntState
from .state import State
from .summary import Settings, Summary, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_FOR_BAND = 15
"""More rows than a corrected fit in one column has terms, at any degree."""


class WindowWarning(UserWarning):
    """Some targets had too little data in their windows, and were fitted another way."""


def host_precision() -> AbstractContextManager[Any]:
    """Allow float64 for a while, except on a TPU, without touching the user's configuration."""
    return jax.enable_x64(jax.default_backend() != "tpu")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A local regression, as returned by `fit`. Results are NumPy arrays, computed when first asked for.

    Attributes:
        bandwidth: As it was given, or as selected: shape (d,), (d, d), or a `PerResponse`.
        selection: The search's score, convergence and path; None if the bandwidth was given or the basis
            was learnt.
    """

    bandwidth: Any
    selection: Selection | None
    _state: State
    _sample: Sample
    _settings: Settings

    @property
    def basis(self) -> Any:
        """Φ as a function of one point: as given, tuned or learnt. For "auto", that of the heaviest candidate."""
        return self._settings.basis

    @property
    def candidates(self) -> tuple[Compared, ...]:
        """The fits that `basis="auto"` compared, with their scores and weights; else empty."""
        return self._state.candidates if isinstance(self._state, LearntState) else ()

    def predict(self, targets: Any) -> np.ndarray:
        """The estimate at each target: shape (m,), or (m, k) for several responses; NaN if it is missing.

        A window that does not determine its estimate is widened, with one `WindowWarning` for the call.
        """
        fit, shape = self._at(targets)
        _warn(fit.status, "targets", "model.status(targets)")
        return self._shaped(fit.estimate, shape)

    def gradient(self, targets: Any) -> np.ndarray:
        """The gradient of the fitted surface, by autodiff: shape (m, d) or (m, d, k); per day for times."""
        fit, shape = self._at(targets, gradient=True)
        _warn(fit.status, "targets", "model.status(targets, gradient=True)")
        return self._shaped(fit.gradient, (*shape, len(self._sample.columns.origins)))

    def interval(
        self,
        targets: Any = None,
        level: float = 0.95,
        kind: str = "pointwise",
        *,
        gradient: bool = False,
        equal_variance: bool = False,
        weights: Any = None,
        draws: int | None = None,
        seed: int = 0,
    ) -> Interval:
        """Bias-corrected limits for m(x), its gradient or a new observation, given independent rows.

        Args:
            targets: As for `predict`; by default the input rows.
            level: The probability of covering.
            kind: "pointwise" for each target by itself, "uniform" for all of them at once, or "prediction"
                for a new y at each.
            gradient: Give everything for the gradient instead.
            equal_variance: Take σ as constant, rather than estimate how it varies with x.
            weights: Of the new observations, on the scale of the fit's; by default the mean of those.
            draws: Bootstrap draws for a uniform band; by default 400, and more above level 0.975.
            seed: Of those draws.

        Example:
            >>> from localfit import fit
            >>> x = np.linspace(0, 1, 300)
            >>> y = np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.2, 300)
            >>> band = fit(x, y, bandwidth=0.05).interval(x, kind="uniform")
            >>> bool(((band.lower < np.sin(6 * x)) & (np.sin(6 * x) < band.upper)).all())
            True
        """
        request = checked_request(level, kind, gradient, draws, seed)
        x = self._sample.data.x
        x, shape = (x, (len(x),)) if targets is None else self._sample.columns.targets(targets)
        if weights is not None:
            precision = checked_precision(weights, kind, len(x)) / self._sample.used.weights.mean()
            request = request._replace(precision=precision)
        with host_precision():
            *values, sigma, status = self._intervals.at(x, request, bool(gradient), bool(equal_variance))
        _warn(status, "targets", "The result's status")
        full = (*shape, x.shape[1]) if gradient else shape
        shaped = [self._shaped(array, full) for array in values]
        return Interval._make([*shaped, self._shaped(sigma, shape), status.max(1).reshape(shape)])

    def status(self, targets: Any = None, *, gradient: bool = False) -> np.ndarray:
        """A `Status` code for each target, by default for each input row: 0 unless it is marked.

        With `gradient`, the marks are those of `gradient`, which needs more of a window than `predict`.
        """
        if targets is None and not gradient:
            return self._own.status.max(1)
        if targets is None:
            with host_precision():
                return self._state.at_targets(self._sample.data.x, gradient).status.max(1)
        fit, shape = self._at(targets, gradient)
        return fit.status.max(1).reshape(shape)

    def on_lattice(self, targets: Any = None) -> np.ndarray:
        """Whether the lattice, rather than the exact engine, served each target; by default each input row."""
        fit, shape = (self._own, self._sample.in_use.shape) if targets is None else self._at(targets)
        return np.zeros(shape, bool) if fit.on_lattice is None else fit.on_lattice.any(1).reshape(shape)

    @property
    def method(self) -> str:
        """What ran for `fitted`: "lattice" if that served any rows, else "exact"."""
        return "lattice" if self.on_lattice().any() else "exact"

    @cached_property
    def fitted(self) -> np.ndarray:
        """The estimate at each input row; NaN for rows that were dropped as missing."""
        _warn(self._own.status, "rows", "model.status()", stacklevel=4)
        return self._shaped(self._own.estimate.copy(), (len(self._sample.data.x),))

    @property
    def residuals(self) -> np.ndarray:
        """y − fitted."""
        return (self._sample.data.y.reshape(self.fitted.shape) - self.fitted).astype(self.fitted.dtype)

    @cached_property
    def cv_error(self) -> Any:
        """The cross-validated RSE at this bandwidth, with isolated rows unscored and copies left out together."""
        with host_precision():
            return self._shaped(self._state.cv_error(), ())

    @cached_property
    def edf(self) -> Any:
        """The effective degrees of freedom: the trace of the matrix S that maps y to the fitted values."""
        if isinstance(self._state, LearntState):
            with host_precision():
                leverage = self._state.at_rows("variance").leverage
        else:
            leverage = self._own.leverage[self._sample.in_use]
        return self._shaped(self._weighted_sum(leverage, self._sample.data.weights.max()), ())

    @cached_property
    def sigma(self) -> Any:
        """The noise's standard deviation at a row of average weight: √(RSS / (n − 2 tr S + tr SᵀS)).

        It is NaN if the fit interpolates, and so leaves no degrees of freedom.
        """
        with host_precision():
            fit = self._state.at_rows("variance")
        weights, residuals = self._sample.used.weights, self._sample.used.y - fit.estimate
        freedom = len(weights) - self._weighted_sum(2 * fit.leverage - fit.variance, weights.max())
        freedom[freedom < np.sqrt(np.finfo(fit.leverage.dtype).eps) * len(weights)] = np.nan
        return self._shaped(np.sqrt(self._weighted_sum(residuals**2, weights.mean()) / freedom), ())

    def summary(self) -> Summary:
        """The settings and the quality of the fit, as a table for a terminal or a notebook."""
        measures = {"cv error (RSE)": self.cv_error, "edf": self.edf, "sigma": self.sigma}
        copies, served = self._state.copies, self.on_lattice()[self._sample.in_use]
        return summarise(self._sample, self._settings, measures, copies, self.status(), served)

    def plot(
        self, ax: "Axes | None" = None, *, response: int = 0, band: str | None = "auto", level: float = 0.95
    ) -> "Axes":
        """Draw the data with the fitted curve, or for two columns the fitted surface. Needs matplotlib.

        Args:
            ax: Where to draw; by default a new figure.
            response: Which column of y.
            band: A kind of `interval`, or None. By default a curve gets its uniform band, if there are rows
                enough for one, and a surface gets none.
            level: Of the band.
        """
        from .plots import Band, plot_fit

        if not 0 <= response < self._sample.data.y.shape[1]:
            raise ValueError(
                f"response must be from 0 to {self._sample.data.y.shape[1] - 1}, got {response!r}"
            )

        def surface(x: np.ndarray) -> np.ndarray:
            with host_precision():
                return self._state.at_targets(x).estimate[:, response]

        used, label = self._sample.used, self._sample.responses[response]
        if band == "auto":
            band = "uniform" if used.x.shape[1] == 1 and len(used.x) >= _LEAST_FOR_BAND else None
        elif band is not None and band not in KINDS:
            raise ValueError(
                f"band must be None, 'auto' or one of {', '.join(map(repr, KINDS))}, got {band!r}"
            )
        request = checked_request(level, band or "pointwise", False, None, 0)

        def limits(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            with host_precision():
                result = self._intervals.at(x, request, gradient=False, equal_variance=False, only=response)
            # A window that had to be widened has a bias that its limits do not allow for.
            hidden = np.where(result.status[:, response] == Status.OK, 0, np.nan)
            return result.lower[:, response] + hidden, result.upper[:, response] + hidden

        shown = None if band is None else Band(limits, f"{100 * level:g}% {band} band")
        return plot_fit(ax, used.x, used.y[:, response], surface, self._sample.columns, label, shown)

    def __repr__(self) -> str:
        return str(summarise(self._sample, self._settings))

    def _at(self, targets: Any, gradient: bool = False) -> tuple[Fit, tuple[int, ...]]:
        x, shape = self._sample.columns.targets(targets)
        with host_precision():
            return self._state.at_targets(x, gradient), shape

    @cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self._state)

    @cached_property
    def _own(self) -> Fit:
        """The fit at every input row. Rows of zero weight are new targets, and dropped ones missing targets."""
        with host_precision():
            fit = self._state.at_rows()
            if self._sample.in_use.all():
                return fit
            rest = self._state.at_targets(self._sample.data.x[~self._sample.in_use])
        places = np.argsort(np.argsort(~self._sample.in_use, kind="stable"))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[places], fit, rest)

    def _weighted_sum(self, values: np.ndarray, unit: float) -> np.ndarray:
        """Over the rows in use, for each response."""
        total = (self._sample.used.weights / unit) @ values
        return np.broadcast_to(total, self._sample.data.y.shape[1:]).copy()

    def _shaped(self, values: Any, shape: tuple[int, ...]) -> Any:
        return values.reshape(shape + self._sample.data.response_shape).astype(self._state.dtype, copy=False)[
            ()
        ]


def _warn(status: np.ndarray, noun: str, marks: str, stacklevel: int = 3) -> None:
    widened, reduced = ((status == code).any(1).sum() for code in (Status.WIDENED, Status.REDUCED))
    if widened or reduced:
        fewer = f" No width would do for {reduced}, which got a fit with fewer terms." if reduced else ""
        warnings.warn(
            f"{widened + reduced} of {len(status)} {noun} had too little data within the bandwidth, so their windows"
            f" were widened.{fewer} {marks} marks them. Use a larger bandwidth, or stay within the data.",
            WindowWarning,
            stacklevel=stacklevel,
        )
