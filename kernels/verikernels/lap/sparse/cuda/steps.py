"""Launches the steps of the sparse search. search.py says what each must do."""

from pathlib import Path
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction, address, struct
from verikernels._runtime.watchdog import launch_ns
from verikernels.lap.sparse.sides import Side, Words, count_waiting, largest_dual

_AUCTION, _PATHS = (Path(__file__).with_name(name) for name in ("auction.cu", "paths.cu"))
_TYPES: dict[np.dtype[Any], str] = {np.dtype("f8"): "double", np.dtype("i8"): "int64"}


def _variants(source: Path, name: str, cooperative: bool = False) -> dict[np.dtype[Any], CudaFunction]:
    return {dtype: CudaFunction(source, f"{name}<{work}>", cooperative) for dtype, work in _TYPES.items()}


TIGHTEN, PACK = _variants(_AUCTION, "tighten"), _variants(_AUCTION, "pack")
RELEASE, BID = CudaFunction(_AUCTION, "release"), CudaFunction(_AUCTION, "bid", cooperative=True)
PLANT, RELAX, LINK = _variants(_PATHS, "plant"), _variants(_PATHS, "relax", True), _variants(_PATHS, "link")
CLAIM, MOVE_DUALS, TAKE_PATHS = (_variants(_PATHS, name) for name in ("claim", "move_duals", "take_paths"))
_BY_DTYPE = (TIGHTEN, PACK, PLANT, RELAX, LINK, CLAIM, MOVE_DUALS, TAKE_PATHS)
FUNCTIONS = (RELEASE, BID, *(function for variants in _BY_DTYPE for function in variants.values()))

BLOCK, TEAM_BLOCK = 256, 1024
BID_ROUNDS, GENTLE_ROUNDS, SETTLING_ROUNDS = 200, 8, 50
PAIRS_A_LANE = 2.5
FIRST_RADIUS, CROWD = 1.0, 256
_ALL_ROUNDS = 2**25
_ROUND, _IS_PAUSED, _TALLY = 2, 3, 4
"""Places in `Progress` of side.cuh."""


class Steps:
    def __init__(self, sides: tuple[Side, Side]) -> None:
        self.cupy = cupy = namespace("cuda")
        self.sides, self.dtype = sides, sides[0].cost.dtype
        self.n_steps = self.n_paths = 0
        nodes, pairs = max(len(side.mate) for side in sides), len(sides[0].cost)
        self.progress, self.is_overflow = cupy.zeros(8, np.int64), cupy.zeros(1, np.int32)
        # The arrays of `Forest` in paths.cu, in words. The auction borrows the lists.
        sizes = (pairs, 2 * nodes, nodes, 2 * nodes, 4 * nodes, nodes, nodes, 2 * nodes)
        self.workspace = [cupy.empty(size, np.int64) for size in sizes]
        self.lists = self.workspace[4]

    def tighten(self, own: int, releases: bool = True) -> None:
        side, other = self.sides[own], self.sides[1 - own]
        arguments = (_struct(side), _struct(other), _width(side), np.bool_(releases))
        TIGHTEN[self.dtype](_grid(side), BLOCK, *arguments)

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
        return words

    def bid(self, own: int, words: list[Words], epsilon: int, largest_rise: int, is_trial: bool) -> bool:
        side = self.sides[own]
        both = (*(_words(self.sides[k], words[k]) for k in (own, 1 - own)), self.lists)
        self.progress.fill(0)
        RELEASE(_grid(side), BLOCK, *both, self.progress, _width(side), np.int64(epsilon))
        numbers = (np.int64(epsilon), np.int64(largest_rise), np.int32(GENTLE_ROUNDS), np.int32(BID_ROUNDS))
        left = int(self._in_rounds(BID, side, *both, _width(side), *numbers)[_TALLY])
        return left > len(self.sides[0].mate) // CROWD + 2

    def settle(self) -> None:
        self.tighten(0, releases=False)
        rows, cols = self.sides[::-1]
        forest = self._distances(rows, cols, self.dtype.type(0), settles=True)
        self._move_duals(forest, rows)

    def match_most(self, own: Side, other: Side) -> None:
        while count_waiting(own) and self._phase(own, other, self.dtype.type(0)):
            pass

    def hall_set(self, own: Side, other: Side) -> Array:
        self.match_most(own, other)
        if not count_waiting(own):
            return self.cupy.zeros(len(own.mate), bool)
        # These are the nodes from which no path leads to an exit.
        return self.workspace[1][: len(own.mate)] != 0

    def finish(self, scale: float) -> bool:
        largest, radius, own = largest_dual(self.dtype), FIRST_RADIUS * scale, 0
        self.is_overflow.fill(0)
        while any(waiting := [count_waiting(side) for side in self.sides]):
            # A phase leaves its trees tight, so the next one does better from the other side.
            own = 1 - own if waiting[1 - own] else own
            reach = self.dtype.type(min(radius, largest))
            paths = self._phase(self.sides[own], self.sides[1 - own], reach)
            if self.is_overflow.item() or (not paths and radius >= largest):
                return False
            if not paths or (4 * paths < waiting[own] and radius < 1024 * scale):
                radius *= 8
        return True

    def _phase(self, rows: Side, cols: Side, radius: Any) -> int:
        """Take a shortest path in each tree, and return how many there were."""
        forest, grid = self._distances(rows, cols, radius), -(-len(rows.mate) // BLOCK)
        LINK[self.dtype](_grid(rows), BLOCK, forest, _width(rows))
        CLAIM[self.dtype](grid, BLOCK, forest, self.progress)
        self._move_duals(forest, rows)
        TAKE_PATHS[self.dtype](grid, BLOCK, forest, self.progress)
        paths = int(self.progress.get()[_TALLY])
        self.n_paths += paths
        return paths

    def _distances(self, rows: Side, cols: Side, radius: Any, settles: bool = False) -> Array:
        forest = struct(*_fields(rows), *_fields(cols), *map(address, self.workspace))
        width = _width(cols)
        grid = -(-max(len(rows.mate), len(cols.mate)) * int(width) // BLOCK)
        self.progress.fill(0)
        PLANT[self.dtype](grid, BLOCK, forest, self.progress, width, radius, np.bool_(settles))
        n_rounds = np.int32(SETTLING_ROUNDS if settles else _ALL_ROUNDS)
        self._in_rounds(RELAX[self.dtype], cols, forest, width, radius, n_rounds)
        return forest

    def _move_duals(self, forest: Array, rows: Side) -> None:
        arguments = (forest, self.progress, largest_dual(self.dtype), self.is_overflow)
        MOVE_DUALS[self.dtype](-(-len(rows.mate) // BLOCK), BLOCK, *arguments)

    def _in_rounds(self, function: CudaFunction, side: Side, *arguments: object) -> Array:
        """Run a cooperative kernel to its end, and return its progress. It pauses under a watchdog."""
        grid = min(function.resident_blocks(TEAM_BLOCK, 1), _grid(side, TEAM_BLOCK))
        while True:
            function(grid, TEAM_BLOCK, *arguments, self.progress, np.int64(launch_ns()))
            progress = self.progress.get()
            if not progress[_IS_PAUSED]:
                self.n_steps += int(progress[_ROUND])
                return progress
            self.progress[:_ROUND] = 0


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
