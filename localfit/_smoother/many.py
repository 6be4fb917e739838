"""Exact fits of many small data sets at once."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from .._estimator.local import fit_targets
from .._estimator.target import Fit, Points
from .._sums.batches import map_members
from .._sums.exact import Design, Targets
from .._sums.tiles import bucket, layout, tile_shape
from .._window import Window
from .smoother import Smoother, in_user_units, in_working_units


def common_sizes(rows: list[int]) -> list[int]:
    """Padded sizes: buckets, except that the smallest is cut down to the longest data set in it."""
    least = -(-max((count for count in rows if count <= bucket(0)), default=0) // 64) * 64
    return [least if count <= least else bucket(count) for count in rows]


def trimmed(design: Design, size: int) -> Design:
    """An arranged design with less padding, for one device."""
    return replace(design, sources=jax.tree.map(lambda array: array[:size], design.sources), mesh=None)


def evaluate_many(jobs: list[tuple[Smoother, Points, Window]], mesh: Mesh | None) -> list[Fit]:
    """`evaluate` for each job, whose targets must all be present."""
    sizes = common_sizes([len(smoother.data.sources.x) for smoother, _, _ in jobs])
    counts, members, layouts = common_sizes([len(points.x) for _, points, _ in jobs]), [], []
    wanted = [in_working_units(smoother, points) for smoother, points, _ in jobs]
    for (smoother, _, window), points, size, count in zip(jobs, wanted, sizes, counts, strict=True):
        layouts.append(rows := layout(points.x, count, tile_shape(size, count)[1]))
        x, basis, _ = points.take(rows.index)
        targets = Targets(x, basis, np.full(count, -1, np.int32), np.arange(count) < rows.rows)
        members.append((trimmed(smoother.design, size), targets, window.astype(smoother.dtype)))
    fits = map_members(_fit, members, [None] * len(jobs), mesh, "fitting")
    return [
        in_user_units(fit.take(rows.inverse()), job[0], at)
        for fit, rows, job, at in zip(fits, layouts, jobs, wanted, strict=True)
    ]


def _fit(member: tuple[Design, Targets, Window], _: Any) -> Fit:
    return fit_targets(*member, careful=True)[0]._replace(rank=None, global_weights=None)
