"""The covariance of a fit's targets, from a list of lists or from a table."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._tables.numbers import is_number
from verikernels._tables.reader import read_table
from verikernels._tables.source import Source
from verikernels._tables.table import plain
from verikernels._tables.text import naming
from verikernels.errors import InputError, shown
from verikernels.parameters import Column
from verisweep.study.targets import Target

_ASYMMETRY, _LEAST_EIGENVALUE = 1e-6, 1e-12


def read_covariance(given: Any, targets: list[Target], folder: Path) -> tuple[Column, list[list[str]]]:
    """The matrix in the order of the targets; and its file, if it has one, with how that was read."""
    names = [target.name_at(at) for target in targets for at in target.at]
    if any(weight != 1 for target in targets for weight in target.weight):
        raise InputError("the targets have weights too; remove those, since the covariance weighs them")
    if not isinstance(given, str | dict):
        return _checked(_as_matrix(given), names), []
    source = Source.parse(given)
    with naming(folder / source.path):
        matrix, reading = _read_file(source.under(folder), names)
        return _checked(matrix, names), [[source.path, reading]]


def _as_matrix(given: Any) -> Column:
    entries = np.array(given, object)
    if entries.ndim != 2:
        raise InputError(f"{shown(given)} must be a file, or a list with a list of numbers for each target")
    for (row, column), entry in np.ndenumerate(entries):
        if type(entry) not in (int, float):
            raise InputError(f"its entry [{row}][{column}] is {shown(entry)}; give a number")
    return entries.astype(float)


def _read_file(source: Source, names: list[str]) -> tuple[Column, str]:
    table = read_table(source, lambda heading: None)
    table.refuse_short_rows()
    columns = [column for column in table.columns if any(map(is_number, table.cells(column)))]
    mark, size = table.decimal_mark(columns), len(names)
    matrix = np.array([table.values(column, mark) for column in columns], float).T
    is_framed = matrix.shape == (size + 1,) * 2 and (matrix[0, 1:] == matrix[1:, 0]).all()
    for row, at in np.argwhere(np.isnan(matrix)).tolist():
        if row or at or not is_framed:
            cell = table.cells(columns[at])[row]
            fault = f"{shown(cell)} is no number" if cell else "the cell is empty"
            raise InputError(f"{table.place(row, columns[at])}: {fault}; give the whole matrix")
    if is_framed and np.isnan(matrix[0, 0]):
        return matrix[1:, 1:], "a covariance in the order of the targets, with numbers as labels"
    if matrix.shape == (size, size + 1) and table.header:
        columns, matrix = columns[1:], matrix[:, 1:]
    labels = [table.cells(column) for column in table.columns if column not in columns][:1] or [[]]
    down, across = _order_of([*labels[0]], names), _order_of([column.heading for column in columns], names)
    if matrix.shape != (size, size) or not (down or across):
        return matrix, "a covariance in the order of the targets"
    return matrix[np.ix_(down or across, across or down)], "a covariance, ordered by its labels"


def _order_of(labels: list[str], names: list[str]) -> list[int]:
    """Where each target stands among the labels, or nothing if no label names an output."""
    keys, wanted = [*map(_key, labels)], [*map(_key, names)]
    outputs = {_key(name.partition("[")[0]) for name in names}
    if len(labels) != len(names) or not any(
        re.sub(r"(_?\d+)+$", "", key) in outputs or key in wanted for key in keys
    ):
        return []
    if lacking := [name for name, key in zip(names, wanted, strict=True) if key not in keys]:
        strange = next(
            (label for label, key in zip(labels, keys, strict=True) if key not in wanted), labels[-1]
        )
        raise InputError(
            f"it has the label {shown(strange)}, and none for {lacking[0]}; name each target in this way"
        )
    return [*map(keys.index, wanted)]


def _key(name: str) -> str:
    return plain(re.sub(r"\W+", " ", name))


def _checked(matrix: Column, names: list[str]) -> Column:
    if matrix.shape != (len(names),) * 2:
        shape = " by ".join(map(str, matrix.shape))
        raise InputError(
            f"it is {shape}, and there are {len(names)} targets; give a row and a column for each"
        )
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(
            f"its entry for {names[row]} and {names[column]} is {matrix[row, column]}; give a finite number"
        )
    if (variances := np.diag(matrix)).min() <= 0:
        raise InputError(
            f"it is not positive definite: the variance of {names[variances.argmin()]} is not above 0"
        )
    correlations = matrix / np.sqrt(variances) / np.sqrt(variances)[:, None]
    if (gaps := np.abs(correlations - correlations.T)).max() > _ASYMMETRY:
        one, other = divmod(int(gaps.argmax()), len(names))
        raise InputError(f"it is not symmetric: its two entries for {names[one]} and {names[other]} differ")
    if np.linalg.eigvalsh(correlations).min() < _LEAST_EIGENVALUE:
        raise InputError(
            "it is not positive definite; check its entries, or drop a target that the others determine"
        )
    return (matrix + matrix.T) / 2
