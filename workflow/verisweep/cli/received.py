"""The kernel and the points of a results.h5, made again from that file alone."""

import json
import os
import warnings
from pathlib import Path

import h5py
import numpy as np

from verikernels.errors import InputError
from verikernels.interface import Kernel
from verikernels.parameters import Column, Parameter, describe
from verisweep.kernels import origin_of
from verisweep.reading import read_column
from verisweep.store.files import file_sha256
from verisweep.study.document import read_document
from verisweep.study.identity import point_ids
from verisweep.study.inputs import Inputs, files_of


class UncheckableError(Exception):
    """What is missing, and the remedy."""


class Received:
    def __init__(self, file: h5py.File, folder: Path | None) -> None:
        """Files are read, and code is run, only from `folder`, and only as the results record them."""
        self._file, self._folder = file, folder
        self._hashes: dict[str, str] = {}
        if "inputs" in file:
            self._hashes = dict(
                zip(*(read_column(file[f"inputs/{n}"]) for n in ("path", "sha256")), strict=True)
            )
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._rebuild()
        except InputError as error:
            raise UncheckableError(str(error)) from None

    def _rebuild(self) -> None:
        document, folder = read_document(self._file.attrs["study"]), (self._folder or Path()).resolve()
        if document.kernel.endswith(".py"):
            self._require([document.kernel, *(name for name in self._hashes if name.endswith(".py"))])
        self._require(document.depends)
        kernel, sources = origin_of(document.kernel, folder).load()
        if kernel.revision != self._file.attrs["kernel_revision"]:
            raise UncheckableError(
                f"it is of another revision of {kernel.name}; "
                f"use verisweep {self._file.attrs['verisweep_version']}"
            )
        chosen = {name: str(document.fixed.get(name)) for name in kernel.forms}
        self._require([value for name, value in chosen.items() if value not in kernel.forms[name]])
        kernel = kernel.for_study(document.fixed, folder, [folder / name for name in document.depends])
        points = {name: self._column(parameter) for name, parameter in describe(kernel.parameters).items()}
        self._require(sorted(files_of(kernel, points)))
        own = {os.path.relpath(path, folder): file_sha256(path) for path in sources}
        depends = [*dict.fromkeys(document.depends)]
        self._inputs = Inputs(str(folder), self._hashes | own, depends, sources=[*own])
        for name, parameter in describe(kernel.parameters).items():
            parameter.check(points[name])
        self._points = kernel.resolve(points)
        self.located = self._inputs.locate(kernel, self._points)
        self.kernel: Kernel = kernel.for_points(self.located)

    def _require(self, names: list[str]) -> None:
        for name in names:
            if self._folder is None:
                raise UncheckableError(
                    f"the study reads {name}; name the folder that has it with --inputs DIR"
                )
            # A kernel's file is recorded by where its links lead.
            real = os.path.relpath((self._folder / name).resolve(), self._folder.resolve())
            recorded = self._hashes.get(name) or self._hashes.get(real)
            if not (path := self._folder / name).is_file():
                raise UncheckableError(f"the study reads {name}, and there is no {path}")
            if file_sha256(path) != recorded:
                raise UncheckableError(f"{path} is not the file that the study read")

    def _column(self, parameter: Parameter) -> Column:
        size = len(self._file["point_id"])
        if parameter.name not in self._file:
            return np.broadcast_to(parameter.column([None]), size)
        column = read_column(self._file[parameter.name])
        if parameter.kind != "profile":
            return column
        rows, codes = np.unique(np.nan_to_num(column, nan=np.inf), axis=0, return_inverse=True)
        texts = [json.dumps((row[row < np.inf] if row.ndim else row).tolist()) for row in rows]
        return np.array(texts, object)[codes.reshape(-1)]

    def identities(self) -> Column:
        return point_ids(self.kernel, self._points, self._inputs)
