"""Opening a results file."""

import math
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from verikernels.errors import InputError
from verikernels.parameters import Column, group_codes
from verisweep.store.files import StoreError, open_hdf5

if TYPE_CHECKING:
    import xarray

_MOST_CELLS = 50_000_000


def results_path(given: str | PathLike[str]) -> Path:
    """A results.h5, or the study's folder that has one."""
    path = Path(given)
    return path / "results.h5" if path.is_dir() else path


def open_file(path: Path) -> h5py.File:
    """Any other file is refused, with the cause."""
    if not path.is_file():
        raise InputError(f"there is no file {path}; name a results.h5, or a study's results folder")
    try:
        file = open_hdf5(path)
    except StoreError as error:
        raise InputError(str(error)) from None
    except (OSError, TypeError, ValueError) as error:
        cause = f"is cut off or damaged ({error})" if h5py.is_hdf5(path) else "is not an HDF5 file"
        raise InputError(f"{path} {cause}; name the results.h5 of a study") from None
    needed = [
        *({"format_version", "kernel", "study"} - {*file.attrs}),
        *({"point_id", "status", "verdict"} - {*file}),
    ]
    if needed:
        file.close()
        raise InputError(f"{path} is no result of verisweep: it has no {min(needed)}; name a results.h5")
    return file


def read_column(dataset: h5py.Dataset, rows: slice = slice(None)) -> Column:
    return dataset.asstr()[rows] if dataset.dtype == object else dataset[rows]


def open_results(path: str | PathLike[str], *, unstack: bool = True) -> "xarray.Dataset":
    """A study's results, with a dimension for each axis of its sweep. Arrays are read when they are used.

    `path` is a results.h5 or its folder. Each name of a `grid` becomes a dimension, as do `replicate` and
    `instance`. A `zip`, `table` or design of several parameters becomes one dimension, named by joining them
    with underscores, along which they are coordinates. The coordinate `point` is each cell's place in the
    study. Where `where` left no point, it is -1 and the values are NaN. With `unstack=False`, or without a
    sweep, the one dimension is `point`.
    """
    import xarray

    path = results_path(path)
    with open_file(path) as file:
        axes = [axis.split(",") for axis in file.attrs.get("axes", "").split()] * unstack
        codes = [_in_order_of_appearance([read_column(file[name]) for name in axis]) for axis in axes]
    flat = xarray.open_dataset(path, engine="h5netcdf", decode_timedelta=False)
    if not axes:
        return flat
    shape = tuple(len(firsts) for _, firsts in codes)
    if math.prod(shape) > _MOST_CELLS:
        flat.close()
        raise InputError(
            f"{path}: its axes span {math.prod(shape):,} cells, mostly empty; pass unstack=False"
        )

    dims = [_dimension(axis, flat) for axis in axes]
    point = np.full(shape, -1)
    point[tuple(own for own, _ in codes)] = np.arange(flat.sizes["point"])
    coordinates = {
        name: flat[name].variable[firsts].load()
        for axis, (_, firsts) in zip(axes, codes, strict=True)
        for name in axis
    }
    cube = flat.drop_vars(["point", *coordinates]).isel(point=xarray.Variable(dims, np.maximum(point, 0)))
    if (point < 0).any():
        cube = cube.where(xarray.DataArray(point >= 0, dims=dims))
    for dim, axis in zip(dims, axes, strict=True):
        for name in axis:
            own = coordinates[name]
            cube.coords[name] = ((dim, *own.dims[1:]), own.values, own.attrs)
    cube.coords["point"] = (dims, point, flat["point"].attrs)
    cube.set_close(flat.close)
    return cube


def _dimension(axis: list[str], flat: "xarray.Dataset") -> str:
    name = "_".join(axis)
    is_taken = name in flat.variables if len(axis) > 1 else flat[name].ndim > 1
    return f"{name}_index" if is_taken else name


def _in_order_of_appearance(columns: list[Column]) -> tuple[Column, Column]:
    """Each point's place along an axis, and each place's first point."""
    parts = [part for column in columns for part in column.reshape(len(column), -1).T]
    _, firsts, codes = np.unique(group_codes(parts, len(columns[0])), return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes], np.sort(firsts)
