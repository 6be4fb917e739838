"""The matrix L = ∂m̂/∂y of a learnt fit is never formed: it is probed with random columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .average import Average
from .stage import Change


def batch_size(rows: int) -> int:
    """Columns per call of the engine: one size, so that it is compiled once."""
    return 128 if rows <= 5000 else 16 if rows <= 200_000 else 4


def signs(rows: int, count: int) -> Iterator[np.ndarray]:
    """At least `count` columns of ±1, in batches."""
    generator, size = np.random.default_rng(0), batch_size(rows)
    return (generator.choice([-1.0, 1.0], (rows, size)) for _ in range(0, count, size))


@dataclass(frozen=True)
class Probed:
    """A learnt fit as a linear smoother, with its bandwidths and other choices held fixed."""

    average: Average

    def change(self, noise: np.ndarray) -> Change:
        """L · noise."""
        parts = [part for part in self.average.respond(noise) if part is not None]
        return lambda x: np.sum([part(x) for part in parts], axis=0)

    @cached_property
    def diagonals(self) -> tuple[np.ndarray, np.ndarray]:
        """At each row, the leverage and the variance (6), for a row of the greatest weight and of variance 1.

        The leverage is exact but for the part that comes through the basis. More rows need fewer probes.
        """
        folded = self.average.folded
        deviation = np.sqrt(folded.weights.max() / folded.weights)[:, None]
        leverage, variance, count = np.zeros(len(deviation)), np.zeros(len(deviation)), 0
        for batch in signs(len(deviation), int(np.clip(2e6 // len(deviation), 8, 256))):
            noise = batch * deviation
            direct, learnt = (0 if part is None else part(folded.x) for part in self.average.respond(noise))
            leverage += (learnt * noise).sum(1)
            variance += np.square(direct + learnt).sum(1)
            count += batch.shape[1]
        return self.average.at(folded.x).leverage + leverage / count, variance / count
