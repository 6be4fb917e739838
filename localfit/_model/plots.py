"""Pictures of a fit. They take plain arrays and a function, not a model."""

from collections.abc import Callable
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from .._inputs.columns import Columns

Surface = Callable[[np.ndarray], np.ndarray]

_MOST_POINTS = 5_000
_BLUE = "#0072B2"


class Band(NamedTuple):
    """A function from targets to lower and upper limits, and what to call them."""

    limits: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    label: str


def plot_fit(
    ax: Axes | None,
    x: np.ndarray,
    y: np.ndarray,
    surface: Surface,
    columns: Columns,
    response: str,
    band: Band | None = None,
) -> Axes:
    """The data and the fit, for one or two columns. A band is shaded, or for two columns contoured."""
    if x.shape[1] > 2:
        raise ValueError(f"plot() draws fits with one or two columns; this one has {x.shape[1]}")
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    shown = np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS]
    labels = *columns.labels, response
    if x.shape[1] == 1:
        grid = np.linspace(x.min(), x.max(), 400)
        size = np.clip(3000 / len(shown), 3, 18)
        ax.scatter(columns.shown(0, x[shown, 0]), y[shown], s=size, color="0.55", alpha=0.7, linewidths=0)
        ax.plot(columns.shown(0, grid), surface(grid[:, None]), color=_BLUE, linewidth=2)
        if band is not None:
            _shade(ax, columns.shown(0, grid), *band.limits(grid[:, None]), band.label)
    else:
        _contours(ax, x, shown, surface, columns, response, band)
    ax.set_xlabel(labels[0], parse_math=False)
    ax.set_ylabel(labels[1], parse_math=False)
    return ax


def _shade(ax: Axes, grid: np.ndarray, lower: np.ndarray, upper: np.ndarray, label: str) -> None:
    low, high = ax.get_ylim()
    ax.fill_between(grid, lower, upper, color=_BLUE, alpha=0.2, linewidth=0, label=label)
    # Limits in a gap of the data can be huge, and must not flatten the picture.
    (bottom, top), room = ax.get_ylim(), (high - low) / 4
    if ax.get_autoscaley_on() and (bottom < low - room or top > high + room):
        ax.set_ylim(max(bottom, low - room), min(top, high + room))
    ax.legend(frameon=False, loc="best")


def _contours(
    ax: Axes,
    x: np.ndarray,
    shown: np.ndarray,
    surface: Surface,
    columns: Columns,
    response: str,
    band: Band | None,
) -> None:
    low, width = x.min(0), np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    unit = np.stack(np.meshgrid(*[np.linspace(0, 1, 100)] * 2), axis=-1)
    # Extrapolation far from the data would take over the colour scale, so those parts stay blank.
    tree = KDTree((x[shown] - low) / width)
    spacing = np.median(tree.query(np.unique(tree.data, axis=0), k=[min(4, len(shown))])[0])
    near = tree.query(unit)[0] <= max(2 * spacing, 0.05)
    grid, values = low + unit * width, np.full(near.shape, np.nan)
    values[near] = surface(grid[near])
    filled = ax.contourf(*(columns.shown(j, grid[..., j]) for j in (0, 1)), values, levels=14, cmap="viridis")
    dots = [columns.shown(j, x[shown[:1500], j]) for j in (0, 1)]
    ax.scatter(dots[0], dots[1], s=2, color="black", alpha=0.35, linewidths=0)
    if band is not None:
        lower, upper = band.limits(grid[near])
        values[near] = (upper - lower) / 2
        # Margins soar at the edge of the data, so the lines are spaced by quantile.
        levels = np.unique([float(f"{q:.2g}") for q in np.nanquantile(values, [0.5, 0.85])])
        places = [columns.shown(j, grid[..., j]) for j in (0, 1)]
        lines = ax.contour(*places, values, levels=levels, colors="white", linewidths=0.8)
        ax.clabel(lines, fmt="±%g", fontsize=8)
        ax.set_title(f"lines: half-width of the {band.label}", fontsize="medium")
    ax.figure.colorbar(filled, ax=ax).set_label(f"fitted {response}", parse_math=False)
