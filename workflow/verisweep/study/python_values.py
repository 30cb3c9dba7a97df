"""Python's, NumPy's and pandas's values in a study that is given as a dict, as the types that YAML has."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from verikernels.errors import InputError, shown
from verisweep.study.designs import settings_of
from verisweep.study.sweep import check_size

_DEEPEST = 32


def plain_value(value: Any, key: str = "", depth: int = 0) -> Any:
    """The value at `key` in YAML's types. Under `targets`, NaN is null. A DataFrame stays one."""
    if depth > _DEEPEST:
        raise InputError(f"{key.partition('[')[0]}: is nested more than {_DEEPEST} deep, or holds itself")
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise InputError(f"{key or 'the study'}: the key {shown(name)} must be text")
        return {
            str(name): plain_value(each, f"{key}.{name}".lstrip("."), depth + 1)
            for name, each in value.items()
        }
    if hasattr(value, "columns") and hasattr(value, "iloc"):
        return _plain_frame(value, key)
    if type(value).__module__.startswith("scipy.stats") and hasattr(value, "dist"):
        return plain_value(settings_of(value), key, depth + 1)
    if isinstance(value, range):
        check_size(len(value))
        return [*value]
    if hasattr(value, "tolist"):
        array = _as_array(value, key)
        if array.dtype.kind in "biuf" and not key.startswith("targets"):
            return array.tolist()
        value = array.tolist()
    if isinstance(value, list | tuple):
        return [plain_value(each, f"{key}[{at}]", depth + 1) for at, each in enumerate(value)]
    return _plain_scalar(value, key)


def _plain_scalar(value: Any, key: str) -> Any:
    if isinstance(value, float) and math.isnan(value) and key.startswith("targets"):
        return None
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        if value.encode(errors="replace").decode() != value:
            raise InputError(f"{key} = {shown(value)}: is not valid Unicode")
        return str.__str__(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        raise InputError(f"{key} has no value; fill it in, or write None for an absent one")
    remedy = "give a number, text, a path, a list or an array"
    if key == "kernel":
        remedy = "give a built-in kernel's name, a function, or the path of a Python file"
    raise InputError(f"{key} is a {type(value).__name__}; {remedy}")


def _as_array(value: Any, key: str) -> Any:
    check_size(math.prod(getattr(value, "shape", ())))
    if np.ma.is_masked(value) and not key.startswith("targets"):
        raise InputError(f"{key}: the array has masked entries; fill or remove them")
    # In a sweep only the values matter. Elsewhere an index may hold ages or times, and so say where they go.
    if hasattr(value, "iloc") and not key.startswith("sweep") and [*value.index] != [*range(len(value))]:
        raise InputError(
            f"{key}: the Series has an index of its own, which would be ignored; "
            "sort it by that index, and give its .to_numpy() to take the values in that order"
        )
    # An array of another library, such as CuPy or torch, may not convert to NumPy's by itself.
    is_numpy_like = isinstance(getattr(value, "dtype", None), np.dtype) and not hasattr(value, "get")
    array = (
        np.asanyarray(value) if is_numpy_like or hasattr(value, "iloc") else np.array(value.tolist(), object)
    )
    if array.dtype.kind in "mM":
        raise InputError(f"{key}: holds dates or durations; convert them to numbers, in the kernel's unit")
    if array.dtype.names:
        raise InputError(f"{key} is a record array; give pandas.DataFrame of it as a table")
    return _as_typed(array) if array.dtype.kind == "f" else array


def _as_typed(floats: Any) -> Any:
    """As float64. A float32 of 0.3 becomes 0.3, the number that was meant, and not 0.30000001192."""
    return floats.astype(str).astype(float) if floats.dtype.itemsize < 8 else floats.astype(float)


def _plain_frame(frame: Any, key: str) -> Any:
    if not (key.startswith("sweep[") and key.endswith("].table")):
        if key == "fit.covariance":
            raise InputError(f"{key} is a DataFrame; put it in the targets' order, and give its .to_numpy()")
        raise InputError(f"{key} is a DataFrame; a sweep takes one as [{{'table': frame}}]")
    frame = frame.copy(deep=False)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind == "f":
            column = frame.iloc[:, at].to_numpy(f"f{dtype.itemsize}", na_value=np.nan)
            frame.isetitem(at, _as_typed(column))
        elif dtype.kind in "mM":
            frame.isetitem(at, frame.iloc[:, at].astype(str))
    return frame
