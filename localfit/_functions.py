"""The pure functions. They compose with `jit`, `vmap`, `grad` and `jacfwd`, and follow JAX's dtype rules."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from . import _monomials as monomials
from ._arrays import Array, detach, namespace, traced
from ._backends.plan import Plan
from ._call import Call
from ._estimator.span import Neighbours, window_at
from ._estimator.target import Fit, Points, Status
from ._inputs.alignment import check_aligned
from ._inputs.arrays import check_values, float_type, numbers, shaped_data
from ._inputs.bandwidth import PerResponse, PerTarget, checked_window
from ._inputs.columns import Columns
from ._inputs.design import prepared
from ._inputs.engine import checked_engine
from ._inputs.kernel import KernelLike
from ._inputs.search import checked_scoring, checked_search
from ._inputs.terms import Basis, target_points
from ._limits import check_results
from ._selection.criteria import Scoring, root_ratio, scoring_problem
from ._selection.space import Selection
from ._smoother.fit import fit_at
from ._smoother.resolution import came_rounded, too_coarse
from ._smoother.smoother import Smoother, joined
from ._window import Window

Bandwidth = ArrayLike | PerTarget | PerResponse


class LocalFit(NamedTuple):
    """The solution of (3) at each target.

    Attributes:
        estimate: m̂(x), shape (m,) or (m, k); NaN unless the status is `OK` or `SEPARATED`.
        coefficients: α̂ in the user's units, shape (m, terms) or (m, terms, k). The terms are 1, then
            Φ(X) − Φ(x), then its products (for two functions: z₁², z₁z₂, z₂², z₁³, …). A term that the
            earlier ones explain within the window is dropped, and has the coefficient 0. With a `family`
            they are on the link's scale.
        status: A `Status` code, shape (m,), or (m, k) where each response has its own bandwidth or weights.
    """

    estimate: jax.Array
    coefficients: jax.Array
    status: jax.Array


def smooth(
    X: ArrayLike,
    y: ArrayLike,
    targets: ArrayLike,
    bandwidth: Bandwidth | None = None,
    *,
    span: ArrayLike | None = None,
    basis: Basis | None = None,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    weights: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    robust: bool | str = False,
    family: str = "gaussian",
    plan: Plan | None = None,
) -> jax.Array:
    """Estimate E(y | x) at the targets by Einbeck's local fit, (3) and (4).

    Args:
        X: Shape (n, d), or (n,) for one column.
        y: Shape (n,), or (n, k) for several responses.
        targets: Shape (m, d), (m,) for one column, or a single point.
        bandwidth: In the units of X: a Gaussian's standard deviation or a compact kernel's half-width. A
            number, one per column, a matrix B for K(B⁻¹(Xᵢ − x)), or `PerTarget` or `PerResponse`.
        span: In place of a bandwidth, the share of the rows in each window, as for loess.
        basis: Φ, from one point (d,) to (q,), written with `jax.numpy`. The intercept is implied. The
            default is the identity.
        degree: Fit all products of the basis functions up to this order; 0 is a local mean.
        kernel: "gaussian", "epanechnikov", "biweight", "triweight", "tricube", "triangular", "uniform",
            a function of the scaled offset, or a `Kernel`.
        weights: Relative precisions of the rows, shape (n,).
        ridge: λ ≥ 0, to shrink the local slopes toward 0, so that a window with any row in it determines its
            estimate. For columns of unit spread, each slope's diagonal in (4) gains λh²/(1 + h²) times S/(1 + S),
            where S counts the rows in the window by their kernel weights. 0.5 suits most data.
        robust: True to weigh down rows whose residuals are large beside those nearby, or "loess" to judge all
            by one scale.
        family: "binomial" or "poisson" for local likelihood. The estimate is then the mean of y.
        plan: The result of `plan`, to use the lattice rather than the exact engine.

    Returns:
        Shape (m,) or (m, k), with NaN where a window does not determine its estimate.

    Example:
        >>> x = np.arange(10.0)
        >>> print(f"{smooth(x, 2 * x + 1, 2.25, bandwidth=1):.3f}")
        5.500
    """
    data, dtype = shaped_data(X, y, weights), float_type(X, y, targets)
    call = Call.of(data, dtype, basis, degree, kernel, ridge, plan, robust, family)
    return _local_fit(call, data.response_shape, X, targets, basis, bandwidth, span, None).estimate


def local_fit(
    X: ArrayLike,
    y: ArrayLike,
    targets: ArrayLike,
    bandwidth: Bandwidth | None = None,
    *,
    span: ArrayLike | None = None,
    basis: Basis | None = None,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    weights: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    robust: bool | str = False,
    family: str = "gaussian",
    plan: Plan | None = None,
) -> LocalFit:
    """As `smooth`, but also give the local coefficients and each target's status.

    Example:
        >>> x = np.arange(10.0)
        >>> print(np.round(local_fit(x, 2 * x + 1, 2.25, bandwidth=1).coefficients, 3))
        [5.5 2. ]
    """
    data, dtype = shaped_data(X, y, weights), float_type(X, y, targets)
    call = Call.of(data, dtype, basis, degree, kernel, ridge, plan, robust, family)
    return _local_fit(call, data.response_shape, X, targets, basis, bandwidth, span, "coefficients")


def cv_error(
    X: ArrayLike,
    y: ArrayLike,
    bandwidth: Bandwidth | None = None,
    *,
    span: ArrayLike | None = None,
    basis: Basis | None = None,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    weights: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    robust: bool | str = False,
    family: str = "gaussian",
    plan: Plan | None = None,
    criterion: str = "cv",
    folds: int | None = None,
    groups: Any = None,
) -> jax.Array:
    """The cross-validated RSE, ‖y − leave-one-out fit‖ / ‖y‖, with norms weighted by `weights`.

    A row whose window does not determine its estimate counts as a miss by the whole range of y. A robust
    fit's weights are found once, from all rows. With a `family` the score is the root of the cross-validated
    deviance over that of a constant. The arguments are those of `smooth`, and:

    Args:
        criterion: "cv", or "gcv" or "aicc", which charge the plain fit's RSE for its degrees of freedom.
        folds: Leave out one of this many folds at a time, rather than one row.
        groups: A label for each row. Rows with the same label are left out together.

    Returns:
        A scalar, or shape (k,) for y of shape (n, k). It is 0 if y is 0.

    Example:
        >>> x = np.linspace(0, 1, 50)
        >>> bool(cv_error(x, np.sin(9 * x), 0.03) < cv_error(x, np.sin(9 * x), 0.3))
        True
    """
    data = shaped_data(X, y, weights, groups=groups)
    bandwidth = Columns.numeric(X, data.x.shape[1]).widths_in(bandwidth, "bandwidth")
    scoring = checked_scoring(criterion, folds, groups, len(data.x))
    call = Call.of(data, float_type(X, y), basis, degree, kernel, ridge, plan, robust, family)

    window = call.window(bandwidth, span)
    scores = call.run(_score, isinstance(bandwidth, PerResponse), window, scoring, data.x, came_rounded(X))
    return _result(scores, data.response_shape, call.dtype)


def select_bandwidth(
    X: ArrayLike,
    y: ArrayLike,
    *,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    basis: Basis | None = None,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    weights: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    robust: bool | str = False,
    family: str = "gaussian",
    plan: Plan | None = None,
    criterion: str = "cv",
    folds: int | None = None,
    groups: Any = None,
    matrix: bool = False,
    shared: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
) -> Selection:
    """Minimise `cv_error` over one bandwidth per column, by a scan and then gradient descent.

    Rows far from all others are fitted but not scored. The bandwidth and the score can be differentiated
    with respect to the data and the basis's parameters. A robust search is repeated without the rows
    that its fit sets aside. The arguments are those of `cv_error`, and:

    Args:
        bounds: (lower, upper) in the units of X; each is None, a number, or one per column.
        matrix: Select a lower-triangular matrix B. Bounds then apply to its diagonal.
        shared: Give all responses one bandwidth, which minimises their mean log score.
        optimizer: Any optax optimiser, applied to the log-bandwidths. The default is L-BFGS.
        max_steps: For each descent: by default 100, or 500 with an `optimizer`.

    Example:
        >>> x = np.linspace(0, 1, 200)
        >>> y = np.sin(9 * x) + np.random.default_rng(0).normal(0, 0.2, 200)
        >>> selection = select_bandwidth(x, y)
        >>> print(f"{selection.bandwidth[0]:.2f} {selection.converged}")
        0.02 True
    """
    data = shaped_data(X, y, weights, groups=groups)
    scoring = checked_scoring(criterion, folds, groups, len(data.x))
    bounds = Columns.numeric(X, data.x.shape[1]).bounds_in(bounds)
    search = checked_search(data.x.shape[1], bounds, matrix, shared, optimizer, max_steps)
    call = Call.of(data, float_type(X, y), basis, degree, kernel, ridge, plan, robust, family)
    selection = call.select(scoring, search)
    if came_rounded(X):
        selection = _unless_coarse(selection, data.x, search.matrix)
    selection = jax.device_put(selection._replace(score=selection.score.reshape(data.response_shape)))
    return (
        selection._replace(bandwidth=PerResponse(selection.bandwidth)) if selection.steps.ndim else selection
    )


def plan(
    X: ArrayLike,
    bandwidth: ArrayLike,
    *,
    degree: int = 1,
    kernel: KernelLike = "gaussian",
    tolerance: float = 1e-3,
) -> Plan:
    """Lay a lattice over X, so that the pure functions can use it, under `jit` too. X has at most 3 columns.

    Wherever the lattice would be off by more than the tolerance, they fit exactly. So a plan that does not
    suit the call, such as one made for a much wider bandwidth, costs time but not accuracy.

    Args:
        X: The rows, or rows like them in number and range. They must be concrete, not traced.
        bandwidth: The narrowest that the plan will be used with.
        tolerance: The error allowed at any target, as a share of sd(y).

    Example:
        >>> x = np.linspace(0, 1, 20_000)
        >>> lattice = plan(x, 0.02)
        >>> fit = jax.jit(lambda y, h: smooth(x, y, 0.5, h, plan=lattice))
        >>> print(f"{fit(x**2, 0.03):.3f}")
        0.251
    """
    if traced(X, bandwidth):
        raise ValueError(
            "lf.plan needs the values of X and of the bandwidth: call it before jit, vmap or grad"
        )
    data = shaped_data(X, np.zeros(np.shape(X)[:1]), None)
    engine = checked_engine("lattice", tolerance, None, data.x.shape[1])
    window = checked_window(np.asarray(bandwidth), data.x.shape[1], 1)
    check_values(data)
    smoother = prepared(data, None, degree, kernel, np.dtype(float), window, engine)[1]
    lattice = smoother.dataset.lattice(window, smoother.dataset.density(window))
    if smoother.dataset.cost(lattice) == np.inf:
        raise ValueError(
            f"a lattice of shape {lattice.shape} would not fit in memory: raise tolerance or bandwidth"
        )
    return Plan(lattice, smoother.layout.index, np.asarray(engine.tolerance), len(data.x))


def rse(estimate: ArrayLike, truth: ArrayLike) -> jax.Array:
    """The relative squared error (17), ‖estimate − truth‖ / ‖truth‖; one per column if there are several.

    Example:
        >>> print(f"{rse([3.0, 4.5], [3.0, 4.0]):.1f}")
        0.1
    """
    check_aligned(estimate=estimate, truth=truth)
    dtype = float_type(estimate, truth)
    guess, true = numbers(estimate, "estimate"), numbers(truth, "truth")
    if guess.shape != true.shape or true.ndim == 0 or true.size == 0:
        raise ValueError(
            f"estimate and truth must be arrays of one shape, got {guess.shape} and {true.shape}"
        )
    xp = namespace(guess, true)
    if xp is not np:
        guess, true = guess.astype(dtype), true.astype(dtype)
    scale = detach(abs(true).max(0, keepdims=True))
    scale = xp.where(scale > 0, scale, 1)
    with np.errstate(divide="ignore"):
        return jnp.asarray(
            root_ratio((((guess - true) / scale) ** 2).sum(0), ((true / scale) ** 2).sum(0)), dtype
        )


def _unless_coarse(selection: Selection, x: Array, matrix: bool) -> Selection:
    """With NaN for a bandwidth that the rows are too coarse for, and for its score."""
    xp, widths = namespace(selection, x), selection.bandwidth
    widths = xp.diagonal(widths, 0, -2, -1) if matrix else widths
    coarse = too_coarse(x, x, Window(1 / widths.reshape(-1, x.shape[1]).min(0))).any()
    bandwidth, score = (xp.where(coarse, xp.nan, each) for each in selection[:2])
    return selection._replace(bandwidth=bandwidth, score=score, converged=selection.converged & ~coarse)


def _score(
    smoother: Smoother, window: Window | Neighbours, scoring: Scoring, x: Array, rounded: bool
) -> Array:
    problem, at_rows = scoring_problem(smoother, scoring), window_at(window, x, smoother.data)
    totals = problem.totals(at_rows.take(smoother.layout.index).astype(smoother.dtype))
    usable = at_rows.usable().all() & smoother.valid
    if rounded:
        usable = usable & ~too_coarse(x, x, window).any()
    return namespace(totals, usable).where(usable, problem.criterion.score(totals), np.nan)


def _fit(
    smoother: Smoother, window: Window | Neighbours, points: Points, extra: str | None, rounded: Array
) -> Fit:
    """`rounded` is X, if that or the targets came in float32."""
    fit = fit_at(smoother, points, window_at(window, points.x, smoother.data), extra)
    if smoother.data.family is not None:
        fit = fit._replace(estimate=smoother.data.family.moments(fit.estimate)[0])
    if rounded is None:
        return fit
    coarse = too_coarse(rounded, points.x, window)
    return fit._replace(status=namespace(fit, coarse).where(coarse, Status.INVALID.value, fit.status))


def _local_fit(
    call: Call,
    responses: tuple[int, ...],
    X: Any,
    targets: Any,
    basis: Any,
    bandwidth: Any,
    span: Any,
    extra: str | None,
) -> LocalFit:
    rows, columns = call.rows.x, Columns.numeric(X, call.rows.x.shape[1])
    (x, shape), bandwidth = columns.targets(targets), columns.widths_in(bandwidth, "bandwidth")
    window, several = call.window(bandwidth, span, len(x)), isinstance(bandwidth, PerResponse)
    check_results(len(x), *responses, *[monomials.count(call.rows.basis.shape[1], call.degree)] * bool(extra))
    points = target_points(basis, x, rows[:1])
    fit = call.run(_fit, several, window, points, extra, rows if came_rounded(X, targets) else None)
    fit = joined(fit) if call.apart(several) else fit

    xp, good = namespace(fit), (fit.status == Status.OK.value) | (fit.status == Status.SEPARATED.value)
    good = good.reshape(len(x), *(fit.status.shape[1:] or (1,)))
    estimate = _result(xp.where(good, fit.estimate, xp.nan), shape + responses, call.dtype)
    if fit.coefficients is None:
        return LocalFit(estimate, estimate, estimate)
    coefficients = xp.where(good[:, None], fit.coefficients, xp.nan)
    return LocalFit(
        estimate,
        _result(coefficients, (*shape, coefficients.shape[1], *responses), call.dtype),
        jnp.asarray(fit.status.reshape(shape + (responses if fit.status.ndim > 1 else ()))),
    )


def _result(array: Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    return jax.device_put(array.reshape(shape).astype(dtype))
