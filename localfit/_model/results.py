"""The numbers that a fitted model gives."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from .._arrays import traced
from .._estimator.target import Fit, Status
from .._inference.limits import Request
from .._inputs.alignment import check_aligned
from .._inputs.sample import Sample
from .._limits import check_results
from .._saving.record import BidOrigin, FitOrigin
from .._selection.space import Selection
from .._sums.devices import computing_on, device_in_use
from .function import ModelFunction
from .interval import Context, Estimates, Interval
from .intervals import Intervals, checked_precision, checked_request, on_scale_of_y
from .learnt import Compared, LearntState
from .likelihood import LikelihoodState
from .local import Trained
from .separate import SeparateState
from .state import State
from .summary import Settings
from .tables import counted


class WindowWarning(UserWarning):
    """Some targets had too little data in their windows, and were fitted another way."""


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The part of `Model` that computes."""

    bandwidth: Any
    selection: Selection | None
    _state: State
    _sample: Sample
    _settings: Settings
    _origin: FitOrigin | BidOrigin
    _device: jax.Device = field(default_factory=device_in_use)

    @property
    def span(self) -> Any:
        """As it was given or selected: a number, or a `PerResponse`; None for a fit with a bandwidth."""
        return self._settings.span

    @property
    def robustness(self) -> np.ndarray | None:
        """For a robust fit, the factor from 0 to 1 on each input row's weight, (n,) or (n, k); NaN if unused."""
        if not isinstance(self._origin, FitOrigin) or (found := self._origin.found.robustness) is None:
            return None
        factors = np.full(self._sample.data.y.shape, np.nan)
        factors[self._sample.in_use] = found.reshape(self._sample.used.y.shape)
        return factors if factors.shape[1] > 1 else factors[:, 0]

    @property
    def basis(self) -> Any:
        """Φ as a function of one point: as given, tuned or learnt. For "auto", that of the heaviest candidate."""
        return self._settings.basis

    @property
    def candidates(self) -> tuple[Compared, ...]:
        """The fits that `basis="auto"` compared, with their scores and weights; else empty."""
        return self._state.candidates if isinstance(self._state, LearntState) else ()

    @property
    def function(self) -> ModelFunction:
        """`predict` as a callable pytree, for `jit`, `grad`, `vmap` and `jax.export`. It takes what `encode` gives.

        Its leaves are the model's arrays. It follows JAX's dtype rules, uses the exact engine, and does not warn.

        Example:
            >>> from localfit import fit
            >>> x = np.arange(10.0)
            >>> print(f"{jax.grad(fit(x, 2 * x + 1, bandwidth=1).function)(2.25):.3f}")
            2.000
        """
        with computing_on(self._device):
            if isinstance(part := self._parts[0], Trained):
                part.training.check_basis()
            return self._function

    def encode(self, targets: Any) -> np.ndarray:
        """Targets for `function`: floats in the model's column order, with dates as days and levels as codes."""
        x, shape = self._targets(targets, False)
        return np.array(x if shape else x.squeeze())

    def predict(self, targets: Any, *, link: bool = False) -> np.ndarray:
        """The estimate at each target: shape (m,), or (m, k) for several responses; NaN if it is missing.

        A window that does not determine its estimate is widened, with one `WindowWarning` for the call.
        With a `family` this is the mean of y, or with `link` its logit or logarithm.
        """
        fit, shape = self._at(targets)
        _warn(fit.status, "targets", "model.status(targets)")
        return self._shaped(self._scaled(fit, link).estimate, shape)

    def gradient(self, targets: Any, *, link: bool = False) -> np.ndarray:
        """The gradient of the fitted surface, by autodiff: shape (m, d) or (m, d, k).

        It is per day for times, and NaN for categories.
        """
        fit, shape = self._at(targets, gradient=True)
        _warn(fit.status, "targets", "model.status(targets, gradient=True)")
        slopes = np.where(
            self._sample.columns.categorical[:, None], np.nan, np.asarray(self._scaled(fit, link).gradient)
        )
        return self._shaped(slopes, (*shape, slopes.shape[1]))

    def interval(
        self,
        targets: Any = None,
        level: float = 0.95,
        kind: str = "pointwise",
        *,
        gradient: bool = False,
        link: bool = False,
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
            link: With a `family`, stay on the link's scale, where the limits are found, and do not map them.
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
        x, shape = (
            self._targets(targets, gradient)
            if targets is not None
            else (self._sample.data.x, self._sample.in_use.shape)
        )
        if weights is not None:
            check_aligned(targets=targets, weights=weights)
            precision = checked_precision(weights, kind, len(x)) / self._sample.used.weights.mean()
            request = request._replace(precision=precision)
        if gradient and self._settings.family and not link:
            raise ValueError(
                "with a family, the gradient has intervals on the link's scale only: pass link=True"
            )
        options = {"gradient": bool(gradient), "equal_variance": bool(equal_variance)}
        *values, sigma, status = self._limits(x, request, link, **options)
        if gradient:
            values = [np.where(self._sample.columns.categorical[:, None], np.nan, array) for array in values]
        _warn(status, "targets", "The result's status")
        full = (*shape, x.shape[1]) if gradient else shape
        shaped = [self._shaped(array, full) for array in values]
        result = Interval._make([*shaped, self._shaped(sigma, shape), status.max(1).reshape(shape)])
        subject = {"pointwise": "pointwise intervals", "uniform": "uniform band"}.get(
            kind, "prediction intervals"
        )
        title = (
            f"{100 * level:g}% {subject}" + " for the gradient" * gradient + f", {counted(len(x), 'target')}"
        )
        result._context = Context(title, x.copy(), self._sample.columns, self._sample.responses, gradient)
        return result

    def status(self, targets: Any = None, *, gradient: bool = False) -> np.ndarray:
        """A `Status` code for each target, by default for each input row: 0 unless it is marked.

        With `gradient`, the marks are those of `gradient`, which needs more of a window than `predict`.
        """
        if targets is None and not gradient:
            return self._own.status.max(1)
        if targets is None:
            with computing_on(self._device):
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
        return self._shaped(self._scaled(self._own).estimate.copy(), (len(self._sample.data.x),))

    @property
    def residuals(self) -> np.ndarray:
        """y − fitted."""
        return (self._sample.data.y.reshape(self.fitted.shape) - self.fitted).astype(self.fitted.dtype)

    @cached_property
    def cv_error(self) -> Any:
        """The cross-validated RSE at this bandwidth, with isolated rows unscored and copies left out together.

        With a `family` it is the root of the cross-validated deviance over that of a constant.
        """
        with computing_on(self._device):
            return self._shaped(self._state.cv_error(), ())

    @cached_property
    def edf(self) -> Any:
        """The effective degrees of freedom: the trace of the matrix S that maps y to the fitted values."""
        with computing_on(self._device):
            return self._shaped(self._for_each(self._state.edf()), ())

    @cached_property
    def sigma(self) -> Any:
        """The noise's standard deviation at a row of average weight: √(RSS / (n − 2 tr S + tr SᵀS)).

        It is NaN if the fit interpolates, and so leaves no degrees of freedom. With a `family` it is the root of
        the dispersion.
        """
        with computing_on(self._device):
            return self._shaped(self._state.sigma(), ())

    @cached_property
    def r_squared(self) -> Any:
        """1 − RSS / TSS, with the rows' weights, times any robustness; with a `family`, the deviance explained."""
        used, family, y = self._sample.in_use, self._settings.family, self._sample.used.y
        factors = np.ones_like(y) if self.robustness is None else self.robustness[used].reshape(y.shape)
        weights = self._sample.used.weights[:, None] * factors
        fitted, mean = self._own.estimate[used], np.average(y, 0, weights)
        if family is None:
            losses = (((y - each) / (np.ptp(y) or 1)) ** 2 for each in (fitted, mean))
        else:
            losses = (family.deviance(y, each) for each in (fitted, family.link(mean)))
        left, total = ((weights * each).sum(0) for each in losses)
        return self._shaped(1 - np.where(np.ptp(y, axis=0) > 0, left, 0) / np.where(total > 0, total, 1), ())

    def _held_out(self) -> tuple[Any, Any]:
        """The R² and the RMSE that `cv_error` amounts to. Unlike it, they stay put when a constant is added to y."""
        error = np.ravel(self.cv_error).astype(float)
        if self._settings.family is not None:
            return 1 - error**2, None
        y, weights = self._state.scored()
        size = abs(y).max(0) + np.finfo(float).tiny  # Dividing by it keeps the squares in range.
        y = y / size
        squares, variance = (np.average(each**2, 0, weights) for each in (y, y - np.average(y, 0, weights)))
        lost = error**2 * squares
        return 1 - lost / np.where(np.ptp(y, axis=0) > 0, variance, np.inf), size * np.sqrt(lost)

    @property
    def _parts(self) -> tuple[State, ...]:
        """The state of each response if they were fitted one by one, or else that of them all."""
        return self._state.parts if isinstance(self._state, SeparateState) else (self._state,)

    def _targets(self, targets: Any, gradient: bool) -> tuple[np.ndarray, tuple[int, ...]]:
        if traced(list(targets.values()) if isinstance(targets, dict) else targets):
            raise ValueError(
                "a model's methods take concrete targets. Under jit, grad or vmap, use model.function, which gives"
                " the estimates of model.predict as a JAX function"
            )
        x, shape = self._sample.columns.targets(targets)
        check_results(*x.shape[: 1 + gradient], len(self._sample.responses))
        return x, shape

    def _at(self, targets: Any, gradient: bool = False) -> tuple[Fit, tuple[int, ...]]:
        x, shape = self._targets(targets, gradient)
        with computing_on(self._device):
            return self._state.at_targets(x, gradient), shape

    @cached_property
    def _function(self) -> ModelFunction:
        state, data = self._state, self._sample.used
        stand_in = data.x[:1].copy()
        return ModelFunction(
            state.function(), stand_in, self._settings.family, data.response_shape, state.dtype
        )

    @cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self._state)

    @cached_property
    def _own(self) -> Fit:
        """The fit at every input row. Rows of zero weight are new targets, and dropped ones missing targets."""
        with computing_on(self._device):
            fit = self._state.at_rows()
            if self._sample.in_use.all():
                return fit
            rest = self._state.at_targets(self._sample.data.x[~self._sample.in_use])
        places = np.argsort(np.argsort(~self._sample.in_use, kind="stable"))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[places], fit, rest)

    def _for_each(self, values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, self._sample.data.y.shape[1:]).copy()

    def _scaled(self, fit: Fit, link: bool = False) -> Fit:
        """A likelihood's fit on the scale of y, unless the link's is wanted."""
        if (family := self._settings.family) is None or link:
            return fit
        mean, slope = family.moments(fit.estimate)
        return fit._replace(
            estimate=mean, gradient=None if fit.gradient is None else fit.gradient * slope[:, None]
        )

    def _limits(self, x: np.ndarray, request: Request, link: bool = False, **options: Any) -> Estimates:
        with computing_on(self._device):
            interval = self._intervals.at(x, request, **options)
            if (family := self._settings.family) is None or options["gradient"]:
                return interval
            for j, part in enumerate(self._parts):
                assert isinstance(part, LikelihoodState)
                interval = part.beyond_wald(x, interval, request.level, j)
        return interval if link else on_scale_of_y(interval, family, self.sigma)

    def _shaped(self, values: Any, shape: tuple[int, ...]) -> Any:
        return values.reshape(shape + self._sample.data.response_shape).astype(self._state.dtype, copy=False)[
            ()
        ]


def _warn(status: np.ndarray, noun: str, marks: str, stacklevel: int = 3) -> None:
    codes = Status.WIDENED, Status.REDUCED, Status.SEPARATED, Status.THIN
    widened, reduced, separated, thin = ((status == code).any(1).sum() for code in codes)
    sentences = []
    if widened or reduced:
        sentences.append(
            f"{widened + reduced} of {len(status)} {noun} had too little data within the bandwidth, so their windows"
            " were widened."
        )
    if reduced:
        sentences.append(f"No width would do for {reduced}, which got a fit with fewer terms.")
    if separated:
        sentences.append(
            f"At {separated} of {len(status)} {noun} the outcomes within the bandwidth are separated, so the"
            " likelihood has no maximum and a penalised fit stands in."
        )
    if thin:
        sentences.append(
            f"{thin} of {len(status)} {noun} have too few rows nearby, so their estimates are extrapolations that"
            " may be far off."
        )
    if sentences:
        advice = f"{marks} marks them. Use a larger bandwidth, or stay within the data."
        warnings.warn(" ".join([*sentences, advice]), WindowWarning, stacklevel=stacklevel)
