"""The part of Kaminsky's random walk that both back ends share.

A walker keeps its items in an array, the present ones first, so a uniform choice and a move take constant
time. Step s of a walker uses draw s of that walker's stream, so the winner is replayed and never copied.
"""

from typing import NamedTuple

from verikernels._runtime.backends import Array, Backend, back_end, namespace
from verikernels.knapsack.problem.batch import Batch
from verikernels.knapsack.records import Answers, Row

ROOT = 2
"""The root from which the walks' random streams are derived."""


class Walks(NamedTuple):
    keys: Array
    """uint64 (instance,). Walker k's key is draw k of the stream with this key."""
    walkers: int
    steps: int
    time_limit_s: float
    """The time limit for all the walks of one instance, including the replay."""
    profits: Array
    """(instance, walker): each walker's best profit. The second axis is empty if they are not wanted."""


def run(batch: Batch, walks: Walks, answers: Answers, backend: Backend) -> None:
    module, xp = back_end("verikernels.knapsack", f"{backend}.walk"), namespace(backend)
    # The parts cover the walkers in order, so the first maximum belongs to the lowest walker.
    profits, walkers, steps, endings = module.explore(batch, walks)
    winner = (xp.arange(len(profits)), profits.argmax(axis=1))
    for row, array in ((Row.PROFIT, profits), (Row.BEST_WALKER, walkers), (Row.BEST_STEP, steps)):
        answers.numbers[int(row)] = array[winner]
    answers.numbers[int(Row.ENDING)] = endings.max(axis=1)
    module.replay(batch, walks, answers)
