"""Signed 128-bit integers for Numba, with `+ - < <=`. int128.cuh has the same for CUDA."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from verikernels._runtime.jitting import INNER, jit

Wide = Any
_BITS = ir.IntType(128)


class _WideType(types.Type):
    def __init__(self) -> None:
        super().__init__("Wide")


@register_model(_WideType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _WideType) -> None:
        super().__init__(manager, kind, _BITS)


_WIDE = _WideType()


@intrinsic
def times(_: Any, a: Any, b: Any) -> Any:
    """Multiply two int64 values exactly."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.mul(*(builder.sext(value, _BITS) for value in values))

    return _WIDE(types.int64, types.int64), emit


@intrinsic
def bits_from(_: Any, wide: Any, lowest: Any) -> Any:
    """Return the 64 bits that start at bit `lowest`."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.trunc(builder.ashr(values[0], builder.zext(values[1], _BITS)), ir.IntType(64))

    return types.int64(_WIDE, types.int64), emit


def _define(operation: Callable[..., Any], result: Any, emit: Callable[..., Any]) -> None:
    type_callable(operation)(lambda _: lambda a, b: result if a == b == _WIDE else None)
    lower_builtin(operation, _WideType, _WideType)(lambda _, builder, __, values: emit(builder, *values))


_define(operator.add, _WIDE, lambda builder, a, b: builder.add(a, b))
_define(operator.sub, _WIDE, lambda builder, a, b: builder.sub(a, b))
_define(operator.lt, types.boolean, lambda builder, a, b: builder.icmp_signed("<", a, b))
_define(operator.le, types.boolean, lambda builder, a, b: builder.icmp_signed("<=", a, b))


@jit(**INNER)
def is_negative(wide: Wide) -> bool:
    return bits_from(wide, 64) < 0


@jit(**INNER)
def positive_part(wide: Wide) -> Wide:
    return times(0, 0) if is_negative(wide) else wide


@jit(**INNER)
def rounded(wide: Wide) -> float:
    """Convert to a float, with a relative error of at most 2^-51."""
    size = times(0, 0) - wide if is_negative(wide) else wide
    value = float(bits_from(size, 63)) * 2.0**63 + float(bits_from(size, 0) & (2**63 - 1))
    return -value if is_negative(wide) else value


@jit(**INNER)
def quotient(wide: Wide, divisor: int) -> int:
    """Divide, rounding down, and clamp the result to the range from 0 to 2^62 - 1."""
    found = 0
    for bit in range(61, -1, -1):
        if times(found | 1 << bit, divisor) <= wide:
            found |= 1 << bit
    return found
