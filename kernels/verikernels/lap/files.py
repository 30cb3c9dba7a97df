"""Cost files: which form one has, and the binary forms. The text forms have modules of their own."""

import gzip
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np

from verikernels.backends import Array, require_memory
from verikernels.errors import InputError, ParameterError, nearest
from verikernels.lap.delimited import read_delimited
from verikernels.lap.orlibrary import read_orlibrary
from verikernels.lap.parameters import Format
from verikernels.tables import read_text

_LONE_COUNT = r"\s*(\d{1,18})[ \t]*(?:[\r\n]|$)"


def read_costs(
    path: str | os.PathLike[str], *, format: str | None = None, dataset: str | None = None
) -> Array:
    """A file's costs: (rows, cols), or (problem, rows, cols) if it holds several. Absent pairs are +inf.

    The forms are CSV, .npy, HDF5 and OR-Library's two. `format` settles a file that its content leaves
    ambiguous, and `dataset` names the array in an HDF5 file that has several; see docs/lap.md.
    """
    with open_costs(Path(path), format, dataset, maximize=False) as costs:
        require_memory(costs.size * costs.dtype.itemsize, "cpu", str(path), "read it in parts")
        return costs if type(costs) is np.ndarray else np.array(costs)


@contextmanager
def open_costs(path: Path, format: str | None, dataset: str | None, maximize: bool) -> Iterator[Any]:
    """The costs, of which a binary file's are read only when indexed."""
    if format is not None and format not in get_args(Format):
        raise ParameterError("format", format, nearest(format, get_args(Format)))
    try:
        format = format or _binary_form(path)
        if dataset is not None and format != "hdf5":
            raise InputError(f"dataset = '{dataset}', but this is no HDF5 file; remove dataset")
        if format == "hdf5":
            with h5py.File(path, "r", locking=False) as file:
                yield _checked(_find_dataset(file, dataset))
        elif format == "npy":
            yield _checked(np.load(path, mmap_mode="r"))
        else:
            yield _read_text_form(read_text(path), format, path, maximize)
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file") from None
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is cut off or cannot be read ({error}); save it again") from None


def peek_shape(path: Path, format: str | None, dataset: str | None) -> tuple[int, int, int]:
    """Problems, rows and columns, without reading the costs. For CSV the sides are a guess.

    A file that cannot be read counts as one empty problem; solving it will say why.
    """
    try:
        if (format or _binary_form(path)) in ("npy", "hdf5"):
            with open_costs(path, format, dataset, maximize=False) as costs:
                return (1, *costs.shape)[-3:]
        zipped = path.suffix.lower() == ".gz"
        with (gzip.open if zipped else open)(path, "rt", encoding="utf-8-sig") as file:
            count = re.match(_LONE_COUNT, file.read(100))
        side = (
            min(int(count[1]), 2**15)
            if count
            else int((path.stat().st_size * (0.5 if zipped else 0.2)) ** 0.5)
        )
        return 1, side, side
    except Exception:
        return 1, 0, 0


def _binary_form(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"PK\x03\x04"):
        raise InputError("this is a zip archive, such as .xlsx or .npz; save the matrix as CSV or .npy")
    return "npy" if start == b"\x93NUMPY" else "hdf5" if h5py.is_hdf5(path) else None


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


def _checked(costs: Any) -> Any:
    if costs.ndim not in (2, 3) or costs.dtype.kind not in "biuf":
        raise InputError(
            f"it holds {costs.dtype} of shape {costs.shape}; give numbers as (rows, cols) or (batch, rows, cols)"
        )
    return costs


def _read_text_form(text: str, format: str | None, path: Path, maximize: bool) -> Array:
    if format is None and (count := re.match(_LONE_COUNT, text)):
        # A lone count starts OR-Library's forms. It could also be a title, or the top of a single column.
        numbers, lines = len(text.split()), sum(map(bool, map(str.strip, text.splitlines())))
        if numbers == lines and ".csv" in path.name.lower() and numbers > 1:
            if numbers == 1 + int(count[1]) ** 2:
                raise InputError("this could be one column, or n and n x n costs; set format to csv or dense")
        elif not re.search(r"[,;|]", text) and text.split() != [count[1]]:
            return read_orlibrary(text, None, maximize)
    return (
        read_orlibrary(text, format, maximize)
        if format in ("dense", "sparse")
        else read_delimited(text, format)
    )
