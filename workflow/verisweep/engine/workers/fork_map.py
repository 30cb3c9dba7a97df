"""Sharing work among forks of this process."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace
from typing import Any

from verisweep.engine.workers.processes import DeathError, ForkedProcess
from verisweep.errors import StoreError

# With fewer items than this for each, a fork costs more to start than it saves.
_LEAST_ITEMS = 2


@contextmanager
def forks(served: object, n_processes: int) -> Iterator[list[ForkedProcess]]:
    """Each fork has its own copy of `served`, whose methods it calls."""
    # A user's kernel may never load Numba, and then it has none of our threads.
    if threads := sys.modules.get("verikernels._runtime.threads"):
        threads.stop_threads()
    with ExitStack() as stack:
        children = [stack.enter_context(closing(ForkedProcess(lambda: served))) for _ in range(n_processes)]
        try:
            yield children
        except DeathError as death:
            raise StoreError(
                f"a process that helped to check or write the results ended ({death}); run again"
            ) from None
        for child in children:
            child.begin_killing()


@contextmanager
def meanwhile(function: Callable[[], object]) -> Iterator[None]:
    """Call the function in a fork, and wait for it after the block. Its error outranks the block's."""
    with forks(SimpleNamespace(call=function), 1) as (child,):
        child.send("call")
        try:
            yield
        except Exception:
            child.receive()
            raise
        child.receive()


def fork_map(n_processes: int, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yields the results in order. A fork holds at most one result that has not been yielded."""
    n_processes = min(n_processes, len(items) // _LEAST_ITEMS)
    if n_processes < 2:
        yield from map(function, items)
        return
    with forks(SimpleNamespace(apply=lambda at: function(items[at])), n_processes) as children:
        for at, child in enumerate(children):
            child.send("apply", at)
        for at in range(len(items)):
            result = children[at % n_processes].receive()
            if at + n_processes < len(items):
                children[at % n_processes].send("apply", at + n_processes)
            yield result
