"""Which blocks are worth a test: those whose directions, taken as orthonormal, explain most of the residuals."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from .directions import BROAD, ORDERS, Block
from .working import Working

_LARGEST_BLOCK = 256
_FINEST_PRODUCT = 16
_SHORTLIST = 10
_MOST_FOR_TRIPLES = 2e10
"""Rows times the cube of the columns."""


def size(block: Block) -> int:
    return math.prod(order for _, order in block)


def columns_of(block: Block) -> tuple[int, ...]:
    return tuple(j for j, _ in block)


def screened(model: Working, thorough: bool) -> dict[Block, float]:
    """Promising blocks, with a rough −log p. If `thorough`, also products of columns that show nothing alone."""
    values = model.residuals * model.problem.root / np.sqrt(model.variance * len(model.span))
    present, found = {columns_of(block): block for block in model.blocks}, dict[Block, float]()
    sources = [_single(model, values), _with_stems(model, values)]
    if thorough:
        sources += [_pairs(model, values), _triples(model, values)]
    for block, statistic in (item for source in sources for item in source):
        old = present.get(columns_of(block))
        block = block if old is None else tuple(map(max, block, old))
        count = size(block) - (0 if old is None else size(old))
        if 0 < count < statistic and size(block) <= _LARGEST_BLOCK:
            found[block] = max(found.get(block, 0), (statistic - count * (1 + np.log(statistic / count))) / 2)
    return found


def _best(statistics: np.ndarray) -> Iterator[tuple[int, ...]]:
    count = min(_SHORTLIST, statistics.size)
    places = np.argpartition(-statistics.ravel(), count - 1)[:count]
    return zip(*(axis.tolist() for axis in np.unravel_index(places, statistics.shape)), strict=True)


def _single(model: Working, values: np.ndarray) -> Iterator[tuple[Block, float]]:
    directions, root = model.problem.directions, model.problem.root
    squares = directions.alone(values) ** 2
    # Among correlated columns, the model may leave only a small part of a column to show its effect.
    known = ((model.span.T @ (directions.z * root[:, None])) ** 2).sum(0) / (
        root**2 @ directions.z**2 + 1e-30
    )
    squares[:, 0] /= np.maximum(1 - known, 1e-9)
    totals, relevant = squares.cumsum(1), {j for block in model.blocks for j in columns_of(block)}
    for order in ORDERS:
        for j in sorted(relevant | {j for (j,) in _best(totals[:, order - 1])}):
            yield ((j, order),), totals[j, order - 1]


def _with_stems(model: Working, values: np.ndarray) -> Iterator[tuple[Block, float]]:
    """A block, a part of one, or a column in use, times one more column."""
    directions = model.problem.directions
    relevant = sorted({j for block in model.blocks for j in columns_of(block)})
    curved = sorted({j for block in model.blocks for j, order in block if order > 1})
    stems = {part for block in model.blocks for part in (block, *combinations(block, len(block) - 1)) if part}
    stems |= {((j, order),) for j in relevant for order in (ORDERS[:3] if j in curved else (1,))}
    broad = directions.broad.reshape(len(values), -1)
    fine = {j: directions.of(((j, _FINEST_PRODUCT),)).astype(np.float32) for j in curved}
    for stem in sorted(stems):
        weighted = (directions.of(stem) * values[:, None]).astype(np.float32).T
        totals = ((weighted @ broad) ** 2).sum(0).reshape(-1, BROAD).cumsum(1)
        totals[list(columns_of(stem))] = 0
        for order in ORDERS[:3]:
            for (j,) in _best(totals[:, order - 1]):
                yield tuple(sorted((*stem, (j, order)))), totals[j, order - 1]
        for j in set(curved) - set(columns_of(stem)):
            total = ((weighted @ fine[j]) ** 2).sum(0).cumsum()
            for order in ORDERS[3:5]:
                yield tuple(sorted((*stem, (j, order)))), total[order - 1]


def _pairs(model: Working, values: np.ndarray) -> Iterator[tuple[Block, float]]:
    broad = model.problem.directions.broad
    flat, columns = broad.reshape(len(values), -1), broad.shape[1]
    squares = ((flat * values.astype(np.float32)[:, None]).T @ flat).reshape(
        columns, BROAD, columns, BROAD
    ) ** 2
    for first, second in (1, 1), (2, 1), (4, 1), (2, 2), (4, 4):
        totals = squares[:, :first, :, :second].sum((1, 3)) * (1 - np.eye(columns))
        for i, j in _best(totals):
            yield tuple(sorted([(i, first), (j, second)])), totals[i, j]


def _triples(model: Working, values: np.ndarray) -> Iterator[tuple[Block, float]]:
    z = np.ascontiguousarray(model.problem.directions.broad[:, :, 0])
    if len(z) * z.shape[1] ** 3 > _MOST_FOR_TRIPLES:
        return
    for i in range(z.shape[1] - 2):
        rest = z[:, i + 1 :]
        totals = np.triu((rest * (z[:, i] * values.astype(np.float32))[:, None]).T @ rest, 1) ** 2
        j, k = divmod(int(totals.argmax()), len(totals))
        yield ((i, 1), (i + 1 + j, 1), (i + 1 + k, 1)), totals[j, k]
