"""A fit with its data: as curves along single columns, or as a surface over two."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from .._inputs.columns import Columns
from .canvas import ABOVE, BLUE, along, dots, legend, panels, placed, returned, some

Surface = Callable[[np.ndarray], np.ndarray]


class Band(NamedTuple):
    """A function from targets to lower and upper limits, and what to call them."""

    limits: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    label: str


class Scene(NamedTuple):
    """Rows, and a function of them."""

    x: np.ndarray
    y: np.ndarray | None
    columns: Columns
    surface: Surface
    label: str
    band: Band | None = None


def slices(ax: Any, scene: Scene, chosen: list[int], held: np.ndarray, partial: bool = True) -> Any:
    """The fit along each chosen column, with the others `held`. With `partial`, rows are moved onto the slice."""
    x, y, columns, surface, label, band = scene
    shown, alone = some(len(x), 5_000 // min(len(chosen), 3)), x.shape[1] == 1
    if alone and len(x) > len(shown):  # The curve runs out to the last rows, so those are drawn too.
        ends = np.argpartition(x[:, 0], [100, -100])
        shown = np.union1d(shown, np.r_[ends[:100], ends[-100:]])
    grids = [_grid(x[:, j], columns.levels[j] is not None, 400 if alone else 80) for j in chosen]
    targets = np.concatenate([_on_slice(held, j, grid) for j, grid in zip(chosen, grids, strict=True)])
    curves = np.array([surface(targets), *(band.limits(targets) if band else ())])
    parts = np.split(curves, np.cumsum([len(grid) for grid in grids])[:-1], axis=1)
    residuals = y[shown] - surface(x[shown]) if y is not None and partial and not alone else None
    axes = panels(ax, len(chosen), sharey=True)
    for ax, j, grid, (curve, *_) in zip(axes, chosen, grids, parts, strict=True):
        if y is not None:
            heights = y[shown] if residuals is None else residuals + np.interp(x[shown, j], grid, curve)
            dots(ax, placed(columns, j, x[shown, j]), heights)
        style: dict[str, Any] = (
            {"linewidth": 2} if columns.levels[j] is None else {"linestyle": "", "marker": "o"}
        )
        ax.plot(columns.shown(j, grid), curve, color=BLUE, **style)
        along(ax.xaxis, columns, j)
        if ax is axes[0] or ax.yaxis.get_tick_params().get("labelleft", True):
            ax.set_ylabel(label, parse_math=False)
    if band is not None:
        ranges = [ax.get_ylim() if ax.get_autoscaley_on() else None for ax in axes]
        for ax, j, grid, (_, lower, upper), before in zip(axes, chosen, grids, parts, ranges, strict=True):
            if columns.levels[j] is None:
                ax.fill_between(columns.shown(j, grid), lower, upper, color=BLUE, alpha=0.25, linewidth=0)
            else:
                ax.vlines(grid, lower, upper, color=BLUE, alpha=0.35, linewidth=9)
            _keep_in_view(ax, before)
        legend(axes[0], {band.label: Patch(color=BLUE, alpha=0.25, linewidth=0)}, **ABOVE)
    return returned(axes)


def _grid(column: np.ndarray, discrete: bool, count: int) -> np.ndarray:
    return np.unique(column) if discrete else np.linspace(column.min(), column.max(), count)


def _on_slice(held: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(held)) == column, values[:, None], held)


def _keep_in_view(ax: Axes, before: tuple[float, float] | None) -> None:
    """Limits in a gap of the data can be huge, and must not flatten the picture."""
    if before is not None:
        (bottom, top), room = ax.get_ylim(), (before[1] - before[0]) / 4
        if bottom < before[0] - room or top > before[1] + room:
            ax.set_ylim(max(bottom, before[0] - room), min(top, before[1] + room), auto=None)


def surface_plot(ax: Any, scene: Scene, chosen: list[int], held: np.ndarray) -> Axes:
    """Filled contours over two numeric columns; on three-dimensional axes, the surface itself."""
    (ax,), columns, x = panels(ax, 1), scene.columns, scene.x[:, chosen]
    shown, low, width = some(len(x), 20_000), x.min(0), np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    unit = np.stack(np.meshgrid(*[np.linspace(0, 1, 100)] * 2), axis=-1)
    # Extrapolation far from the data would take over the colour scale, so those parts stay blank.
    tree = KDTree(np.unique((x[shown] - low) / width, axis=0))
    spacing = np.median(tree.query(tree.data[:: len(shown) // 2000 + 1], k=[min(4, tree.n)])[0])
    near = tree.query(unit)[0] <= max(2 * spacing, 0.04)
    grid, values, targets = low + unit * width, np.full(near.shape, np.nan), np.tile(held, (near.sum(), 1))
    targets[:, chosen] = grid[near]
    values[near] = scene.surface(targets)
    # Even near the data an extrapolation can run wild. It is cut off at the range that the rows have.
    at_rows = np.tile(held, (min(len(shown), 2000), 1))
    at_rows[:, chosen] = x[shown[: len(at_rows)]]
    least, most = np.quantile(scene.surface(at_rows), [0, 1])
    levels = np.asarray(MaxNLocator(14).tick_values(least, most))
    if ax.name == "3d":
        values[(values < levels[0]) | (values > levels[-1])] = np.nan
        solid: Any = ax
        solid.plot_surface(
            grid[..., 0], grid[..., 1], values, cmap="viridis", rcount=100, ccount=100, antialiased=False
        )
        solid.set_zlabel(scene.label, parse_math=False)
        columns = columns.in_days()
    else:
        places = [columns.shown(j, grid[..., i]) for i, j in enumerate(chosen)]
        filled = ax.contourf(*places, values, levels, cmap="viridis", extend="both")
        ax.figure.colorbar(filled, ax=ax).set_label(scene.label, parse_math=False)
        if scene.y is not None and len(x) <= 5_000:
            rows = (columns.shown(j, x[:, i]) for i, j in enumerate(chosen))
            ax.scatter(*rows, s=2, color="black", alpha=np.clip(400 / len(x), 0.15, 0.5), linewidths=0)
        if scene.band is not None:
            lower, upper = scene.band.limits(targets)
            values[near] = np.where(np.isnan(lower), np.inf, (upper - lower) / 2)
            _hatch(ax, places, values, scene.band.label)
    along(ax.xaxis, columns, chosen[0])
    along(ax.yaxis, columns, chosen[1])
    return ax


def _hatch(ax: Axes, places: list[np.ndarray], margins: np.ndarray, label: str) -> None:
    """Margins soar at the edge of the data. One contour shows where; more would hide the surface."""
    usual = np.median(margins[np.isfinite(margins)]) if np.isfinite(margins).any() else 0.0
    ratios = np.minimum(margins / (usual or 1), 4)
    ax.contourf(*places, ratios, levels=[2, 5], colors="none", hatches=["////"]).set_edgecolor("white")
    ax.set_title(f"{label}: typically ±{usual:.2g}, over ±{2 * usual:.2g} where hatched", fontsize="medium")
