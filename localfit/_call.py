"""A checked call of a pure function: the smoother and the windows that its options ask for."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from ._arrays import Array, namespace, traced
from ._inputs.arrays import Data, check_values, numbers
from ._inputs.bandwidth import PerResponse, PerTarget, checked_window
from ._inputs.design import prepared
from ._inputs.engine import checked_plan
from ._inputs.options import check_conflicts, check_robust, checked_family
from ._inputs.terms import checked_ridge
from ._selection.criteria import Scoring
from ._selection.search import select
from ._selection.space import Search, Selection
from ._smoother.guard import Guard
from ._smoother.robust import robustness, select_robustly, without_outliers
from ._smoother.smoother import Smoother, by_response, prepare
from ._smoother.span import Neighbours, window_at
from ._smoother.target import Points
from ._window import Window


@dataclass(frozen=True)
class Call:
    """The data and the options, any of which may be traced."""

    data: Data
    dtype: np.dtype
    basis: Any
    degree: Any
    kernel: Any
    ridge: Any = None
    plan: Any = None
    robust: Any = False
    family: Any = "gaussian"

    def __post_init__(self) -> None:
        check_values(self.data)
        check_robust(self.robust)
        check_conflicts({"robust": self.robust, "family": checked_family(self.family, self.data.y)})

    @property
    def least_squares(self) -> bool:
        """If not, each response has weights of its own, and so is fitted by itself."""
        return not self.robust and self.family == "gaussian"

    def window(self, bandwidth: Any, span: Any, targets: int | None = None) -> Window | Neighbours:
        """From whichever of the two was given."""
        x, y, weights, _ = self.data
        if bandwidth is not None and span is not None:
            raise ValueError("span takes the place of bandwidth: give only one of them")
        if bandwidth is None and span is None:
            raise ValueError("give a bandwidth or a span. lf.select_bandwidth finds a bandwidth")
        if self.robust and isinstance(bandwidth, PerTarget):
            raise ValueError(
                "robust does not combine with PerTarget: its residuals need a bandwidth at each row"
            )
        if span is None:
            return checked_window(bandwidth, x.shape[1], y.shape[1], targets)
        share = np.float64("nan") if isinstance(span, str | bool) else numbers(span, "span")
        if share.shape != () or not (traced(share) or 0 < share < np.inf):
            raise ValueError(f"span must be a positive number, got {span!r}")
        return Neighbours.of(x, namespace(share).where(share > 0, share, np.nan), weights > 0)

    def apart(self, bandwidth: Any) -> bool:
        """Whether `run` takes the responses one by one."""
        return isinstance(bandwidth, PerResponse) or (self.data.y.shape[1] > 1 and not self.least_squares)

    def run(
        self,
        function: Callable[[Smoother, Any], Any],
        bandwidth: Any,
        window: Window | Neighbours,
        *context: Any,
    ) -> Any:
        """`function(smoother, window)`, stacked over the responses if they are `apart`. It closes over `context`."""
        if self.apart(bandwidth) and not self.least_squares:

            def one(call: Call, j: int) -> Any:
                own = jax.tree.map(itemgetter(j), window) if isinstance(bandwidth, PerResponse) else window
                return call.run(function, None, own)

            return self._each_response(one)
        rows, smoother = self._prepared(bandwidth, window)
        if self.robust:
            with _at_once(smoother, window):
                smoother = self._reweighted(rows, smoother, self._robustness(rows, smoother, window))
        if self.apart(bandwidth):
            return by_response(function, smoother, window, *context)
        return function(smoother, window)

    def select(self, scoring: Scoring, search: Search) -> Selection:
        if self.apart(None):
            if search.shared:
                raise ValueError(
                    "shared does not combine with robust or family: select for each response alone"
                )
            selection = self._each_response(lambda call, _: call.select(scoring, search))
            return selection._replace(score=selection.score[:, 0])
        rows, smoother = self._prepared(None, None)
        if not self.robust:
            return select(smoother, scoring, search)

        def among(kept: Array) -> Selection:
            return select(self._reweighted(rows, smoother, kept), scoring, search)

        def weigh(selection: Selection) -> Array:
            return self._robustness(rows, smoother, checked_window(selection.bandwidth, rows.x.shape[1], 1))

        with _at_once(inputs := (smoother, scoring.groups, search.bounds)):
            return select_robustly(among, weigh, self.data.weights > 0, traced(inputs))[0]

    def _prepared(self, bandwidth: Any, window: Window | Neighbours | None) -> tuple[Points, Smoother]:
        if self.plan is not None and (isinstance(window, Neighbours) or not self.least_squares):
            raise ValueError(
                "a plan's lattice holds least-squares sums at one bandwidth: leave out plan with span, robust or"
                " family, or use lf.fit, which is fast with those on large data"
            )
        engine, guide = (
            checked_plan(self.plan, self.data, bandwidth),
            window if isinstance(window, Window) else None,
        )
        family, guard = checked_family(self.family, self.data.y), Guard(ridge=checked_ridge(self.ridge))
        return prepared(
            self.data, self.basis, self.degree, self.kernel, self.dtype, guide, engine, (), family, guard
        )

    def _reweighted(self, rows: Points, like: Smoother, factors: Array) -> Smoother:
        weights, design = self.data.weights * factors, like.data
        y, guard = without_outliers(self.data.y, weights), Guard(ridge=checked_ridge(self.ridge))
        return prepare(rows, y, weights, design.kernel, design.degree, self.dtype, like.guide, guard=guard)

    def _robustness(self, rows: Points, smoother: Smoother, window: Window | Neighbours) -> Array:
        y, present, local = self.data.y[:, 0], self.data.weights > 0, self.robust != "loess"
        y = y.astype(self.dtype) if traced(smoother, window) else y
        reweighted = partial(self._reweighted, rows, smoother)
        return robustness(
            smoother, reweighted, rows, y, present, window_at(window, rows.x, smoother.data), local
        )

    def _each_response(self, function: Callable[["Call", int], Any]) -> Any:
        columns = (self.data._replace(y=column[:, None]) for column in self.data.y.T)
        results = [function(replace(self, data=data), j) for j, data in enumerate(columns)]
        return jax.tree.map(lambda *parts: namespace(parts).stack(parts), *results)


def _at_once(*inputs: Any) -> AbstractContextManager[Any]:
    """Work on concrete values is done once, even inside the user's `jit`, rather than compiled into it."""
    return nullcontext() if traced(inputs) else jax.core.eval_context()
