"""What a user's class is written with. docs/own-lifecycle.md has the rules.

A setting, such as the end of a grid, is a number, a `Parameter`, arithmetic on those or a function of `self`.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar


class _Declared:
    """Within a method, `self.name` is a number or an array. Only type checkers need to be told that."""

    if TYPE_CHECKING:

        def __get__(self, instance: Any, owner: Any = None) -> Any: ...


class Setting(_Declared):
    """Something whose value follows from a point's parameters. Arithmetic gives another one."""

    def _at(self, problem: Any) -> Any:
        raise NotImplementedError

    def __neg__(self) -> "Setting":
        return _Computed(operator.neg, (self,))


@dataclass(frozen=True, eq=False)
class _Computed(Setting):
    function: Callable[..., Any]
    operands: tuple[Any, ...]

    def _at(self, problem: Any) -> Any:
        return self.function(*(resolved(operand, problem) for operand in self.operands))


def _add_operator(name: str) -> None:
    function = getattr(operator, name)
    setattr(Setting, f"__{name}__", lambda self, other: _Computed(function, (self, other)))
    setattr(Setting, f"__r{name}__", lambda self, other: _Computed(function, (other, self)))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "pow"):
    _add_operator(_name)


def resolved(setting: Any, problem: Any) -> Any:
    """The setting's value, for an object that has one point's parameters as attributes."""
    if isinstance(setting, Setting):
        return setting._at(problem)
    if isinstance(setting, list | tuple):
        return [resolved(item, problem) for item in setting]
    return setting(problem) if callable(setting) else setting


def is_written_out(setting: Any) -> bool:
    """Whether it has only numbers, parameters and arithmetic, so that its `repr` tells all about it."""
    if isinstance(setting, Grid | AR1 | Normal | State | Choice | Shock):
        return all(is_written_out(getattr(setting, own.name)) for own in fields(setting))
    if isinstance(setting, _Computed):
        return is_written_out(setting.operands)
    if isinstance(setting, list | tuple | dict):
        return all(map(is_written_out, setting.items() if isinstance(setting, dict) else setting))
    return isinstance(setting, int | float | str | Parameter | None)


@dataclass(eq=False, repr=False)
class Parameter(Setting):
    """A number or a flag that a study can set. The default gives its type; without one it is a float."""

    default: Any = ...
    description: str = ""
    _: KW_ONLY
    gt: float | None = None
    ge: float | None = None
    lt: float | None = None
    le: float | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, 'name', self.default)})"

    def _at(self, problem: Any) -> Any:
        return getattr(problem, self.name)


class Profile(Parameter):
    """An array with a number for each age. A study gives one number, a list or a file."""


@dataclass(frozen=True, eq=False)
class Grid:
    """`Grid(low, high, n)` has n points, and `Grid(points)` the ones given, which must rise.

    Point i lies at a share (i / (n - 1)) ** curvature of the way from `low` to `high`.
    """

    low: Any
    high: Any = None
    n: Any = None
    curvature: Any = 1


@dataclass(frozen=True, eq=False)
class AR1:
    """z' = (1 - rho) mean + rho z + sigma N(0, 1), as a Markov chain of n states.

    The chain is Rouwenhorst's, or Tauchen's if `tauchen_width` gives its reach in unconditional deviations.
    """

    rho: Any
    sigma: Any
    n: Any
    _: KW_ONLY
    mean: Any = 0
    tauchen_width: Any = None


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution, as n nodes of Gauss-Hermite quadrature."""

    mean: Any
    sigma: Any
    n: Any


class LogNormal(Normal):
    """The exponential of a `Normal`, whose `mean` and `sigma` these are."""


@dataclass(frozen=True, eq=False)
class State(_Declared):
    """What a household knows at the start of an age: a `Grid`, a list of values, or an `AR1`.

    `initial` is a newborn's value, a dict from values to chances, or "stationary" for a chain. `transition`
    is a list's matrix of chances, with a row for each value today. If `capped`, the top of the grid is a
    real limit, and households may gather there.
    """

    values: Any
    _: KW_ONLY
    initial: Any = "stationary"
    transition: Any = None
    capped: bool = False


@dataclass(frozen=True, eq=False)
class Choice(_Declared):
    """A `Grid` or a list of values. With `refine`, a choice on a grid may lie between its points.

    If `capped`, the top of the grid is a real limit, as a top of 1 always is.
    """

    values: Any
    _: KW_ONLY
    refine: bool = True
    capped: bool = False


@dataclass(frozen=True, eq=False)
class Shock(_Declared):
    """A draw that comes after the choices, anew at each age: a `Normal`, or a dict from values to chances."""

    values: Any


class Problem:
    """The base of a model. An instance is one point, or a batch if some values are arrays."""

    observe: ClassVar[tuple[str, ...]] = ()
    """The states, choices and methods whose distributions are outputs."""
    monotone: ClassVar[Mapping[str, str]] = {}
    """A choice, and a state in which it never falls. The search relies on that, and the verdict does not."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)
