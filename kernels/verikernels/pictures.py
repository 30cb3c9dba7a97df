"""Pictures as plain records, which any plotting library can draw, and the arrays that they are made from."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MOST_ALONG_CURVE = 500
MOST_LISTED = 200
_MOST_READ_WHOLE = 2**17


class Lazy(Protocol):
    """One point's array, which may be larger than memory. Slices are floats, with NaN as padding."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dims(self) -> tuple[str, ...]: ...

    def __getitem__(self, index: Any) -> Floats: ...


@dataclass(frozen=True)
class Example:
    """One point, with the parameters and outputs that are available for it."""

    label: str
    scalars: Mapping[str, float]
    arrays: Mapping[str, Lazy]
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names that the point's file gives to the entries along each dimension."""


@dataclass(frozen=True)
class Axis:
    label: str
    log: bool = False
    names: Sequence[str] = ()
    """Labels for the positions 0, 1, 2, ... of a categorical axis."""


@dataclass(frozen=True)
class Curve:
    label: str
    x: Floats
    y: Floats
    style: Literal["line", "steps", "dots", "guide"] = "line"
    """A guide is a line to compare the others with."""
    error: Floats | None = None
    """Half the width of an interval around each y."""


@dataclass(frozen=True)
class Picture:
    title: str
    _: KW_ONLY
    caption: str = ""


@dataclass(frozen=True)
class Curves(Picture):
    x: Axis
    y: Axis
    curves: Sequence[Curve]


@dataclass(frozen=True)
class Histogram(Picture):
    x: Axis
    edges: Floats
    counts: Floats


@dataclass(frozen=True)
class HeatMap(Picture):
    x: Axis
    y: Axis
    colour: Axis
    x_edges: Floats
    y_edges: Floats
    values: Floats
    """(y, x)"""
    star: tuple[float, float] | None = None


@dataclass(frozen=True)
class Scatter(Picture):
    x: Axis
    y: Axis
    colour: Axis
    dots: Floats
    """(dot, 3): x, y and the value that gives the colour."""
    star: tuple[float, float] | None = None


@dataclass(frozen=True)
class Maps(Picture):
    """Grids of square cells on one scale of colours."""

    panels: Sequence[tuple[str, Floats]]
    """Each panel's label, and its values by (row, column)."""


@dataclass(frozen=True)
class Film(Picture):
    """Grids of square cells on one scale of colours, which are shown one after another."""

    frames: Sequence[tuple[str, Floats]]
    """Each frame's label, and its values by (row, column)."""


@dataclass(frozen=True)
class Matching(Picture):
    n_rows: int
    n_cols: int
    rows: Floats
    cols: Floats
    """`rows[k]` is matched with `cols[k]`."""


@dataclass(frozen=True)
class Listing(Picture):
    """A table of names, such as who was matched to what."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    """The first `MOST_LISTED` rows."""
    n_rows: int


@dataclass(frozen=True)
class Missing(Picture):
    """A picture that could be drawn if an output were stored or a parameter were set."""

    output: str = ""
    parameter: str = ""


def own_length(array: Lazy) -> int:
    """Return the length of a one-dimensional array without its NaN padding."""
    if array.shape[0] <= _MOST_READ_WHOLE:
        return int(np.flatnonzero(~np.isnan(array[:])).max(initial=-1)) + 1
    return bisect_left(range(array.shape[0]), True, key=lambda at: bool(np.isnan(array[at])))


def thinned(length: int, most: int = MOST_ALONG_CURVE) -> slice:
    """Return a slice that picks at most `most` evenly spaced entries out of `length`."""
    return slice(0, length, max(1, -(-length // most)))


def along(array: Lazy) -> tuple[Floats, Floats]:
    """Return enough indices and values to draw a one-dimensional array, including its last entry."""
    part = thinned(length := own_length(array))
    at, values = np.arange(0, length, part.step, dtype=float), array[part]
    if length and at[-1] != length - 1:
        return np.append(at, length - 1), np.append(values, array[length - 1])
    return at, values


def curves_of(examples: Sequence[Example], name: str) -> list[Curve]:
    """Make one curve for each example, of the array `name` against its index."""
    return [Curve(example.label, *along(example.arrays[name])) for example in examples]
