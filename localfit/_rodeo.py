"""`rodeo`: greedy bandwidth selection for many columns."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy

from ._inputs.many_columns import read_many_columns
from ._inputs.terms import check_terms
from ._model.results import WindowWarning
from ._model.tables import counted
from ._selection.copies import merge_copies
from ._selection.scales import column_scales
from ._sparse import greedy
from ._sparse.roles import RoleSearch, standardised
from ._sums.devices import computing_on, device_of
from ._sums.planning import sample as spread_sample


@dataclass(frozen=True, eq=False, repr=False)
class Rodeo:
    """What `rodeo` found. Bandwidths are in the units of X, or in days for times; a missing target has NaN.

    Attributes:
        estimate: The local linear fit at each target with its own bandwidths, shape (m,).
        bandwidth: Shape (m, d).
        path: The bandwidths at the start and after each step, shape (m, steps, d).
        statistic: Shaped like `path`: |Zⱼ| over its threshold, or NaN once hⱼ is frozen.
        sigma: The noise's standard deviation that the thresholds used, for a row of average weight.
        columns: Their names, or x1, x2, …
    """

    estimate: np.ndarray
    bandwidth: np.ndarray
    path: np.ndarray
    statistic: np.ndarray
    sigma: float
    columns: tuple[str, ...]

    @property
    def narrowed(self) -> np.ndarray:
        """Whether each bandwidth was narrowed, shape (m, d): if so, m is nonlinear in that column there."""
        return self.bandwidth < self.path[..., 0, :]

    def plot(self, ax: Any = None, *, target: int = 0) -> Any:
        """Draw the bandwidths' paths at one of the targets. Needs matplotlib."""
        from ._plots.sparse import path_plot

        paths = self.path.reshape(-1, *self.path.shape[-2:])
        if not 0 <= target < len(paths) or np.isnan(paths[target]).any():
            raise ValueError(
                f"target must be the place of one of the {len(paths):,} targets, not missing; got {target!r}"
            )
        return path_plot(ax, paths[target], self.columns)

    def __repr__(self) -> str:
        counts = self.narrowed.reshape(-1, len(self.columns)).sum(0)
        found = [
            self.columns[j] + f" at {counts[j]:,}" * (self.estimate.size > 1)
            for j in np.argsort(-counts, kind="stable")
            if counts[j]
        ]
        title = f"RODEO at {counted(self.estimate.size, 'target')}, with σ = {self.sigma:.3g}"
        return f"{title}; narrowed {', '.join(found) or 'nothing'}"


def rodeo(
    X: Any,
    y: Any,
    targets: Any = None,
    *,
    shared: bool = False,
    sigma: float | None = None,
    start: float | None = None,
    factor: float = 0.8,
    weights: Any = None,
    missing: str = "raise",
) -> Rodeo:
    """Lafferty and Wasserman's RODEO: a local linear fit whose bandwidths narrow only where m is curved.

    Every hⱼ starts wide. It is multiplied by `factor` while Zⱼ = ∂m̂/∂hⱼ exceeds √(2 log n) of its standard
    deviations, and then frozen; one whose Zⱼ is under half the strongest waits its turn.
    A linear column leaves Zⱼ at zero, like an irrelevant one; `bid` tells them apart.

    Args:
        X: Shape (n, d), or a data frame.
        y: Shape (n,).
        targets: As for `Model.predict`; by default the rows of X.
        shared: The global version: one bandwidth per column for all targets, from Zⱼ² pooled over 32 rows.
        sigma: The noise's standard deviation. By default it is estimated, from the residuals of `bid`'s search
            or from differences of near neighbours, whichever are smaller.
        start: The first bandwidths, as a share of each column's range; by default 1.4 / log log n, or
            2 / log log n if `shared`.
        factor: Between 0 and 1.
        weights: Relative precisions of the rows.
        missing: "raise", or "drop" to leave out incomplete rows.

    Example:
        >>> generator = np.random.default_rng(0)
        >>> X = generator.uniform(size=(750, 5))
        >>> y = 5 * X[:, 0] ** 2 * X[:, 1] ** 2 + generator.normal(0, 0.5, 750)
        >>> print(rodeo(X, y, [0.5] * 5).narrowed)
        [ True  True False False False]
    """
    sample = read_many_columns("rodeo", X, y, weights, missing)
    _check_numbers(sigma=sigma, start=start, factor=factor)
    x, y, weights = sample.used[:3]
    check_terms(None, 1, x)
    at, shape = (sample.data.x, (len(sample.data.x),)) if targets is None else sample.columns.targets(targets)
    kept, merged = merge_copies(x, y)
    x, weights = x[kept], np.bincount(merged, weights) / np.bincount(merged)
    if len(x) <= 2 * x.shape[1]:
        raise ValueError(
            f"lf.rodeo needs over twice as many rows as columns, got {len(x)} and {x.shape[1]}. Try lf.bid"
        )
    (y, level, spread), weights = standardised(y[kept, 0]), weights / weights.mean()
    centre, width, known = np.median(x, axis=0), column_scales(x, weights).width, np.isfinite(at).all(1)
    x, at = (x - centre) / width, (np.where(known[:, None], at, centre) - centre) / width
    at[:, np.ptp(x, axis=0) == 0] = 0
    start = start or (2 if shared else 1.4) / np.log(np.log(len(x)))

    with computing_on(device_of(X, y)):
        sigma = spread * _noise(x, y, weights) if sigma is None else sigma
        data = greedy.PaddedRows.of(x, y, weights, max(sigma / spread, 1e-6))
        some = at if len(at) else x[:1]
        if shared:
            steps = greedy.pooled(data, len(x), start, factor)
            bandwidth, reading = greedy.widened(data, some, steps[-1].bandwidth)
        else:
            steps, reading = greedy.local(data, len(x), some, start, factor)
            bandwidth = steps[-1].bandwidth

    if failed := int((known & ~reading.sound[: len(at)]).sum()):
        message = (
            f"{failed} of {len(at)} targets lie off the plane that the rows span, so their estimates are NaN"
        )
        warnings.warn(message, WindowWarning, stacklevel=2)

    def shaped(values: np.ndarray) -> np.ndarray:
        values = np.array(values[: len(at)], float)
        values[~known] = np.nan
        return values.reshape(shape + values.shape[1:])[()]

    path, ratios = (
        np.stack([np.broadcast_to(a, some.shape) for a in each], 1) for each in zip(*steps, strict=True)
    )
    results = (
        np.where(reading.sound, level + spread * reading.estimate, np.nan),
        bandwidth * width,
        path * width,
        ratios,
    )
    estimate, bandwidth, path, ratios = map(shaped, results)
    return Rodeo(estimate, bandwidth, path, ratios, float(sigma), sample.columns.labels)


def _check_numbers(**settings: Any) -> None:
    for name, value in settings.items():
        most = 1 if name == "factor" else np.inf
        if (value is not None or name == "factor") and not (
            isinstance(value, Real) and 0 < float(value) < most
        ):
            raise ValueError(f"{name} must be a number above 0{' and below 1' * (most == 1)}, got {value!r}")


def _noise(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Either estimate is too high by what it takes for noise: in many columns, no neighbour is near."""
    some = spread_sample(np.arange(len(x)), 2000)
    pairs = scipy.spatial.KDTree(x[some]).query(x[some], k=2)[1]
    differences = np.diff(y[some][pairs])[:, 0] ** 2 / (1 / weights[some][pairs]).sum(1)
    some = spread_sample(np.arange(len(x)), max(4096, 20 * x.shape[1]))
    search = RoleSearch(standardised(x[some])[0], y[some], weights[some])
    return min(search.solved.working.variance * weights[some].mean(), differences.mean()) ** 0.5
