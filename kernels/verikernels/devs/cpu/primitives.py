"""What generated models use beyond the compiler's primitives. cuda/primitives.cuh has the same for CUDA."""

from typing import Any

import numpy as np
from numba import int64

from verikernels._compiler.point_functions.primitives import is_outside, on_stack
from verikernels._runtime.jitting import INNER, jit
from verikernels._runtime.word_intrinsics import as_word
from verikernels.devs.problem.layout import At

__all__ = ["canonical", "claim", "fold", "is_outside", "next_marked", "on_stack"]

_jit = jit(**INNER)


@_jit
def fold(digest: int, word: int) -> int:
    """Mix a word into a hash."""
    bits = np.uint64(digest)
    return int64((bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(word))


@_jit
def canonical(x: float) -> int:
    """The bits of a float for hashing: both zeros give the same word, and so do all NaNs."""
    return as_word(x + 0.0) if x == x else -1


def claim(m: Any, place: int, n: int) -> int:
    """Add to a word, and return its old value. On a GPU the run's other threads may add to it as well."""
    m[place] += n
    return m[place] - n


def next_marked(m: Any, L: Any, coupling: int, end: int, step: int) -> int:
    """Find a wide row's next coupling that may have a message. If there is none, return `end` or more."""
    level = 2
    while coupling < end and level >= 0:
        shift = 5 * level + 5
        if m[L[At.MARKS] + level * L[At.N_MARKS] + (coupling >> shift)] == step:
            level -= 1
        else:
            coupling, level = ((coupling >> shift) + 1) << shift, 2
    return coupling
