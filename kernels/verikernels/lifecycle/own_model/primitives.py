"""What a translated stage uses beyond the compiler's primitives. stage.cu has the same for CUDA."""

from numba import int64

from verikernels._compiler.point_functions.primitives import WORDS, is_outside, on_stack, routine
from verikernels._runtime.jitting import INNER, jit
from verikernels._runtime.word_intrinsics import add_to, advanced, as_word

__all__ = [
    "SIGNATURE",
    "WORDS",
    "add_to",
    "advanced",
    "as_index",
    "bucket_of",
    "is_outside",
    "on_stack",
    "routine",
    "trailing_zeros",
]

SIGNATURE = int64(WORDS, WORDS, WORDS, WORDS, *[int64] * 7)


@jit(**INNER)
def as_index(word: int) -> int:
    """Marks a word as an index, for translation/narrowing.py."""
    return word


@jit(**INNER)
def trailing_zeros(n: int) -> int:
    """The zero bits below the lowest one, and at most 31."""
    count = 0
    while count < 31 and not n >> count & 1:
        count += 1
    return count


@jit(**INNER)
def bucket_of(x: float, shift: int, first: int, last: int) -> int:
    """A float's leading bits, counted from `first`, and held between 0 and `last`."""
    return min(max(as_word(x) >> 32 >> shift, first) - first, last)
