"""Launches fill.cu. Nothing here waits for the device, unless it has a watchdog."""

from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.cuda_functions import CudaFunction, address, device_limits, struct
from verikernels._runtime.watchdog import has_watchdog
from verikernels.ranlux.problem.engines import ENGINES, Engine, Kind, factor
from verikernels.ranlux.problem.jumps import factors, words
from verikernels.ranlux.problem.segments import LONGEST_SPAN, cut

_FILL = Path(__file__).with_name("fill.cu")
_ALONG_BLOCK, _ACROSS_BLOCK = 32, 64
_LANES_PER_MULTIPROCESSOR = 512
_WATCHED_SPAN = 2**8
"""The most blocks in a segment under a watchdog. A desktop's GPU draws so many normals in about 0.1 s."""


def engine_type(engine: Engine) -> str:
    """Return the C++ type that describes an engine to engine.cuh."""
    discard = words(factor(engine.p - 24)).tolist() if engine.multiplies else []
    shape = (engine.p, engine.bits, engine.kept, engine.copies, str(engine.padded).lower())
    return f"ranlux::Engine<{', '.join([*map(str, shape), *(f'{word}u' for word in discard)])}>"


@cache
def _filler(engine: Engine, itemsize: int, across: bool, normals: bool) -> CudaFunction:
    name = "across_streams" if across else "along_streams"
    number = "float" if itemsize == 4 else "double"
    return CudaFunction(_FILL, f"{name}<{engine_type(engine)}, {number}, {str(normals).lower()}>")


JUMP_EACH = CudaFunction(_FILL, "jump_each")
# Of all that sets engines apart, only the bits of an output matter to the normals.
_FILLERS = [
    _filler(engine, size, across, normals)
    for engine, size, across, normals in product(ENGINES.values(), (4, 8), (False, True), (False, True))
    if not normals or engine.name in ("james_lux3", "std_ranlux48")
]
FUNCTIONS = [JUMP_EACH, *dict.fromkeys(_FILLERS)]


def jump(states: Array, table: Array, distances: Array) -> None:
    n_lanes = states.shape[1]
    sizes = map(np.int64, (n_lanes, n_lanes // len(distances)))
    JUMP_EACH(-(-n_lanes // 128), 128, states, table, distances, *sizes)


def fill(engine: Engine, states: Array, position: int, kind: Kind, out: Array, after: Array | None) -> None:
    """Fill `out` with the streams' next numbers.

    `out` is (stream, draw), contiguous in either order, and not empty. If `after` is given, it receives the
    states after the draw.
    """
    (n_streams, count), across = out.shape, not out.flags.c_contiguous
    block = _ACROSS_BLOCK if across else _ALONG_BLOCK
    lanes = _LANES_PER_MULTIPROCESSOR * device_limits().multiprocessors
    plan = cut(engine, n_streams, position, count, lanes, _WATCHED_SPAN if has_watchdog() else LONGEST_SPAN)
    pointers = map(address, (states, after, factors(engine.p, "cuda"), out))
    grid = -(-states.shape[1] * plan.n_segments // block)
    _filler(engine, out.itemsize, across, kind == Kind.NORMAL)(
        grid, block, struct(*pointers, n_streams, count, *plan, kind)
    )
