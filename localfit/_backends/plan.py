"""Fits on a lattice that was planned beforehand, which can be traced."""

from dataclasses import dataclass, field

import jax
import numpy as np

from .._arrays import Array, column_range, detach, namespace
from .._estimator.target import Fit, Points
from .._sums.chunks import map_chunks
from .._sums.exact import Design
from .._sums.lattice import Lattice
from .._sums.tiles import read_size
from .interface import Query
from .nodes import Spread, Surface, fit_nodes, fit_points, spread_rows, term_count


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


def read(surface: Surface, query: Query) -> tuple[Fit, Array]:
    """The back end that interpolates a surface."""
    design, points, count = surface.spread.design, query.points, len(query.live)
    if design.polynomial and points.slopes is None:
        points = Points(points.x, None)
    fit, served = map_chunks(fit_points, surface, points, read_size(count))
    status, rank = np.zeros(count, np.int32), np.full(count, term_count(design), np.int16)
    rank = rank if fit.rank is None else fit.rank
    return fit._replace(status=status, rank=rank, on_lattice=np.ones(count, bool)), served


def on_plan(design: Design, plan: Plan, query: Query) -> tuple[Fit, Array]:
    """The back end of a plan, for rows in the user's order."""
    tolerance = plan.tolerance.astype(query.points.x.dtype)
    return read(fit_nodes(spread_planned(design, plan, query.extra), query.window, tolerance), query)
