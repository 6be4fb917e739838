"""The score of large data, in parts: rows that a lattice serves, and rows that are fitted exactly."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, padded, take
from .._backends.dataset import Dataset
from .._backends.interface import Query
from .._backends.nodes import Spread, fit_nodes, fit_points
from .._backends.tiles import placed, tiled_for
from .._estimator.target import Fit, Points, Status
from .._progress import progress
from .._smoother.fit import fit_query
from .._smoother.smoother import Smoother
from .._sums.devices import place, threaded
from .._sums.exact import Targets
from .._sums.loop import sparse_map, sparse_sum
from .._sums.planning import roughness
from .._sums.threads import in_threads
from .._sums.tiles import FEW_ROWS, bucket, layout, tile_sizes
from .._window import Window
from .criteria import Criterion, Problem, Scoring, criterion_of, totals, without_own_rows
from .held_out import held_out, with_level_leverage
from .objective import Score
from .space import window_at

LEAST_SCORED = 147_456
"""A score over this many rows, or an eighth of them all if that is more, places h to within about 5%."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OnLattice:
    """Rows, in chunks, that are scored by the lattice alone. No error is estimated: a score needs less."""

    spread: Spread
    points: Points
    y: Array
    weight: Array
    criterion: Criterion

    def measure(self, point: Array, width: Array, *, careful: bool) -> tuple[Array, Array]:
        """As a `Part`. A row that the lattice cannot score is somewhat worse than a guess."""
        fitted, miss = self._fitter(window_at(point, width)), 1.5 * self.spread.deviation
        chunks, active = (self.points, self.y, self.weight), (self.weight > 0).any(1)
        total = sparse_sum(lambda chunk: totals(chunk[1], chunk[2], fitted(chunk), miss=miss), active, chunks)
        return total, jnp.zeros_like(total[0])

    def thin(self, window: Window) -> Array:
        """Which rows the lattice cannot score at this bandwidth."""
        fitted, chunks = self._fitter(window), (self.points, self.y, self.weight)
        status = sparse_map(lambda chunk: fitted(chunk).status, (self.weight > 0).any(1), chunks)
        return status.ravel() != Status.OK.value

    def _fitter(self, window: Window) -> Callable[[Any], Fit]:
        surface = fit_nodes(self.spread, window, None)

        def fitted(chunk: tuple[Points, Array, Array]) -> Fit:
            points, y, weight = chunk
            fit, served = fit_points(surface, points)
            fit = fit._replace(status=jnp.where(served, Status.OK.value, Status.EMPTY.value))
            return without_own_rows(fit, y, weight, self.criterion.name, 0.9)

        return fitted


def on_lattice(
    spread: Spread, dataset: Dataset, weight: np.ndarray, rows: np.ndarray, criterion: Criterion
) -> OnLattice:
    """The part that scores these rows; `weight` has an entry for every row."""
    sources, chunk = dataset.design.sources, tile_sizes().rows
    arrays = (
        Points(sources.x[rows], sources.basis[rows] if spread.order else None),
        sources.y[rows],
        weight[rows],
    )
    points, y, weight = place(dataset.design.mesh, chunked(arrays, chunk))
    return OnLattice(place(dataset.design.mesh, spread), points, y, weight, criterion)


def chunked(rows: Any, chunk: int) -> Any:
    """Rows cut into chunks, of which there are few different numbers."""
    count = -(-len(jax.tree.leaves(rows)[0]) // chunk)
    # XLA would inline a loop of one chunk, and then work out the nodes' fits again for every row.
    step = 2 ** max(count.bit_length() - 3, 1)
    return jax.tree.map(lambda a: a.reshape(-1, chunk, *a.shape[1:]), padded(rows, step * chunk))


def exactly(
    dataset: Dataset,
    scoring: Scoring,
    rows: np.ndarray,
    weight: np.ndarray,
    widest: Window | None,
    criterion: Criterion,
) -> list[Problem]:
    """The parts that score these rows exactly, with these weights, at bandwidths up to `widest` if given."""
    index = (
        dataset.in_reach(dataset.x[rows], widest) if widest is not None and scoring.groups is None else None
    )
    near, sources = dataset.subset(index), dataset.design.sources
    design = near.tiles
    if scoring.groups is None:
        own = near.order.inverse()[rows if index is None else np.searchsorted(index, rows)]
    else:
        design, own = design.with_sources(group=near.order.arrange(scoring.groups)), scoring.groups[rows]
    design = tiled_for(design, len(rows))
    size = tile_sizes().part if len(design.sources.x) > FEW_ROWS else bucket(len(rows))
    guide = dataset.guide and dataset.guide.sharpness
    order = layout(sources.x[rows], -(-len(rows) // size) * size, design.tile_shape(size)[1], guide)
    x, basis, y = (take(array, order.arrange(rows)) for array in sources[:3])
    group = order.arrange(own) if scoring.criterion == "cv" else np.full(len(x), -1, np.int32)
    weight, design = order.pad_zero(weight.astype(x.dtype)), placed(design, size)
    changes = held_out(dataset.design, order.arrange(rows), scoring.groups, scoring.criterion == "cv")
    whole = Targets(x, basis, group, weight > 0), y, weight, changes
    parts = (jax.tree.map(lambda array, i=i: array[i : i + size], whole) for i in range(0, len(x), size))
    return [Problem(design, at, y, weight, criterion, held_out=changes) for at, y, weight, changes in parts]


thin_rows = jax.jit(OnLattice.thin)


def score_large(smoother: Smoother, scoring: Scoring, scored: np.ndarray, window: Window) -> np.ndarray:
    """The score over all the `scored` rows, with every fit within the tolerance."""
    dataset, sources = smoother.dataset, smoother.data.sources
    weight = np.where(scored, sources.weight, 0)
    criterion = criterion_of(smoother, scoring.criterion, smoother.data.observed, weight)
    total = np.zeros(len(criterion.norm) + 1, smoother.dtype)
    dataset.guide = dataset.guide or window
    if scoring.groups is None:
        fit = fit_query(smoother, Query(Points(sources.x, sources.basis), scored, window))
        fit = with_level_leverage(fit, smoother.data)
        fit = without_own_rows(fit, sources.y, weight, criterion.name, 0.2)
        scored = scored & (fit.status != Status.OK.value)
        total = totals(sources.y, np.where(scored, 0, weight), fit)
    rows = np.flatnonzero(scored)
    parts = exactly(dataset, scoring, rows, weight[rows], window, criterion) if len(rows) else []
    with progress("scoring", "parts", len(parts)) as advance:
        for part in in_threads(lambda part: part.totals(window), parts, threaded(dataset.design.mesh)):
            total = total + part
            advance(1)
    return criterion.score(total)


def with_kernel(part: OnLattice, kernel: Any) -> OnLattice:
    """The same rows and lattice under another kernel."""
    return replace(part, spread=replace(part.spread, design=replace(part.spread.design, kernel=kernel)))


def lattice_scorer(
    smoother: Smoother, scoring: Scoring, rows: np.ndarray, narrowest: Window
) -> Callable[[Window], np.ndarray] | None:
    """The score of these rows at any wider window, all from one lattice; None if no lattice suits."""
    dataset, design = smoother.dataset, smoother.data
    if scoring.groups is not None or design.family or not design.kernel.on_lattice(dataset.x.shape[1]):
        return None
    lattice = dataset.lattice(narrowest, 1.3 * roughness(design.kernel) * narrowest.sharpness)
    if dataset.cost(lattice) > 2e9:
        return None
    criterion = criterion_of(smoother, scoring.criterion, design.observed[rows], design.sources.weight[rows])
    part = on_lattice(dataset.spread(lattice), dataset, design.sources.weight, rows, criterion)
    score = Score([part], np.ones(dataset.x.shape[1], smoother.dtype), mesh=design.mesh, follow=False)
    return lambda window: criterion.score(
        score.totals(-np.log(window.precision[None], dtype=smoother.dtype))[0]
    )
