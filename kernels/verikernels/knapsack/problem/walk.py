"""Kaminsky's random walk, as both back ends take it.

A walker keeps its items in an array, the present ones first, so a uniform choice and a move take constant
time. Step s of a walker uses draw s of that walker's stream, so the winner is replayed and never copied.
"""

from typing import NamedTuple

from verikernels._runtime.backends import Array, Backend, back_end, namespace
from verikernels.knapsack.problem.batch import Batch
from verikernels.knapsack.records import Answers, Row

ROOT = 2
"""Of the walks' streams."""


class Walks(NamedTuple):
    keys: Array
    """uint64 (instance,). A walker's key is that draw of this stream."""
    walkers: int
    steps: int
    time_limit_s: float
    """For all of an instance's walks, and the replay."""
    profits: Array
    """(instance, walker), or without walkers if they are not wanted."""


def run(batch: Batch, walks: Walks, answers: Answers, backend: Backend) -> None:
    module, xp = back_end("verikernels.knapsack", f"{backend}.walk"), namespace(backend)
    # Each part has a stretch of the walkers, in order, so the first best has the lowest walker.
    profits, walkers, steps, endings = module.explore(batch, walks)
    winner = (xp.arange(len(profits)), profits.argmax(axis=1))
    for row, array in ((Row.PROFIT, profits), (Row.BEST_WALKER, walkers), (Row.BEST_STEP, steps)):
        answers.numbers[int(row)] = array[winner]
    answers.numbers[int(Row.ENDING)] = endings.max(axis=1)
    module.replay(batch, walks, answers)
