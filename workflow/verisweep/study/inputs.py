"""The files that a study's points read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from verikernels.errors import ParameterError, nearest, shown
from verikernels.interface import Kernel
from verikernels.parameters import Column, Points, describe, distinct, is_reference
from verisweep.store.files import file_sha256
from verisweep.study.profiles import read_profile
from verisweep.study.sheet import split_reference


@dataclass(frozen=True)
class Inputs:
    """Points name a file as the study does. The kernel is given its full path, or a profile's numbers."""

    folder: str
    hashes: Mapping[str, str]
    """SHA-256 by name, as of planning."""
    depends: Sequence[str] = ()
    """The files that every point reads."""
    profiles: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By parameter and FILE:COLUMN, the numbers that were there at planning."""
    sources: Sequence[str] = ()
    """The files of a user's own kernel."""

    def locate(self, kernel: Kernel, points: Points) -> Points:
        return self.with_profiles(points) | {
            name: _mapped(points[name], lambda file: str(Path(self.folder, file)) if file else "")
            for name in _file_parameters(kernel)
        }

    def with_profiles(self, points: Points) -> Points:
        def numbers(name: str, text: str) -> str:
            return self.profiles[name].get(text, text)

        return points | {name: _mapped(points[name], partial(numbers, name)) for name in self.profiles}

    def named_by(self, kernel: Kernel, points: Points) -> list[str]:
        """The files whose content is part of these points' identities."""
        return sorted({*files_of(kernel, points), *self.depends, *self.sources})

    def changed(self, kernel: Kernel, points: Points, seen: dict[str, object]) -> str:
        """A message if a file of these points has changed since planning. `seen` caches the hashes."""
        for file in self.named_by(kernel, points):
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


def _mapped(column: Column, change: Callable[[str], str]) -> Column:
    texts, codes = distinct(column)
    changed = np.array([*map(change, texts)], object)
    return np.broadcast_to(changed, len(codes)) if len(texts) == 1 else changed[codes]


def files_of(kernel: Kernel, points: Points) -> set[str]:
    return {file for name in _file_parameters(kernel) for file in distinct(points[name])[0] if file}


def hash_inputs(kernel: Kernel, points: Points, folder: Path, depends: list[str]) -> Inputs:
    named = {file: name for name in _file_parameters(kernel) for file in distinct(points[name])[0] if file}
    hashes = {
        file: _hash(name, file, folder) for file, name in (named | dict.fromkeys(depends, "depends")).items()
    }
    profiles: dict[str, dict[str, str]] = {}
    for name, parameter in describe(kernel.parameters).items():
        for reference in (
            filter(is_reference, distinct(points[name])[0]) if parameter.kind == "profile" else ()
        ):
            file, _ = split_reference(reference, folder)
            hashes[file] = _hash(name, file, folder, is_profile=True)
            profiles.setdefault(name, {})[reference] = read_profile(kernel, parameter, reference, folder)
    return Inputs(str(folder.resolve()), hashes, [*dict.fromkeys(depends)], profiles)


def _hash(name: str, file: str, folder: Path, *, is_profile: bool = False) -> str:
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
        if is_profile and not hint.startswith("did"):
            remedy = f"{remedy}, and numbers are written as 0.9 or [0.9, 0.8]"
        raise ParameterError(name, file, f"there is no file {path}; {remedy}")
    try:
        return file_sha256(path)
    except OSError as error:
        raise ParameterError(name, file, f"cannot be read: {error.strerror}") from None


def _file_parameters(kernel: Kernel) -> list[str]:
    return [name for name, parameter in describe(kernel.parameters).items() if parameter.kind == "file"]
