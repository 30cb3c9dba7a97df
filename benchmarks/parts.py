"""What a benchmark is made of: parts that yield rows of measurements."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from verikernels._runtime.backends import Backend


class WrongAnswerError(Exception):
    pass


class UnavailableError(Exception):
    """A part cannot run on this machine."""


def require(holds: object, claim: str) -> None:
    if not holds:
        raise WrongAnswerError(f"expected that {claim}")


@dataclass(frozen=True)
class Rival:
    name: str
    seconds: float
    is_elsewhere: bool = False
    """Whether it was measured on another occasion, and not in this run."""


@dataclass(frozen=True)
class Target:
    text: str
    is_met: bool


@dataclass(frozen=True)
class Row:
    work: str
    seconds: float
    rival: Rival | None = None
    targets: tuple[Target, ...] = ()
    note: str = ""


Rows = Iterator[Row]


@dataclass(frozen=True)
class Part:
    """A table of the page. `measure` takes a seed, and its docstring is the table's method."""

    measure: Callable[[int], Rows]
    backend: Backend
    is_one_core: bool

    @property
    def name(self) -> str:
        return f"{self.measure.__module__.split('.')[1].split('_')[0]}.{self.measure.__name__}"


def part(backend: Backend, *, all_cores: bool = False) -> Callable[[Callable[[int], Rows]], Part]:
    return lambda measure: Part(measure, backend, backend == "cpu" and not all_cores)


def figure(number: float) -> str:
    """Three digits, without an exponent."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def duration(seconds: float) -> str:
    for scale, unit, least in ((1, "s", 1), (1e3, "ms", 1e-4), (1e6, "µs", 1e-6), (1e9, "ns", 1e-9)):
        if seconds >= least:
            return f"{figure(seconds * scale)} {unit}"
    return f"{figure(seconds * 1e12)} ps"


def within(limit_s: float, seconds: float, what: str = "") -> Target:
    return Target(f"{duration(limit_s)} {what}".strip(), seconds <= limit_s)


def faster(times: float, seconds: float, rival: Rival | None) -> tuple[Target, ...]:
    """Only a rival in the same run can settle it."""
    if not rival or rival.is_elsewhere:
        return ()
    return (Target(f"ratio {figure(times)}", rival.seconds >= times * seconds),)
