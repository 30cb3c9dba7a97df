"""Finding the kernel that a study names: a built-in, a Python file or function, a program, or a package's."""

import base64
import importlib
from dataclasses import asdict, dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from verikernels._runtime.user_code import Scope, blamed_on, run_source
from verikernels._tables.text import read_bytes, read_text
from verikernels.errors import InputError, nearest
from verikernels.interface import Kernel, kernel_names, load_kernel
from verisweep.study.document.sections import Document
from verisweep.user_kernels.confining import confined

ENTRY_POINTS = "verisweep.kernels"
PICKLED = ".pickled-function"
"""The suffix of the file by which `verisweep.run` hands over a function."""


@dataclass(frozen=True)
class Origin:
    """Where a kernel comes from: enough for another process to load it."""

    name: str
    """A built-in's or an entry point's, or a file's full path."""
    source: str | None = None
    """The file's text."""
    folder: str = ""
    """The study's folder, in which a user's code runs."""
    function: str = ""
    """The name of a plain function in the file."""
    program: dict[str, Any] | None = None
    """A program's `ProgramSetup`."""

    @property
    def is_built_in(self) -> bool:
        return self.source is None and self.program is None and self.name in kernel_names()

    def load(self) -> tuple[Kernel, list[Path]]:
        """The kernel, and those of its source files that are the user's."""
        scope = Scope(Path(self.folder).absolute())
        if self.is_built_in:
            return confined(load_kernel(self.name), scope), []
        with scope.entered():
            kernel, sources = self._load_users(scope)
        kernel.runs_user_code = True
        return confined(kernel, scope), sources

    def _load_users(self, scope: Scope) -> tuple[Kernel, list[Path]]:
        from verisweep.user_kernels.batched_file import kernel_of

        if self.function or self.program:
            scope.admit()
            return self._load_pointwise(Path(self.folder))
        if self.source is not None:
            module, siblings = run_source(self.name, self.source)
            return kernel_of(module, Path(self.name).stem), [Path(self.name), *sorted(siblings)]
        if self.name not in (installed := entry_points(group=ENTRY_POINTS)).names:
            remedy = nearest(self.name, known_kernels())
            raise InputError(f"there is no kernel '{self.name}'; {remedy} (the name of a file ends in .py)")
        scope.admit()
        with blamed_on(installed[self.name].module):
            module = importlib.import_module(installed[self.name].module)
        file = Path(module.__file__ or "")
        # A package's kernel may use any of its modules.
        top = Path(importlib.import_module(module.__name__.partition(".")[0]).__file__ or file)
        others = top.parent.rglob("*") if top.name == "__init__.py" else ()
        sources = sorted({path for path in others if path.suffix in (".py", ".cu", ".cuh")} - {file})
        return kernel_of(module, self.name), [file, *sources]

    def _load_pointwise(self, folder: Path) -> tuple[Kernel, list[Path]]:
        from verisweep.user_kernels.pointwise import loading

        if self.program:
            return loading.program(self.program, self.name, folder)
        assert self.source is not None
        if self.name.endswith(PICKLED):
            return loading.pickled_function(self.source, self.function, folder)
        return loading.function_in_file(self.name, self.source, self.function, folder)


def known_kernels() -> list[str]:
    return [*dict.fromkeys([*kernel_names(), *sorted(entry_points(group=ENTRY_POINTS).names)])]


def origin_for(document: Document, folder: Path) -> Origin:
    if isinstance(document.kernel, str):
        return origin_of(document.kernel, folder)
    from verisweep.user_kernels.pointwise.programs.setup import set_up_program

    setup = set_up_program(document.kernel, document, folder.resolve())
    return Origin(document.kernel_name, folder=str(folder.resolve()), program=asdict(setup))


def origin_of(name: str, folder: Path) -> Origin:
    if name.endswith(PICKLED):
        encoded = base64.b64encode(read_bytes(folder / name)).decode()
        return Origin(Path(name).name, encoded, str(folder.resolve()), Path(name).stem)
    file, _, function = name.rpartition(":")
    name, function = (file, function) if file.endswith(".py") else (name, "")
    if not name.endswith(".py"):
        return Origin(name, None, str(folder.resolve()))
    if not (path := (folder / name).resolve()).is_file():
        raise InputError(f"there is no file {path}; paths start from the study file's folder")
    return Origin(str(path), read_text(path), str(folder.resolve()), function)
