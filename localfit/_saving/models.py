"""Models from their records. Pickles name this module and `_restored`, so neither may move."""

import copyreg
import os
from typing import Any

from .._bid import sparse_model
from .._inputs.arrays import Data
from .._inputs.categories import Levels
from .._inputs.columns import Columns
from .._inputs.engine import checked_mesh
from .._inputs.kernel import as_kernel
from .._inputs.options import Options
from .._inputs.sample import Sample
from .._job import Job
from .._kernels import Kernel
from .._model.model import Model
from .._model.sparse import SparseModel
from .._selection.space import Selection
from .._smoother.guard import Guard
from .._sparse.roles import Evidence
from .._sparse.structure import Structure
from .._sums.devices import computing_on, device_of
from .._warp import Warp
from . import file, learnt
from .functions import matching
from .record import Found, upgraded


def load(
    path: str | os.PathLike[str], *, basis: Any = None, kernel: Any = None, devices: Any = None
) -> Model:
    """Open a file that `Model.save` wrote. No code in it is run, because it holds none.

    Args:
        path: The file.
        basis: The function that the model was fitted with, if it was. It is checked against stored values.
        kernel: The same for a kernel that was a function.
        devices: As for `fit`.
    """
    return _restored(file.read(path), basis, kernel, devices)


def _pickled(model: Model) -> tuple[Any, ...]:
    """A pickle holds the functions too."""
    with computing_on(model._device):
        return _restored, (model._origin.record(model._sample), *model._origin.functions)


copyreg.pickle(Model, _pickled)
copyreg.pickle(SparseModel, _pickled)


def _restored(record: dict[str, Any], basis: Any, kernel: Any, devices: Any = None) -> Model:
    record = upgraded(record)
    levels = tuple(each and Levels(*each) for each in record["columns"]["levels"])
    columns = Columns(**record["columns"] | {"levels": levels})
    sample = Sample(Data(**record["data"]), columns, record["responses"], record["dropped"], record["trials"])
    with computing_on(device_of(mesh=checked_mesh(devices))):
        basis = matching("basis", basis, record.get("basis"), tuned=bool(record.get("learnt")))
        shape = matching("kernel", kernel and as_kernel(kernel).shape, record.get("kernel"))
        if "bid" in record:
            return sparse_model(
                sample, Structure(**record["bid"]), record["bandwidth"], Evidence(**record["evidence"])
            )
        saved = record["options"]
        kernel = Kernel(**saved["kernel"] | ({"shape": shape} if shape else {}))
        job = Job.of(
            sample,
            Options(**saved | {"basis": basis or saved["basis"], "kernel": kernel, "devices": devices}),
            Guard(**record["guard"] | {"warp": (warp := record["guard"]["warp"]) and Warp(**warp)}),
        )
        selection = record["selection"] and Selection(**record["selection"])
        average = record["learnt"] and learnt.restored(record["learnt"], job.folded, basis)
        return job.model(Found(selection, record["robustness"], average))
