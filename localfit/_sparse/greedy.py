"""RODEO (Lafferty and Wasserman 2008): narrow each bandwidth for as long as that clearly moves the estimate."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import Array, fetch, padded
from .._progress import progress
from .._sums.chunks import map_chunks
from .._sums.planning import sample
from .._sums.tiles import bucket
from .derivative import Derivatives, kernel_derivatives

_times = partial(jnp.matmul, precision="highest")

_CHUNK = 2**19
"""Targets times rows times columns, in one call."""


class PaddedRows(NamedTuple):
    """Rows on a unit scale, padded with zero weights; and each one's noise standard deviation."""

    x: Array
    y: Array
    weights: Array
    noise: Array

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, sigma: float) -> "PaddedRows":
        size = min(bucket(len(x)), -(-len(x) // 256) * 256)
        return jax.device_put(padded(cls(x, y, weights, sigma / np.sqrt(weights)), size))


class Reading(NamedTuple):
    """At each target: the estimate, each hⱼZⱼ and hⱼsⱼ, and whether the window can be trusted."""

    estimate: Array
    change: Array
    deviation: Array
    sound: Array


class Step(NamedTuple):
    """The bandwidths, and each one's statistic over its threshold."""

    bandwidth: np.ndarray
    ratio: np.ndarray


def _derivatives(data: PaddedRows, target: Array, bandwidth: Array) -> Derivatives:
    offsets = data.x - target[None]
    return kernel_derivatives(offsets / bandwidth[None], offsets, data.weights)


@jax.jit
def _readings(data: PaddedRows, rows: tuple[Array, Array]) -> Reading:
    equivalent, changes, identified = jax.vmap(lambda *row: _derivatives(data, *row)[:3])(*rows)
    deviation = jnp.sqrt(_times(data.noise**2, changes**2))
    return Reading(_times(equivalent, data.y), _times(data.y, changes), deviation, identified)


def read(data: PaddedRows, targets: np.ndarray, bandwidths: np.ndarray) -> Reading:
    """For a bandwidth per target."""
    size = int(np.clip(_CHUNK // data.x.size, 1, 16))
    return map_chunks(_readings, data, (targets, bandwidths), size)


@jax.jit
def _pooled(data: PaddedRows, targets: Array, bandwidth: Array, rows: Array) -> Array:
    """Σ Zⱼ² over its mean plus 2√(log n) times the root of tr Pⱼ², with Pⱼ the covariance of the Zⱼ."""
    tiny = jnp.finfo(data.x.dtype).tiny

    def one(target: Array) -> tuple[Array, Array, Array]:
        _, changes, identified, unexplained = _derivatives(data, target, bandwidth)
        # Pooling makes even the curvature that a wide window misses in other columns stand out. So σ is
        # raised to the size of the window's residuals, where those are larger.
        missed, noise = _times(jnp.stack([unexplained(data.y), data.noise]) ** 2, (changes**2).sum(1))
        noisy = changes * data.noise[:, None] * jnp.sqrt(jnp.maximum(missed / (noise + tiny), 1))
        return _times(data.y, changes), noisy, identified

    change, noisy, identified = jax.lax.map(one, targets)
    covariance = jnp.einsum("tij,uij->jtu", noisy, noisy, precision="highest")
    threshold = covariance.trace(axis1=1, axis2=2) + 2 * jnp.sqrt((covariance**2).sum((1, 2)) * jnp.log(rows))
    return jnp.where(identified.all(), jnp.sqrt((change**2).sum(0) / (threshold + tiny)), 0)


def widened(data: PaddedRows, targets: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, Reading]:
    """The bandwidths, doubled for any target that is too far from the data, and what they give."""
    bandwidth = np.array(np.broadcast_to(start, targets.shape))
    reading = read(data, targets, bandwidth)
    for factor in 2.0 ** np.arange(1, 30):
        if not len(failed := np.flatnonzero(~reading.sound)):
            break
        trial = read(data, targets[failed], factor * bandwidth[failed])
        bandwidth[failed[trial.sound]] *= factor
        _update(reading, failed[trial.sound], Reading._make(part[trial.sound] for part in trial))
    return bandwidth, reading


def local(
    data: PaddedRows, rows: int, targets: np.ndarray, start: float, factor: float
) -> tuple[list[Step], Reading]:
    """The steps for each target by itself. Its last bandwidths give the reading."""
    bandwidth, reading = widened(data, targets, np.asarray(start))
    active, steps = np.ones(targets.shape, bool), list[Step]()
    with progress("narrowing the windows", "steps") as advance:
        while active.any():
            ratio = abs(reading.change) / (
                reading.deviation * np.sqrt(2 * np.log(rows)) + np.finfo(float).tiny
            )
            steps.append(Step(bandwidth.copy(), np.where(active, ratio, np.nan)))
            active &= (ratio > 1) & (bandwidth * factor > 1 / rows)
            if len(moving := np.flatnonzero(active.any(1))):
                narrower = _narrower(bandwidth, ratio * active, factor)[moving]
                trial = read(data, targets[moving], narrower)
                active[moving[~trial.sound]] = False
                bandwidth[moving[trial.sound]] = narrower[trial.sound]
                _update(reading, moving[trial.sound], Reading._make(part[trial.sound] for part in trial))
            advance(1)
    return steps, reading


def pooled(data: PaddedRows, rows: int, start: float, factor: float) -> list[Step]:
    """The steps for one bandwidth per column, from the statistics at up to 32 rows together."""
    targets = sample(np.asarray(data.x[:rows]), int(np.clip(2**25 // data.x.size, 2, 32)))
    bandwidth, active, steps = np.full(targets.shape[1], start), np.ones(targets.shape[1], bool), list[Step]()
    with progress("narrowing the window", "steps") as advance:
        while active.any():
            ratio = fetch(_pooled(data, targets, bandwidth, np.float64(rows)))
            steps.append(Step(bandwidth, np.where(active, ratio, np.nan)))
            active &= (ratio > 1) & (bandwidth * factor > 1 / rows)
            bandwidth = np.where(active, factor * bandwidth, bandwidth)
            advance(1)
    return steps


def _narrower(bandwidth: np.ndarray, ratio: np.ndarray, factor: float) -> np.ndarray:
    """Curvature that a wide window misses in one column is noise to the others, so far weaker ones wait."""
    return np.where(ratio > 0.5 * ratio.max(-1, keepdims=True), factor * bandwidth, bandwidth)


def _update(reading: Reading, index: np.ndarray, part: Reading) -> None:
    for whole, values in zip(reading, part, strict=True):
        whole[index] = values
