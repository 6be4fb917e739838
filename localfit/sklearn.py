"""localfit as a scikit-learn estimator. It needs scikit-learn."""

from typing import Any

import narwhals
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ._fit import fit
from ._inputs.alignment import by_position


class LocalRegression(RegressorMixin, BaseEstimator):
    """Local regression. The parameters are those of `localfit.fit`, and a data frame may hold dates and categories.

    Attributes:
        model_: The `localfit.Model`, for intervals, gradients, summaries and plots.
        bandwidth_: Its bandwidth.

    Example:
        >>> X = np.arange(10.0)[:, None]
        >>> print(LocalRegression(bandwidth=1).fit(X, 2 * X[:, 0] + 1).predict([[2.25]]).round(6))
        [5.5]
    """

    def __init__(
        self,
        bandwidth: Any = "auto",
        *,
        basis: Any = None,
        degree: int = 1,
        kernel: Any = "gaussian",
        guard: bool | None = None,
        span: float | str | None = None,
        robust: bool | str = False,
        family: str = "gaussian",
        folds: int | None = None,
        bounds: Any = None,
        matrix: bool = False,
        shared: bool = False,
        method: str = "auto",
        tolerance: float = 1e-3,
    ) -> None:
        self.bandwidth, self.basis, self.degree, self.kernel = bandwidth, basis, degree, kernel
        self.guard, self.span, self.robust, self.family = guard, span, robust, family
        self.folds, self.bounds, self.matrix, self.shared = folds, bounds, matrix, shared
        self.method, self.tolerance = method, tolerance

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "LocalRegression":
        """`sample_weight` and `groups` are the `weights` and `groups` of `localfit.fit`."""
        frame = narwhals.dependencies.is_into_dataframe(X)
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, skip_check_array=frame)
        X, y, sample_weight, groups = map(by_position, (X, y, sample_weight, groups))
        self.model_ = fit(X, y, weights=sample_weight, groups=groups, **self.get_params(deep=False))
        self.bandwidth_ = self.model_.bandwidth
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        frame = narwhals.dependencies.is_into_dataframe(X)
        return self.model_.predict(validate_data(self, X, reset=False, skip_check_array=frame))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
