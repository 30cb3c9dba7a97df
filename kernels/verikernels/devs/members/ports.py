"""Input and output ports, and arrays of them."""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self

from verikernels._compiler.value_types import converted
from verikernels.devs.members.base import Member, Size, T, checked_number, checked_size
from verikernels.devs.problem.limits import COUNT_BITS, MOST_PORTS


class Port(Member):
    def __init__(self, kind: Any, size: Size | None) -> None:
        super().__init__(kind)
        self.size = None if size is None else checked_size(size, "size", MOST_PORTS)

    def for_component(self, values: Mapping[str, Any]) -> Any:
        if self.size is None:
            return self._copy()
        return tuple(self._copy() for _ in range(self.size_among(values)))

    def __getitem__(self, at: int) -> Self:
        """In a run, an array of ports is a tuple. This serves type checkers, and ports without a size."""
        raise TypeError(f"{self.name} is one port; declare an array of them with size")


class Input(Port, Generic[T]):
    """A port that takes messages of one type. In `external` it is the bag, ordered by sender and emission.

    With `size` it is an array of such ports.
    """

    weights = ""
    """The name of a `Table`, if the couplings' weights are numbers of its rows. Only a `Cell` has one."""

    def __init__(self, kind: type[T] | tuple[Any, ...], *, size: Size | None = None) -> None:
        super().__init__(kind, size)
        self._bag, self._heard = list[T](), dict[int, tuple[T, Any]]()

    def __len__(self) -> int:
        return len(self._bag)

    def __iter__(self) -> Iterator[T]:
        return iter(self._bag)

    def latest(self) -> list[tuple[T, Any]]:
        """For each coupling that has ever brought a message: the last one, and the coupling's weight."""
        return [self._heard[coupling] for coupling in sorted(self._heard)]


class Output(Port, Generic[T]):
    """A port that sends up to `limit` messages of one type in a step. With `size` it is an array of them."""

    def __init__(self, kind: type[T] | tuple[Any, ...], limit: int = 1, *, size: Size | None = None) -> None:
        super().__init__(kind, size)
        self.limit, self._sent = checked_number(limit, "limit", 2**COUNT_BITS - 1), list[T]()

    def send(self, message: T) -> None:
        if len(self._sent) == self.limit:
            raise OverflowError(full_port(self))
        self._sent.append(converted(self.shape, message))


def full_port(port: Output[Any]) -> str:
    return (
        f"the port {port.name} is overfull: it may send {port.limit:,} message(s) in a step; raise its limit"
    )
