"""Multivariate local regression with general basis functions, on JAX."""

from . import theory
from ._backends.plan import Plan
from ._bid import bid
from ._estimator.target import Status
from ._fit import fit
from ._fit_many import fit_many
from ._functions import LocalFit, cv_error, local_fit, plan, rse, select_bandwidth, smooth
from ._inputs.bandwidth import PerResponse, PerTarget
from ._kernels import Kernel
from ._model.batch import Batch, BatchWarning
from ._model.interval import Interval
from ._model.learnt import Compared
from ._model.model import Model
from ._model.results import WindowWarning
from ._model.sparse import SparseModel
from ._rodeo import Rodeo, rodeo
from ._saving.models import load
from ._selection.space import Selection

__all__ = [
    "Batch",
    "BatchWarning",
    "Compared",
    "Interval",
    "Kernel",
    "LocalFit",
    "Model",
    "PerResponse",
    "PerTarget",
    "Plan",
    "Rodeo",
    "Selection",
    "SparseModel",
    "Status",
    "WindowWarning",
    "bid",
    "cv_error",
    "fit",
    "fit_many",
    "load",
    "local_fit",
    "plan",
    "rodeo",
    "rse",
    "select_bandwidth",
    "smooth",
    "theory",
]
