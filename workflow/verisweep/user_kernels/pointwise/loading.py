"""Making the kernel of a function or a program, in the scope of the user's code."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

from verikernels._runtime.user_code import blamed_on, run_source
from verikernels._tables.text import read_text
from verikernels.errors import InputError, nearest, shown, within
from verikernels.interface import Kernel
from verisweep.user_kernels.compiled.marking import max_iterations_of
from verisweep.user_kernels.pointwise.checks import Check
from verisweep.user_kernels.pointwise.code_hashes import hash_of_code
from verisweep.user_kernels.pointwise.function import FunctionKernel
from verisweep.user_kernels.pointwise.pickled import read_function
from verisweep.user_kernels.pointwise.programs.kernel import ProgramKernel
from verisweep.user_kernels.pointwise.programs.setup import ProgramSetup

Loaded = tuple[Kernel, list[Path]]
"""The kernel, and the user's files that its identity covers."""


def function_in_file(path: str, source: str, name: str, folder: Path) -> Loaded:
    function, code_hash, files = _defined_in(path, source, name)
    with within(path):
        return _kernel_of(function, name, code_hash, folder), files


def pickled_function(encoded: str, name: str, folder: Path) -> Loaded:
    with blamed_on(name):
        function, code_hash = read_function(base64.b64decode(encoded))
    return _kernel_of(function, name, code_hash, folder), []


def _kernel_of(function: Callable[..., Any], name: str, code_hash: str, folder: Path) -> Kernel:
    plain = FunctionKernel(function, name, code_hash, folder)
    if not max_iterations_of(function):
        return plain
    from verisweep.user_kernels.compiled.kernel import CompiledKernel

    return CompiledKernel(function, plain)


def program(fields: dict[str, Any], name: str, folder: Path) -> Loaded:
    setup = ProgramSetup(**fields)
    files, check = [folder / file for file in setup.sources], None
    try:
        identity = setup.identity(folder)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    if setup.check:
        file, _, function_name = setup.check.rpartition(":")
        if not file.endswith(".py"):
            raise InputError(f"check = {shown(setup.check)}: must be FILE.py:FUNCTION")
        function, code_hash, own = _defined_in(str(folder / file), read_text(folder / file), function_name)
        check, identity, files = Check(function, setup.verdict), f"{identity} {code_hash}", [*files, *own]
    return ProgramKernel(setup, name, identity, check, folder), files


def _defined_in(path: str, source: str, name: str) -> tuple[Callable[..., Any], str, list[Path]]:
    """The function, a hash of its code, and the files of that code."""
    module, neighbours = run_source(path, source)
    if not callable(function := getattr(module, name, None)):
        known = [own for own, value in vars(module).items() if callable(value) and not own.startswith("_")]
        raise InputError(
            f"{path} has no function {shown(name)}; {nearest(name, known) if known else 'add it'}"
        )
    return function, hash_of_code(name, source, neighbours), [Path(path), *sorted(neighbours)]
