"""A model's generated Python, compiled by Numba. It goes through files, which Numba can cache."""

import hashlib
import importlib.util
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from verikernels._runtime.user_files import cache_folder

_HEAD = """from numba import float64, int64
from verikernels.devs.cpu.primitives import *
from verikernels._runtime.jitting import callback

@callback(ACT, error_model="numpy")
"""


@cache
def compiled(function: str) -> Any:
    source = _HEAD + function
    name = f"verikernels_devs_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    path = cache_folder() / f"{name}.py"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
            file.write(source)
        Path(file.name).replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.act
