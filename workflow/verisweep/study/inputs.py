"""The files that a study's points read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from verikernels.errors import ParameterError, nearest, shown
from verikernels.interface import Kernel
from verikernels.parameters import Points, describe
from verisweep.store.files import file_sha256


@dataclass(frozen=True)
class Inputs:
    """Points name a file as the study does. The kernel is given its full path."""

    folder: str
    hashes: Mapping[str, str]
    """SHA-256 by name, as of planning."""
    depends: Sequence[str] = ()
    """The files that every point reads."""

    def locate(self, kernel: Kernel, points: Points) -> Points:
        located = dict(points)
        for name in _file_parameters(kernel):
            paths = {file: str(Path(self.folder, file)) if file else "" for file in set(points[name])}
            located[name] = np.array([paths[file] for file in points[name]], object)
        return located

    def changed(self, kernel: Kernel, points: Points, seen: dict[str, object]) -> str:
        """What is wrong, if a file of these points is not as planned. `seen` spares hashing twice."""
        for file in sorted({*files_of(kernel, points), *self.depends}):
            path = Path(self.folder, file)
            try:
                stat = path.stat()
                stamp = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
                if seen.get(file) != stamp and file_sha256(path) != self.hashes[file]:
                    return f"{path} changed after the study was planned; run again"
            except OSError as error:
                return f"{path} cannot be read: {error.strerror}"
            seen[file] = stamp
        return ""


def files_of(kernel: Kernel, points: Points) -> set[str]:
    return {file for name in _file_parameters(kernel) for file in set(points[name]) if file}


def hash_inputs(kernel: Kernel, points: Points, folder: Path, depends: list[str]) -> Inputs:
    named = {file: name for name in _file_parameters(kernel) for file in dict.fromkeys(points[name]) if file}
    hashes = {
        file: _hash(name, file, folder) for file, name in (named | dict.fromkeys(depends, "depends")).items()
    }
    return Inputs(str(folder.resolve()), hashes, [*dict.fromkeys(depends)])


def _hash(name: str, file: str, folder: Path) -> str:
    path = folder / file
    if path.is_dir() or ("*" in file and not path.exists()):
        what = "a folder" if path.is_dir() else "a pattern"
        pattern = shown(str(Path(file, "*")) if path.is_dir() else file)
        remedy = "list each file" if name == "depends" else f"in a grid, write {name}: {{glob: {pattern}}}"
        raise ParameterError(name, file, f"is {what}; {remedy}")
    if not path.is_file():
        siblings = [other.name for other in path.parent.glob("*") if other.is_file()]
        hint = nearest(path.name, siblings) if siblings else ""
        remedy = hint if hint.startswith("did") else "paths start from the study file's folder"
        raise ParameterError(name, file, f"there is no file {path}; {remedy}")
    try:
        return file_sha256(path)
    except OSError as error:
        raise ParameterError(name, file, f"cannot be read: {error.strerror}") from None


def _file_parameters(kernel: Kernel) -> list[str]:
    return [name for name, parameter in describe(kernel.parameters).items() if parameter.kind == "file"]
