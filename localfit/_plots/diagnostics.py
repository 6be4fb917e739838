"""Pictures that help to judge a fit: its residuals, its search, and its weights."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from scipy.special import ndtri

from .._inputs.columns import Columns
from .canvas import (
    ABOVE,
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    along,
    dots,
    legend,
    panels,
    placed,
    plain_logarithm,
    returned,
    some,
)


def residual_plots(ax: Any, fitted: np.ndarray, residuals: np.ndarray, name: str, response: str) -> Any:
    """Residuals and their sizes against the fit, each with running means over all rows; and normal quantiles."""
    axes, shown = panels(ax, 3), some(len(fitted))
    bins = np.array_split(np.argsort(fitted), int(np.clip(len(fitted) // 15, 1, 20)))
    for ax, values, label in (axes[0], residuals, name), (axes[1], np.sqrt(abs(residuals)), f"√|{name}|"):
        dots(ax, fitted[shown], values[shown])
        (line,) = ax.plot(*([array[rows].mean() for rows in bins] for array in (fitted, values)), color=BLUE)
        ax.set_xlabel(f"fitted {response}", parse_math=False)
        ax.set_ylabel(label)
    axes[0].axhline(0, color="black", linewidth=0.6)
    legend(axes[1], {"binned means": line}, **ABOVE)

    # Evenly spaced normal scores keep the extremes, which a random sample would lose.
    count = len(residuals)
    scores = ndtri((np.arange(count) + 0.5) / count)
    ranks = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], 600)).clip(0, count - 1))
    low, high = np.quantile(residuals, [0.25, 0.75])
    dots(axes[2], scores[ranks], np.sort(residuals)[ranks])
    axes[2].plot(scores[[0, -1]], (low + high) / 2 + scores[[0, -1]] * (high - low) / 1.349, color=BLUE)
    axes[2].set(xlabel="normal quantile", ylabel=name)
    return returned(axes)


class Landscape(NamedTuple):
    """Scores over one or two settings, with the path of the search that ended at its last point."""

    grids: list[np.ndarray]
    scores: np.ndarray
    names: list[str]
    path: np.ndarray  # (steps, settings)
    path_scores: np.ndarray
    criterion: str


def landscape_plot(ax: Any, seen: Landscape) -> Axes:
    (ax,), one = panels(ax, 1), len(seen.grids) == 1
    # Failed windows score far worse than any fit, and would flatten the part that matters.
    least = seen.scores.min()
    most = max(min(seen.scores.max(), 2 * np.median(seen.scores) - least), least * (1 + 1e-9) + 1e-300)
    if one:
        visible = np.convolve(seen.scores <= most, np.ones(3), "same") > 0
        ax.plot(seen.grids[0][visible], seen.scores[visible], color=BLUE)
        ax.set_ylim(least - 0.08 * (most - least), most + 0.05 * (most - least))
        ax.set_ylabel(seen.criterion)
    else:
        levels = least + (most - least) * np.linspace(0, 1, 13) ** 2
        filled = ax.contourf(*seen.grids, seen.scores.T, levels, cmap="Blues_r", extend="max", norm="linear")
        ax.figure.colorbar(filled, ax=ax, label=seen.criterion, format="%.4g")
        ax.set_ylabel(seen.names[1], parse_math=False)
        plain_logarithm(ax, "y")
    ax.set_xlabel(seen.names[0], parse_math=False)
    plain_logarithm(ax, "x")
    x, *rest = (
        np.clip(values, grid[0], grid[-1]) for values, grid in zip(seen.path.T, seen.grids, strict=True)
    )
    y, entries = seen.path_scores if one else rest[0], {}
    if len(x) > 1:
        (entries["path of the search"],) = ax.plot(x, y, "o-", color=ORANGE, markersize=4, linewidth=1)
    (entries["this fit"],) = ax.plot(
        x[-1], y[-1], "*", color=ORANGE, markersize=14, mec="white", clip_on=False
    )
    legend(ax, entries, **ABOVE)
    return ax


def profile_plot(ax: Any, factors: np.ndarray, scores: dict[str, np.ndarray], criterion: str) -> Axes:
    """The score as each column's bandwidth is changed by itself."""
    (ax,), entries = panels(ax, 1), {}
    for i, (name, values) in enumerate(scores.items()):
        (entries[name],) = ax.plot(factors, values, ["-", "--", ":"][i // 6 % 3], color=COLOURS[i % 6])
    every = np.array(list(scores.values()))
    least, most = every.min(), np.quantile(every, 0.9)
    if most > least:
        ax.set_ylim(least - 0.08 * (most - least), most + 0.3 * (most - least))
    ax.axvline(1, color=GREY, linewidth=0.8)
    ax.set(xlabel="one column's bandwidth or λ, as a multiple of the fit's", ylabel=criterion)
    plain_logarithm(ax, "x")
    legend(ax, entries, ncols=1 + len(entries) // 8)
    return ax


def kernel_plot(
    ax: Any, x: np.ndarray, target: np.ndarray, weights: np.ndarray, columns: Columns, chosen: list[int]
) -> Axes:
    """The weight of each row in the estimate at a target, along one column or over two."""
    (ax,), label = panels(ax, 1), "weight in the estimate"
    heavy = np.flatnonzero(abs(weights) > 0.003 * abs(weights).max())
    reach = 1.3 * abs(x[heavy] - target).max(0)
    around = np.flatnonzero(
        ((abs(x - target) <= reach) | (reach == 0) | columns.categorical)[:, chosen].all(1)
    )
    shown = np.union1d(around[some(len(around), 2000)], heavy[some(len(heavy), 3000)])
    shown = shown[np.argsort(abs(weights[shown]))]
    places, centre = (
        [f(j) for j in chosen]
        for f in (lambda j: placed(columns, j, x[shown, j]), lambda j: columns.shown(j, target[j]))
    )
    size = np.clip(6000 / len(heavy), 4, 45 if len(chosen) > 1 else 20)
    if len(chosen) == 1:
        ax.axhline(0, color="black", linewidth=0.6)
        ax.scatter(places[0], weights[shown], s=size, color=BLUE, linewidths=0)
        mark = ax.axvline(centre[0], color=ORANGE, linewidth=1)
        ax.set_ylabel(label)
    else:
        norm = CenteredNorm()
        drawn = ax.scatter(
            *places, s=size, c=weights[shown], cmap="RdBu", norm=norm, edgecolors="0.65", linewidths=0.4
        )
        ax.figure.colorbar(drawn, ax=ax, label=label)
        (mark,) = ax.plot(*centre, "+", color="black", markersize=12, markeredgewidth=1.5)
        along(ax.yaxis, columns, chosen[1])
    along(ax.xaxis, columns, chosen[0])
    legend(ax, {"target": mark}, **ABOVE)
    return ax
