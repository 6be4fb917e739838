"""A model in words."""

from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np

from .._inputs.bandwidth import PerResponse
from .._inputs.columns import Columns
from .._inputs.sample import Sample
from .._inputs.terms import Basis, function_name
from .._kernels import Kernel
from .._selection.space import Selection
from .._smoother.local import Status

_SHOWN = 6
"""Responses listed before the rest are elided."""


class Settings(NamedTuple):
    """How a model was fitted."""

    basis: Basis | None
    degree: int
    kernel: Kernel
    bandwidth: Any  # as numbers
    criterion: str
    selection: Selection | None
    title: str | None = None  # these two tell of a learnt basis
    notes: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, repr=False)
class Summary:
    """A titled table of labels and values, which shows as text or as HTML."""

    title: str
    lines: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        width = max(len(label) for label, _ in self.lines)
        return "\n".join([self.title, *(f"  {label:<{width}}  {value}" for label, value in self.lines)])

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        body = "".join(
            f"<tr>{cell('th', escape(label))}{cell('td', escape(value))}</tr>" for label, value in self.lines
        )
        # These classes keep Jupyter's MathJax from reading a $ in a column's name as a formula.
        return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(self.title)}</caption>{body}</table>'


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
        title = f"Local regression on the basis {function_name(model.basis)}" + f", degree {model.degree}" * (
            model.degree != 1
        )
    lines = [
        (
            "rows",
            f"{len(sample.used.x):,}" + f" ({sample.dropped:,} dropped as missing)" * bool(sample.dropped),
        )
    ]
    if len(sample.responses) > 1:
        lines.append(("responses", _listed(sample.responses)))
    lines.append(("kernel", model.kernel.name))
    if isinstance(model.bandwidth, PerResponse):
        for response, bandwidth in zip(sample.responses, model.bandwidth[:_SHOWN], strict=False):
            lines.append((f"bandwidth ({response})", _bandwidth(bandwidth, sample.columns)))
    else:
        lines.append(("bandwidth", _bandwidth(model.bandwidth, sample.columns)))
    if (found := model.selection) is not None:
        ending = "converged" if found.converged.all() else "NOT converged"
        lines.append(
            (
                "selected by",
                f"{model.criterion}, score {listed_numbers(found.score)}; {ending} in {found.steps.max()} steps",
            )
        )
    lines += model.notes
    lines += [(label, listed_numbers(value)) for label, value in (measures or {}).items()]
    if on_lattice is not None:
        served = int(on_lattice.sum())
        both = f"lattice for {served:,} rows, exact for {len(sample.used.x) - served:,}"
        lines.append(("engine", both if served else "exact"))
    if copies:
        lines.append(("copies", f"{copies:,} rows repeat others; copies were left out together"))
    for code, words in (Status.WIDENED, "had their window widened"), (Status.REDUCED, "got fewer terms"):
        if count := int(np.sum(status == code)):
            lines.append(("marked", f"{count:,} rows {words}"))
    return Summary(model.title or title, tuple(lines))


def _bandwidth(bandwidth: np.ndarray, columns: Columns) -> str:
    bandwidth = np.asarray(bandwidth, float)
    if bandwidth.ndim == 2:
        return "matrix " + " ".join(f"[{', '.join(f'{entry:.4g}' for entry in row)}]" for row in bandwidth)
    return ", ".join(
        f"{label}: {width:.4g}" + " days" * (origin is not None)
        for label, origin, width in zip(
            columns.labels, columns.origins, np.resize(bandwidth, len(columns.labels)), strict=True
        )
    )


def listed_numbers(values: Any) -> str:
    return _listed([f"{value:.4g}" for value in np.ravel(values)])


def _listed(words: Any) -> str:
    return ", ".join(words[:_SHOWN]) + f", … ({len(words):,} in all)" * (len(words) > _SHOWN)
