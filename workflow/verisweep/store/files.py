"""Where things lie in a study's folder, and how any of them is written."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import h5py
import numpy as np

from verikernels.parameters import Column, Points, count, distinct
from verisweep.errors import StoreError

FORMAT_VERSION = 1
TABLES = ("means", "sensitivity")
"""The CSV files that only some studies have."""
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""`map`, or something like it that uses several processes."""

_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "free some space"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "make it writable"),
}


@dataclass(frozen=True)
class Folder:
    """A plan is named SERIAL-BACKEND-HASH, and its shards PLAN-INDEX. The serial rises with each plan."""

    root: Path

    @property
    def results(self) -> Path:
        return self.root / "results.h5"

    @property
    def summary(self) -> Path:
        return self.root / "summary.csv"

    def table(self, name: str) -> Path:
        """`name` is one of `TABLES`."""
        return self.root / f"{name}.csv"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def lock(self) -> Path:
        return self.root / ".lock"

    @property
    def owner(self) -> Path:
        """Says which study file the folder belongs to."""
        return self.root / "study.json"

    def plan(self, plan: str) -> Path:
        return self.root / "plans" / f"{plan}.h5"

    @property
    def draft(self) -> Path:
        """A plan that the `generate` job has yet to put in force."""
        return self.root / "plans" / "draft.h5"

    @property
    def stamp(self) -> Path:
        """A file whose time changes with each draft, so that Snakemake sees that there is work."""
        return self.root / "plans" / "stamp"

    @property
    def journals(self) -> Path:
        return self.root / "journals"

    @property
    def failed(self) -> Path:
        """The logs and folders of a function's or a program's points that have failed."""
        return self.root / "failed"

    @property
    def staging(self) -> Path:
        return self.root / "staging"

    def staged(self, plan: str, final: Path) -> Path:
        return self.staging / f"{plan}.{final.name}"

    def gathered(self, plan: str) -> Path:
        """Marks that the plan's results have been staged."""
        return self.root / "plans" / f"{plan}.gathered"

    def shard(self, shard: str) -> Path:
        return self.root / "shards" / f"{shard}.h5"

    def manifest(self, shard: str) -> Path:
        return self.root / "manifests" / f"{shard}.json"

    def usage(self, shard: str) -> Path:
        """What a user's code depended on when it solved the shard."""
        return self.root / "usage" / f"{shard}.json"

    def replaced(self, shard: str) -> Path:
        """The points that the shard computed again on request, whose older answers no longer count."""
        return self.root / "replaced" / f"{shard}.h5"

    @property
    def probes(self) -> Path:
        return self.root / "probes"

    def probe(self, probe: str) -> Path:
        """The plan of a few stored points to solve again."""
        return self.probes / f"{probe}.h5"

    def probed(self, probe: str) -> Path:
        return self.probes / f"{probe}.done"

    def searched(self, job: str) -> Path:
        """What a `search` job has left for the next one. Its own plan lies with those of the probes."""
        return self.probes / f"{job}.searched"

    @property
    def progress(self) -> Path:
        """A line that says how far a `search` job has got."""
        return self.probes / "progress"

    def check(self, shard: str, plan: str) -> Path:
        """What the `verify` job of `plan` found in `shard`."""
        return self.root / "checks" / f"{shard}.by.{plan}.h5"

    def checks(self) -> dict[str, list[str]]:
        """For each shard, the plans that have verified it, oldest first."""
        found: dict[str, list[str]] = {}
        for path in self.root.glob("checks/[0-9]*.by.*.h5"):
            shard, plan = path.stem.split(".by.")
            found.setdefault(shard, []).append(plan)
        return {shard: sorted(plans, key=serial) for shard, plans in found.items()}

    def next_serial(self) -> int:
        paths = (
            path for kind in ("plans", "shards", "manifests") for path in self.root.glob(f"{kind}/[0-9]*-*")
        )
        return max((serial(path.name) for path in paths), default=0) + 1


def serial(name: str) -> int:
    return int(name.split("-")[0])


def backend_of(name: str) -> str:
    return name.split("-")[1]


def plan_of(shard: str) -> str:
    return shard.rpartition("-")[0]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Say plainly why a file cannot be written. HDF5 has the cause only in its long message."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        found = re.search(r"errno = (\d+)", f"{error} {error.__context__}")
        code = int(found[1]) if found else getattr(error, "errno", None)
        if code not in _REMEDIES:
            raise
        raise StoreError(
            f"{path} cannot be written: {os.strerror(code)}; {_REMEDIES[code]}, or choose another folder "
            "with results=DIR, and run again. Earlier results and finished points are kept"
        ) from None


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """A temporary path, which is synced and renamed to `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{uuid4().hex[:8]}.tmp")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            if sync:
                _sync(temporary)
            temporary.replace(path)
            if sync:
                _sync(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def create_hdf5(path: Path) -> Iterator[h5py.File]:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    # HDF5 would empty these two caches when Python frees a dataset, where a full disk's error is lost.
    access.set_cache(0, 0, 0, 0)
    access.set_sieve_buf_size(0)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    # Each file has one writer and is renamed into place, so locks add nothing, and shared disks refuse them.
    access.set_file_locking(False, False)
    with (
        replacing(path) as temporary,
        h5py.File(h5py.h5f.create(os.fsencode(temporary), fapl=access)) as file,
    ):
        file.attrs["format_version"] = FORMAT_VERSION
        yield file


def too_new(file: h5py.File) -> str:
    """Why this release cannot read the file's format version, or "" if it can."""
    if (version := file.attrs.get("format_version", 0)) > FORMAT_VERSION:
        return f"has format version {version}, and this release reads {FORMAT_VERSION}; upgrade verisweep"
    return ""


def open_hdf5(path: Path) -> h5py.File:
    file = h5py.File(path, "r", locking=False)
    if fault := too_new(file):
        file.close()
        raise StoreError(f"{path} {fault}")
    return file


def write_json(group: h5py.Group, name: str, value: object) -> None:
    group[name] = json.dumps(value)


def read_json(group: h5py.Group, name: str) -> Any:
    return json.loads(group[name][()])


def is_constant(column: Column) -> bool:
    if column.strides == (0,) or not len(column):
        return bool(len(column))
    return bool((column == column[0]).all() if column[0] == column[0] else (column != column).all())


def write_columns(parent: h5py.Group, name: str, columns: Mapping[str, Column]) -> None:
    """A compact table: a constant column holds one value, and text is coded by its distinct values."""
    group = parent.create_group(name, track_order=True)
    group.attrs["rows"] = count(columns)
    for key, column in columns.items():
        if is_constant(column):
            column = column[:1]
        if column.dtype == object:
            texts, codes = distinct(column)
            write_json(parent, f"{name}.{key}", texts)
            column = codes.astype(np.int32)
        group.create_dataset(key, data=column, fletcher32=bool(len(column)))


def read_columns(parent: h5py.Group, name: str) -> Points:
    """Read a table that `write_columns` wrote. The columns are read-only."""
    group, columns = parent[name], {}
    for key in group:
        column = group[key][()]
        if f"{name}.{key}" in parent:
            column = np.array(read_json(parent, f"{name}.{key}"), object)[column]
        columns[key] = np.broadcast_to(column, group.attrs["rows"])
    return columns
