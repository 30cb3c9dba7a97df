"""Runs a translated function on the CPU's cores. A point's outputs are one row."""

from typing import Any

import numpy as np

from verikernels._compiler.numba_loader import compiled
from verikernels._compiler.point_functions import primitives
from verikernels._compiler.point_functions.program import Program
from verikernels._runtime.jitting import jit
from verikernels._runtime.threads import spread
from verikernels._runtime.word_intrinsics import advanced, as_word, caller_of, pointer_cast

_act_at, _words_at = caller_of(primitives.SIGNATURE), pointer_cast(primitives.WORDS)


@jit(nogil=True)
def _solve(low: int, high: int, act: int, addresses: Any, n_words: int) -> None:
    layout, tables, given = _words_at(addresses[0]), _words_at(addresses[1]), _words_at(addresses[2])
    scratch, outputs = _words_at(addresses[3]), _words_at(addresses[4])
    for point in range(low, high):
        out = advanced(outputs, point * n_words)
        out[0] = as_word(np.float64(_act_at(act, (layout, tables, given, point, scratch, out))))


def solve(
    program: Program, layout: Any, given: Any, shape: tuple[int, int], n_scratch: int, work_s: float
) -> Any:
    """Returns the outputs, whose `shape` is the number of points and of words."""
    act, outputs = (
        compiled(program.python, primitives.__name__, program.routines).address,
        np.full(shape, np.nan),
    )

    def stretch(low: int, high: int) -> None:
        arrays = layout, program.tables, given, np.empty(n_scratch, np.int64), outputs
        _solve(low, high, act, np.array([array.ctypes.data for array in arrays], np.uintp), shape[1])

    spread(stretch, shape[0], work_s=work_s)
    return outputs
