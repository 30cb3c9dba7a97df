"""`map`, shared among forks of this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from types import SimpleNamespace
from typing import Any

from verisweep.engine.workers.processes import DeathError, ForkedProcess
from verisweep.errors import StoreError

# With fewer items than this for each, a fork costs more to start than it saves.
_LEAST_ITEMS = 2


def fork_map(n_processes: int, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yields the results in order. A fork holds at most one result that has not been yielded."""
    n_processes = min(n_processes, len(items) // _LEAST_ITEMS)
    if n_processes < 2:
        yield from map(function, items)
        return
    served = SimpleNamespace(apply=function)
    with ExitStack() as stack:
        forks = [stack.enter_context(closing(ForkedProcess(lambda: served))) for _ in range(n_processes)]
        for fork, item in zip(forks, items, strict=False):
            fork.send("apply", item)
        for at in range(len(items)):
            try:
                result = forks[at % n_processes].receive()
            except DeathError as death:
                raise StoreError(
                    f"a process that helped to write the results ended ({death}); run again"
                ) from None
            if at + n_processes < len(items):
                forks[at % n_processes].send("apply", items[at + n_processes])
            yield result
