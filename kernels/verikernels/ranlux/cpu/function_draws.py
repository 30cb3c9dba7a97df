"""The draws of a compiled function on the CPU. function_draws.cuh has the same for CUDA.

A point's stream is the address of `next_double`, and then the words that it takes. Through that address,
a function's code is the same for every engine, and need not be linked with the engines'.
"""

from typing import Any

import numpy as np
from numba import float64

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, jit
from verikernels._runtime.word_intrinsics import advanced, caller_of
from verikernels.ranlux.cpu.one_by_one import POINTER, Word, new_words, next_double
from verikernels.ranlux.problem.engines import ENGINES, WORDS, Engine

_BLOCKS_A_LANE = 2
"""Few, since many points draw only a few numbers."""
_N_SETTINGS, _COPIES = 1 + int(Word.STATES), 1 + int(Word.COPIES)
STREAM_WORDS = 1 + len(new_words(max(ENGINES.values(), key=lambda engine: engine.kept), _BLOCKS_A_LANE))

_call = caller_of(float64(POINTER))


def settings_of(engine: Engine) -> Array:
    words = new_words(engine, _BLOCKS_A_LANE)
    words[Word.NEXT] = words[Word.SIZE]
    return np.append(next_double.address, words[: Word.STATES])


@jit(**INLINED)
def begin_draws(stream: Any, start: Any, settings: Any) -> None:
    for at in range(_N_SETTINGS):
        stream[at] = settings[at]
    for at in range(((WORDS + 1) * settings[_COPIES] + 1) // 2):
        stream[_N_SETTINGS + at] = start[at]


@jit(**INLINED)
def next_draw(stream: Any) -> float:
    return max(_call(stream[0], (advanced(stream, 1),)), 2.0**-49)
