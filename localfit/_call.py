"""A checked call of a pure function: the smoother and the windows that its options ask for."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from ._arrays import Array, namespace, stack, traced
from ._backends.plan import Plan
from ._estimator.span import Neighbours, window_at
from ._estimator.target import Points
from ._families import Family
from ._inputs.arrays import Data, check_values, numbers
from ._inputs.bandwidth import PerTarget, checked_window
from ._inputs.design import checked_terms
from ._inputs.engine import checked_plan
from ._inputs.options import check_robust, checked_family
from ._inputs.terms import checked_ridge
from ._kernels import Weighting
from ._selection.criteria import Scoring
from ._selection.search import select, select_shared
from ._selection.space import Search, Selection
from ._smoother.guard import Guard
from ._smoother.robust import robustness, select_robustly, without_outliers
from ._smoother.smoother import EXACT, Smoother, by_response, prepare
from ._sums.loop import unsharded
from ._window import Window


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Call:
    """The data and the options, any of which may be traced. A user's functions have been called already."""

    rows: Points
    y: Array  # (n, k)
    weights: Array
    kernel: Weighting
    ridge: Array | None
    plan: Plan | None
    degree: int = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})
    robust: bool | str = field(metadata={"static": True})
    family: Family | None = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        data: Data,
        dtype: np.dtype,
        basis: Any,
        degree: Any,
        kernel: Any,
        ridge: Any,
        plan: Any,
        robust: Any,
        family: Any,
    ) -> "Call":
        check_values(data)
        check_robust(robust, family, data.y)
        family, ridge = checked_family(family, data.y), checked_ridge(ridge)
        rows, kernel = checked_terms(data.x, basis, degree, kernel, dtype, checked_plan(plan, data))
        return cls(rows, data.y, data.weights, kernel, ridge, plan, int(degree), dtype, robust, family)

    @property
    def least_squares(self) -> bool:
        """If not, each response has weights of its own, and so is fitted by itself."""
        return not self.robust and self.family is None

    def window(self, bandwidth: Any, span: Any, targets: int | None = None) -> Window | Neighbours:
        """From whichever of the two was given."""
        x, y, weights = self.rows.x, self.y, self.weights
        if bandwidth is not None and span is not None:
            raise ValueError("span takes the place of bandwidth: give only one of them")
        if bandwidth is None and span is None:
            raise ValueError("give a bandwidth or a span. lf.select_bandwidth finds a bandwidth")
        if self.robust and isinstance(bandwidth, PerTarget):
            raise ValueError(
                "robust does not combine with PerTarget: its residuals need a bandwidth at each row"
            )
        self._check_plan(span is not None or isinstance(bandwidth, PerTarget))
        if span is None:
            return checked_window(bandwidth, x.shape[1], y.shape[1], targets)
        share = np.float64("nan") if isinstance(span, str | bool) else numbers(span, "span")
        if share.shape != () or not (traced(share) or 0 < share < np.inf):
            raise ValueError(f"span must be a positive number, got {span!r}")
        return Neighbours.of(x, namespace(share).where(share > 0, share, np.nan), weights > 0)

    def apart(self, per_response: bool) -> bool:
        """Whether `run` takes the responses one by one, given whether each has its own bandwidth."""
        return per_response or (self.y.shape[1] > 1 and not self.least_squares)

    def run(
        self, function: Callable[..., Any], per_response: bool, window: Window | Neighbours, *more: Any
    ) -> Any:
        """`function(smoother, window, *more)`, stacked over the responses if they are `apart`."""
        return unsharded(partial(Call._run, function=function, per_response=per_response), self, window, more)

    def select(self, scoring: Scoring, search: Search) -> Selection:
        """One bandwidth, or one for each response."""
        self._check_plan(False)
        with _at_once(self, scoring, search):
            return unsharded(Call._select, self, scoring, search)

    def _run(
        self,
        window: Window | Neighbours,
        more: tuple[Any, ...],
        function: Callable[..., Any],
        per_response: bool,
    ) -> Any:
        if self.apart(per_response) and not self.least_squares:

            def one(call: Call, j: int) -> Any:
                return call._run(
                    jax.tree.map(itemgetter(j), window) if per_response else window, more, function, False
                )

            return self._each_response(one)
        smoother = self._smoother(window)
        if self.robust:
            with _at_once(smoother, window):
                smoother = self._smoother(window, self._robustness(smoother, window))
        if per_response:
            return by_response(lambda *own: function(*own, *more), smoother, window, more)
        return function(smoother, window, *more)

    def _select(self, scoring: Scoring, search: Search) -> Selection:
        if self.least_squares:
            return select(self._smoother(None), scoring, search)
        if self.apart(False) and not search.shared:
            selection = self._each_response(lambda call, _: call._select(scoring, search))
            return selection._replace(score=selection.score[:, 0])
        calls = [replace(self, y=y[:, None]) for y in self.y.T]
        smoothers = [call._smoother(None) for call in calls]
        if not self.robust:
            return select_shared([(smoother, scoring) for smoother in smoothers], search)

        def among(kept: Array) -> Selection:
            return select_shared(
                [(call._smoother(None, kept[j]), scoring) for j, call in enumerate(calls)], search
            )

        def weigh(selection: Selection) -> Array:
            window = checked_window(selection.bandwidth, self.rows.x.shape[1], 1)
            factors = [call._robustness(each, window) for call, each in zip(calls, smoothers, strict=True)]
            return namespace(factors).stack(factors)

        present = namespace(self.weights).stack([self.weights > 0] * len(calls))
        return select_robustly(among, weigh, present, traced(self, scoring, search))[0]

    def _check_plan(self, by_target: bool) -> None:
        if self.plan is not None and (by_target or not self.least_squares):
            raise ValueError(
                "a plan's lattice needs one bandwidth for all targets, and holds least-squares sums: leave out plan"
                " with PerTarget, span, robust or family. On large data, lf.fit is fast with the last three"
            )

    def _smoother(self, window: Window | Neighbours | None, factors: Array = None) -> Smoother:
        """With any `factors` on the weights."""
        weights = self.weights if factors is None else self.weights * factors
        y = self.y if factors is None else without_outliers(self.y, weights)
        guide = window if isinstance(window, Window) else None
        settings = self.plan or EXACT, self.family, Guard(ridge=self.ridge)
        return prepare(self.rows, y, weights, self.kernel, self.degree, self.dtype, guide, None, *settings)

    def _robustness(self, smoother: Smoother, window: Window | Neighbours) -> Array:
        y = self.y[:, 0].astype(self.dtype) if traced(smoother, window) else self.y[:, 0]
        at_rows, local = window_at(window, self.rows.x, smoother.data), self.robust != "loess"
        return robustness(
            smoother, partial(self._smoother, window), self.rows, y, self.weights > 0, at_rows, local
        )

    def _each_response(self, function: Callable[["Call", int], Any]) -> Any:
        return stack([function(replace(self, y=y[:, None]), j) for j, y in enumerate(self.y.T)])


def _at_once(*inputs: Any) -> AbstractContextManager[Any]:
    """Work on concrete values is done once, even inside the user's `jit`, rather than compiled into it."""
    return nullcontext() if traced(inputs) else jax.core.eval_context()
