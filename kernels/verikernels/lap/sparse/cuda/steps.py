"""Launches the steps of the sparse search. search.py says what each must do."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction, address, device_limits, struct
from verikernels._runtime.watchdog import has_watchdog, launch_ns
from verikernels.lap.sparse.sides import LARGEST_QUANTA, NODE_BITS, Side, Words, count_waiting, largest_dual

_AUCTION, _PATHS = (Path(__file__).with_name(name) for name in ("auction.cu", "paths.cu"))
_TYPES: dict[np.dtype[Any], str] = {np.dtype("f8"): "double", np.dtype("i8"): "int64"}


def _variants(source: Path, name: str, cooperative: bool = False) -> dict[np.dtype[Any], CudaFunction]:
    return {dtype: CudaFunction(source, f"{name}<{work}>", cooperative) for dtype, work in _TYPES.items()}


TIGHTEN, PACK = _variants(_AUCTION, "tighten"), _variants(_AUCTION, "pack")
RELEASE, CONVERT = CudaFunction(_AUCTION, "release"), CudaFunction(_AUCTION, "convert")
BID, RELAX = CudaFunction(_AUCTION, "bid", cooperative=True), _variants(_PATHS, "relax", cooperative=True)
PLANT, LINK, CLAIM, MOVE_DUALS, TAKE_PATHS, COUNT_WAITING = (
    _variants(_PATHS, name)
    for name in ("plant", "link", "claim", "move_duals", "take_paths", "count_waiting")
)
_BY_DTYPE = (TIGHTEN, PACK, PLANT, RELAX, LINK, CLAIM, MOVE_DUALS, TAKE_PATHS, COUNT_WAITING)
FUNCTIONS = (RELEASE, CONVERT, BID, *(function for variants in _BY_DTYPE for function in variants.values()))

BLOCK, TEAM_BLOCK = 256, 1024
PAIRS_A_LANE, PIECE = 2.5, 128
BID_ROUNDS, FURTHER_ROUNDS, SETTLING_ROUNDS = 80, 40, 50
GENTLE_ROUNDS = 8
"""In these first rounds of a phase, a bid leaves its bidder no worse off than with its second choice."""
CROWD = 100
"""Epsilon grows while over one bidder in so many is left over."""
FEW_BIDDERS, MOST_FORESTS = 150, 30
"""Shortest paths serve the bidders that a phase leaves over, down to so few, or so many times."""
FEWEST_BIDDERS, SHALLOW_ROUNDS = 3, 250
"""Once epsilon has had to grow, they go on down to so few, while their forests take under so many rounds."""
_ALL_ROUNDS = 2**25


class Progress(NamedTuple):
    """`Progress` of side.cuh, after its lists."""

    round: int
    is_paused: int
    farthest: int
    tally: int
    own_waiting: int
    others_waiting: int
    is_overflow: int


class Steps:
    factor = 8

    def __init__(self, sides: tuple[Side, Side]) -> None:
        self.cupy = cupy = namespace("cuda")
        self.sides, self.dtype = sides, sides[0].cost.dtype
        self.n_steps = self.n_paths = 0
        nodes, pairs = max(len(side.mate) for side in sides), len(sides[0].cost)
        self.progress = cupy.zeros(3 + len(Progress._fields), np.int64)
        self.capacity = nodes + pairs // PIECE
        # The arrays of `Forest` in paths.cu, in words. The auction borrows the lists.
        sizes = (pairs, 2 * nodes, nodes, 2 * nodes, 4 * self.capacity, nodes, nodes, 2 * nodes)
        self.workspace = [cupy.empty(size, np.int64) for size in sizes]
        self.distances, self.lists = self.workspace[1], self.workspace[4]
        self.rounded: list[Side] = []
        self.takes_turns = self.has_grown = False
        self.depth = 0

    def tighten(self, own: int) -> None:
        _tighten(self.sides[own], self.sides[1 - own], releases=True)

    def pack(self, own: int, quantum: float, bids: bool) -> Words:
        side, other, empty = self.sides[own], self.sides[1 - own], self.cupy.empty
        words = Words(
            *(empty(size, np.int64) for size in (len(side.cost), len(side.mate), (2, len(side.mate))))
        )
        arguments = (
            _struct(side),
            _struct(other),
            _words(side, words),
            _width(side),
            np.float64(1 / quantum),
        )
        PACK[self.dtype](_grid(side), BLOCK, *arguments)
        self.rounded, self.takes_turns = [], not bids
        return words

    def bid(self, own: int, words: list[Words], epsilon: int, largest_rise: int, is_trial: bool) -> bool:
        left = self._bid(own, words, epsilon, largest_rise, BID_ROUNDS)
        if is_trial and left > len(self.sides[0].mate) // CROWD + 2:
            self.has_grown = True
            return True
        # Bidders that are left have far to go. Finer phases and the last paths would find that far harder.
        for _ in range(MOST_FORESTS):
            few = FEWEST_BIDDERS if self.has_grown and self.depth < SHALLOW_ROUNDS else FEW_BIDDERS
            if left <= few or not self._shortcut(own, words, epsilon):
                break
            left = self._bid(own, words, epsilon, largest_rise, FURTHER_ROUNDS)
            own ^= self.takes_turns
        return False

    def settle(self) -> None:
        _tighten(*self.sides, releases=False)
        rows, cols = self.sides[::-1]
        forest = self._forest(rows, cols)
        self._distances(forest, rows, cols, 0, settles=True)
        MOVE_DUALS[self.dtype](
            _blocks(len(rows.mate)), BLOCK, forest, self.progress, largest_dual(self.dtype)
        )
        self._read()

    def match_most(self, own: Side, other: Side) -> None:
        while (progress := self._phase(own, other, 0)).tally and progress.own_waiting:
            pass

    def hall_set(self, own: Side, other: Side) -> Array:
        self.match_most(own, other)
        if not count_waiting(own):
            return self.cupy.zeros(len(own.mate), bool)
        # These are the nodes from which no path leads to an exit.
        return self.distances[: len(own.mate)] != 0

    def finish(self, scale: float) -> bool:
        largest, radius, own = largest_dual(self.dtype), scale, 0
        waiting = [count_waiting(side) for side in self.sides]
        while any(waiting):
            # A phase leaves its trees tight, so the next one does better from the other side.
            own = 1 - own if waiting[1 - own] else own
            progress = self._phase(self.sides[own], self.sides[1 - own], min(radius, largest))
            if progress.is_overflow or (not progress.tally and radius >= largest):
                return False
            if not progress.tally or (4 * progress.tally < waiting[own] and radius < 1024 * scale):
                radius *= 8
            waiting[own], waiting[1 - own] = progress.own_waiting, progress.others_waiting
        return True

    def _bid(self, own: int, words: list[Words], epsilon: int, largest_rise: int, n_rounds: int) -> int:
        """Return how many bidders are left over."""
        side = self.sides[own]
        both = (*(_words(self.sides[k], words[k]) for k in (own, 1 - own)), self.lists)
        self.progress.fill(0)
        RELEASE(_grid(side), BLOCK, *both, self.progress, _width(side), np.int64(epsilon))
        numbers = (np.int64(epsilon), np.int64(largest_rise), np.int32(GENTLE_ROUNDS), np.int32(n_rounds))
        self._in_rounds(BID, side, *both, _width(side), *numbers)
        return self._read().tally

    def _shortcut(self, own: int, words: list[Words], epsilon: int) -> int:
        """Run a phase of shortest paths on the auction's costs, and return how many it took."""
        self.rounded = self.rounded or [
            Side(
                *side[:2],
                pairs >> NODE_BITS,
                leave,
                self.cupy.empty_like(leave),
                self.cupy.empty_like(side.mate),
            )
            for side, (pairs, leave, _) in zip(self.sides, words, strict=True)
        ]
        rows, cols = self.rounded[own], self.rounded[1 - own]
        self._convert(words, to_words=False)
        progress = self._phase(rows, cols, LARGEST_QUANTA // 4, epsilon)
        _tighten(rows, cols, releases=False)
        self.depth = progress.round
        self._convert(words, to_words=True)
        return progress.tally

    def _convert(self, words: list[Words], to_words: bool) -> None:
        for side, own in zip(self.rounded, words, strict=True):
            CONVERT(_blocks(len(side.mate)), BLOCK, _words(side, own), _struct(side), np.bool_(to_words))

    def _phase(self, rows: Side, cols: Side, radius: Any, epsilon: int = 0) -> Progress:
        """Take a shortest path in each tree."""
        dtype, forest, grid = rows.cost.dtype, self._forest(rows, cols, epsilon), _blocks(len(rows.mate))
        self._distances(forest, rows, cols, radius)
        LINK[dtype](_grid(rows), BLOCK, forest, _width(rows))
        CLAIM[dtype](grid, BLOCK, forest, self.progress)
        MOVE_DUALS[dtype](grid, BLOCK, forest, self.progress, largest_dual(dtype))
        TAKE_PATHS[dtype](grid, BLOCK, forest, self.progress)
        COUNT_WAITING[dtype](max(grid, _blocks(len(cols.mate))), BLOCK, forest, self.progress)
        progress = self._read()
        self.n_paths += progress.tally
        return progress

    def _forest(self, rows: Side, cols: Side, epsilon: int = 0) -> Array:
        return struct(*_fields(rows), *_fields(cols), *map(address, self.workspace), self.capacity, epsilon)

    def _distances(self, forest: Array, rows: Side, cols: Side, radius: Any, settles: bool = False) -> None:
        dtype, width = rows.cost.dtype, _width(cols)
        grid, radius = _blocks(max(len(rows.mate), len(cols.mate)) * int(width)), dtype.type(radius)
        self.progress.fill(0)
        PLANT[dtype](grid, BLOCK, forest, self.progress, width, radius, np.bool_(settles))
        n_rounds = np.int32(SETTLING_ROUNDS if settles else _ALL_ROUNDS)
        self._in_rounds(RELAX[dtype], cols, forest, width, radius, n_rounds)

    def _in_rounds(self, function: CudaFunction, side: Side, *arguments: object) -> None:
        """Run a cooperative kernel to its end. Under a watchdog it pauses, and is launched again."""
        grid = min(device_limits().multiprocessors, _grid(side, TEAM_BLOCK))
        while True:
            function(grid, TEAM_BLOCK, *arguments, self.progress, np.int64(launch_ns()))
            if not (has_watchdog() and self._read(counts=False).is_paused):
                return

    def _read(self, counts: bool = True) -> Progress:
        progress = Progress(*self.progress.get()[3:].tolist())
        self.n_steps += progress.round if counts else 0
        return progress


def _tighten(own: Side, other: Side, releases: bool) -> None:
    TIGHTEN[own.cost.dtype](_grid(own), BLOCK, _struct(own), _struct(other), _width(own), np.bool_(releases))


def _blocks(threads: int) -> int:
    return -(-threads // BLOCK)


def _width(side: Side) -> np.int32:
    """How many lanes share a node."""
    wanted = int(len(side.cost) / (PAIRS_A_LANE * max(len(side.mate), 1)))
    return np.int32(min(1 << wanted.bit_length(), 32))


def _grid(side: Side, block: int = BLOCK) -> int:
    return -(-len(side.mate) * int(_width(side)) // block)


def _fields(side: Side) -> tuple[int, ...]:
    return len(side.mate), *map(address, side)


def _struct(side: Side) -> Array:
    return struct(*_fields(side))


def _words(side: Side, words: Words) -> Array:
    return struct(len(side.mate), address(side.start), *map(address, words))


def regroup(nodes: Array, partners: Array, costs: Array, count: int) -> tuple[Array, Array, Array]:
    """Group the pairs by `nodes`."""
    cupy = namespace("cuda")
    order = cupy.argsort(nodes)
    start = cupy.searchsorted(nodes[order], cupy.arange(count + 1, dtype=np.int32))
    return start, partners[order], costs[order]
