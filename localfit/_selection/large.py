"""The bandwidth search for large data.

Which rows a lattice can score, and which rows the others need, depends on the bandwidth. So the search moves
within a region for which that has been settled, and settles it anew when it comes to the region's edge. The
data is spread once, unless the bandwidth becomes too narrow for that lattice.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._arrays import Array
from .._backends.dataset import RESPONSES_AT_ONCE
from .._kernels import LATTICE_COLUMNS, Weighting
from .._progress import progress
from .._smoother.smoother import Smoother
from .._sums import planning
from .._sums.devices import place
from .._sums.lattice import Lattice
from .._sums.threads import background
from .._sums.tiles import tile_sizes
from .._window import Window
from .criteria import Criterion, Problem, Scoring, criterion_of
from .minimise import Box, Descent, Minimum, Pattern, minimise, pointwise
from .objective import Score
from .parts import (
    LEAST_SCORED,
    OnLattice,
    chunked,
    exactly,
    on_lattice,
    thin_rows,
    with_kernel,
)
from .scales import THINNEST, scales_of, without_remote
from .scan import gaussian_ratio
from .space import Search, Selection, box_of, report, window_at, with_shears
from .thinned import ThinnedScan

Parts = list[OnLattice | Problem]

_NARROWER, _WIDER = np.log(1.45), np.log(2.0)
"""How far a region extends from its middle."""

_MOST_REGIONS, _MOST_PROBES, _SHORTEST_STEP = 25, 3, 5e-3
_PAIRS = 2e8
"""Where more pairs than this would be visited, a subset of the rows is scored against all the data."""

_LEAST_SUBSET, _GREATEST_SUBSET = 1536, 24_576
_CLEAN = 0.03
"""Below this share of sd(y), residuals are no larger than the errors of a lattice that is not checked."""

_SCANNED_ROWS = 12_288
"""On the first lattice, or a quarter of those scored. Fewer give a worse start, and so more steps of the descent."""


def select_large(smoother: Smoother, scoring: Scoring, search: Search) -> Selection:
    """As `select`, for one bandwidth."""
    with progress("selecting a bandwidth", "trials"), background() as start:
        run = _LargeSearch(smoother, scoring, search)
        # The narrowest windows do not depend on the first descent, so they are fitted beside it.
        scan = start(ThinnedScan.of_bandwidths, smoother, scoring, run.scales, run.box)
        best, total = run.descend(run.best_on_lattice() if run.gridded else scan.result().best(), run.box)
        if (finer := scan.result().finer(best.point)) is not None:
            best, total = min((best, total), run.descend(finer, run.box), key=lambda end: end[0].loss)
        if search.matrix and len(best.point) > 1:
            best, total = run.descend(*with_shears(best.point, run.box, run.kernel.categorical))
    return report(best, best.point, run.criterion.score(total()), run.scales, search)


class _LargeSearch:
    """One search, and the lattice that it is using."""

    def __init__(self, smoother: Smoother, scoring: Scoring, search: Search) -> None:
        self.smoother, self.scoring, self.search, self.dataset = smoother, scoring, search, smoother.dataset
        sources = smoother.data.sources
        self.scales, self.kernel = scales_of(smoother), smoother.data.kernel
        self.width, self.box = self.scales.width, box_of(self.scales, search.bounds)
        self.gridded = (
            scoring.groups is None
            and len(self.width) <= LATTICE_COLUMNS
            and sources.y.shape[1] <= RESPONSES_AT_ONCE
        )
        self.gridded &= not self.kernel.categories and smoother.data.family is None
        self.weight = sources.weight * self.scales.scored
        most = max(LEAST_SCORED, len(self.weight) // 8) if self.gridded else _GREATEST_SUBSET
        self.rows = without_remote(sources.x, planning.sample(np.flatnonzero(self.weight), most), self.width)
        self.criterion = self._criterion(self.rows)
        self._fineness = planning.roughness(self.kernel) * planning.degree_factor(smoother.data.degree)
        self.dense: OnLattice | None = None
        self.clean = False  # whether the residuals have proved too small for a lattice to score

    def best_on_lattice(self) -> np.ndarray:
        """Of the windows that the first lattice resolves. It tells those apart far better than a sample does."""
        lattice, ratio = self._first_lattice(), gaussian_ratio(self.kernel, len(self.width))
        self._spread(lattice)
        assert self.dense is not None
        some = planning.sample(self.rows, max(_SCANNED_ROWS, len(self.rows) // 4))
        part = on_lattice(self.dense.spread, self.dataset, self.weight, some, self._criterion(some))
        # A Gaussian stands in for any kernel here, as it needs the fewest nodes.
        parts: Parts = [with_kernel(part, Weighting("gaussian"))]
        finest = np.log(1.5 * lattice.spacing / self.width) + ratio
        box = Box(self.box.clip(finest), self.box.clip(np.maximum(finest, ratio)))
        count, halvings = (9, 1) if len(finest) == 1 else (5, 0)
        line, score = (
            np.linspace(box.high, box.low, count),
            Score(parts, self.width, mesh=self.dataset.design.mesh, follow=False),
        )
        loss = pointwise(lambda point: score((point[None] - ratio).astype(self.width.dtype), False)[0][0])
        return minimise(loss, line, box, pattern=Pattern(0.5, halvings)).point

    def _past_failures(self, point: np.ndarray, parts: Parts, region: Box) -> np.ndarray:
        """The best of ever wider bandwidths. Thin rows make the score jump, which no gradient shows."""
        criterion, best, least = self.criterion, point, np.inf
        share = float(np.asarray(parts[0].weight).sum()) / criterion.weight
        scores = self._score(parts[:1]), self._score(parts[1:])
        for step in np.linspace(0, _WIDER, 4):
            trial = region.clip(point + step).astype(point.dtype)
            dense, thin = (score.totals(trial[None])[0] for score in scores)
            if criterion.loss(dense / share) > least:
                return best  # Wider still would be worse even if the thin rows fared like the others.
            if (loss := criterion.loss(dense + thin)) < least:
                best, least = trial, loss
        return trial if criterion.loss(dense / share) < least - 1e-3 else best

    def _first_lattice(self) -> Lattice:
        """Fine enough for the bandwidth that a fairly wiggly surface would have, over all but stray rows."""
        rows, columns = self.dataset.x.shape
        nodes = {1: min(rows / 2, 2_000), 2: 10 * rows ** (1 / 4.3), 3: min(rows, 2e5) ** (1 / 3)}[columns]
        box = planning.bulk_of(self.dataset.x, self.dataset.extent)
        return planning.cover(box[0], box[1], nodes / np.where(box[1] > box[0], box[1] - box[0], np.inf))

    def _criterion(self, rows: np.ndarray) -> Criterion:
        return criterion_of(
            self.smoother, self.scoring.criterion, self.smoother.data.observed[rows], self.weight[rows]
        )

    def _spread(self, lattice: Lattice) -> None:
        spread = self.dataset.spread(lattice)
        if self.dense is None:
            self.dense = on_lattice(spread, self.dataset, self.weight, self.rows, self.criterion)
        else:
            self.dense = replace(self.dense, spread=place(self.dataset.design.mesh, spread))

    def _score(self, parts: Parts) -> Score:
        return Score(parts, self.width, mesh=self.dataset.design.mesh)

    def descend(self, start: np.ndarray, box: Box) -> tuple[Minimum, Callable[[], np.ndarray]]:
        """Descend through as many regions as it takes. Also gives a way to get the totals at the end."""
        point, search = start.astype(self.width.dtype), self.search
        probing = len(point) == len(self.width)
        path, losses = list[Array](), list[Array]()
        for count in range(_MOST_REGIONS):
            probing &= count < _MOST_PROBES
            region = self._region(point, box)
            parts = self._parts(point, region)
            if probing and len(parts) > 1 and isinstance(parts[0], OnLattice):
                point = self._past_failures(point, parts, region)
                if (point >= region.high - 1e-3)[region.high < box.high].any():
                    continue
            probing = False
            score, rough = self._score(parts), not self.kernel.continuous and len(point) == len(self.width)
            # A gain far below 1 / rows is less than one degree of freedom is worth.
            gain = 0.1 / max(int(np.count_nonzero(np.asarray(parts[0].weight))), 100)
            descent = Descent(search.max_steps, search.optimizer, score.value_fn, _SHORTEST_STEP, gain)
            pattern = Pattern(_NARROWER, 1, dense=True) if rough else None
            run = minimise(score, point[None], region, pattern=pattern, descent=descent)
            path, losses = (
                [*path[:-1], *run.path[: run.steps + 1]],
                [*losses[:-1], *run.losses[: run.steps + 1]],
            )
            point, edges = run.point, zip(region, box, strict=True)
            stopped = any(((abs(point - edge) < 0.02) & (edge != end)).any() for edge, end in edges)
            residual = np.exp(run.loss) / np.sqrt(self.criterion.weight)
            if isinstance(parts[0], OnLattice) and residual < _CLEAN * self.dataset.scale.min():
                self.clean = stopped = True
            if not stopped or len(path) > search.max_steps:
                break
        steps = min(len(path) - 1, search.max_steps)
        kept = np.minimum(np.arange(search.max_steps + 1), steps) + len(path) - 1 - steps
        whole = run._replace(path=np.array(path)[kept], losses=np.array(losses)[kept], steps=np.int32(steps))
        return whole._replace(converged=run.converged & (not stopped)), lambda: score.totals(point[None])[0]

    def _region(self, point: np.ndarray, box: Box) -> Box:
        columns = len(self.width)
        if not self.gridded:
            return box
        wide = point[:columns] > gaussian_ratio(self.kernel, columns) - 1
        low = np.where(wide, np.minimum(point[:columns] - _NARROWER, 0), point[:columns] - _NARROWER)
        high = np.where(wide, np.inf, point[:columns] + _WIDER)
        if self.dense is not None and not self.clean:
            # Spread anew only once the descent has come to the limit of this lattice.
            finest = np.log(
                1.26 * self._fineness * np.asarray(self.dense.spread.lattice.spacing) / self.width
            )
            low = np.maximum(low, finest) if (point[:columns] > finest + 0.1).all() else low
        # A shear may move as far as makes the window half as sharp again along its column.
        sharpness, (i, j) = window_at(point, self.width).sharpness * self.width, np.tril_indices(columns, -1)
        turn = np.maximum(sharpness[j], 1) * np.exp(point[i]) if len(point) > columns else np.zeros(0)
        ends = np.append(low, point[columns:] - turn), np.append(high, point[columns:] + turn)
        return Box(*(box.clip(end).astype(point.dtype) for end in ends))

    def _parts(self, point: np.ndarray, region: Box) -> Parts:
        """The lattice for the rows that it can score in this region, and the exact engine for the others."""
        columns, rows, parts = len(self.width), self.rows, Parts()
        narrow = point.copy()
        narrow[:columns] = region.low[:columns]
        self.dataset.guide = window = window_at(narrow, self.width)
        if self.gridded and not self.clean and self._lattice_suits(window):
            assert self.dense is not None
            thin = np.asarray(thin_rows(self.dense, window))[: len(rows)]
            weight = self.weight[rows] * ~thin
            if not thin.all():
                # A guarded fit is tame in its thin tails, so a few rows there need not be scored at all.
                if self.smoother.guarded and thin.mean() <= THINNEST:
                    weight, thin = weight * (self.criterion.weight / weight.sum()), np.zeros_like(thin)
                weight = place(self.dataset.design.mesh, chunked(weight, tile_sizes().rows))
                parts.append(replace(self.dense, weight=weight))
            rows = rows[thin]
        if len(rows):
            widest = window_at(region.high, self.width) if len(point) == columns else None
            pairs = planning.pairs_per_target(
                self.dataset.x, self.dataset.x[planning.sample(rows, 32)], self.kernel, window
            )
            # A tile of rows from a subset is far wider than any one window.
            pairs = pairs if self.gridded else max(pairs, len(self.dataset.x))
            some = planning.sample(rows, int(np.clip(_PAIRS / pairs, _LEAST_SUBSET, _GREATEST_SUBSET)))
            weight = self.weight[some] * (self.weight[rows].sum() / self.weight[some].sum())
            parts += exactly(self.dataset, self.scoring, some, weight, widest, self.criterion)
        return parts

    def _lattice_suits(self, window: Window) -> bool:
        """Whether the lattice in use, or else a finer one, resolves this window at a fair cost."""
        density = window.sharpness * self._fineness
        if (
            self.dense is not None
            and (np.asarray(self.dense.spread.lattice.spacing) * density <= 1 / 1.25).all()
        ):
            return True
        lattice = self.dataset.lattice(window, 1.6 * density)
        if (
            self.dataset.cost(lattice) > 4 * _PAIRS
            or self.dataset.saving(lattice, window, None, self.dataset.x) < 0
        ):
            return False
        self._spread(lattice)
        return True
