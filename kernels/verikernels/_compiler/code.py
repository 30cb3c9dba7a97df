"""Generated code. C++ and Python read its expressions alike, given the names of primitives.py."""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from verikernels._compiler.value_types import LARGEST_INT, SCALARS, Record, Shape, shape_text

_INT64_MARK = "\0"
"""Follows an integer, which C++ must be told is 64 bits wide."""
_TYPES = {bool: "bool", int: "int64", float: "float64"}
_OF_TUPLES = [
    f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "len", "iter", "getitem", "contains")
]
"""What is translated as a tuple does it."""
_MOST_BLOCKS, _MOST_LOOPS = 90, 19
"""Inside one another. Python's compiler takes little more."""


class Refusal(Exception):
    """What is outside the subset. The translator adds the file and line."""


class SideEffect(Refusal):
    """An argument of `print` changes something, although compiled code leaves the call out."""


class Faults:
    """Numbers the errors that generated code can return, from `first` on. The number 0 means success."""

    def __init__(self, first: int = 1) -> None:
        self._first, self._numbers = first, dict[str, int]()

    def number(self, message: str) -> int:
        return self._numbers.setdefault(message, self._first + len(self._numbers))

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(self._numbers)


@dataclass(frozen=True)
class Scalar:
    text: str
    kind: type
    constant: Any = None


@dataclass(frozen=True)
class Bundle:
    cls: Any
    items: tuple["Value", ...]

    def __post_init__(self) -> None:
        for name in _OF_TUPLES:
            if getattr(self.cls, name) is not getattr(tuple, name):
                raise Refusal(f"{self.cls.__name__}.{name} is not in the subset; give it an ordinary name")


@dataclass(frozen=True)
class Static:
    """Known when translating, and gone when running: a module, a function, a port, `self`, None."""

    thing: Any


Value = Scalar | Bundle | Static


class Where(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}, line {self.line}"


class Lookup(NamedTuple):
    find: Callable[[], Any]
    found: Any

    def holds(self) -> bool:
        try:
            now = self.find()
        except (LookupError, AttributeError):
            return False
        # Unlike ==, repr tells 1 from 1.0.
        return now is self.found or (isinstance(now, int | float | tuple) and repr(now) == repr(self.found))


@cache
def is_library(file: str) -> bool:
    """Faults there are laid at the line of the model that led to them."""
    return Path(file).is_relative_to(Path(__file__).parents[1]) and Path(file).parent.name != "models"


def value_of(thing: Any) -> Value:
    if isinstance(thing, bool | np.bool_):
        return Scalar(str(bool(thing)), bool, bool(thing))
    if isinstance(thing, int | np.int64):
        if abs(int(thing)) > LARGEST_INT:
            raise Refusal(f"{thing} is past 2**53, the largest integer; use a float")
        return Scalar(f"({int(thing)}{_INT64_MARK})", int, int(thing))
    if isinstance(thing, float):
        bits = struct.unpack("q", struct.pack("d", thing))[0]
        return Scalar(
            f"({float(thing)!r})" if math.isfinite(thing) else f"as_float({bits})", float, float(thing)
        )
    if isinstance(thing, tuple):
        return Bundle(type(thing), tuple(map(value_of, thing)))
    return Static(thing)


def static_object(value: Value) -> Any:
    """The object that a `Static` holds, or None for any other value."""
    return value.thing if isinstance(value, Static) else None


def described(value: Value) -> str:
    if isinstance(value, Static):
        return "None" if value.thing is None else f"a {type(value.thing).__name__}"
    return shape_text(shape_held(value))


def scalar(value: Value) -> Scalar:
    if not isinstance(value, Scalar):
        raise Refusal(f"a number is needed here, and this is {described(value)}")
    return value


def scalars(value: Value) -> list[Scalar]:
    return (
        [leaf for item in value.items for leaf in scalars(item)]
        if isinstance(value, Bundle)
        else [scalar(value)]
    )


def unpacked(value: Value, count: int) -> tuple[Value, ...]:
    if not isinstance(value, Bundle) or len(value.items) != count:
        raise Refusal(f"{described(value)} cannot be unpacked into {count} names")
    return value.items


def shape_held(value: Value) -> Shape:
    return (
        Record(value.cls, tuple(map(shape_held, value.items)))
        if isinstance(value, Bundle)
        else scalar(value).kind
    )


def bundled(shape: Shape, parts: Iterator[Scalar]) -> Value:
    if isinstance(shape, Record):
        return Bundle(shape.cls, tuple(bundled(item, parts) for item in shape.items))
    return next(parts)


def widest(*kinds: type) -> type:
    return max(kinds, key=SCALARS.index)


def widened(value: Scalar, kind: type) -> Scalar:
    if value.kind is kind:
        return value
    if value.constant is not None:
        return scalar(value_of(kind(value.constant)))
    return Scalar(f"{_TYPES[kind]}({value.text})", kind)


def fitted(value: Value, shape: Shape, what: str) -> list[Scalar]:
    """The leaves of a value that goes where this shape was declared."""

    def fits(value: Value, shape: Shape) -> list[Scalar]:
        if isinstance(shape, Record) and isinstance(value, Bundle) and len(shape.items) == len(value.items):
            return [leaf for pair in zip(value.items, shape.items, strict=True) for leaf in fits(*pair)]
        if isinstance(shape, type) and isinstance(value, Scalar) and widest(value.kind, shape) is shape:
            return [widened(value, shape)]
        hint = "; declare a float as 0.0, or round this" * (shape is int and isinstance(value, Scalar))
        raise Refusal(f"{what} takes {shape_text(shape)}, and is given {described(value)}{hint}")

    return fits(value, shape)


def loaded(word: str, kind: type) -> Scalar:
    return Scalar({bool: f"({word} != 0)", int: word, float: f"as_float({word})"}[kind], kind)


def as_word(value: Scalar) -> str:
    return f"as_word({value.text})" if value.kind is float else widened(value, int).text


class Code:
    """The body of one generated function, which returns 0 or the number of one of `faults`."""

    def __init__(self, faults: Faults, where: Where) -> None:
        self.where, self._faults = where, faults
        self.lookups: list[Lookup] = []
        self.draws = False
        self.is_in_print = False
        self._lines: list[tuple[int, str, str]] = []
        self._variables: dict[str, type] = {}
        self._open: list[str] = []

    def look_up(self, find: Callable[[], Any]) -> Any:
        """Something from outside the functions, which is built into the code."""
        self.lookups.append(Lookup(find, found := find()))
        return found

    def require_no_print(self) -> None:
        """Refuse a side effect inside `print`. An extension calls this before it writes any."""
        if self.is_in_print:
            raise SideEffect(
                "compiled code leaves print out, so its arguments must have no side effects, such as a "
                "random draw; compute the value before the print"
            )

    def variable(self, kind: type, text: str = "") -> Scalar:
        self._variables[name := f"v{len(self._variables)}"] = kind
        if text:
            self.set(name, text)
        return Scalar(name, kind)

    def integer(self, text: str) -> str:
        return self.variable(int, text).text

    def copy(self, value: Value) -> Any:
        """Safe from later assignments."""
        if isinstance(value, Bundle):
            return Bundle(value.cls, tuple(map(self.copy, value.items)))
        is_fixed = isinstance(value, Static) or value.constant is not None
        return value if is_fixed else self.variable(scalar(value).kind, scalar(value).text)

    def named(self, value: Scalar) -> Scalar:
        """Cheap to mention twice."""
        return value if value.text.isidentifier() else self.copy(value)

    def set(self, target: str, text: str) -> None:
        self.emit(f"{target} = {text}")

    def emit(self, statement: str) -> None:
        self._lines.append((len(self._open) + 1, f"{statement};", statement))

    def emit_if(self, test: str, statement: str) -> None:
        with self.when(test):
            self.emit(statement)

    def fail(self, reason: str) -> None:
        number = self._faults.number(f"{reason} ({self.where})")
        self.emit(f"return {number}")

    def fail_if(self, test: str, reason: str) -> None:
        with self.when(test):
            self.fail(reason)

    def when(self, test: str) -> Any:
        return self._block(f"if ({test})", f"if {test}")

    def otherwise(self) -> Any:
        return self._block("else", "else")

    def loop(self) -> Any:
        return self._block("while (true)", "while True")

    @contextmanager
    def _block(self, cpp: str, python: str) -> Iterator[None]:
        self._open.append(python)
        if (depth := len(self._open)) > _MOST_BLOCKS or self._open.count("while True") > _MOST_LOOPS:
            raise Refusal("branches, loops and calls are nested too deeply here; for many elifs use a tuple")
        self._lines.append((depth, cpp + " {", python + ":"))
        yield
        self._lines.append((depth + 1, "}", "pass"))
        self._open.pop()

    @contextmanager
    def discarded(self) -> Iterator[None]:
        before = [*self._lines], [*self._open], dict(self._variables), self.where
        yield
        self._lines, self._open, self._variables, self.where = before

    def cpp(self) -> str:
        declared = [f"  {_TYPES[kind]} {name}{{}};" for name, kind in self._variables.items()]
        lines = ["  " * (depth - (text == "}")) + text for depth, text, _ in self._lines]
        return "\n".join(declared + lines).replace(_INT64_MARK, "LL")

    def python(self) -> str:
        return "\n".join("    " * depth + text for depth, _, text in self._lines).replace(_INT64_MARK, "")
