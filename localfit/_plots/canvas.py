"""What all pictures share: their axes, their colours, and users' names shown as typed."""

from typing import Any

import matplotlib.dates as dates
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from .._inputs.columns import Columns

COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
"""Okabe and Ito's, which stay distinct under colour blindness."""

BLUE, ORANGE = COLOURS[:2]
GREY = "0.55"

ABOVE: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "ncols": 2}
"""Where a legend hides no data."""


def panels(ax: Any, count: int, **sharing: Any) -> list[Axes]:
    """The axes that were given, or those of a new figure."""
    if ax is not None:
        given = list(np.ravel(np.array(ax, object)))
        if len(given) != count:
            raise ValueError(
                f"this picture has {count} panel(s), so ax must hold as many axes, got {len(given)}"
            )
        return given
    rows = -(-count // 4)
    columns = -(-count // rows)
    size = None if count == 1 else (min(3.6 * columns + 0.4, 12.4), 3.1 * rows)
    made = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, **sharing)[
        1
    ].ravel()
    for spare in made[count:]:
        spare.remove()
    return list(made[:count])


def returned(axes: list[Axes]) -> Any:
    return axes[0] if len(axes) == 1 else np.array(axes, object)


def some(rows: int, most: int = 5_000) -> np.ndarray:
    """The rows to draw."""
    return np.arange(rows) if rows <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def dots(ax: Axes, x: Any, y: Any) -> None:
    size, alpha = np.clip(3000 / len(y), 3, 18), np.clip(500 / len(y), 0.35, 0.7)
    ax.scatter(x, y, s=size, color=GREY, alpha=alpha, linewidths=0)


def along(axis: Any, columns: Columns, j: int) -> None:
    """Label an axis with a column."""
    origin, levels = columns.origins[j], columns.levels[j]
    duration = origin is not None and origin.dtype.kind == "m"
    axis.set_label_text(columns.labels[j] + " (days)" * duration, parse_math=False)
    if levels is not None:
        crowded = axis.axis_name == "x" and sum(map(len, levels.labels)) > 28
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axis.set_ticks(levels.codes, levels.labels, parse_math=False, **slant)
    elif origin is not None and not duration:
        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def placed(columns: Columns, j: int, values: np.ndarray) -> np.ndarray:
    """Where to draw rows along a column: spread out a little, if it holds categories."""
    if columns.levels[j] is None:
        return columns.shown(j, values)
    return values + np.random.default_rng(j).uniform(-0.2, 0.2, len(values))


def legend(ax: Axes, entries: dict[str, Any], **options: Any) -> None:
    """Unlike matplotlib's own, it keeps a name that starts with an underscore or holds a dollar sign."""
    options = dict[str, Any](frameon=False, fontsize="small") | options
    shown = ax.legend(list(entries.values()), ["."] * len(entries), **options)
    for text, name in zip(shown.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)


def plain_logarithm(ax: Axes, which: str) -> None:
    """A logarithmic axis with its ticks as ordinary numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
