"""Lays out a translated function's arrays for a batch of points, and runs it on either back end."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._compiler.numerical.arrays import LONGEST
from verikernels._compiler.numerical.code import CountedLoop
from verikernels._compiler.point_functions.program import N_OWN_WORDS, Program
from verikernels._compiler.value_types import to_words
from verikernels._runtime.backends import Array, Backend, back_end, namespace, require_memory
from verikernels._runtime.cuda_functions import CudaFunction, device_limits
from verikernels._runtime.watchdog import has_watchdog, launch_ns

BLOCK, N_PAUSE_WORDS = 128, 3
SECONDS_AN_OPERATION = {"cpu": 3e-10, "cuda": 2e-13, "interpreter": 2.5e-8}
"""For the operations that `CountedLoop` counts: on one core, and on a full data-centre GPU."""
_SOURCE = Path(__file__).with_name("points.cu")
_GUESSED_TRIPS = 300
_NO_PAUSES = (np.int64(0),) * 3
_MOST_SCRATCH_WORDS, _THREADS_IN_FLIGHT = 2**28, 2**19
_PAUSING_THREADS = 4096
"""For each multiprocessor. Each of them needs memory for a pause."""

Inputs = Mapping[str, Any]
"""An array for each of the program's inputs, with an entry or a row for each point, or one for all."""


@dataclass(frozen=True)
class Results:
    """Arrays on the back end, with the point as their first axis."""

    codes: Array
    """What `act` has returned."""
    work: Array
    outputs: dict[str, Array]
    lengths: dict[str, Array]
    """Of each array's first axis, or NaN where a point has not returned that array."""


def expected_work(loop: CountedLoop, inputs: Inputs) -> Any:
    """Estimate each point's operations. Every branch counts, and a loop of unknown length gets a guess."""
    trips = np.maximum(loop.trips.at(inputs), 0.0) if loop.trips else _GUESSED_TRIPS
    return trips * (loop.work + sum(expected_work(inner, inputs) for inner in loop.inner))


def output_shapes(program: Program, inputs: Inputs) -> dict[str, list[Any]]:
    """The length of each axis at each point. An output that is past the limit gets no room."""
    shapes = {}
    for name, output in program.outputs.items():
        lengths = [length.at(inputs) for length in output.shape]
        fits = math.prod(length.astype(float) for length in lengths) <= LONGEST
        shapes[name] = [np.where(fits, length, 0) for length in lengths]
    return shapes


def run(program: Program, inputs: Inputs, numbers: Any, count: int, backend: Backend) -> Results:
    """Solve `count` points, whose outputs must agree in all axes but the first.

    `numbers` has the words of the lists among the arguments. An input may lie on the device, unless the size
    of an array depends on it.
    """
    xp, layout = namespace(backend), np.zeros(program.n_slots + 1, np.int64)
    parts, n_given = [xp.asarray(numbers)], len(numbers)
    for name, slot in program.inputs.items():
        words = to_words(xp.asarray(inputs[name]))
        layout[slot : slot + 2] = n_given, words.size // len(words) if len(words) > 1 else 0
        parts.append(words.ravel())
        n_given += words.size
    n_scratch, n_words, places = 0, N_OWN_WORDS, {}
    for array in program.scratch:
        room = int(np.max(array.room.at(inputs)))
        layout[array.slot : array.slot + 2], n_scratch = (n_scratch, room), n_scratch + room
    for name, axes in output_shapes(program, inputs).items():
        slot, shape = program.outputs[name].slot, [int(np.max(length)) for length in axes]
        layout[slot : slot + 1 + len(shape)], places[name] = (n_words, *shape), (n_words, shape)
        n_words += 1 + (math.prod(shape) if shape else 0)
    require_memory(8 * (count * n_words + n_scratch), backend, "the function's arrays", "make them smaller")

    given = xp.concatenate(parts)
    if backend == "cuda":
        words = _solve_on_gpu(program, layout, given, (count, n_words), n_scratch)
    else:
        work_s = np.mean(expected_work(program.body, inputs)) * count * SECONDS_AN_OPERATION["cpu"]
        words = back_end(__package__, "cpu").solve(
            program, layout, given, (count, n_words), n_scratch, work_s
        )
    outputs, lengths = {}, {}
    for name, (start, shape) in places.items():
        outputs[name] = words[:, start]
        if shape:
            lengths[name] = words[:, start]
            outputs[name] = words[:, start + 1 : start + 1 + math.prod(shape)].reshape(count, *shape)
    return Results(words[:, 0], words[:, 1], outputs, lengths)


@lru_cache(maxsize=64)
def cuda_function(cpp: str) -> CudaFunction:
    return CudaFunction(_SOURCE, "solve_points", generated=(("functions", cpp),))


def _solve_on_gpu(
    program: Program, layout: Any, given: Array, shape: tuple[int, int], n_scratch: int
) -> Array:
    """Without scratch words each point has a thread. With them, fewer threads take several points each.

    Under a watchdog the threads pause, between points or inside one, and are launched until all are done.
    """
    cupy, (count, n_words) = namespace("cuda"), shape
    device = cupy.cuda.runtime.getDevice()
    if device not in program.on_devices:
        program.on_devices[device] = cupy.asarray(program.tables)
    cpp, n_paused, n_threads = program.cpp, 0, count
    if has_watchdog():
        cpp, n_stored = program.pausing()
        n_paused = N_PAUSE_WORDS + n_stored
        n_threads = min(count, _PAUSING_THREADS * device_limits().multiprocessors)
    if n_scratch or n_paused:
        n_threads = max(min(n_threads, _THREADS_IN_FLIGHT, _MOST_SCRATCH_WORDS // (n_scratch + n_paused)), 1)
    scratch, outputs = cupy.empty(n_scratch * n_threads + 1, np.int64), cupy.full((n_words, count), np.nan)
    arguments = cupy.asarray(layout), program.on_devices[device], given, np.int64(count), scratch, outputs
    launch = partial(cuda_function(cpp), -(-n_threads // BLOCK), BLOCK, *arguments, np.int64(n_threads))
    if n_paused:
        pauses, has_work_left = cupy.zeros(n_paused * n_threads, np.int64), cupy.ones(1, np.int64)
        while has_work_left:
            has_work_left.fill(0)
            launch(pauses, has_work_left, np.int64(launch_ns()))
    else:
        launch(*_NO_PAUSES)
    return outputs.T
