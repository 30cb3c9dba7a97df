"""A CSV of targets, with a column or a row for each output."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice, takewhile
from pathlib import Path

from verikernels._tables.text import SEPARATORS, Row, parse_number, read_text, split_rows
from verikernels.errors import InputError, nearest, shown, within
from verikernels.interface import Output
from verisweep.study.sheet import NOTES, Sheet, find_header, plain

_EARLY_ROWS = 100
_NAMES = re.compile(r"(moment|output|statistic)s?")
_HEADING = re.compile(rf"{_NAMES.pattern}|(name|label|variable|target|value|data)s?")


def _known_columns(outputs: Mapping[str, Output]) -> list[str]:
    return [*outputs, *{dim: None for output in outputs.values() for dim in output.dims}, "weight"]


class LongSheet(Sheet):
    """A file with a row for each target, whose output is named in the column at `key`."""

    def __init__(self, path: Path, outputs: Mapping[str, Output], header: Row, key: int) -> None:
        self._header, self._key, self._outputs = header, key, outputs
        self._dims = [*{dim: None for output in outputs.values() for dim in output.dims}]
        super().__init__(path, [*self._dims, "weight"])
        self.names.pop(plain(header.cells[key]), None)

    def _parse(self, text: str, known: set[str]) -> None:
        above = self._header.line - 1
        # A known first heading would have a row of years read across.
        headings = {plain(cell) for cell in self._header.cells[1:] if cell}
        super()._parse("\n" * above + text.split("\n", above)[-1], headings)

    def _read_header(self, header: Row, separator: str) -> None:
        cells = [cell or "name" * (at == self._key) for at, cell in enumerate(header.cells)]
        super()._read_header(Row(header.line, cells), separator)

    def refuse_gaps(self) -> None:
        """An empty row names no output, so it stands for no value."""

    def _values(self, column: str) -> str:
        self.refuse_lookalikes([*self._dims, "weight"])
        return self.choose("value", column, [*self._dims, "weight"])

    def _no_output(self, row: Row) -> InputError:
        name = row.cells[self._key]
        fault = f"{shown(name)} is no output; {nearest(plain(name), self._outputs)}"
        return InputError(f"{self.path}: line {row.line}: {fault if name else 'name the output in each row'}")

    def named(self) -> list[str]:
        """The outputs that have a value. All of the file must be understood."""
        values, spelt = self._values(""), {plain(name): name for name in self._outputs}
        for name in sorted(self.names.keys() - self._known - {values}):
            remedy = nearest(name, [*self._dims, "weight", "notes"])
            raise InputError(f"{self.path}: the column '{self.names[name]}' would not be read; {remedy}")
        for row in self.rows:
            if plain(row.cells[self._key]) not in spelt:
                raise self._no_output(row)
        given = zip(self.rows, self.numbers(values), strict=True)
        if names := {spelt[plain(row.cells[self._key])]: None for row, value in given if value is not None}:
            return [*names]
        raise InputError(f"{self.path}: there is no number under {self.names[values]}; give one")

    def narrow(self, name: str, column: str) -> str:
        """Keep one output's rows, and return the column of their values."""
        labels, known = [plain(row.cells[self._key]) for row in self.rows], {*map(plain, self._outputs)}
        for label, row in dict(zip(labels, self.rows, strict=True)).items():
            if not label or (label not in known and get_close_matches(label, [plain(name)], cutoff=0.9)):
                raise self._no_output(row)
        self.rows = [row for label, row in zip(labels, self.rows, strict=True) if label == plain(name)]
        if not self.rows:
            raise InputError(f"{self.path} has no row for {name}; add one, or remove this target")
        for dim in (dim for dim in self._dims if dim in self and dim not in self._outputs[name].dims):
            for row, place in zip(self.rows, self.numbers(dim), strict=True):
                if place is not None:
                    raise InputError(f"{self.path}: line {row.line}: {name} has no {dim}; empty that cell")
        return self._values(column)


def open_sheet(path: Path, column: str, outputs: Mapping[str, Output]) -> Sheet:
    """A file is in long form if the outputs are named under its header, and not in it."""
    text, names, known = read_text(path), {*map(plain, outputs)}, {*map(plain, _known_columns(outputs))}
    found: list[tuple[tuple[int, int, int], Row, int]] = []
    for separator in SEPARATORS:
        with suppress(InputError):
            rows = [*islice(split_rows(text, separator), _EARLY_ROWS)]
            for header in islice(split_rows(text, separator, uncomment=True), _EARLY_ROWS):
                cells = [*map(plain, header.cells)]
                n_headings = sum(bool(_HEADING.fullmatch(cell)) for cell in cells)
                if not n_headings or not any(cells[1:]) or {*cells} & names - {"value", "weight"}:
                    continue
                under = [row.cells for row in rows if row.line > header.line]
                for at, cell in enumerate(cells):
                    if cell in known or (NOTES.fullmatch(cell) and not _HEADING.fullmatch(cell)):
                        continue
                    n_named = sum(plain(row[at]) in names for row in under if at < len(row))
                    if n_named or _NAMES.fullmatch(cell):
                        found.append(((header in rows, n_headings, n_named), header, at))
    if found:
        return LongSheet(path, outputs, *max(found, key=lambda candidate: candidate[0])[1:])
    return Sheet(path, [*filter(None, [column]), *known])


def _refuse_targets_as_titles(path: Path, known: Collection[str]) -> None:
    """Rows of a name and numbers need no header, so a misspelt first one would pass for a title."""

    def has_numbers(row: Row) -> bool:
        return any(parse_number(cell, mark) is not None for cell in row.cells[1:] for mark in ".,")

    text = read_text(path)
    separator, first = find_header(text, {*map(plain, known)})
    for row in takewhile(lambda row: row.line < first.line, split_rows(text, separator)):
        if row.cells[0] and has_numbers(row) and has_numbers(first):
            remedy = f"{nearest(plain(row.cells[0]), known)} (put '# ' before a title)"
            raise InputError(f"{path}: line {row.line}: {shown(row.cells[0])} is no output; {remedy}")


def named_in(path: Path, outputs: Mapping[str, Output]) -> list[str]:
    known = _known_columns(outputs)
    with within("targets"):
        if isinstance(sheet := open_sheet(path, "", outputs), LongSheet):
            return sheet.named()
        _refuse_targets_as_titles(path, known)
        for name in sheet.names.keys() - {"", *map(plain, known)}:
            raise InputError(f"{path}: the column '{sheet.names[name]}' is no output; {nearest(name, known)}")
    if names := [name for name in outputs if name in sheet]:
        return names
    raise InputError(f"targets: the header of {path} names no output; use one of: {', '.join(outputs)}")
