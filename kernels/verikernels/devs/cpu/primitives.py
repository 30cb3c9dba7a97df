"""The names that generated code uses, for Numba. primitives.cuh has the same for CUDA."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int32, int64, types
from numba.extending import intrinsic

from verikernels._runtime import splitmix
from verikernels._runtime.jitting import INNER, jit
from verikernels.devs.problem.layout import At

WORDS, GRAPH = types.CPointer(int64), types.CPointer(types.int32)
ACT = int64(WORDS, WORDS, GRAPH, WORDS, int64, float64, int64, int64, float64, int64, WORDS)
"""The signature of a generated function."""
_MARKS, _N_MARKS = int(At.MARKS), int(At.N_MARKS)

_jit = jit(**INNER)
_draw = jit()(splitmix.draw)

magnitude, floor_divide, modulo, square_root = abs, operator.floordiv, operator.mod, math.sqrt
floor, ceil, trunc, rint = np.floor, np.ceil, np.trunc, np.rint


def _instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    def define(_: Any, value: Any) -> Any:
        return signature, lambda context, builder, kinds, values: emit(
            builder, values[0], context.get_value_type(kinds.return_type)
        )

    return intrinsic(define)


as_float, as_word = (_instruction(one, ir.IRBuilder.bitcast) for one in (float64(int64), int64(float64)))
words_at, graph_at = (_instruction(kind(types.uintp), ir.IRBuilder.inttoptr) for kind in (WORDS, GRAPH))


@intrinsic
def act_at(_: Any, address: Any, arguments: Any) -> Any:
    """Calls the generated function at this address."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [context.get_value_type(one) for one in ACT.args])
        given = [builder.extract_value(values[1], at) for at in range(len(ACT.args))]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return int64(int64, types.Tuple(ACT.args)), emit


@intrinsic
def pick(context: Any, test: Any, first: Any, second: Any) -> Any:
    kind = types.unliteral(context.unify_types(first, second))
    return kind(types.boolean, kind, kind), lambda _, builder, __, values: builder.select(*values)


@_jit
def mantissa_of(x: float) -> float:
    return math.frexp(x)[0]


@_jit
def exponent_of(x: float) -> int:
    return int64(math.frexp(x)[1])


@_jit
def scaled(x: float, exponent: int) -> float:
    return math.ldexp(x, int32(max(min(exponent, 4096), -4096)))


@_jit
def draw(key: int, index: int) -> int:
    return int64(_draw(np.uint64(key), np.uint64(index)))


@_jit
def stepped(stream: int) -> int:
    """Draw 0 of the result is draw 1 of the stream."""
    return int64(np.uint64(stream) + np.uint64(0x9E3779B97F4A7C15))


@_jit
def fold(digest: int, word: int) -> int:
    bits = np.uint64(digest)
    return int64((bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(word))


@_jit
def canonical(x: float) -> int:
    """One word for both zeros, and one for all NaNs."""
    return as_word(x + 0.0) if x == x else -1


@_jit
def next_marked(m: Any, L: Any, coupling: int, end: int, step: int) -> int:
    """The first coupling from this one on that could have a message, or one at the end or past it."""
    level = 2
    while coupling < end and level >= 0:
        shift = 5 * level + 5
        if m[L[_MARKS] + level * L[_N_MARKS] + (coupling >> shift)] == step:
            level -= 1
        else:
            coupling, level = ((coupling >> shift) + 1) << shift, 2
    return coupling
