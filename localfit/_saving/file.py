"""The file: a NumPy .npz archive, whose entry "header" is JSON that refers to the other entries by name."""

import datetime
import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs.bandwidth import PerResponse
from .._inputs.tables import by_name

FORMAT = 2


def write(record: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Replace the file in one step, so that a failure leaves any earlier one whole."""
    arrays: dict[str, Any] = {}
    header = json.dumps({"localfit": FORMAT, "model": _encoded(record, arrays)})
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with open(draft := Path(folder, "draft"), "wb") as file:
            np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if (version := header["localfit"]) <= FORMAT:
                    return _decoded(header["model"], archive)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
        ) as error:
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a saved localfit model: {error}"
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format {version}, and this localfit reads up to {FORMAT}: upgrade it"
    )


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    """JSON's own values stand for themselves. Anything else is an object with one key, which names its type."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PerResponse):
        return {"per response": _encoded(value.value, arrays)}
    if (named := by_name(value)) is not None:
        return {"dict": {key: _encoded(each, arrays) for key, each in named.items()}}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_encoded(each, arrays) for each in value]}
    array = np.asarray(np.timedelta64(value) if isinstance(value, datetime.timedelta) else value)
    if array.dtype == object:
        return {"objects": [_encoded(each, arrays) for each in array]}
    arrays[name := f"array{len(arrays)}"] = array
    return {"array": name}


def _decoded(value: Any, archive: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return archive[content][()]
    if kind == "per response":
        return PerResponse(_decoded(content, archive))
    if kind == "dict":
        return {key: _decoded(each, archive) for key, each in content.items()}
    items = [_decoded(each, archive) for each in content]
    return {"list": items, "tuple": tuple(items), "objects": np.fromiter(items, object, len(items))}[kind]
