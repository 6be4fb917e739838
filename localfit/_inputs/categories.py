"""Columns of categories: their levels, and their smoothing λ as R's np states it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._staging import Array, namespace
from .times import absent

_MOST_DECAY = 600.0
"""Stands for λ = 0: a mismatch then has a weight of exp(−600)."""


class Levels(NamedTuple):
    """The labels that occur, and the code of each: if they are ordered, its place in the declared order."""

    labels: tuple[str, ...]
    codes: tuple[int, ...]
    ordered: bool

    @classmethod
    def of(cls, column: np.ndarray, order: Sequence[Any] | None, name: str) -> "Levels":
        seen = {label for value in set(column.tolist()) if (label := _label(value)) is not None}
        if len(seen) > max(len(column) / 2, 20):
            raise ValueError(
                f"{name} has {len(seen):,} categories in {len(column):,} rows, such as {min(seen)!r}. If it holds"
                " numbers or dates as text, convert it; if it identifies the rows, leave it out"
            )
        places = {_label(value): i for i, value in enumerate(sorted(seen) if order is None else order)}
        labels = sorted(seen, key=places.__getitem__)
        return cls(tuple(labels), tuple(places[label] for label in labels), order is not None)

    def among(self, codes: np.ndarray) -> "Levels":
        kept = np.flatnonzero(np.isin(self.codes, codes))
        return Levels(tuple(self.labels[i] for i in kept), tuple(self.codes[i] for i in kept), self.ordered)

    def encode(self, column: np.ndarray, name: str) -> np.ndarray:
        """NaN for what is missing."""
        known, values = dict(zip(self.labels, self.codes, strict=True)) | {None: np.nan}, column.tolist()
        labels = {value: _label(value) for value in set(values)}
        if unseen := sorted(str(label) for label in labels.values() if label not in known):
            raise ValueError(
                f"{name} has the level {unseen[0]!r}, which the fit did not see; it saw {list(self.labels[:20])}"
            )
        codes = {value: known[label] for value, label in labels.items()}
        return np.array([codes[value] for value in values], float)

    @property
    def most(self) -> float:
        """The λ at which all levels weigh alike."""
        return 1.0 if self.ordered else 1 - 1 / max(len(self.labels), 1)

    def width(self, smoothing: Any, name: str) -> float:
        """The engine's h for λ. A mismatch weighs λ if ordered, else λ / ((c − 1)(1 − λ)), beside a match."""
        if not isinstance(smoothing, int | float | np.number) or not (
            0 <= smoothing <= self.most + 1e-6 or smoothing == np.inf
        ):
            raise ValueError(f"{name} must be a λ from 0 to {self.most:.6g}, got {smoothing!r}")
        if smoothing >= self.most:
            return np.inf
        ratio = smoothing if self.ordered else smoothing / ((len(self.labels) - 1) * (1 - smoothing))
        return float((-2 * np.log(max(ratio, np.exp(-_MOST_DECAY)))) ** -0.5)

    def smoothing(self, width: Array) -> Array:
        """The inverse of `width`."""
        ratio, others = np.exp(-0.5 / np.square(width)), len(self.labels) - 1
        return ratio if self.ordered else others * ratio / (1 + others * ratio)


def _label(value: Any) -> str | None:
    """Whole numbers match whether or not a missing value has turned their column into floats."""
    if absent(value):
        return None
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


@dataclass(frozen=True)
class OnNumbers:
    """A basis, or the identity, as a function of all the columns: it sees only the numeric ones."""

    basis: Callable[[Array], Array] | None
    numeric: tuple[int, ...]

    @property
    def __name__(self) -> str:
        return getattr(self.basis, "__name__", type(self.basis).__name__)

    def __call__(self, point: Array) -> Array:
        if not self.numeric:
            return namespace(point).zeros(1)
        numbers = point[np.array(self.numeric)]
        return numbers if self.basis is None else self.basis(numbers)
