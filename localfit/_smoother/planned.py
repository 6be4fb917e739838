"""Fits on a lattice that was planned beforehand, which can be traced."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .._engine.exact import Design
from .._engine.lattice import Lattice
from .._engine.tiles import read_size
from .._staging import Array, column_range, detach, fetch, map_chunks, namespace, when
from .._window import Window
from .nodes import Spread, Surface, fit_nodes, fit_points, spread_rows, term_count
from .target import Fit, Points
from .tiled import fit_tiled


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    """A lattice and a spatial order for one X, made by `plan` so that the pure functions can use them."""

    lattice: Lattice
    order: Array
    tolerance: Array
    rows: int = field(metadata={"static": True})


def deviation(design: Design) -> Array:
    """sd(y) over the rows of positive weight, where the design's y has mean 0."""
    y, present = detach((design.observed, design.sources.weight > 0))
    xp = namespace(y, present)
    if xp is not np or not present.all():
        y = xp.where(present[:, None], y, 0)
    squares = np.einsum("ij,ij->j", y, y) if xp is np else (y * y).sum(0)
    return xp.sqrt(squares / xp.count_nonzero(present)).astype(y.dtype)


def spread_planned(design: Design, plan: Plan, extra: str | None) -> Spread:
    """The design on a plan's lattice."""
    lattice = jax.tree.map(lambda array: array.astype(design.sources.x.dtype), plan.lattice)
    return spread_rows(design, lattice, column_range(detach(design.sources.x)), deviation(design), extra)


def read(surface: Surface, points: Points) -> Fit:
    """The lattice's fits at the points. Those that are not `on_lattice` are to be replaced."""
    design, count = surface.spread.design, len(points.x)
    if design.polynomial and points.slopes is None:
        points = Points(points.x, None)
    fit, served = map_chunks(partial(fit_points, surface), points, read_size(count), surface)
    status, rank = np.zeros(count, np.int32), np.full(count, term_count(design), np.int16)
    return fit._replace(status=status, rank=rank if fit.rank is None else fit.rank, on_lattice=served)


def fit_planned(
    data: Design, design: Design, plan: Plan, points: Points, live: Array, window: Window, extra: str | None
) -> Fit:
    """Fit at the points, with the rows in the user's order (`data`) and arranged (`design`)."""
    fit = read(
        fit_nodes(spread_planned(data, plan, extra), window, plan.tolerance.astype(points.x.dtype)), points
    )
    rest = live & ~fit.on_lattice

    def completed() -> Fit:
        # The served targets are parked at one place, where they fill tiles that are skipped.
        xp = namespace(rest, points)
        parked = points._replace(x=xp.where(rest[:, None], points.x, detach(points.x.min(0))[None]))
        return merged(fit, fit_tiled(design, parked, rest, window, extra))

    return fetch(when(rest.any(), completed, fit, fit, design))


def merged(fit: Fit, exact: Fit) -> Fit:
    """The lattice's fits where it serves, else the exact ones."""
    choose = partial(jax.vmap(jnp.where), fit.on_lattice)
    return jax.tree.map(choose, fit, exact._replace(on_lattice=fit.on_lattice))
