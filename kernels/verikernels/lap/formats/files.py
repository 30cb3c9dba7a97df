"""Cost files: which form one has, and the binary forms. The text forms have modules of their own."""

import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, get_args

import h5py
import numpy as np

from verikernels._parameters.file_or_family import require_format
from verikernels._runtime.backends import Array, require_memory
from verikernels._tables.text import as_path, open_bytes, read_bytes, read_text
from verikernels.errors import InputError, nearest
from verikernels.lap.formats.delimited import read_delimited
from verikernels.lap.formats.orlibrary import find_count, numbers_by_line, read_orlibrary
from verikernels.lap.parameters import Format

_SIGNATURES = {b"\x93NUMPY": "npy", b"\x89HDF": "hdf5"}
_PEEK_BYTES = 2**20
_DAMAGE = (OSError, ValueError, EOFError, zlib.error)
_BINARY_DAMAGE = (
    *_DAMAGE,
    *(SyntaxError, TokenError, TypeError, OverflowError),  # NumPy parses a header as Python
    *(RuntimeError, KeyError),  # h5py
)


def read_costs(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    dataset: str | None = None,
    maximize: bool = False,
) -> Array:
    """A file's costs: (rows, cols), or (problem, rows, cols) if it holds several.

    The forms are CSV, .npy, HDF5 and OR-Library's two, gzipped or not. `format` settles a file that its
    content leaves ambiguous, and `dataset` names the array in an HDF5 file that has several. Pairs absent
    from a sparse file are +inf, or -inf under `maximize`. See docs/lap.md.
    """
    with open_costs(as_path(path), format, dataset, maximize) as stored:
        costs = load(stored)
        if costs.size and np.isnan(costs.min()):
            index = np.unravel_index(costs.argmin(), costs.shape)
            axes = ("instance", "row", "column")[-costs.ndim :]
            entry = ", ".join(f"{axis} {at}" for axis, at in zip(axes, index, strict=True))
            raise InputError(
                f"the cost at {entry} (from 0) is nan; give a number, or inf for a forbidden pair"
            )
        return costs


def load(stored: Any, instances: Array = None) -> Array:
    """What `open_costs` gave, as a plain array; or of a batch, the `instances`, which must rise."""
    shape = stored.shape if instances is None else (len(instances), *stored.shape[1:])
    dtype = stored.dtype.newbyteorder("=")
    if type(stored) is not np.ndarray:
        what = f"an array of shape {shape}"
        require_memory(dtype.itemsize * np.prod(shape, dtype=float), "cpu", what, "use a machine with more")
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.require(np.asarray(stored[() if instances is None else instances]), dtype, ["C", "W"])


@contextmanager
def open_costs(path: Path, format: str | None, dataset: str | None, maximize: bool) -> Iterator[Any]:
    """The costs, of which a binary file's are read only when indexed. Errors name the file."""
    require_format(format, get_args(Format))
    damage: tuple[type[Exception], ...] = _DAMAGE
    try:
        binary, zipped = _binary_form(path)
        damage = _BINARY_DAMAGE if binary else damage
        if format not in (None, binary) and (binary or format in _SIGNATURES.values()):
            raise InputError(f"format = '{format}', but the file is {binary or 'not that'}; remove format")
        if dataset is not None and binary != "hdf5":
            raise InputError(f"dataset = '{dataset}', but this is no HDF5 file; remove dataset")
        source = io.BytesIO(read_bytes(path)) if binary and zipped else path
        if binary == "hdf5":
            with h5py.File(source, "r", locking=False) as file:
                yield _checked(_self_contained(_find_dataset(file, dataset), file))
        elif binary == "npy":
            yield _checked(np.load(source, mmap_mode=None if zipped else "r"))
        else:
            text = read_text(path)
            if format in ("dense", "sparse") or (format is None and _is_orlibrary(text, path)):
                yield read_orlibrary(text, format, maximize)
            else:
                yield read_delimited(text, format)
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file") from None
    except (IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except damage as error:
        raise InputError(f"{path} is cut off or cannot be read ({error}); save it again") from None


def peek_shape(path: Path, format: str | None, dataset: str | None) -> tuple[int, int, int]:
    """Problems, rows and columns, without reading the costs. For CSV the sides are a guess.

    A file that cannot be read counts as one empty problem; solving it will say why.
    """
    try:
        binary, zipped = _binary_form(path)
        if binary:
            with open_costs(path, format, dataset, maximize=False) as costs:
                return len(costs) if costs.ndim == 3 else 1, costs.shape[-2], costs.shape[-1]
        with open_bytes(path) as file:
            start = file.read(_PEEK_BYTES)
        text = start.decode("utf-8-sig", "replace")
        n, end = find_count(text)
        # A sparse file can be tiny and its matrix large, and a wrong n must not stop the planning.
        if n is not None and text[end:].lstrip(" \t").startswith(("\r", "\n")):
            return 1, min(n, 2**15), min(n, 2**15)
        scale = 1 if len(start) < _PEEK_BYTES else path.stat().st_size * (1 + 2 * zipped) / _PEEK_BYTES
        side = int((scale * len(re.split(r"[\s,;|]+", text))) ** 0.5)
        return 1, side, side
    # Only what a damaged file raises. Any other fault must stop the planning, or instances would go missing.
    except _DAMAGE:
        return 1, 0, 0


def _binary_form(path: Path) -> tuple[str | None, bool]:
    """npy, hdf5 or None; and whether the file is gzipped."""
    with open_bytes(path) as file:
        start, zipped = file.read(6), not isinstance(file, io.BufferedReader)
    if start.startswith(b"PK\x03\x04"):
        raise InputError("this is a zip archive, such as .xlsx or .npz; save the matrix as CSV or .npy")
    form = next((form for signature, form in _SIGNATURES.items() if start.startswith(signature)), None)
    # An HDF5 file may start with a block of the user's own.
    return form or ("hdf5" if h5py.is_hdf5(path) else None), zipped


def _find_dataset(file: h5py.File, name: str | None) -> h5py.Dataset:
    if name is not None and isinstance(file.get(name), h5py.Dataset):
        return file[name]
    names: list[str] = []
    file.visititems(lambda key, item: names.append(key) if getattr(item, "ndim", 0) in (2, 3) else None)
    if not names:
        raise InputError("it has no dataset of 2 or 3 dimensions")
    if name is not None:
        raise InputError(f"it has no dataset '{name}'; {nearest(name, names)}")
    if len(names) > 1:
        raise InputError(f"it has several matrices; set dataset to one of: {', '.join(names[:20])}")
    return file[names[0]]


def _self_contained(dataset: h5py.Dataset, file: h5py.File) -> h5py.Dataset:
    """A missing source would read as zeros, and a changed one would leave the file's hash as it is."""
    if dataset.is_virtual or dataset.external or dataset.file != file:
        raise InputError(f"the dataset '{dataset.name}' is stored in other files; copy it into one")
    return dataset


def _checked(costs: Any) -> Any:
    if costs.ndim not in (2, 3) or costs.dtype.kind not in "biuf":
        remedy = "give numbers as (rows, cols) or (batch, rows, cols)"
        raise InputError(f"it holds {costs.dtype} of shape {costs.shape}; {remedy}")
    return costs


def _is_orlibrary(text: str, path: Path) -> bool:
    """Its forms start with n on a line of its own, as a single column of a CSV file may too."""
    n, start = find_count(text)
    if n is None or re.match(r"\s*\S*\s*[,;|]", text[start : start + 1000]):
        return False
    counts = numbers_by_line(text, start)
    first = text.count("\n", 0, start)
    if counts[first]:
        could_be_table = set(counts[first + 1 :].tolist()) <= {0, counts[first] + 1}
    elif counts.max() > 1 or ".csv" not in path.name.lower():
        return True
    else:
        could_be_table = True
    if counts.sum() == n * n and could_be_table:
        raise InputError(
            "the file is ambiguous: it could be a table, or n and n x n costs; set format to csv or dense"
        )
    return bool(counts.sum() == n * n)
