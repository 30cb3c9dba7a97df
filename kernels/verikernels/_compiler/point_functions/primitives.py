"""What a translated function uses beyond the compiler's primitives. points.cu has the same for CUDA."""

import numpy as np
from numba import int64, types

from verikernels._runtime.clock import now_s
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels._runtime.word_intrinsics import advanced, on_stack

__all__ = ["SIGNATURE", "WORDS", "advanced", "is_outside", "now_s", "on_stack", "routine"]

WORDS = types.CPointer(int64)
SIGNATURE = int64(WORDS, WORDS, WORDS, int64, WORDS, WORDS)

routine = jit(**LINKED)


@jit(**INLINED)
def is_outside(place: int, length: int) -> bool:
    return bool(np.uint64(place) >= np.uint64(length))
