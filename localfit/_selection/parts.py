"""The score of large data, in parts: rows that a lattice serves, and rows that are fitted exactly."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._engine.devices import place
from .._engine.exact import Targets
from .._engine.loop import sparse_sum
from .._engine.planning import MOST_COLUMNS
from .._engine.tiles import bucket, layout, tile_sizes
from .._progress import progress
from .._smoother.hybrid import Bulk
from .._smoother.local import Care, Points, Status
from .._smoother.nodes import Spread, fit_nodes, fit_points
from .._smoother.smoother import Smoother
from .._smoother.tiled import placed
from .._staging import Array, padded, take
from .._window import Window
from .criteria import Criterion, Problem, Scoring, criterion_of, totals, without_own_rows
from .space import window_at


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OnLattice:
    """Rows, in chunks, that are scored by the lattice alone. No error is estimated: a score needs less."""

    spread: Spread
    points: Points
    y: Array
    weight: Array
    criterion: Criterion

    def scored(self, window: Window, most: float, reduce: Any) -> Any:
        """`reduce` applied to the function that gives a chunk's y, weights and fits, and to the chunks."""
        surface = fit_nodes(self.spread, window, None)

        def fitted(chunk: tuple[Points, Array, Array]) -> tuple[Array, Array, Any]:
            points, y, weight = chunk
            fit, served = fit_points(surface, points)
            fit = fit._replace(status=jnp.where(served, Status.OK.value, Status.EMPTY.value))
            return y, weight, without_own_rows(fit, y, weight, self.criterion.name, most)

        return reduce(fitted, (self.weight > 0).any(1), (self.points, self.y, self.weight))


def on_lattice(spread: Spread, bulk: Bulk, weight: np.ndarray, rows: Any, criterion: Criterion) -> OnLattice:
    """The part that scores these rows (an index or a slice) with these weights."""
    sources, chunk = bulk.design.sources, tile_sizes().rows
    arrays = (
        Points(sources.x[rows], sources.basis[rows] if spread.order else None),
        sources.y[rows],
        weight[rows],
    )
    points, y, weight = place(bulk.design.mesh, chunked(arrays, chunk))
    return OnLattice(place(bulk.design.mesh, spread), points, y, weight, criterion)


def chunked(rows: Any, chunk: int) -> Any:
    """Rows cut into chunks, of which there are few different numbers."""
    count = -(-len(jax.tree.leaves(rows)[0]) // chunk)
    step = 2 ** max(count.bit_length() - 3, 0)
    return jax.tree.map(lambda a: a.reshape(-1, chunk, *a.shape[1:]), padded(rows, step * chunk))


def exactly(
    bulk: Bulk,
    scoring: Scoring,
    rows: np.ndarray,
    weight: np.ndarray,
    widest: Window | None,
    criterion: Criterion,
) -> Problem:
    """The part that scores these rows exactly, with these weights, at bandwidths up to `widest` if given."""
    filtered = widest is not None and scoring.groups is None and bulk.x.shape[1] <= MOST_COLUMNS
    index = bulk.in_reach(bulk.x[rows], widest) if widest is not None and filtered else None
    near, sources = bulk.subset(index), bulk.design.sources
    design = near.tiles
    if scoring.groups is None:
        own = near.order.inverse()[rows if index is None else np.searchsorted(index, rows)]
    else:
        design, own = design.with_sources(group=near.order.arrange(scoring.groups)), scoring.groups[rows]
    order = layout(sources.x[rows], bucket(len(rows)) if len(rows) > 64 else 64)
    x, basis, y = (take(array, order.arrange(rows)) for array in sources[:3])
    group = order.arrange(own) if scoring.criterion == "cv" else np.full(len(x), -1, np.int32)
    weight = order.pad_zero(weight.astype(x.dtype))
    return Problem(placed(design, len(x)), Targets(x, basis, group, weight > 0), y, weight, criterion)


def _totals(part: OnLattice | Problem, window: Window, careful: bool) -> tuple[Array, Array]:
    if isinstance(part, Problem):
        fit, unsure = part.fit(window, careful=careful)
        return totals(part.y, part.weight, fit), unsure

    def summed(fitted: Any, active: Array, chunks: Any) -> Array:
        # A row that the lattice cannot serve counts as somewhat worse than guessing the mean.
        return sparse_sum(
            lambda chunk: totals(*fitted(chunk), miss=1.5 * part.spread.deviation), active, chunks
        )

    return part.scored(window, 0.9, summed), jnp.zeros(1, bool)


@partial(jax.jit, static_argnames="careful")
def part_totals(part: OnLattice | Problem, window: Window, *, careful: bool) -> tuple[Array, Array]:
    """The `totals` of a part."""
    return _totals(part, window, careful)


@partial(jax.jit, static_argnames="careful")
def part_slopes(part: OnLattice | Problem, width: Array, point: Array, *, careful: bool) -> tuple[Any, Array]:
    """The same, and their derivatives. In forward mode the rows are only read, and never spread again."""

    def both(point: Array) -> tuple[Array, tuple[Array, Array]]:
        values, unsure = _totals(part, window_at(point, width), careful)
        return values, (values, unsure)

    slopes, (values, unsure) = jax.jacfwd(both, has_aux=True)(point)
    return (values, slopes), unsure


@jax.jit
def thin_rows(part: OnLattice, window: Window) -> Array:
    """Which rows the lattice cannot score at this bandwidth."""

    def marked(fitted: Any, _: Array, chunks: Any) -> Array:
        return jax.lax.map(lambda chunk: fitted(chunk)[2].status != Status.OK.value, chunks).ravel()

    return part.scored(window, 0.6, marked)


def score_large(smoother: Smoother, scoring: Scoring, scored: np.ndarray, window: Window) -> np.ndarray:
    """The score over all the `scored` rows, with every fit within the tolerance."""
    bulk, sources = smoother.bulk, smoother.data.sources
    weight = np.where(scored, sources.weight, 0)
    criterion = criterion_of(smoother, scoring.criterion, sources.y, weight)
    total = np.zeros(len(criterion.norm) + 1, smoother.dtype)
    if scoring.groups is None and sources.x.shape[1] <= MOST_COLUMNS:
        fit = bulk.fit(Points(sources.x, sources.basis), scored, window, None, passing=False)
        fit = without_own_rows(fit, sources.y, weight, criterion.name, 0.2)
        scored = scored & (fit.status != Status.OK.value)
        total = totals(sources.y, np.where(scored, 0, weight), fit)
    rows = np.flatnonzero(scored)
    step = max(tile_sizes().pairs // len(sources.x), 6144)
    rows = rows[layout(sources.x[rows], len(rows)).index] if len(rows) > step else rows
    with progress("scoring", "rows", len(rows)) as advance:
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            total = total + exactly(bulk, scoring, some, weight[some], window, criterion).totals(
                window, Care()
            )
            advance(len(some))
    return criterion.score(criterion.errors(total))


def with_kernel(part: OnLattice, kernel: Any) -> OnLattice:
    """The same rows and lattice under another kernel."""
    return replace(part, spread=replace(part.spread, design=replace(part.spread.design, kernel=kernel)))
