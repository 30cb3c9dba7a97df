"""The classes from which users write atomic models. The reference simulator runs these methods directly."""

import copy
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar, Generic, TypeVar, get_origin, overload

from verikernels._compiler.library.draws import Draws
from verikernels._compiler.value_types import (
    LARGEST_INT,
    checked_array,
    converted,
    leaves,
    shape_of,
    taken_apart,
)
from verikernels.devs.problem.limits import COUNT_BITS, MOST_QUEUED
from verikernels.devs.problem.stand_ins import StandIn
from verikernels.errors import InputError, nearest, shown

T = TypeVar("T")


class Member:
    """A declaration in the body of an `Atomic`."""

    name = ""

    def __init__(self, kind: Any) -> None:
        self.shape = shape_of(kind, instead_of_list="devs.Queue")

    def __set_name__(self, owner: type, name: str) -> None:
        # `a = b = State(0)` declares two separate members, so the second name gets a copy.
        own = copy.copy(self) if self.name else self
        own.name = name
        setattr(owner, name, own)


class Variable(Member, Generic[T]):
    @overload
    def __init__(self, default: type[T]) -> None: ...
    @overload
    def __init__(self, default: T) -> None: ...
    def __init__(self, default: Any) -> None:
        super().__init__(default)
        self.default = None if isinstance(default, type) or get_origin(default) else default

    def __get__(self, component: object, owner: type) -> T:
        try:
            return self if component is None else vars(component)[self.name]  # type: ignore[return-value]
        except KeyError:
            raise AttributeError(f"{self.name} has a value only in a run; read it with observe") from None

    def __set__(self, component: object, value: T) -> None:
        vars(component)[self.name] = converted(self.shape, value)


class Parameter(Variable[T]):
    """A value that a component keeps throughout. Give its default, or only its type if it must be set."""


class State(Variable[T]):
    """A value that transitions change. Give its initial value, or only its type if that must be set."""


def _size(given: object, what: str, most: int) -> int:
    if type(given) is not int or not 1 <= given <= most:
        raise InputError(f"{what} = {shown(given)}: must be a whole number from 1 to {most:,}")
    return given


class Queue(Member, Generic[T]):
    """State that is a sequence of up to `capacity` values, empty at first. It works as a deque does."""

    def __init__(self, kind: type[T] | tuple[Any, ...], capacity: int) -> None:
        super().__init__(kind)
        self.capacity, self._items = _size(capacity, "capacity", MOST_QUEUED), list[T]()

    def append(self, value: T) -> None:
        if len(self._items) == self.capacity:
            raise OverflowError(full_queue(self))
        self._items.append(converted(self.shape, value))

    def pop(self) -> T:
        return self._items.pop()

    def popleft(self) -> T:
        return self._items.pop(0)

    def clear(self) -> None:
        self._items.clear()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __getitem__(self, at: int) -> T:
        return self._items[at]

    def __setitem__(self, at: int, value: T) -> None:
        self._items[at] = converted(self.shape, value)


class Input(Member, Generic[T]):
    """A port that takes messages of one type. In `external` it is the bag, ordered by sender and emission."""

    def __init__(self, kind: type[T] | tuple[Any, ...]) -> None:
        super().__init__(kind)
        self._bag, self._heard = list[T](), dict[int, tuple[T, float]]()

    def __len__(self) -> int:
        return len(self._bag)

    def __iter__(self) -> Iterator[T]:
        return iter(self._bag)

    def latest(self) -> list[tuple[T, float]]:
        """For each coupling that has ever brought a message: the last one, and the coupling's weight."""
        return [self._heard[coupling] for coupling in sorted(self._heard)]


class Output(Member, Generic[T]):
    """A port that sends up to `limit` messages of one type in a step."""

    def __init__(self, kind: type[T] | tuple[Any, ...], limit: int = 1) -> None:
        super().__init__(kind)
        self.limit, self._sent = _size(limit, "limit", 2**COUNT_BITS - 1), list[T]()

    def send(self, message: T) -> None:
        if len(self._sent) == self.limit:
            raise OverflowError(full_port(self))
        self._sent.append(converted(self.shape, message))


def full_queue(queue: Queue[Any]) -> str:
    return f"the queue {queue.name} is full, with {queue.capacity:,} item(s); raise its capacity"


def full_port(port: Output[Any]) -> str:
    return (
        f"the port {port.name} is overfull: it may send {port.limit:,} message(s) in a step; raise its limit"
    )


M = TypeVar("M", bound=Member)


def members(cls: Any, kind: type[M]) -> list[M]:
    """List a class's members of one kind in the order of declaration, base classes first."""
    return [member for member in _declared(cls) if isinstance(member, kind)]


@lru_cache(maxsize=1024)
def _declared(cls: Any) -> list[Member]:
    found = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return [member for member in found.values() if isinstance(member, Member)]


@lru_cache(maxsize=1024)
def _variables(cls: Any) -> dict[str, tuple[Variable[Any], Any, list[tuple[str, type]]]]:
    """A class's parameters and states by name, each with its shape and its leaves."""
    return {one.name: (one, one.shape, leaves(one.shape, one.name)) for one in members(cls, Variable)}


def _number_or_array(scalar: type, given: Any) -> Any:
    if isinstance(given, float) and scalar is float:
        return float(given)
    if isinstance(given, int) and scalar is not bool and abs(given) <= LARGEST_INT:
        return scalar(given)
    array = checked_array(scalar, given)
    return array.item() if array.shape == (1,) else array


class Atomic(Draws):
    """The base class of atomic models.

    Keywords set parameters and initial states. Each takes one value for all components, or one for each.

    >>> class Clock(Atomic):
    ...     period = Parameter(1.0)
    ...     tick = Output(int)
    ...     def time_advance(self): return self.period
    ...     def output(self): self.tick.send(1)
    >>> Clock(perod=2.5)
    Traceback (most recent call last):
    verikernels.errors.InputError: Clock has no parameter or state 'perod'; did you mean 'period'?
    """

    ticks: ClassVar[bool] = False
    """Whether time is a whole number: `now`, `elapsed` and every finite time advance."""
    now: float
    """The time of this step."""
    _stream: Iterator[float]

    def __init__(self, **values: Any) -> None:
        cls: Any = type(self)
        title, declared = cls.__name__, _variables(cls)
        if not values.keys() <= declared.keys():
            name = min(values.keys() - declared.keys())
            remedy = nearest(name, declared) if declared else "declare it with devs.Parameter or devs.State"
            raise InputError(f"{title} has no parameter or state '{name}'; {remedy}")
        initial: dict[str, Any] = {}
        self._initial = initial
        self._array_shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
        """The leaves in `_initial` that are arrays and not numbers, with their shapes."""
        for name, (member, shape, own_leaves) in declared.items():
            value: Any = values.get(name, member.default)
            # A sweep builds its model for every point, so the usual case comes first and avoids NumPy.
            if type(value) is shape and (shape is not int or abs(value) <= LARGEST_INT):
                initial[name] = value
                continue
            if type(value) is StandIn and shape is float:
                initial[name] = value
                continue
            if value is None:
                raise InputError(f"{title}.{name} has no default; give it, as in {title}({name}=...)")
            try:
                for (leaf, scalar), part in zip(own_leaves, taken_apart(shape, value), strict=True):
                    initial[leaf] = checked = _number_or_array(scalar, part)
                    if type(checked) is not scalar:
                        self._array_shapes += ((leaf, checked.shape),)
            except InputError as error:
                raise InputError(f"{title}.{name}: {error}") from None

    def __init_subclass__(cls) -> None:
        for member in members(cls, Member):
            if hasattr(Atomic, member.name) or member.name in Atomic.__annotations__:
                raise InputError(f"{cls.__name__}.{member.name}: devs.Atomic uses that name; choose another")

    def start(self) -> None:
        """Runs once at time 0, before the first time advance. It may draw an initial state."""

    def time_advance(self) -> float:
        """The time from the last transition to the next internal one; `math.inf` if passive."""
        return math.inf

    def output(self) -> None:
        """Sends messages, just before an internal or confluent transition."""

    def internal(self) -> None:
        """The transition when the time advance has passed and no message has arrived."""

    def external(self, elapsed: float) -> None:
        """The transition when messages arrive, `elapsed` after the component's last transition."""

    def confluent(self) -> None:
        """The transition when messages arrive just as the time advance has passed."""
        self.internal()
        self.external(0)

    def random(self) -> float:
        """Draw a uniform number strictly between 0 and 1, from the component's own stream."""
        return next(self._stream)
