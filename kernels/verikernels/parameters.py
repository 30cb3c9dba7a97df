"""Parameters: defined once as a pydantic model, and held as columns with a row a point.

| kind      | column                        | absent (null) |
|-----------|-------------------------------|---------------|
| `float`   | float64                       | NaN           |
| `int`     | int64                         | `ABSENT`      |
| `bool`    | int8                          | -1            |
| `text`    | objects: str                  | ""            |
| `decimal` | objects: an integer's digits  | ""            |
| `file`    | objects: a path               | ""            |
| `profile` | objects: JSON                 | ""            |

An integer parameter is `decimal` when its stated upper bound does not fit in int64. A `profile` is one number
or a list of them; its field names the dimension that the list runs `along`. Any other text there is a
reference, which the caller replaces with the numbers before a kernel sees it.
"""

import json
import math
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from verikernels.errors import InputError, ParameterError, nearest

Column = NDArray[Any]
Points = dict[str, Column]
Kind = Literal["float", "int", "bool", "text", "decimal", "file", "profile"]

ABSENT = int(np.iinfo(np.int64).min)
_STORAGE: dict[Kind, tuple[type, object]] = {
    "float": (np.float64, np.nan),
    "int": (np.int64, ABSENT),
    "bool": (np.int8, -1),
    "text": (object, ""),
    "decimal": (object, ""),
    "file": (object, ""),
    "profile": (object, ""),
}
_KINDS: dict[str, Kind] = {"number": "float", "integer": "int", "boolean": "bool", "string": "text"}
_BOUNDS = {
    "minimum": (np.less, "at least"),
    "exclusiveMinimum": (np.less_equal, "greater than"),
    "maximum": (np.greater, "at most"),
    "exclusiveMaximum": (np.greater_equal, "less than"),
}


@dataclass(frozen=True)
class Parameter:
    """One field of a kernel's pydantic model, in a form that checks a million values at once."""

    name: str
    kind: Kind
    default: object
    required: bool
    description: str
    units: str
    choices: tuple[str, ...]
    bounds: Mapping[str, float]
    along: str = ""
    allows_inf: bool = False

    @property
    def is_whole(self) -> bool:
        return self.kind in ("int", "decimal")

    def column(self, values: Iterable[object]) -> Column:
        """Check the type of each value and make a column. None takes the default."""
        dtype, absent = _STORAGE[self.kind]
        if isinstance(values, np.ndarray):
            if values.ndim == 1 and self._fits(values):
                return values.astype(dtype)
            values = values.tolist()
        given = (self.default if value is None else value for value in values)
        return np.array(
            [absent if v is None else self._convert(v, row) for row, v in enumerate(given)], dtype
        )

    def check(self, column: Column) -> None:
        """Refuse the first value outside the parameter's bounds."""
        if not self.bounds:
            return
        if self.kind == "profile":
            self._check_profiles(column)
            return
        numbers = self.numbers(column)
        for key, limit in self.bounds.items():
            outside, words = _BOUNDS[key]
            if np.count_nonzero(wrong := outside(numbers, limit)):
                refuse(wrong & ~is_absent(column), self.name, numbers, f"must be {words} {limit}")

    def _check_profiles(self, column: Column) -> None:
        texts, codes = distinct(column)
        for code, entries in enumerate(map(profile_of, texts)):
            for key, limit in self.bounds.items():
                outside, words = _BOUNDS[key]
                for at in np.flatnonzero(outside(entries, limit))[:1]:
                    place = f", but is {entries[at]} at {self.along} {at}" if entries.ndim else ""
                    remedy = f"must be {words} {limit}{place}"
                    raise ParameterError(self.name, entries.tolist(), remedy, int((codes == code).argmax()))

    def numbers(self, column: Column) -> Column:
        """The column as arithmetic needs it: decimal strings become Python integers."""
        if self.kind == "profile":
            texts, codes = distinct(column)
            if any(is_reference(text) or profile_of(text).ndim for text in texts):
                raise InputError(f"{self.name} varies by {self.along}, so an expression cannot use it")
            return np.array([*map(profile_of, texts)])[codes]
        return np.array([int(text or 0) for text in column], object) if self.kind == "decimal" else column

    def _fits(self, values: Column) -> bool:
        if values.dtype.kind == "i":
            return self.kind in ("int", "float")
        if values.dtype.kind != "f" or self.kind != "float":
            return False
        return bool((~np.isnan(values) if self.allows_inf else np.isfinite(values)).all())

    def _convert(self, value: object, row: int) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        try:
            if self.kind == "bool":
                return _flag(value)
            if self.kind in ("text", "file"):
                return _text(value, self.choices)
            if self.kind == "float":
                return _real_or_infinite(value) if self.allows_inf else _real(value)
            if self.kind == "profile":
                return _profile(value)
            return str(_whole(value)) if self.kind == "decimal" else _int64(value)
        except ValueError as error:
            raise ParameterError(self.name, value, str(error), row) from None


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false")
    return value


def _text(value: object, choices: tuple[str, ...]) -> str:
    if choices and value not in choices:
        raise ValueError(f"is not a choice; {nearest(value, choices)}")
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("must be text, and not empty; put it in quotes")
    return value


def _real(value: object) -> float:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    if not isinstance(value, int | float):
        hint = ", without quotes or units; a list is written [1, 2]" if isinstance(value, str) else ""
        raise ValueError(f"must be a number{hint}")
    if abs(value) > sys.float_info.max or math.isnan(value):
        raise ValueError("must be a finite number")
    return float(value)


def _real_or_infinite(value: object) -> float:
    if isinstance(value, str) and (found := re.fullmatch(r"([-+]?)\.?inf(inity)?", value, re.I)):
        return float(f"{found[1]}inf")
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("must be a number or inf")
    return value if isinstance(value, float) else _real(value)


def _profile(value: object) -> str:
    if isinstance(value, str):
        if is_reference(value):
            return _text(value, ())
        value = json.loads(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        raise ValueError("must be a number, a list of numbers, or a CSV file as FILE or FILE:COLUMN")
    # Adding zero turns -0.0 into 0.0.
    if not isinstance(value, list | tuple | range):
        return repr(_real(value) + 0.0)
    try:
        return json.dumps([_real(x.item() if isinstance(x, np.generic) else x) + 0.0 for x in value])
    except ValueError:
        raise ValueError("must hold finite numbers only, with commas between them") from None


def is_reference(profile: str) -> bool:
    try:
        json.loads(profile)
    except (ValueError, RecursionError):
        return True
    return False


def profile_of(text: str) -> NDArray[np.float64]:
    """A profile's numbers. One that stands for all places has no axis."""
    return np.array(json.loads(text), np.float64)


def _whole(value: object) -> int:
    if isinstance(value, str):
        try:
            number = Decimal(value)
        except InvalidOperation:
            raise ValueError("must be a whole number") from None
    else:
        _real(value)
        # Through its digits, so that 1e23 is a power of ten and 100 * 1.1 is 110.
        number = Decimal(repr(value))
        if number != number.to_integral_value():
            number = Decimal(f"{value:.15g}")
    if not number.is_finite() or number.adjusted() > 308 or number != number.to_integral_value():
        raise ValueError("must be a whole number")
    return int(number)


def _int64(value: object) -> int:
    if abs(number := _whole(value)) >= 2**63:
        raise ValueError("is too large; it must fit in 63 bits")
    return number


@cache
def describe(model: type[BaseModel]) -> dict[str, Parameter]:
    """The model's fields, in their order."""
    schema = model.model_json_schema()
    found = {}
    for name, field in schema["properties"].items():
        inner = field.get("anyOf", [field])[0]
        kind = "file" if inner.get("format") == "path" else _KINDS[inner["type"]]
        if "along" in field:
            kind = "profile"
        if kind == "int" and inner.get("maximum", inner.get("exclusiveMaximum", 1) - 1) >= 2**63:
            kind = "decimal"
        declared = model.model_fields.get(name, FieldInfo())
        allows_inf = any(getattr(rule, "allow_inf_nan", False) for rule in declared.metadata)
        found[name] = Parameter(
            name,
            kind,
            default=declared.default if isinstance(declared.default, float) else field.get("default"),
            required=name in schema.get("required", ()),
            description=field.get("description", ""),
            units=field.get("units", "1"),
            choices=tuple(inner.get("enum", ())),
            bounds={key: inner[key] for key in _BOUNDS if key in inner},
            along=field.get("along", ""),
            allows_inf=allows_inf,
        )
    return found


def checked_column(model: type[BaseModel], name: str, values: Iterable[object]) -> Column:
    """An argument of a public function, checked as the study's parameter of that name."""
    parameter = describe(model)[name]
    checked = parameter.column(values)
    parameter.check(checked)
    return checked


def absent_value(column: Column) -> Any:
    """What stands for null in a column of this type."""
    return next(absent for dtype, absent in _STORAGE.values() if column.dtype == dtype)


def is_absent(column: Column) -> NDArray[np.bool_]:
    return np.isnan(column) if column.dtype.kind == "f" else column == absent_value(column)


def refuse(wrong: NDArray[np.bool_], name: str, column: Column, remedy: str) -> None:
    """Raise for the first row at which `wrong` holds."""
    if wrong.any():
        row = int(wrong.argmax())
        raise ParameterError(name, None if is_absent(column)[row] else column[row], remedy, row)


def count(points: Mapping[str, Column]) -> int:
    return len(next(iter(points.values())))


def take(points: Mapping[str, Column], rows: Any) -> Points:
    """A constant column, which holds its one value once, stays so."""
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in points.items()}
    size = int(np.count_nonzero(rows)) if np.asarray(rows).dtype == bool else len(rows)
    return {
        name: np.broadcast_to(column[:1], size) if column.strides == (0,) and size else column[rows]
        for name, column in points.items()
    }


def point_at(model: type[BaseModel], points: Mapping[str, Column], row: int) -> dict[str, Any]:
    """One point as plain Python values, with None for what is absent."""
    parameters = describe(model)
    plain: dict[str, Any] = {"bool": bool, "decimal": int, "int": int, "float": float, "profile": json.loads}
    return {
        name: None if is_absent(column)[0] else plain.get(parameters[name].kind, str)(column[0])
        for name, column in take(points, slice(row, row + 1)).items()
    }


def batch_of(model: type[BaseModel], point: Mapping[str, Any]) -> Points:
    """What `point_at` gave, as columns of one row again."""
    return {name: parameter.column([point[name]]) for name, parameter in describe(model).items()}


def distinct(column: Column) -> tuple[list[Any], NDArray[np.int64]]:
    """A text column's values in the order of their first rows, and each row's place among them."""
    if column.strides == (0,):
        return column[:1].tolist(), np.zeros(len(column), np.int64)
    texts = column.tolist()
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return [*places], np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def group_codes(columns: Iterable[Column], size: int) -> NDArray[np.int64]:
    """Number the distinct rows of these columns from 0."""
    codes = np.zeros(size, np.int64)
    for column in columns:
        if size and column.strides != (0,) and (column != column[0]).any():
            if column.dtype == object:
                texts, places = distinct(column)
                own = np.unique(np.array(texts, str), return_inverse=True)[1][places]
            else:
                own = np.unique(column, return_inverse=True)[1]
            codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes


def rows_by_code(codes: Column) -> list[Column]:
    """For each code from 0 to the largest, its rows in order."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
