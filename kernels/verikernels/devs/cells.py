"""Cell-DEVS (Wainer and Giambiasi, 2001), as an atomic model in the subset."""

import math
from enum import IntEnum
from typing import Any, ClassVar

from verikernels.devs.atomic import Atomic, Input, Output, Parameter, Queue, State
from verikernels.errors import InputError, nearest, shown


class Delay(IntEnum):
    INERTIAL = 0
    TRANSPORT = 1
    HYBRID = 2


def delay_code(name: object) -> Delay:
    if not isinstance(name, str) or name.upper() not in Delay.__members__:
        raise InputError(
            f"the delay {shown(name)} is unknown; {nearest(name, map(str.lower, Delay.__members__))}"
        )
    return Delay[name.upper()]


class Cell(Atomic):
    """Declare `state`, and write `rule`. A cell sends its state at time 0, and `delay()` after each change.

    `delay_type` says what a change does to pending outputs: "inertial" replaces them, "transport" keeps them
    all, and "hybrid" drops those at or after the new one's time.

    >>> class Life(Cell):
    ...     state = State(False)
    ...     def rule(self):
    ...         alive = 0
    ...         for state, _ in self.neighbors.latest():
    ...             alive += state
    ...         return alive == 3 or (alive == 4 and self.state)
    >>> Life(delay_type="inertail")
    Traceback (most recent call last):
    verikernels.errors.InputError: the delay 'inertail' is unknown; did you mean 'inertial'?
    """

    most_pending: ClassVar[int] = 4
    delay_type = Parameter(0)
    announced = State(False)
    state: Any
    neighbors: Input[Any]
    published: Output[Any]
    pending: Queue[tuple[float, Any]]

    def __init_subclass__(cls) -> None:
        if isinstance(state := getattr(cls, "state", None), State):
            shape: Any = state.shape
            made = {"neighbors": Input[Any](shape), "published": Output[Any](shape)}
            for name, member in (made | {"pending": Queue[Any]((float, shape), cls.most_pending)}).items():
                member.name = name
                setattr(cls, name, member)
        super().__init_subclass__()

    def __init__(self, delay_type: Any = "inertial", **values: Any) -> None:
        if not hasattr(self, "pending") or type(self).rule is Cell.rule:
            raise InputError(f"{type(self).__name__} needs `state = devs.State(...)`, and the method rule")
        super().__init__(
            delay_type=delay_code(delay_type) if isinstance(delay_type, str) else delay_type, **values
        )

    def rule(self) -> Any:
        """The new state, from `self.state` and `self.neighbors.latest()`."""

    def delay(self) -> float:
        """From a change to its output. `self.state` is the new state."""
        return 1

    def time_advance(self) -> float:
        if not self.announced:
            return 0
        # Rounding can take the clock a little past an output's time.
        return max(self.pending[0][0] - self.now, 0) if self.pending else math.inf

    def output(self) -> None:
        self.published.send(self.pending[0][1] if self.announced else self.state)

    def internal(self) -> None:
        if self.announced:
            self.pending.popleft()
        self.announced = True

    def external(self, elapsed: float) -> None:
        state = self.rule()
        if state == self.state:
            return
        self.state = state
        delay = self.delay()
        assert delay >= 0, "its delay is negative or NaN"
        due = self.now + delay
        if self.delay_type == Delay.INERTIAL:
            self.pending.clear()
        while self.delay_type == Delay.HYBRID and self.pending and self.pending[-1][0] >= due:
            self.pending.pop()
        at = len(self.pending)
        assert at < self.most_pending, "too many outputs are pending; raise most_pending in the cell's class"
        self.pending.append((due, state))
        while at and self.pending[at - 1][0] > due:
            self.pending[at], self.pending[at - 1] = self.pending[at - 1], (due, state)
            at -= 1
