"""Launches the exact method, the bounds and the profit curve.

A block searches an instance, first with little memory and then with more. The whole GPU takes those that are
left, one after another. All take the same steps, so the answer does not depend on who finishes it.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array, back_end, namespace
from verikernels._runtime.cuda_functions import address, device_limits, struct
from verikernels._runtime.watchdog import launch_ns
from verikernels.knapsack.cpu import band_counts
from verikernels.knapsack.problem.batch import Batch
from verikernels.knapsack.problem.launch import (
    batch_struct,
    blocks_for,
    function,
    on_host,
    run_queue,
    slice_ns,
    too_wide,
)
from verikernels.knapsack.problem.limits import FIRST_WORK, MOST_STATES, PERIOD, Ending, bytes_for_states
from verikernels.knapsack.records import Answers, Row

_BLOCK, _TEAM_BLOCK, _CURVE_BLOCK = 128, 256, 512
_BLOCK_STATES = (2**14, 2**19)
_FIRST_STATES = 2**20
_FEW = 8
"""Up to this many instances are finished sooner by the whole GPU than by single blocks with more memory."""
_RANKING_WORDS, _SEARCH_WORDS, _STATE_WORDS = 40, 128, 4
_RANK_STATIC_BYTES, _ITEM_BYTES = 8192, 24
_CACHED_CELLS = 2**21
_CELLS_PER_NS, _BARRIER_CELLS = 4, 2**15
"""The cells of a curve that a GPU with 100 GB/s fills, and the number that take as long as a barrier."""

RANK, COMPLETE = function("cuda/bounds.cu", "rank"), function("cuda/bounds.cu", "complete")
SEARCH_IN_BLOCKS = function("cuda/core.cu", f"search_in_blocks<{_BLOCK}>")
SEARCH_IN_TEAM = function("cuda/core.cu", f"search_in_team<{_TEAM_BLOCK}>", cooperative=True)
FILL_CURVES = function("cuda/curve.cu", "fill_curves", cooperative=True)
FUNCTIONS = [RANK, COMPLETE, SEARCH_IN_BLOCKS, SEARCH_IN_TEAM, FILL_CURVES]


class _Notes(NamedTuple):
    """The sizes of `notes` in core.cu."""

    most_steps: int
    words: int


def solve(batch: Batch, answers: Answers, time_limit_s: float, most_bytes: float) -> None:
    if len(too_wide(batch)):
        _on_cpu("solve", batch, answers, time_limit_s, most_bytes)
        return
    cupy, (count, n), whole = namespace("cuda"), batch.profits.shape, batch_struct(batch, answers)
    items, *_others, rankings = _rank(batch, whole)
    # An entry has a piece for each binary digit of its count. An opened pack brings no more digits than it
    # had, and the break item's second entry has up to 63.
    most_steps = n * (int(batch.counts.max()).bit_length() if batch.counts.size else 1) + 63
    notes = _Notes(most_steps, 2 * most_steps + most_steps // PERIOD + 2 * n + 3)
    spent_ns, endings = cupy.zeros(count, np.int64), np.full(count, Ending.OUT_OF_MEMORY)
    for states in _BLOCK_STATES:
        left = np.flatnonzero(endings == Ending.OUT_OF_MEMORY)
        if states == _BLOCK_STATES[0] or len(left) > _FEW:
            # No list has more than 2^steps states.
            room = int(min(states, 2 << min(most_steps, 30), most_bytes / 96 + 1))
            _search_in_blocks(whole, rankings, left, notes, room, time_limit_s, spent_ns)
            endings = answers.numbers[int(Row.ENDING)].get()
    for at in np.flatnonzero(endings > Ending.OUT_OF_TIME).tolist():
        deadline_s = time.perf_counter() + time_limit_s - 1e-9 * int(spent_ns[at])
        search = _TeamSearch(whole, answers, items[at], rankings, at, notes, deadline_s, most_bytes)
        search.take_turns(
            int(endings[at] == Ending.OUT_OF_WORK), partial(band_counts.finish, batch, answers, at)
        )
    COMPLETE(count, 128, whole, rankings, np.bool_(True))


def bound(batch: Batch, answers: Answers) -> None:
    """Add the weight and the upper bound to answers that already have a set and its profit."""
    if len(too_wide(batch)):
        _on_cpu("bound", batch, answers)
        return
    whole = batch_struct(batch, answers)
    COMPLETE(len(batch.sizes), 128, whole, _rank(batch, whole)[-1], np.bool_(False))


def _on_cpu(job: str, batch: Batch, answers: Answers, *limits: float) -> None:
    """Have the CPU's function of this name fill in the answers. It gives the same ones."""
    batch, found = on_host(batch, answers)
    getattr(back_end("verikernels.knapsack", "cpu.solve"), job)(batch, found, *limits)
    for array, values in zip(answers, found, strict=True):
        array.set(values)


def fill_curves(batch: Batch, curves: Array) -> None:
    """Fill the profit curves. Each launch takes as many instances as can keep their tables in the cache."""
    cupy, (count, entries), resident = (
        namespace("cuda"),
        curves.shape,
        FILL_CURVES.resident_blocks(_CURVE_BLOCK, 2),
    )
    together = max(min(count, resident, _CACHED_CELLS // entries), 1)
    blocks = min(resident // together, -(-entries // (4 * _CURVE_BLOCK)))
    spare, n = cupy.empty((together, entries), np.int64), batch.profits.shape[1]
    # Items that do not fit cost nothing, so one launch's time says little about the next one's.
    span = max(launch_ns() * _CELLS_PER_NS // max(together * entries, _BARRIER_CELLS), 1)
    for first in range(0, count, together):
        shape = (np.int32(entries), np.int64(first), np.int32(blocks))
        grid = min(together, count - first) * blocks
        # Without any item, one launch still writes the zeros.
        for start in range(0, max(n, 1), span):
            items, signals = map(np.int32, (start, min(start + span, n))), cupy.zeros(2 * together, np.uint64)
            FILL_CURVES(grid, _CURVE_BLOCK, batch_struct(batch), curves, spare, *shape, *items, signals)


def _rank(batch: Batch, whole: Array) -> tuple[Array, Array, Array, Array]:
    """Return the ranked items, their counts, the packs' members, and the rankings, which point into those."""
    cupy, (count, n) = namespace("cuda"), batch.profits.shape
    arrays = (
        cupy.empty((count, n + 1, 3), np.int64),
        cupy.empty((count, n + 1), np.int64),
        cupy.empty((count, n + 1), np.int32),
        cupy.empty((count, _RANKING_WORDS), np.int64),
    )
    block = 32 if n <= 128 else 128 if n <= 2048 and count > 128 else 1024
    fitting = (device_limits().shared_bytes - _RANK_STATIC_BYTES) // _ITEM_BYTES
    room = n + 1 if n < fitting else 1 << fitting.bit_length() - 1
    RANK(count, block, whole, *arrays, np.int32(room), shared_bytes=_ITEM_BYTES * room)
    return arrays


def _search_in_blocks(
    whole: Array,
    rankings: Array,
    members: Array,
    notes: _Notes,
    states: int,
    time_limit_s: float,
    spent_ns: Array,
) -> None:
    trails = min(4 * states, 2 * FIRST_WORK // PERIOD)
    words = (_STATE_WORDS * states, _STATE_WORDS * states, trails, notes.words)
    blocks = blocks_for(len(members), 512 // _BLOCK, 8 * sum(words))
    *arrays, paused = (namespace("cuda").empty((blocks, each), np.int64) for each in (*words, _SEARCH_WORDS))
    room = struct(*map(address, arrays), states, trails, *notes)
    turn = struct(0, FIRST_WORK, int(1e9 * time_limit_s), 0, 0, 0)
    run_queue(SEARCH_IN_BLOCKS, blocks, _BLOCK, members, whole, rankings, room, turn, spent_ns, paused)


class _TeamSearch:
    """A search of one instance by the whole GPU.

    Its lists are allocated outside CuPy's pool, which would keep every size that they grow through.
    """

    def __init__(
        self,
        whole: Array,
        answers: Answers,
        items: Array,
        rankings: Array,
        at: int,
        notes: _Notes,
        deadline_s: float,
        most_bytes: float,
    ) -> None:
        self._cupy, self._arguments = namespace("cuda"), (whole, rankings, np.int64(at))
        self._numbers, self._items = answers.numbers[:, at], items[: int(rankings[at, 2])]
        self._deadline_s, self._most_bytes = deadline_s, bytes_for_states("cuda", most_bytes)
        self._sizes = notes
        self._notes, self._search = (
            self._cupy.empty(words, np.int64) for words in (notes.words, _SEARCH_WORDS)
        )
        self._states = self._spare = self._history = self._notes[:0]

    def take_turns(self, first: int, by_bands: Callable[[float, float], bool]) -> None:
        """Alternate the two flip orders until one finishes, with the method of bands after the first turn.

        These are the steps of cpu/solve.py.
        """
        by_weight = self._cupy.argsort(-self._items[:, 1])
        work, turn, cramped = first * int(self._numbers[int(Row.N_STATES)]), first, 0
        ending = Ending.OUT_OF_WORK
        while ending > Ending.OUT_OF_TIME and cramped < 3:
            if turn == 1:
                self._numbers[int(Row.N_STATES)] = work
                if by_bands(
                    self._deadline_s - time.perf_counter(), bytes_for_states("cpu", self._most_bytes)
                ):
                    return
            if not len(self._states) or ending == Ending.OUT_OF_MEMORY:
                self._start_small()
            most_work = FIRST_WORK << 2 * (16 if cramped else min(turn, 16))
            ending, done = self._turn(by_weight if turn % 2 else None, most_work, turn == 0)
            cramped |= (ending == Ending.OUT_OF_MEMORY) << turn % 2
            turn, work = turn + 1, work + done
        self._numbers[int(Row.N_STATES)] = work

    def _start_small(self) -> None:
        states = int(min(_FIRST_STATES, self._most_bytes // 96 + 1))
        self._states, self._spare, self._history = (
            self._cupy.empty(_STATE_WORDS * states, np.int64) for _ in range(3)
        )

    def _turn(self, by_weight: Array | None, most_work: int, is_first: bool) -> tuple[Ending, int]:
        blocks, resumes = SEARCH_IN_TEAM.resident_blocks(_TEAM_BLOCK, 512 // _TEAM_BLOCK), False
        while True:
            most_ns = int(1e9 * (self._deadline_s - time.perf_counter()))
            arrays = map(address, (self._states, self._spare, self._history, self._notes))
            room = struct(*arrays, len(self._states) // _STATE_WORDS, len(self._history), *self._sizes)
            turn, signals = (
                struct(address(by_weight), most_work, most_ns, is_first, resumes, slice_ns()),
                self._cupy.zeros(2 + blocks, np.uint64),
            )
            SEARCH_IN_TEAM(blocks, _TEAM_BLOCK, *self._arguments, room, turn, self._search, signals)
            ending = Ending(int(self._numbers[int(Row.ENDING)]))
            size, saved, work, aimed_work = self._search[:4].tolist()
            resumes = ending == Ending.PAUSED or (ending == Ending.OUT_OF_MEMORY and self._grow(size, saved))
            if not resumes:
                return ending, work + aimed_work

    def _grow(self, size: int, saved: int) -> bool:
        """Enlarge the lists, or else the history, as far as the memory limit allows.

        The old array and its copy must both fit.
        """
        words, states, history = int(self._most_bytes // 8), len(self._states), len(self._history)
        if 2 * _STATE_WORDS * size > states:
            wanted = _STATE_WORDS * min(8 * size, 2 * MOST_STATES, (words - history) // (3 * _STATE_WORDS))
            if wanted < 2 * _STATE_WORDS * size:
                return False
            self._spare = self._notes[:0]
            self._states = self._enlarged(self._states, _STATE_WORDS * size, wanted)
            self._spare = self._enlarged(self._spare, 0, wanted)
        else:
            wanted = min(4 * (saved + size), words - 2 * states - history)
            if wanted < saved + size:
                return False
            self._history = self._enlarged(self._history, saved, wanted)
        return True

    def _enlarged(self, array: Array, used: int, words: int) -> Any:
        cuda = self._cupy.cuda
        if 8 * words > 0.9 * cuda.runtime.memGetInfo()[0]:
            self._cupy.get_default_memory_pool().free_all_blocks()
        larger = self._cupy.ndarray(words, np.int64, cuda.MemoryPointer(cuda.Memory(8 * words), 0))
        larger[:used] = array[:used]
        return larger
