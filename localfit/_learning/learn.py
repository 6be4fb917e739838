"""From what was passed to `fit` to the procedure that learns the basis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._inputs.kernel import as_kernel
from .._inputs.terms import function_name
from .._selection.space import Search
from . import additive, auto, parametric, prefit
from .average import Average
from .folds import FoldedData
from .stage import Candidate, Stage

NAMES = ("prefit", "additive", "auto")

FEWEST_ROWS = 16

Procedure = Callable[[FoldedData], Average]


def is_learnt(basis: Any, selecting: bool) -> bool:
    """A pytree's parameters are tuned with the bandwidths, and so not when those are given."""
    return isinstance(basis, str) or (selecting and len(parametric.parameters(basis)) > 0)


def check_options(bandwidth: Any, responses: int, options: dict[str, Any]) -> None:
    """Refuse what a learnt basis cannot honour. `options` are those of `fit`."""
    basis = options["basis"]
    named = isinstance(basis, str)
    if named and basis not in NAMES:
        raise ValueError(
            f"basis must be None, a function or one of {', '.join(map(repr, NAMES))}, got {basis!r}"
        )
    selecting = isinstance(bandwidth, str)
    reasons = {
        "several responses": (responses > 1, "each needs its own basis, so fit them one by one"),
        f"bandwidth={bandwidth!r}": (
            selecting and bandwidth not in ("auto", "cv"),
            "only cross-validation sees what was learnt",
        ),
        "matrix": (
            options["matrix"],
            'its bandwidths are one per column; basis="auto" tries a matrix by itself',
        ),
        "shared": (options["shared"], "there is one response"),
    }
    if named:
        own = "its stages have their own searches"
        reasons |= {
            "a given bandwidth": (basis == "auto" and not selecting, "each candidate has its own"),
            "a bandwidth for some columns": (options["partial"], own),
            "degree": (options["degree"] != 1, "the degrees are chosen from the data"),
            "kernel": (
                as_kernel(options["kernel"]).shape != "gaussian",
                "its stages need the Gaussian's derivatives",
            ),
            **{name: (options[name] is not None, own) for name in ("bounds", "optimizer", "max_steps")},
        }
    else:
        count, most = len(parametric.parameters(basis)), parametric.MOST_PARAMETERS
        reasons[f"{count:,} parameters"] = count > most, f"at most {most} can be tuned"
        reasons["degree=0"] = options["degree"] == 0, "a local constant does not use the basis"
    for option, (given, reason) in reasons.items():
        if given:
            subject = (
                f"basis={basis!r}" if named else f"basis {function_name(basis)}, whose parameters are tuned,"
            )
            remedy = "" if named else ". To keep the parameters as they are, pass lambda x: basis(x)"
            raise ValueError(f"{subject} does not combine with {option}: {reason}{remedy}")


def procedure(basis: Any, degree: int, setting: Search | np.ndarray) -> Procedure:
    """What learns this basis from the data. `setting` is the search, or the bandwidth if that was given."""
    if isinstance(basis, str) and basis == "auto":
        return auto.average
    if not isinstance(setting, Search):
        return partial(_alone, partial(_at_bandwidth, basis, setting))
    if not isinstance(basis, str):
        return partial(
            _alone, partial(parametric.tuned, family=parametric.BasisFamily(basis, degree), search=setting)
        )
    return partial(_alone, prefit.tuned if basis == "prefit" else additive.tuned)


def _alone(learn: Callable[[FoldedData], Candidate], folded: FoldedData) -> Average:
    return Average((learn(folded),), np.ones(1))


def _at_bandwidth(name: str, bandwidth: np.ndarray, folded: FoldedData) -> Candidate:
    """A pre-fit is then as in the paper: local linear, with the same bandwidth in both stages."""
    if name == "prefit":
        return Candidate(
            "pre-fit", Stage(folded, prefit.Prefit(Stage(folded, None, bandwidth)), bandwidth), 0
        )
    return Candidate("additive", Stage(folded, additive.Additive.of(folded), bandwidth), 0)
