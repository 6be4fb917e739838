"""A span's radius over a lattice, and which of ever coarser lattices suits each place.

The rows in a ball around every node are a convolution of the spread rows. So a few of those give the radius at
all the nodes, without its finest wiggles, and no neighbour is searched for.
"""

from typing import NamedTuple

import numpy as np
import scipy

from .._arrays import Array
from .._estimator.span import Span
from .._sums.lattice import Lattice, coarsen, refine

_BALLS = np.linspace(np.log(0.35), np.log(3.3), 16)
"""The logs of the radii that are counted, over the least that a lattice is meant for."""

_POOLED = 25
"""The fewest nodes that the wiggles' size is taken from. With fewer it dips by chance; more are less local."""


class Resolution(NamedTuple):
    """A lattice, and the nodes to fit on it. Those whose windows are wider take their fits from the next level."""

    lattice: Lattice
    wanted: np.ndarray
    wide: Array = None
    logs: Array = None  # of the smooth radius, at the nodes of `lattice.coarser`
    roughness: Array = None  # how far the true log strays from that


def levels(span: Span, lattice: Lattice, counts: np.ndarray, stray: np.ndarray) -> list[Resolution]:
    """From fine to coarse. The first lattice is for radii from the span's least, and each next one for twice that.

    `counts` are the rows, spread onto it, and `stray` those that it does not span. All are in the user's units.
    """
    found, least = list[Resolution](), span.least
    while True:
        coarser = lattice.coarser
        if len(lattice.shape) == 1 or span.share > 0.9:  # Neighbours are then cheap, or the counts level off.
            logs, blur = np.log(span.radius(coarser.nodes)).reshape(coarser.shape), np.zeros(coarser.shape)
        else:
            logs, blur = _counted(span, lattice, counts, stray, least)
        smooth, wiggles = _smoothed(logs)
        radius, used = np.exp(refine(smooth, lattice.shape)[..., 0]), counts != 0
        wide = (radius >= 2 * least) & (max(lattice.shape) > 8)
        wanted = used & ~wide & (radius > (0.55 if found else 0.42) * least)
        found.append(Resolution(lattice, wanted, wide, smooth, np.hypot(wiggles, blur[..., None])))
        if not (wide & used).any():
            return found
        lattice, counts, least = coarser, coarsen(counts[..., None])[..., 0], 2 * least


def _counted(
    span: Span, lattice: Lattice, counts: np.ndarray, stray: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """At the nodes of `lattice.coarser`: the radius's log, and the spread of what counting in balls misses of it."""
    table = _in_balls(counts, lattice.spacing / span.scale, least * np.exp(_BALLS), lattice.coarser.shape)
    table = table.reshape(len(_BALLS), -1)
    place, slope = _crossing(table, np.full(table.shape[1], span.count - 0.5))
    if len(stray) and len(inside := np.flatnonzero(place < len(_BALLS) - 1)):
        radius, nodes = (
            least * np.exp(np.interp(place[inside], range(len(_BALLS)), _BALLS)),
            lattice.coarser.nodes,
        )
        tree = scipy.spatial.KDTree(np.clip((stray - lattice.origin) / span.scale, -1e100, 1e100))
        more = tree.query_ball_point(
            (nodes[inside] - lattice.origin) / span.scale, radius, return_length=True
        )
        place[inside], slope[inside] = _crossing(table[:, inside], np.maximum(span.count - 0.5 - more, 1))
    step = _BALLS[1] - _BALLS[0]
    # Between two balls the count is a Brownian bridge, whose steps are sets of tied rows.
    blur = 0.4 * step * np.sqrt(span.ties / (span.count * slope))
    return tuple(a.reshape(lattice.coarser.shape) for a in (np.log(least) + _BALLS[0] + step * place, blur))


def _in_balls(
    counts: np.ndarray, spacing: np.ndarray, radii: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """The rows within each radius of every other node. A ball's soft edge adds no volume to first order."""
    reach = np.minimum(radii[-1] / spacing + 4, np.add(counts.shape, 4)).astype(int)
    padded = [
        2 * scipy.fft.next_fast_len((size + more + 9) // 2, True)
        for size, more in zip(counts.shape, reach, strict=True)
    ]
    steps = [
        (np.arange(-more, more + 1) * step).astype(np.float32)
        for more, step in zip(reach, spacing, strict=True)
    ]
    distance, width = np.sqrt(sum(step**2 for step in np.ix_(*steps))), 0.7 * spacing.max()
    spectrum = scipy.fft.rfftn(counts.astype(np.float32), padded, workers=-1)
    # The coarser lattice starts two nodes earlier, and the balls are centred `reach` nodes in.
    nodes = np.ix_(*(more - 2 + 2 * np.arange(size) for more, size in zip(reach, shape, strict=True)))
    table = []
    for radius in radii:
        z = ((radius - distance) / width).astype(np.float32)
        ball = scipy.special.ndtr(z) + z * np.exp(-0.5 * z * z) * np.float32(0.5 / np.sqrt(2 * np.pi))
        table.append(
            scipy.fft.irfftn(spectrum * scipy.fft.rfftn(ball, padded, workers=-1), padded, workers=-1)[nodes]
        )
    return np.array(table)


def _crossing(table: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place between the balls where each column reaches its count, and its log's slope from ball to ball."""
    every, last = np.arange(len(count)), len(table) - 1
    below = np.clip((table < count).sum(0) - 1, 0, last - 1)
    around = np.log(np.maximum(table[np.clip(below + np.arange(-1, 3)[:, None], 0, last), every], 0.5))
    before, slope, after = np.maximum(np.diff(around, axis=0), 1e-3)
    share = np.clip((np.log(count) - around[1]) / slope, 0, 1)
    bend = np.clip((after - before) / (4 * slope), -1, 1) * (below > 0) * (below < last - 1)
    return below + share + share * (1 - share) * bend, slope


def _smoothed(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the wiggles from node to node, and their local size."""
    smooth, wiggles = logs, np.zeros_like(logs)
    for axis in range(logs.ndim):
        ends = [(2, 2) if each == axis else (0, 0) for each in range(logs.ndim)]
        smooth = smooth - np.diff(np.pad(smooth, ends, "reflect", reflect_type="odd"), 4, axis) / 16
        wiggles += (np.diff(np.pad(logs, ends, "reflect", reflect_type="odd"), 4, axis) / 6) ** 2 / logs.ndim
    side = max(round(_POOLED ** (1 / logs.ndim)), 5)
    return smooth[..., None], 0.8 * np.sqrt(abs(scipy.ndimage.uniform_filter(wiggles, side)))[..., None]
