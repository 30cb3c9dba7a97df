"""A model's grids, chains, shocks and profiles as numbers, for each of a batch of points.

Each is computed once for each distinct value of the parameters that it reads.
"""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from verikernels.errors import InputError, shown
from verikernels.lifecycle.own_model.description.declarations import (
    AR1,
    Grid,
    LogNormal,
    Normal,
    Profile,
    Shock,
    State,
    is_written_out,
    resolved,
)
from verikernels.lifecycle.own_model.description.definition import CONSTANTS, Definition
from verikernels.lifecycle.problem import income
from verikernels.parameters import Column, Points, count, describe, first_rows, profile_of

Arrays = dict[str, Column]

CHANCE_SLACK = 1e-9
"""How far from 1 some chances may add up."""
_MOST_KNOWN = 8
_MOST_AGES, _MOST_POINTS, _MOST_IN_CHAIN, _MOST_NODES = 10_000, 2**24, 1024, 100


class Axis(NamedTuple):
    """A state, a choice or a shock, as far as the compiled code depends on it."""

    name: str
    size: int
    kind: type
    known: tuple[tuple[str, tuple[Any, ...]], ...] = ()
    """The `nodes` and any `chances` of a short axis that reads no parameter."""


class Shape(NamedTuple):
    """What all points of a batch share."""

    n_ages: int
    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class Distinct:
    """The distinct values of one declaration, and which of them each point has."""

    values: list[Arrays]
    codes: Column
    is_constant: bool = False
    """Whether it is the same whatever the parameters are."""
    derived: dict[str, Any] = field(default_factory=dict)
    """What has been made from the values. It lasts as long as they do."""

    def column(self, of: Callable[[Arrays], Any]) -> Column:
        return np.array([*map(of, self.values)])[self.codes]


class _Latest(NamedTuple):
    """A declaration's `repr`, the values of the parameters that it has read, and the tables that it gave."""

    text: str
    read: dict[str, Any]
    part: Distinct


class _Point:
    """Stands for `self` in a setting, and notes which parameters that reads."""

    def __init__(self, tables: "Tables", row: int, read: set[str]) -> None:
        self.__tables, self.__row, self.__read = tables, row, read

    def __getattr__(self, name: str) -> Any:
        definition = self.__tables.definition
        if name in definition.parameters:
            self.__read.update(
                (name, "n_ages") if isinstance(definition.parameters[name], Profile) else (name,)
            )
            return self.__tables.value(name, self.__row)
        if name == "age" or name in (*definition.states, *definition.choices, *definition.shocks):
            raise InputError(f"it reads self.{name}, but can depend only on parameters")
        member = getattr(definition.cls, name)
        return member.__get__(self) if hasattr(member, "__get__") else member


class Tables:
    def __init__(self, definition: Definition, parameters: Any, points: Points) -> None:
        """Raises an `InputError` if any point's model is wrong. `parameters` is their pydantic model."""
        self.definition, self.points, self._parameters = definition, points, describe(parameters)
        self.axes, self.parts = (
            [*definition.states, *definition.choices, *definition.shocks],
            dict[str, Distinct](),
        )
        self._same_codes = np.zeros(count(points), np.int64)
        for name in CONSTANTS:
            self.parts[name] = self._part(name, partial(_constant, definition, name))
        for name, member in definition.members.items():
            if isinstance(member, Profile):
                self.parts[name] = self._part(name, partial(_profile, name))
            elif name in self.axes:
                self.parts[name] = self._part(name, partial(_axis, member))

    def value(self, name: str, row: int) -> Any:
        """One point's parameter. A profile is an array."""
        column = self.points[name][row : row + 1]
        if self._parameters[name].kind != "profile":
            return self._parameters[name].python_values(column)[0]
        numbers, n_ages = profile_of(column[0]), int(self.arrays("n_ages", row)["value"])
        if numbers.ndim and len(numbers) != n_ages:
            raise InputError(f"it has {len(numbers)} values, but n_ages is {n_ages}; give one for each age")
        return np.full(n_ages, numbers)

    def arrays(self, name: str, row: int) -> Arrays:
        return self.parts[name].values[self.parts[name].codes[row]]

    def _part(self, name: str, compute: Callable[[Any], Arrays]) -> Distinct:
        """The last batch's tables serve again, unless the declaration or a parameter in it has changed."""
        member, latest = self.definition.members.get(name), self.definition.latest_tables.get(name)
        if (
            latest
            and latest.text == repr(member)
            and not any(np.count_nonzero(self.points[own] != value) for own, value in latest.read.items())
        ):
            return Distinct(latest.part.values, self._same_codes, not latest.read, latest.part.derived)
        values, codes, read = self._distinct(name, compute)
        if len(values) != 1 or not is_written_out(member):
            return Distinct(values, codes)
        part, given = Distinct(values, codes, not read), {own: self.points[own][0] for own in read}
        self.definition.latest_tables[name] = _Latest(repr(member), given, part)
        return part

    def _distinct(self, name: str, compute: Callable[[Any], Arrays]) -> tuple[list[Arrays], Column, set[str]]:
        """Also returns the parameters that it reads."""
        read, size = set[str](), count(self.points)
        while True:
            known = read & self.points.keys()
            rows, codes = first_rows([self.points[own] for own in sorted(known)], size)
            values = [self._computed(name, compute, row, read) for row in rows.tolist()]
            if read & self.points.keys() == known:
                return values, codes, known

    def _computed(self, name: str, compute: Callable[[Any], Arrays], row: int, read: set[str]) -> Arrays:
        try:
            with np.errstate(all="ignore"):
                return compute(_Point(self, row, read))
        except Exception as error:
            own = {method.__code__.co_filename for method in self.definition.methods.values()}
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own
            ]
            values = [f"{own} = {self.points[own][row]}" for own in sorted(read & self.points.keys())]
            place = f", line {lines[-1]}" if lines else ""
            if values := [text for text in values if len(text) < 40]:
                place += f", at {', '.join(values)}"
            reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            raise InputError(f"{self.definition.cls.__name__}.{name}{place}: {reason}") from None

    def sizes(self) -> dict[str, Column]:
        """Each point's number of ages, and the length of each axis."""
        sizes = {name: self.parts[name].column(lambda own: len(own["nodes"])) for name in self.axes}
        return {"age": self.parts["n_ages"].column(lambda own: int(own["value"]))} | sizes

    def batch_keys(self) -> list[Column]:
        kinds = [self.parts[name].column(lambda own: ord(own["nodes"].dtype.kind)) for name in self.axes]
        has_taste = self.parts["taste_scale"].column(lambda own: own["value"] > 0)
        return [*self.sizes().values(), *kinds, has_taste]

    def shape(self) -> Shape:
        """That of the first point."""
        return Shape(int(self.arrays("n_ages", 0)["value"]), (*map(self._axis, self.axes),))

    def _axis(self, name: str) -> Axis:
        part = self.parts[name]
        if "axis" not in part.derived:
            arrays = self.arrays(name, 0)
            nodes = arrays["nodes"]
            keys = ("nodes", "chances") if part.is_constant and len(nodes) <= _MOST_KNOWN else ()
            known = tuple((key, (*arrays[key].tolist(),)) for key in keys if key in arrays)
            part.derived["axis"] = Axis(name, len(nodes), type(nodes[0].item()), known)
        return part.derived["axis"]


def _constant(definition: Definition, name: str, point: Any) -> Arrays:
    value = resolved(definition.members.get(name, CONSTANTS[name]), point)
    if name == "n_ages":
        return {"value": np.array(_count(value, "it", 1, _MOST_AGES))}
    if not (value > -1 if name == "population_growth" else value >= 0):
        raise InputError(f"{shown(value)} is too low")
    return {"value": np.array(float(value))}


def _profile(name: str, point: Any) -> Arrays:
    return {"value": getattr(point, name)}


def _count(value: Any, what: str, least: int, most: int) -> int:
    if value != int(value) or not least <= value <= most:
        raise InputError(f"{what} is {shown(value)}, and must be a whole number from {least} to {most:,}")
    return int(value)


def _axis(member: Any, point: Any) -> Arrays:
    """`nodes` are its values. A chain has a `matrix`, a state `births`, and a shock `chances`."""
    given = member.values
    if isinstance(member, Shock):
        return _shock(given, point)
    if isinstance(given, Normal) or (isinstance(given, AR1) and not isinstance(member, State)):
        raise InputError(
            f"lc.{type(member).__name__} takes no {type(given).__name__}; give an lc.Grid or a list"
        )
    if isinstance(given, AR1):
        found = _chain(given, point)
    else:
        found = {"nodes": _grid(given, point) if isinstance(given, Grid) else _values(resolved(given, point))}
    if not isinstance(member, State):
        return found
    if member.transition is not None:
        size = len(found["nodes"])
        found["matrix"] = matrix = np.array(resolved(member.transition, point), float)
        if matrix.shape != (size, size):
            raise InputError(
                f"its transition has the shape {matrix.shape}; give {size} rows of {size} chances"
            )
        for at, row in enumerate(matrix):
            _require_chances(row, f"row {at} of its transition")
    births = _births(resolved(member.initial, point), found, given, point)
    return {name: array for name, array in found.items() if name != "stationary"} | {"births": births}


def _values(given: Any, are_distinct: bool = True) -> Column:
    nodes = np.array([*given])
    if nodes.ndim != 1 or not 0 < len(nodes) <= _MOST_POINTS or nodes.dtype.kind not in "biuf":
        raise InputError(f"{shown(given)} is no list of numbers; for named values, use an IntEnum")
    if not (abs(nodes.astype(float)) < np.inf).all() or (
        are_distinct and len({*nodes.tolist()}) < len(nodes)
    ):
        raise InputError(f"the values {shown(nodes.tolist())} must be finite, and differ")
    return nodes.astype({"b": bool, "f": float}.get(nodes.dtype.kind, np.int64))


def _grid(grid: Grid, point: Any) -> Column:
    low, high, n, curvature = resolved([grid.low, grid.high, grid.n, grid.curvature], point)
    if (high is None) != (n is None) or (n is None and not np.ndim(low)):
        raise InputError("write lc.Grid(low, high, n), or lc.Grid(points)")
    if n is None:
        nodes = _values(low).astype(float)
    else:
        shares = np.linspace(0, 1, _count(n, "its number of points", 2, _MOST_POINTS)) ** curvature
        nodes = np.append(low + (high - low) * shares[:-1], high)
    slopes = 1 / np.diff(nodes)
    if len(nodes) < 2 or not 0 < slopes.min() <= slopes.max() < np.inf:
        raise InputError(
            f"its grid is {shown(nodes.tolist())}, and must have two or more finite points that rise"
        )
    return nodes


def _chain(process: AR1, point: Any) -> Arrays:
    rho, sigma, n, mean, width = resolved([*vars(process).values()], point)
    n = _count(n, "its number of states", 1, _MOST_IN_CHAIN)
    if not (abs(rho) < 1 and sigma >= 0 and (width is None or 0 < width <= 20)):
        raise InputError("an AR1 needs rho between -1 and 1, a sigma of 0 or more, and a width from 0 to 20")
    settings = [np.array([value], float) for value in (rho, sigma, width or 0)]
    if n == 1:
        chains = income.riskless(1, 1)
    else:
        chains = income.tauchen(n, *settings) if width else income.rouwenhorst(n, *settings[:2])
    return {
        "nodes": mean + chains.log_income[0],
        "matrix": chains.transition[0],
        "stationary": chains.stationary[0],
    }


def _shock(given: Any, point: Any) -> Arrays:
    if isinstance(given, Normal):
        mean, sigma, n = resolved([*vars(given).values()], point)
        if not sigma >= 0:
            raise InputError(f"its sigma is {shown(sigma)}, and must be 0 or more")
        nodes, chances = income.gauss_hermite(_count(n, "its number of nodes", 1, _MOST_NODES))
        nodes = np.exp(mean + sigma * nodes) if isinstance(given, LogNormal) else mean + sigma * nodes
        return {"nodes": _values(nodes, are_distinct=False), "chances": chances}
    values, chances = _pairs(given, point)
    return {"nodes": _values(values, are_distinct=False), "chances": chances}


def _pairs(given: Any, point: Any) -> tuple[list[Any], Column]:
    """A dict's keys are resolved one by one, since two of them may turn out equal."""
    given = given if isinstance(given, Mapping) else resolved(given, point)
    if not isinstance(given, Mapping):
        raise InputError(
            f"{shown(given)} is no distribution; give an lc.Normal, or a dict from values to chances"
        )
    chances = np.array(resolved([*given.values()], point), float)
    _require_chances(chances, "its distribution")
    return resolved([*given], point), chances


def _require_chances(chances: Column, what: str) -> None:
    if not ((chances >= 0).all() and abs(chances.sum() - 1) <= CHANCE_SLACK):
        raise InputError(
            f"{what} must have chances of 0 or more that add up to 1, and they add up to {chances.sum()}"
        )


def _births(initial: Any, found: Arrays, given: Any, point: Any) -> Column:
    """The share of newborns at each node. Between two nodes of a grid or an AR1, they are split."""
    nodes = found["nodes"]
    if isinstance(initial, str):
        return found["stationary"] if "stationary" in found else _stationary(found["matrix"])
    if np.ndim(initial):
        raise InputError("initial must be one value, or a dict from values to chances")
    births = np.zeros(len(nodes))
    values, chances = _pairs(initial if isinstance(initial, Mapping) else {initial: 1}, point)
    for value, chance in zip(values, chances, strict=True):
        if (is_equal := nodes == value).any():
            births[is_equal] += chance / is_equal.sum()
        elif isinstance(given, Grid | AR1) and nodes[0] < value < nodes[-1]:
            above = np.searchsorted(nodes, value)
            share = (value - nodes[above - 1]) / (nodes[above] - nodes[above - 1])
            births[above - 1 : above + 1] += chance * np.array([1 - share, share])
        else:
            raise InputError(
                f"its initial value {shown(value)} is not among its values, from {nodes[0]} to {nodes[-1]}"
            )
    return births


def _stationary(matrix: Column) -> Column:
    size = len(matrix)
    equations = np.vstack([matrix.T - np.eye(size), np.ones(size)])
    shares, _, rank, _ = np.linalg.lstsq(equations, np.eye(size + 1)[-1])
    if rank < size:
        raise InputError("its transition has several stationary distributions; give initial")
    shares = np.where(shares > 1e-15, shares, 0)
    return shares / shares.sum()
