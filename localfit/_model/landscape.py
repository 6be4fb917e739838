"""The score around a fit's bandwidth or span, for its picture."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from .._inputs.bandwidth import PerResponse
from .._inputs.columns import Columns
from .._plots.diagnostics import Landscape, landscape_plot, profile_plot
from .._selection.direct import Scorer, mean_log
from .._selection.parts import lattice_scorer
from .._window import Window
from .local import LocalState
from .summary import Settings


def selection_plot(ax: Any, state: LocalState, settings: Settings, columns: Columns, response: int) -> Any:
    """A curve for one column or a span, a surface for two, and for more a curve per column."""
    if state.window.whitening is not None:
        raise ValueError("plot_selection() draws a bandwidth per column, and this fit has a matrix")
    (smoother, scoring, rows), span = state.training.searched.validation, state.window.span
    scoring = scoring._replace(criterion=scoring.criterion.replace("plugin", "cv"))
    smoother = smoother.response(response) if state.per_response else smoother
    scorer: Any = Scorer(smoother, scoring, rows, 36_864)
    label = f"{scoring.criterion.upper().replace('CC', 'Cc')} score"
    slow, found = smoother.large or settings.family is not None, settings.selection
    stacked = isinstance(settings.bandwidth, PerResponse)
    widths = settings.bandwidth[response] if stacked else settings.bandwidth

    def score(setting: np.ndarray) -> float:
        if span is not None:
            moved = span.at(np.where(columns.categorical, widths, setting[0]))
            return np.exp(mean_log(scorer(moved.window(smoother.data.kernel, smoother.dtype))))
        return np.exp(mean_log(scorer(Window(1 / setting))))

    if span is None:
        widest = 3 * np.ptp(rows.x, axis=0) + 1e-300
        here = 1 / np.maximum(state.window_of(response).precision, 1e-3 / widest)
        if smoother.large:
            scorer = (
                lattice_scorer(smoother, scoring, scorer.chosen, Window(2 / np.minimum(here, widest)))
                or scorer
            )
        if len(here) > 2 or columns.categorical.any():
            factors = np.geomspace(0.5, 2, 5) if slow else np.geomspace(0.25, 4, 17)
            return profile_plot(ax, factors, _profiles(score, here, factors, columns), label)
        days = [" (days)" * (origin is not None) for origin in columns.origins]
        names = [f"bandwidth of {name}{unit}" for name, unit in zip(columns.labels, days, strict=True)]
    else:
        here, widest, names = np.array([span.share]), np.array([4.0]), ["span"]

    path = here[None] if found is None else found.path[response] if stacked else found.path
    if span is not None:
        path = np.array([span.share_in(each) for each in path]) if found else path
    path = np.minimum(path.reshape(len(path), -1), widest)
    grids = _grids(np.minimum(here, widest), path, widest, smoother.large, slow)
    scores = np.reshape([score(np.array(setting)) for setting in product(*grids)], list(map(len, grids)))
    heights = np.array([score(setting) for setting in path] if len(here) == 1 else [])
    return landscape_plot(ax, Landscape(grids, scores, names, path, heights, label))


def _grids(
    here: np.ndarray, path: np.ndarray, widest: np.ndarray, large: bool, slow: bool
) -> list[np.ndarray]:
    """The settings to score along each axis. For large data they stop at what its one lattice resolves."""
    low = here / 2 if large else np.minimum(here / 4, path.min(0))
    high = np.minimum(np.maximum(5 * here, path.max(0)), widest)
    count = (12 if large else 45) if len(here) == 1 else 8 if slow else 15
    return list(np.geomspace(np.where(high >= widest, np.minimum(low, widest / 30), low), high, count).T)


def _profiles(
    score: Callable[[np.ndarray], float],
    here: np.ndarray,
    factors: np.ndarray,
    columns: Columns,
) -> dict[str, np.ndarray]:
    def moved(j: int, factor: float) -> np.ndarray:
        width = factor * here[j]
        if (levels := columns.levels[j]) is not None:
            width = levels.width(min(factor * levels.smoothing(here[j]), levels.most), "λ")
        return np.where(np.arange(len(here)) == j, width, here)

    return {
        name: np.array([score(moved(j, factor)) for factor in factors])
        for j, name in enumerate(columns.labels)
    }
