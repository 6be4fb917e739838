"""The score around a fit's bandwidth or span, for its picture."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from .._inputs.bandwidth import PerResponse
from .._inputs.columns import Columns
from .._plots.diagnostics import Landscape, landscape_plot, profile_plot
from .._selection.direct import Scorer
from .._selection.parts import lattice_scorer
from .._window import Window
from .local import LocalState
from .summary import Settings


def selection_plot(ax: Any, state: LocalState, settings: Settings, columns: Columns, response: int) -> Any:
    """A curve for one column or a span, a surface for two, and for more a curve per column."""
    if state.window.whitening is not None:
        raise ValueError("plot_selection() draws a bandwidth per column, and this fit has a matrix")
    (smoother, scoring, rows), span = state.training.validation, state.window.span
    scoring = scoring._replace(criterion=scoring.criterion.replace("plugin", "cv"))
    smoother = smoother.response(response) if state.per_response else smoother
    scorer: Any = Scorer(smoother, scoring, rows, 36_864)
    label = f"{scoring.criterion.upper().replace('CC', 'Cc')} score"
    slow = smoother.large or settings.family is not None

    def score(setting: np.ndarray) -> float:
        window = (
            Window(1 / setting)
            if span is None
            else span.with_share(setting[0]).window(smoother.data.kernel, smoother.dtype)
        )
        return float(np.exp(np.log(scorer(window) + 1e-300).mean()))

    found, widths = settings.selection, settings.bandwidth
    if span is None:
        widths = widths[response] if isinstance(widths, PerResponse) else widths
        here, widest = (
            np.resize(np.asarray(widths, float), rows.x.shape[1]),
            3 * np.ptp(rows.x, axis=0) + 1e-300,
        )
        if smoother.large:
            scorer = (
                lattice_scorer(smoother, scoring, scorer.chosen, Window(2 / np.minimum(here, widest)))
                or scorer
            )
        if len(here) > 2 or columns.categorical.any():
            factors = np.geomspace(0.5, 2, 5) if slow else np.geomspace(0.25, 4, 17)
            return profile_plot(ax, factors, _profiles(score, here, widest, factors, columns), label)
        names = [
            f"bandwidth of {name}" + " (days)" * (origin is not None)
            for name, origin in zip(columns.labels, columns.origins, strict=True)
        ]
    else:
        here, widest, names = np.array([span.share]), np.array([4.0]), ["span"]

    path = here[None] if found is None else found.path[response] if state.per_response else found.path
    path, here = np.minimum(path.reshape(len(path), -1), widest), np.minimum(here, widest)
    low, high = (
        np.minimum(here / (2 if smoother.large else 4), path.min(0)),
        np.minimum(np.maximum(5 * here, path.max(0)), widest),
    )
    low = np.maximum(low, here / 2) if smoother.large else low
    count = (12 if smoother.large else 45) if len(here) == 1 else 8 if slow else 15
    grids = list(np.geomspace(np.where(high >= widest, np.minimum(low, widest / 30), low), high, count).T)
    scores = np.array([score(np.array(setting)) for setting in product(*grids)]).reshape((count,) * len(here))
    heights = np.array([score(setting) for setting in path] if len(here) == 1 else [])
    return landscape_plot(ax, Landscape(grids, scores, names, path, heights, label))


def _profiles(
    score: Callable[[np.ndarray], float],
    here: np.ndarray,
    widest: np.ndarray,
    factors: np.ndarray,
    columns: Columns,
) -> dict[str, np.ndarray]:
    def moved(j: int, factor: float) -> np.ndarray:
        width = factor * min(here[j], 1e3 * widest[j])
        if (levels := columns.levels[j]) is not None:
            width = levels.width(min(factor * levels.smoothing(here[j]), levels.most), "λ")
        return np.where(np.arange(len(here)) == j, width, here)

    return {
        name: np.array([score(moved(j, factor)) for factor in factors])
        for j, name in enumerate(columns.labels)
    }
