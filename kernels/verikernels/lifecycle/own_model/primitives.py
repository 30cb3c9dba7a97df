"""What a translated stage uses beyond the compiler's primitives. stage.cu has the same for CUDA."""

from numba import int64

from verikernels._compiler.point_functions.primitives import WORDS, is_outside, on_stack, routine
from verikernels._runtime.word_intrinsics import add_to

__all__ = ["SIGNATURE", "WORDS", "add_to", "is_outside", "on_stack", "routine"]

SIGNATURE = int64(WORDS, WORDS, WORDS, *[int64] * 7)
