"""RODEO's paths, and BID's roles."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .canvas import BLUE, COLOURS, GREY, ORANGE, legend, panels, plain_logarithm

_MOST_COLUMNS = 25
_GREATEST = 16.0
"""−log₁₀ p is cut off here."""


def path_plot(ax: Any, path: np.ndarray, labels: tuple[str, ...]) -> Axes:
    """Each column's bandwidth at one target, step by step, from a path of shape (steps, d)."""
    (ax,), entries, shares = panels(ax, 1), {}, path / path[0]
    shares = shares[: np.flatnonzero((shares != shares[-1]).any(1)).max(initial=0) + 2]
    narrowed = [j for j in np.argsort(shares[-1], kind="stable") if shares[-1, j] < 1]
    for i, j in enumerate(narrowed):
        style = {"color": COLOURS[i % 6], "marker": "os^Dv"[i % 5], "markersize": max(10 - 3 * i, 3)}
        (entries[labels[j]],) = ax.plot(shares[:, j], **style)
    if frozen := len(labels) - len(narrowed):
        (entries[f"{frozen:,} never narrowed"],) = ax.plot(
            [0, max(len(shares) - 1, 1)], [1, 1], color=GREY, zorder=1
        )
    ax.set(xlabel="step", ylabel="bandwidth, as a share of its start")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    plain_logarithm(ax, "y")
    ax.set_ylim(min(shares.min(), 0.5) / 1.2, 1.15)
    legend(ax, entries)
    return ax


def roles_plot(ax: Any, labels: list[str], roles: list[str], found: np.ndarray, needed: np.ndarray) -> Axes:
    """For each column, −log p that it matters and that it is nonlinear, beside what each takes."""
    (ax,), count, entries = panels(ax, 1), min(len(labels), _MOST_COLUMNS), {}
    found, needed = (np.minimum(array / np.log(10), _GREATEST) for array in (found[:count], needed))
    for i, (name, colour) in enumerate([("has an effect", BLUE), ("is nonlinear", ORANGE)]):
        entries[name] = ax.barh(np.arange(count) + 0.38 * (i - 0.5), found[:, i], 0.38, color=colour)
        ax.axvline(needed[i], color=colour, linestyle="--", linewidth=1)
    (entries["what it takes"],) = ax.plot([], [], "--", color=GREY, linewidth=1)
    ax.set_yticks(
        range(count), [f"{a}: {b}" for a, b in zip(labels[:count], roles, strict=False)], parse_math=False
    )
    for text, role in zip(ax.get_yticklabels(), roles, strict=False):
        text.set_color("0.4" if role == "irrelevant" else "black")
    ax.set_xticks([0, 4, 8, 12, 16], ["1", "$10^{-4}$", "$10^{-8}$", "$10^{-12}$", r"$\leq 10^{-16}$"])
    ax.set(xlabel="evidence, as a p-value", xlim=(0, _GREATEST), ylim=(count - 0.4, -0.6))
    if count < len(labels):
        ax.set_title(f"the {count} columns of {len(labels):,} with most evidence", fontsize="medium")
    legend(ax, entries, loc="lower right", frameon=True)
    return ax
