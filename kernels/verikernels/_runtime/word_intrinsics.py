"""Numba intrinsics for code that works on raw 64-bit words: bit casts, pointers and indirect calls."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import float64, int64, types
from numba.core import cgutils
from numba.extending import intrinsic


def _cast(signature: Any, emit: Callable[..., Any]) -> Any:
    def define(_: Any, value: Any) -> Any:
        return signature, lambda context, builder, kinds, values: emit(
            builder, values[0], context.get_value_type(kinds.return_type)
        )

    return intrinsic(define)


as_float = _cast(float64(int64), ir.IRBuilder.bitcast)
as_word = _cast(int64(float64), ir.IRBuilder.bitcast)


def pointer_cast(pointer_type: Any) -> Any:
    """Make an intrinsic that turns an address into a pointer of this type."""
    return _cast(pointer_type(types.uintp), ir.IRBuilder.inttoptr)


def caller_of(signature: Any) -> Any:
    """Make an intrinsic `call(address, arguments)` for C functions that have this signature."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        argument_types = [context.get_value_type(one) for one in signature.args]
        kind = ir.FunctionType(context.get_value_type(signature.return_type), argument_types)
        given = [builder.extract_value(values[1], at) for at in range(len(signature.args))]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    def call(_: Any, address: Any, arguments: Any) -> Any:
        return signature.return_type(int64, types.Tuple(signature.args)), emit

    return intrinsic(call)


@intrinsic
def advanced(_: Any, pointer: Any, n_words: Any) -> Any:
    """The pointer that lies this many entries further on."""
    return pointer(pointer, int64), lambda _, builder, __, values: builder.gep(values[0], [values[1]])


def _atomic(operation: str) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.atomic_rmw(operation, builder.gep(values[0], [values[1]]), values[2], "monotonic")

    return intrinsic(lambda _, words, place, value: (int64(words, int64, int64), emit))


add_to, lower_to = _atomic("add"), _atomic("min")
"""Each takes a pointer, a place and an integer, and changes the word there atomically."""


@intrinsic(prefer_literal=True)
def on_stack(_: Any, n_words: Any) -> Any:
    """A pointer to a constant number of words in the calling function's frame."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64), size=n_words.literal_value)

    return types.CPointer(int64)(n_words), emit


@intrinsic
def pick(context: Any, test: Any, first: Any, second: Any) -> Any:
    """Give `first if test else second`, without a branch."""
    kind = types.unliteral(context.unify_types(first, second))
    return kind(types.boolean, kind, kind), lambda _, builder, __, values: builder.select(*values)
