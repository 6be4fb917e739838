"""The fastest peer of each job, in its fastest mode. Each gives its name and its warm time."""

from collections.abc import Callable
from typing import Any

import fastloess
import numpy as np
from sklearn.ensemble import RandomForestRegressor

from ..timing import brief, in_r, once
from .data import Data

Timed = tuple[str, float]
Peer = Callable[[Data], Timed]

_CANDIDATES = np.array([1 / 3, 2 / 3, 1, 5 / 3, 2.5, 4, 8])


def _loess(data: Data, **options: Any) -> Any:
    options = {"fraction": data.span, "iterations": 0, "boundary_policy": "noboundary"} | options
    return fastloess.Loess(dimensions=data.x.shape[1], **options).fit(data.x.ravel(), data.y)


def loess(**options: Any) -> Peer:
    return lambda data: ("fastloess", brief(lambda: _loess(data, **options)))


def fit(data: Data) -> Timed:
    timed = [loess()(data)]
    if data.x.shape[1] == 1:
        nodes = max(401, round(np.ptp(data.x) / data.bandwidth[0]))  # It refuses a much coarser grid.
        call = f"f <- locpoly(x, y, bandwidth = {data.bandwidth[0]}, gridsize = {nodes});"
        call += " approx(f$x, f$y, x, rule = 2)$y"
        timed.append(("R locpoly", in_r("KernSmooth", call, data.x, data.y)[0]))
    return min(timed, key=lambda each: each[1])


def predict(data: Data) -> Timed:
    model = _loess(data, retain_model=True)
    return "fastloess", brief(lambda: model.predict(data.targets.ravel()))


def selection(data: Data) -> Timed:
    spans = {"method": "kfold", "k": 5, "fractions": list(np.minimum(data.span * _CANDIDATES, 1))}
    return "fastloess, 7 spans", once(lambda: _loess(data, cv=spans, seed=0))[0]


def plugin(data: Data) -> Timed:
    call = "f <- locpoly(x, y, bandwidth = dpill(x, y)); approx(f$x, f$y, x, rule = 2)$y"
    return "R dpill", in_r("KernSmooth", call, data.x, data.y)[0]


def likelihood(family: str) -> Peer:
    def timed(data: Data) -> Timed:
        columns = ", ".join(f"x[, {j + 1}]" for j in range(data.x.shape[1]))
        call = f"""x <- as.matrix(x); predict(locfit.raw(lp({columns}, h = 2.5, deg = 1), y, family = "{family}",
                   kern = "gauss", ev = rbox(cut = 0.8), maxk = 20000), x)"""
        return "R locfit", in_r("locfit", call, data.x / data.bandwidth, data.outcomes(family), runs=0)[0]

    return timed


def forest(data: Data) -> Timed:
    return "random forest", once(
        lambda: RandomForestRegressor(n_jobs=-1).fit(data.x, data.y).predict(data.x)
    )[0]
