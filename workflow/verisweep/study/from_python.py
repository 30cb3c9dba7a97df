"""A study that is given as a dict. It becomes the text of a study file, so its results stand alone too."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._parameters.nested_input import parse
from verikernels.errors import InputError, shown, within
from verikernels.parameters import Parameter, describe
from verisweep.study.document.sections import Document
from verisweep.study.load import Study, kernel_for, study_of
from verisweep.study.sweep import check_size
from verisweep.study.tables.points import frame_points

_DEEPEST = 32


def study_from_dict(given: Mapping[str, Any], folder: Path) -> Study:
    """Paths start from `folder`. Values may be arrays, and a `table` may be a pandas DataFrame."""
    plain = {key: value for key, value in given.items() if key != "sweep"}
    plain = _plain(plain, "", 0)
    blocks = given.get("sweep")
    if isinstance(blocks, list | tuple) and any(map(_has_frame, blocks)):
        parameters = describe(kernel_for(parse(Document, plain), folder)[1].parameters)
        blocks = [
            _as_zip(block["table"], parameters, f"sweep[{at}].table") if _has_frame(block) else block
            for at, block in enumerate(blocks)
        ]
    if blocks is not None:
        plain["sweep"] = _plain(blocks, "sweep", 1)
    document = parse(Document, plain)
    return study_of(document, _text({key: plain[key] for key in given if key in plain}), folder)


def _has_frame(block: object) -> bool:
    return isinstance(block, Mapping) and len(block) == 1 and hasattr(block.get("table"), "columns")


def _as_zip(frame: Any, parameters: Mapping[str, Parameter], key: str) -> dict[str, Any]:
    with within(key):
        return {"zip": frame_points(frame, parameters)}


def _plain(value: Any, key: str, depth: int) -> Any:
    """The value in the types that YAML has. Under `targets`, NaN stands for null."""
    if depth > _DEEPEST:
        raise InputError(f"{key.partition('[')[0]}: is nested more than {_DEEPEST} deep, or holds itself")
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise InputError(f"{key or 'the study'}: the key {shown(name)} must be text")
        return {name: _plain(each, f"{key}.{name}".lstrip("."), depth + 1) for name, each in value.items()}
    if isinstance(value, range) or hasattr(value, "tolist"):
        check_size(len(value) if isinstance(value, range) else math.prod(getattr(value, "shape", ())))
        is_numbers = (
            isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not np.ma.is_masked(value)
        )
        if np.ma.is_masked(value) and not key.startswith("targets"):
            raise InputError(f"{key}: the array has masked entries; fill or remove them")
        value = [*value] if isinstance(value, range) else value.tolist()
        if is_numbers and not key.startswith("targets"):
            return value
    if isinstance(value, list | tuple):
        return [_plain(each, f"{key}[{at}]", depth + 1) for at, each in enumerate(value)]
    if isinstance(value, float) and math.isnan(value) and key.startswith("targets"):
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"{key} is a {type(value).__name__}; give a number, text, a path, a list or an array")


def _text(study: dict[str, Any]) -> str:
    """JSON is YAML too, and far quicker to write for long lists."""
    lines = []
    for key, value in study.items():
        if key == "sweep":
            lines += ["sweep:", *(f"  - {json.dumps(block, ensure_ascii=False)}" for block in value)]
        else:
            lines.append(f"{key}: {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines) + "\n"
