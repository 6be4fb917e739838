"""A learnt fit as plain values, and back. Its curves and parameters are stored, not searched for again."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from .._learning.additive import Additive
from .._learning.average import Average
from .._learning.backfit import Curves
from .._learning.curves import Grid
from .._learning.folds import FoldedData
from .._learning.parametric import BasisFamily, ParametricStage
from .._learning.prefit import Prefit
from .._learning.stage import Candidate, Stage


def record(average: Average) -> dict[str, Any]:
    candidates = [each._replace(stage=_stage_record(each.stage))._asdict() for each in average.candidates]  # type: ignore[arg-type]
    return {"candidates": candidates, "weights": average.weights}


def restored(saved: dict[str, Any], folded: FoldedData, basis: Any) -> Average:
    """`basis` is the pytree whose parameters were tuned, if any were."""
    candidates = (
        Candidate(**each | {"stage": _stage(each["stage"], folded, basis)}) for each in saved["candidates"]
    )
    return Average(tuple(candidates), saved["weights"])


def _stage_record(stage: Stage) -> dict[str, Any]:
    saved: dict[str, Any] = {"bandwidth": stage.bandwidth, "degree": int(stage.degree)}
    if isinstance(stage, ParametricStage):
        saved["offsets"] = stage.offsets
    elif isinstance(stage.basis, Prefit):
        saved["first"] = _stage_record(stage.basis._stage)
    elif isinstance(stage.basis, Additive):
        curves = stage.basis._fit.curves
        saved["curves"] = {field.name: getattr(curves, field.name) for field in fields(curves)}
        saved["joined"] = stage.basis.joined
    return saved


def _stage(saved: dict[str, Any], folded: FoldedData, basis: Any) -> Stage:
    bandwidth, degree = np.asarray(saved["bandwidth"]), saved["degree"]
    if "offsets" in saved:
        return ParametricStage(
            folded, None, bandwidth, degree, family=BasisFamily(basis, degree), offsets=saved["offsets"]
        )
    if "first" in saved:
        return Stage(folded, Prefit(_stage(saved["first"], folded, basis)), bandwidth, degree)
    if "curves" in saved:
        # Backfitting again gives the linear map that intervals need.
        again, grids = (
            Additive.of(folded, saved["joined"]),
            tuple(Grid(*grid) for grid in saved["curves"]["grids"]),
        )
        fit = again._fit._replace(curves=Curves(**saved["curves"] | {"grids": grids}))
        return Stage(folded, replace(again, _fit=fit), bandwidth, degree)
    return Stage(folded, None, bandwidth, degree)
