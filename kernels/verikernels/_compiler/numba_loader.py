"""Compiles generated Python with Numba. The source is written to a file, so that Numba can cache it."""

import hashlib
import importlib.util
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from verikernels._runtime.user_files import cache_folder


@cache
def compiled(function: str, primitives: str, callees: str = "", is_lowered: bool = False) -> Any:
    """Compile the source of a function called `act` to a C callback, which has an `address`.

    `primitives` names a module with further names that the code uses, and its `SIGNATURE`. `callees` is the
    source of the functions that it calls. `is_lowered` is that of `jitting.callback`.
    """
    imports = ["from verikernels._compiler.primitives import *", f"from {primitives} import *"]
    imports.append("from verikernels._runtime.jitting import callback")
    decorator = f'@callback(SIGNATURE, error_model="numpy"{", is_lowered=True" if is_lowered else ""})'
    source = "\n".join([*imports, callees, decorator, function])
    name = f"verikernels_generated_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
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
