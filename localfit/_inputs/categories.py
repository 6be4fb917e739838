"""Columns of categories: their levels, and their smoothing λ as R's np states it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, namespace
from .times import absent

_MOST_DECAY = 600.0
"""Stands for λ = 0: a mismatch then has a weight of exp(−600)."""

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_AS_TEXT = {
    "dates or times": (
        r"\d{1,4}([-/.])\d\d?\1\d{1,4}([t ]\d.*)?|\d{4}[-/](0[1-9]|1[0-2])|\d\d?:\d\d[\d:.]*( ?[ap]m)?"
        rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d{{4}}"
    ),
    "numbers": r"[-+−]?[$€£]?[.,]?\d[\d.,]*(e[-+]?\d+)? ?%?",
}
"""How these are commonly written. Bands such as 18-24 match neither, since they are levels."""


def check_text(column: np.ndarray, name: str) -> None:
    """Refuse text whose distinct values are mostly numbers or dates: as levels they would lose order and distance."""
    labels = sorted(_seen(column))
    for kind, pattern in _AS_TEXT.items():
        matches = re.compile(rf"\s*(?:{pattern})\s*", re.IGNORECASE).fullmatch
        others = [label for label in labels if not matches(label)]
        if 2 * len(others) < len(labels):
            raise ValueError(
                f"{name} has {len(labels):,} categories that look like {kind} written as text, such as"
                f" {next(filter(matches, labels))!r}{f', beside {others[:3]}' * bool(others)}. Convert it, with"
                " NaN for what is missing; or if levels of X are meant, give it a categorical dtype"
            )


class Levels(NamedTuple):
    """The labels that occur, and the code of each: if they are ordered, its place in the declared order."""

    labels: tuple[str, ...]
    codes: tuple[int, ...]
    ordered: bool

    @classmethod
    def of(cls, column: np.ndarray, order: Sequence[Any] | None, name: str) -> "Levels":
        seen = _seen(column)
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


def _seen(column: np.ndarray) -> set[str]:
    return {label for value in set(column.tolist()) if (label := _label(value)) is not None}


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
