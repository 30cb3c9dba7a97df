"""Computes exponential draws 16 at a time, with the library's own routine, and keeps those not yet used.

A logarithm is one long chain of operations, and the next event waits for its end. In vector registers, 16
take about as long as two. A draw depends only on its stream's state, so this is a cache, and changes no bit.

Like steps.py it is compiled by direct_lowering.py. `stream` is the state, then whether the cache is used, and
then its lines. Each has the number of its block of states, and their draws.
"""

from functools import partial
from typing import Any

from verikernels._compiler.primitives import as_float, as_word
from verikernels._runtime import splitmix
from verikernels._runtime.numba_internals.direct_lowering import Definition, vectorized
from verikernels._runtime.word_intrinsics import on_stack

_STEP = splitmix.STEP - 2**64
_INVERSE = (pow(_STEP, -1, 2**64) + 2**63) % 2**64 - 2**63
"""A stream's states are `_STEP` apart, so this numbers them in turn."""
_BITS, _AT_ONCE, _N_LINES, _NO_BLOCK = 4, 16, 128, 2**62
_MOST_COMPONENTS = 32
"""More components would push one another's lines out before they are used."""
N_WORDS = 2 + (1 + _AT_ONCE) * _N_LINES


def cached(routine: Definition) -> Any:
    """What to call in place of the routine `standard_exponential`."""
    without_branches = {**routine.names, "mantissa_of": _mantissa_of, "exponent_of": _exponent_of}
    return partial(_exponential, routine, Definition(routine.node, without_branches))


def clear(stream: Any, n_components: int) -> None:
    stream[1] = n_components <= _MOST_COMPONENTS
    for line in range(_N_LINES):
        stream[2 + (1 + _AT_ONCE) * line] = _NO_BLOCK


def _exponential(one_by_one: Any, in_vectors: Any, stream: Any) -> float:
    if not stream[1]:
        return one_by_one(stream)
    state = stream[0]
    block, place = state * _INVERSE >> _BITS, state * _INVERSE & _AT_ONCE - 1
    line = 2 + (1 + _AT_ONCE) * (block & _N_LINES - 1)
    if stream[line] != block:
        stream[line], own = block, on_stack(1)
        for at in vectorized(_AT_ONCE):
            own[0] = state + (at - place) * _STEP
            stream[line + 1 + at] = as_word(in_vectors(own))
    stream[0] = state + _STEP
    return as_float(stream[line + 1 + place])


def _mantissa_of(uniform: float) -> float:
    """A uniform draw is a positive, normal float."""
    return as_float(as_word(uniform) & (1 << 52) - 1 | 1022 << 52)


def _exponent_of(uniform: float) -> int:
    return (as_word(uniform) >> 52) - 1022
