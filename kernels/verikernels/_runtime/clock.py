"""A clock that compiled code can read without the GIL."""

import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def now_s(_: Any) -> Any:
    """Read the monotonic clock, in seconds."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        whole, real, status = cgutils.intp_t, ir.DoubleType(), ir.IntType(32)
        timespec = cgutils.alloca_once(builder, ir.LiteralStructType([whole, whole]))
        kind = ir.FunctionType(status, [status, timespec.type])
        read = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
        builder.call(read, [status(time.CLOCK_MONOTONIC), timespec])
        seconds, nanoseconds = (
            builder.sitofp(builder.extract_value(builder.load(timespec), k), real) for k in range(2)
        )
        return builder.fadd(seconds, builder.fmul(nanoseconds, real(1e-9)))

    return types.float64(), emit
