"""The `targets` key: wanted values of outputs, each with its place in the output and its weight."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._parameters.nested_input import parse
from verikernels._parameters.values import COMMA_REMEDY
from verikernels._tables.text import parse_number
from verikernels.errors import InputError, nearest, shown, within
from verikernels.interface import Kernel, Output, in_results
from verikernels.parameters import Column
from verisweep.study.document.sections import TargetEntry
from verisweep.study.sheet import Sheet, plain, split_reference
from verisweep.study.target_files import LongSheet, named_in, open_sheet

_MOST_ENTRIES = 1_000_000


@dataclass(frozen=True)
class Target:
    """An entry for each wanted number."""

    output: str
    at: list[list[int]]
    """Its index along each of the output's dimensions."""
    value: list[float]
    weight: list[float]
    file: str = ""


def read_targets(given: object, kernel: Kernel, lengths: Mapping[str, Column], folder: Path) -> list[Target]:
    """`lengths` has those of the points' dimensions that are known before solving."""
    outputs = in_results(kernel.outputs)
    if isinstance(given, str):
        given = dict.fromkeys(named_in(folder / given, outputs), given)
    if not isinstance(given, dict) or not given:
        raise InputError(f"targets = {shown(given)}: must be {{output: wanted value}}, or a CSV file")
    entries, targets = {}, []
    for name, entry in given.items():
        key = f"targets.{name}"
        if name not in outputs:
            raise InputError(f"{key}: is no output of {kernel.name}; {nearest(name, outputs)}")
        if entry is not None:
            entries[name] = parse(TargetEntry, entry if isinstance(entry, dict) else {"value": entry}, key)
    for name in entries:
        with within(f"targets.{name}"):
            targets.append(_target(name, entries, outputs, lengths, folder))
    if not any(target.value for target in targets):
        raise InputError("targets: no value has a weight above 0; give one, or remove the key")
    return targets


def _target(
    name: str,
    entries: Mapping[str, TargetEntry],
    outputs: Mapping[str, Output],
    lengths: Mapping[str, Column],
    folder: Path,
) -> Target:
    entry = entries[name]
    dims, file, weights = outputs[name].dims, "", _numbers("weight", entry.weight)
    at = None if entry.at is None else _numbers("at", entry.at)
    if isinstance(entry.value, str):
        file, column = split_reference(entry.value, folder)
        if re.fullmatch(r"[-+]?[\d.]+(,[\d.]+)+", file):
            raise InputError(f"{shown(entry.value)} is text; {COMMA_REMEDY}")
        if not file or parse_number(file, ".") is not None:
            raise InputError(
                f"{shown(entry.value)} is text; write a number without quotes or %, or a CSV file"
            )
        if isinstance(sheet := open_sheet(folder / file, column, outputs), LongSheet):
            column, weighted = sheet.narrow(name, column), True
        else:
            weighted = not _has_target_for_weight(file, entries, folder)
        values, listed, factors = _from_sheet(sheet, name, column, outputs, weighted)
        if at is not None and listed is not None:
            raise InputError(f"both at and {file} say which {dims[0]} is meant; keep one")
        at = listed if at is None else at
        if at is None and not lengths.keys() >= {*dims}:
            sheet.refuse_gaps()
    else:
        values, factors = _numbers("value", entry.value), np.ones(())
    if entry.origin and at is None:
        raise InputError("origin needs numbered values; give at, or a column that numbers them")
    if weights.shape not in ((), values.shape):
        raise InputError(
            f"there are {weights.size} weights for {values.size} value(s); give one, or one for each"
        )
    given = ~np.isnan(values).reshape(-1)
    weights = np.broadcast_to(weights * factors, values.shape).reshape(-1)
    if not (weights[given] >= 0).all():
        raise InputError("a weight is negative or missing; give each value a weight of at least 0")
    used = given & (weights > 0)
    places = _places(values, at, dims, lengths)[used] - entry.origin
    _refuse_outside(name, places, dims, lengths, entry.origin)
    return Target(
        name, places.astype(int).tolist(), values.reshape(-1)[used].tolist(), weights[used].tolist(), file
    )


def _numbers(key: str, given: Any) -> Column:
    """A number or nested lists as an array, with NaN for null."""
    entries = np.array(given, object)
    if entries.size > _MOST_ENTRIES:
        raise InputError(f"{key} has {entries.size:,} entries, and the limit is {_MOST_ENTRIES:,}")
    for entry in entries.flat:
        if entry is not None and (type(entry) not in (int, float) or not abs(entry) < 1e308):
            remedy = "must be a finite number, or a list of them in which null stands for none"
            raise InputError(f"{key} = {shown(given)}: {remedy}")
    return entries.astype(float)


def _has_target_for_weight(file: str, entries: Mapping[str, TargetEntry], folder: Path) -> bool:
    """A kernel may have an output called weight. A column that is its target does not also weigh others."""
    given = entries["weight"].value if "weight" in entries else None
    source, column = split_reference(given, folder) if isinstance(given, str) else ("", "")
    return folder / source == folder / file and plain(column) in ("", "weight")


def _from_sheet(
    sheet: Sheet, name: str, column: str, outputs: Mapping[str, Output], weighted: bool
) -> tuple[Column, Column | None, Column]:
    """Values, their places if the file has those, and their weights."""
    dims = outputs[name].dims
    sheet.refuse_lookalikes([*dims, "weight"])
    # A column called value holds a target's values, even where an output has that name.
    others = [*dims, "weight", *outputs.keys() - {"value"}]
    values = np.array(sheet.numbers(sheet.choose(name, column, others)), float)
    given, weights = ~np.isnan(values), np.ones(len(values))
    if weighted and "weight" in sheet:
        weights = np.array(sheet.numbers("weight", needed=given.tolist()), float)
    if not dims:
        if given.sum() != 1:
            raise InputError(f"{name} is one number, and {sheet.path} gives {given.sum()}; keep one")
        return values[given][0], None, weights[given][0]
    if not all(dim in sheet for dim in dims):
        return values, None, weights
    return values, np.array([sheet.numbers(dim, needed=given.tolist()) for dim in dims], float).T, weights


def _places(
    values: Column, at: Column | None, dims: tuple[str, ...], lengths: Mapping[str, Column]
) -> Column:
    """(entry, dimension)"""
    along = " and ".join(dims)
    if not dims and (values.ndim or at is not None):
        raise InputError("this output is one number; give one value, and no at")
    if at is not None:
        if at.size != values.size * len(dims) or (len(dims) > 1 and at.shape[-1:] != (len(dims),)):
            raise InputError(f"at must give the {along} of each of the {values.size} value(s)")
        return at.reshape(values.size, len(dims))
    if values.ndim != len(dims):
        raise InputError(f"this output runs along {along}; give a list, a CSV file, or a value with at")
    for dim, length in zip(dims, values.shape, strict=True):
        if dim in lengths and (others := lengths[dim][lengths[dim] != length]).size:
            raise InputError(
                f"there are {length} values, and the length along {dim} is {others[0]}; "
                f"write null where there is no target, or say which are meant with at or a column '{dim}'"
            )
    return np.indices(values.shape).reshape(len(dims), values.size).T


def _refuse_outside(
    name: str, places: Column, dims: tuple[str, ...], lengths: Mapping[str, Column], origin: int
) -> None:
    for dim, index in zip(dims, places.T, strict=True):
        length = lengths[dim].min() if dim in lengths else 2**53
        for wrong in index[~((index >= 0) & (index < length) & (index % 1 == 0))][:1]:
            span = f"{origin} to {origin + length - 1}" if dim in lengths else f"{origin} up"
            raise InputError(
                f"there is no {dim} {wrong + origin:g}; it is a whole number from {span}. "
                f"If your first {dim} has another number, "
                f"write under targets {name}: {{value: ..., origin: THAT NUMBER}}"
            )
    distinct, counts = np.unique(places, axis=0, return_counts=True) if dims else (places, np.ones(1))
    if counts.max(initial=1) > 1:
        twice = ", ".join(
            f"{dim} {at + origin:g}" for dim, at in zip(dims, distinct[counts.argmax()], strict=True)
        )
        raise InputError(f"{twice} is there twice; keep one")
