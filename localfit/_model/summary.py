"""A model in words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._estimator.target import Status
from .._families import Family
from .._inputs.bandwidth import PerResponse
from .._inputs.columns import Columns
from .._inputs.sample import Sample
from .._inputs.terms import Basis, function_name
from .._inputs.times import duration_text
from .._kernels import Kernel
from .._selection.space import Selection
from .._smoother.smoother import Smoother
from .tables import Table, counted

_SHOWN = 6
"""Responses listed before the rest are elided."""

_MARKS = {
    Status.WIDENED: "had their window widened",
    Status.REDUCED: "got fewer terms",
    Status.SEPARATED: "had separated outcomes",
    Status.THIN: "had too few rows nearby",
}


class Settings(NamedTuple):
    """How a model was fitted."""

    basis: Basis | None
    degree: int
    kernel: Kernel
    bandwidth: Any  # as numbers; for a span, its setting
    criterion: str
    selection: Selection | None
    title: str | None = None  # these two tell of a procedure
    notes: tuple[tuple[str, str], ...] = ()
    smoothed: Columns | None = None  # the columns that have a bandwidth, if not all do
    span: Any = None
    family: Family | None = None


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, labels with their values, and any further tables. It shows as text or as HTML."""

    title: str
    lines: tuple[tuple[str, str], ...]
    tables: tuple[Table, ...] = ()

    def __repr__(self) -> str:
        return (
            self.title + "\n" + "\n\n".join(table.text() for table in (Table((), self.lines), *self.tables))
        )

    def _repr_html_(self) -> str:
        return Table((), self.lines).html(self.title) + "".join(table.html() for table in self.tables)


def summarise(
    sample: Sample,
    model: Settings,
    measures: dict[str, Any] | None = None,
    copies: int = 0,
    status: np.ndarray | None = None,
    on_lattice: np.ndarray | None = None,
) -> Summary:
    """The settings, followed by whichever results are given."""
    names = {0: "constant", 1: "linear", 2: "quadratic", 3: "cubic"}
    title = f"Local {names.get(model.degree, f'degree-{model.degree}')} regression"
    if model.basis is not None:
        title = "Local regression on a general basis"
    if model.family is not None:
        title = title.replace("regression", "likelihood")
    lines = [
        (
            "rows",
            f"{len(sample.used.x):,}" + f" ({sample.dropped:,} dropped as missing)" * bool(sample.dropped),
        )
    ]
    if len(sample.responses) > 1:
        lines.append(("responses", listed(sample.responses)))
    if model.title is None:
        basis = "polynomial" if model.basis is None else function_name(model.basis)
        lines.append(("basis", f"{basis}, degree {model.degree}"))
    if np.size(model.bandwidth):
        lines.append(("kernel", model.kernel.name))
    if model.family is not None:
        lines.append(
            ("family", f"{model.family.value}, {'logit' if model.family is Family.BINOMIAL else 'log'} link")
        )
    stacked, name = isinstance(model.bandwidth, PerResponse), "bandwidth" if model.span is None else "span"
    shown = _bandwidth if model.span is None else _span
    if stacked:
        for response, bandwidth in zip(sample.responses, model.bandwidth[:_SHOWN], strict=False):
            lines.append((f"{name} ({response})", shown(bandwidth, sample.columns)))
    elif np.size(model.bandwidth):
        lines.append((name, shown(model.bandwidth, model.smoothed or sample.columns)))
    if (found := model.selection) is not None:
        ending = "converged" if found.converged.all() else "NOT converged"
        ending += f" in {counted(found.steps.max(), 'step')}"
        lines.append(("selected by", f"{model.criterion}, score {listed_numbers(found.score)}; {ending}"))
    lines += model.notes
    lines += [(label, listed_numbers(value)) for label, value in (measures or {}).items()]
    if on_lattice is not None and np.size(model.bandwidth):
        served = int(on_lattice.sum())
        both = f"lattice for {served:,} rows, exact for {len(sample.used.x) - served:,}"
        lines.append(("engine", both if served else "exact"))
    if copies:
        lines.append(("copies", f"{copies:,} rows repeat others; copies were left out together"))
    for code, words in _MARKS.items():
        if count := int(np.sum(status == code)):
            lines.append(("marked", f"{count:,} rows {words}"))
    return Summary(model.title or title, tuple(lines))


def guard_notes(smoother: Smoother, columns: Columns) -> tuple[tuple[str, str], ...]:
    """What a guarded fit did, in plain words."""
    if not smoother.guarded:
        return ()
    categories, notes = [columns.labels[j] for j in np.flatnonzero(columns.categorical)], []
    if smoother.data.degree:
        notes.append("where rows are few, slopes lean on one fit to all the rows")
    if categories:
        notes.append(f"each level of {listed(categories)} has an overall effect, shrunk if it is unclear")
    if smoother.warp is not None:
        names = listed([columns.labels[j] for j in smoother.warp.columns])
        notes.append(f"windows widen in the thin tails of {names}; the bandwidth is that at the median")
    return tuple(("guard", note) for note in notes or ["on, with nothing to change in this fit"])


def _span(setting: np.ndarray, columns: Columns) -> str:
    setting, levels = np.resize(setting, len(columns.labels)), np.flatnonzero(columns.categorical)
    rest = f"; {_bandwidth(setting[levels], columns.take(levels.tolist()))}" if len(levels) else ""
    return f"{setting[columns.categorical.argmin()]:.4g}{rest}"


def _bandwidth(bandwidth: np.ndarray, columns: Columns) -> str:
    bandwidth = np.asarray(bandwidth, float)
    if bandwidth.ndim == 2:
        rows = columns.with_smoothing(bandwidth)
        return "matrix " + " ".join(f"[{', '.join(f'{entry:.4g}' for entry in row)}]" for row in rows)
    widths = columns.with_smoothing(np.resize(bandwidth, len(columns.labels)))
    return ", ".join(
        f"{label}: " + (f"{'λ = ' * bool(levels)}{width:.4g}" if origin is None else duration_text(width))
        for label, origin, levels, width in zip(
            columns.labels, columns.origins, columns.levels, widths, strict=True
        )
    )


def listed_numbers(values: Any) -> str:
    return listed([f"{value:.4g}" for value in np.ravel(values)])


def listed(words: Any) -> str:
    return ", ".join(words[:_SHOWN]) + f", … ({len(words):,} in all)" * (len(words) > _SHOWN)
