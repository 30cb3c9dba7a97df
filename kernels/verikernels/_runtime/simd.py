"""Vectors of eight float64 or int64 values, for Numba loops that LLVM does not vectorise by itself.

LLVM leaves a running minimum of floats scalar, and turns a conditional update into a masked store, which
is slow on some processors. `+ - * < <= ==` work lane by lane, `& |` on integers and on the masks that
comparisons give, and `>>` on integers. Arrays must be one-dimensional and contiguous, and no index is
checked. `copy` and `clear` work on whole arrays of any shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
ALL_LANES = 2**WIDTH - 1
"""What `bits` gives for a mask that holds in every lane."""
_INDEX = ir.IntType(32)

trailing_zeros = numbers.trailing_zeros
"""Counts the zeros below an integer's lowest set bit, which finds the first lane in a mask from `bits`."""


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _wide(dtype: Any) -> Lanes:
    return Lanes(types.float64 if isinstance(dtype, types.Float) else types.int64)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    element = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(element, ir.VectorType(context.get_data_type(kind.dtype), WIDTH).as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, WIDTH), None)
    first = builder.insert_element(blank, value, _INDEX(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INDEX, WIDTH), None))


def _compare(builder: Any, lanes: Lanes, sign: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if lanes.dtype == types.float64 else builder.icmp_signed)(sign, a, b)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """Load `array[at : at + WIDTH]`, widened to 64 bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = builder.load(_pointer(context, builder, array, *values), align=1)
        widen = builder.fpext if isinstance(array.dtype, types.Float) else builder.sext
        return widen(found, context.get_value_type(signature.return_type))

    return _wide(array.dtype)(array, types.int64), emit


@intrinsic
def load_within(_: Any, array: Any, at: Any) -> Any:
    """Do as `load` does, but give the array's first entry for the places past its end, which are not read."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields, pointer = (
            context.make_array(array)(context, builder, values[0]),
            _pointer(context, builder, array, *values),
        )
        kind, left = pointer.type.pointee, builder.sub(fields.nitems, values[1])
        found = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1), found)
            with part:
                lanes = ir.Constant(ir.VectorType(left.type, WIDTH), list(range(WIDTH)))
                mask = builder.icmp_signed("<", lanes, _spread(builder, left))
                name = f"llvm.masked.load.v{WIDTH}{kind.element.intrinsic_name}.p0"
                function_type = ir.FunctionType(kind, [pointer.type, _INDEX, mask.type, kind])
                function = cgutils.get_or_insert_function(builder.module, function_type, name)
                first = _spread(builder, builder.load(fields.data))
                builder.store(builder.call(function, [pointer, _INDEX(1), mask, first]), found)
        widen = builder.fpext if isinstance(array.dtype, types.Float) else builder.sext
        return widen(builder.load(found), context.get_value_type(signature.return_type))

    return _wide(array.dtype)(array, types.int64), emit


@intrinsic
def span(_: Any, array: Any, start: Any, length: Any) -> Any:
    """View `array[start : start + length]`, unchecked. The view does not keep the array's memory alive."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old = context.make_array(array)(context, builder, values[0])
        new = context.make_array(signature.return_type)(context, builder)
        data = builder.gep(old.data, [values[1]])
        shape, strides = [values[2]], [old.itemsize]
        context.populate_array(
            new, data=data, shape=shape, strides=strides, itemsize=old.itemsize, meminfo=None
        )
        return new._getvalue()

    return array.copy(ndim=1, layout="C")(array, types.int64, types.int64), emit


@intrinsic
def is_narrow(_: Any, array: Any) -> Any:
    """Whether the entries have under 64 bits. It is a constant, so a branch on it costs nothing."""
    return types.boolean(array), lambda context, *_: context.get_constant(
        types.boolean, array.dtype.bitwidth < 64
    )


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start fetching `array[at]` into the cache. A place past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = builder.bitcast(_pointer(context, builder, array, *values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every level, as data.
        builder.call(function, [place, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.void(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, *values[:2]), align=1)

    return types.void(array, types.int64, Lanes(array.dtype)), emit


@intrinsic
def copy(_: Any, source: Any, target: Any) -> Any:
    """Copy an array into another of its length and type. This compiles far sooner than a slice or a loop."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        old, new = (context.make_array(kind)(context, builder, value) for value in values)
        cgutils.raw_memmove(builder, new.data, old.data, old.nitems, old.itemsize)

    kind = target.copy(layout="C")
    return types.void(kind, kind), emit


@intrinsic
def clear(_: Any, array: Any) -> Any:
    """Set a contiguous array to zero. This compiles far sooner than `array[:] = 0`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        fields = context.make_array(array)(context, builder, values[0])
        cgutils.memset(builder, fields.data, builder.mul(fields.nitems, fields.itemsize), 0)

    return types.void(array.copy(layout="C")), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Put one value in every lane."""
    return _wide(value)(_wide(value).dtype), lambda _, builder, __, values: _spread(builder, values[0])


@intrinsic
def lane_numbers(_: Any) -> Any:
    """Give 0, 1, ... in the lanes."""
    return Lanes(types.int64)(), lambda *_: ir.Constant(
        ir.VectorType(ir.IntType(64), WIDTH), list(range(WIDTH))
    )


@intrinsic
def as_float(_: Any, lanes: Any) -> Any:
    """Convert integers from 0 to 2^52 to floats through their bits, since AVX2 has no such instruction."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = context.get_value_type(signature.return_type)
        offset = ir.Constant(floats, [2.0**52] * WIDTH)
        shifted = builder.or_(values[0], builder.bitcast(offset, values[0].type))
        return builder.fsub(builder.bitcast(shifted, floats), offset)

    return Lanes(types.float64)(Lanes(types.int64)), emit


@intrinsic
def signed(_: Any, lanes: Any, sign: Any) -> Any:
    """Multiply by a sign of 1 or -1, without the slow product of 64-bit integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if lanes.dtype == types.float64:
            return builder.fmul(values[0], _spread(builder, values[1]))
        flip = _spread(builder, builder.ashr(values[1], values[1].type(63)))
        return builder.sub(builder.xor(values[0], flip), flip)

    return lanes(lanes, lanes.dtype), emit


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    return yes(mask, yes, yes), lambda _, builder, __, values: builder.select(*values)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Convert a mask to an integer, in which lane 0 is the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(WIDTH)), cgutils.intp_t)

    return types.intp(mask), emit


@intrinsic
def lane(_: Any, lanes: Any, number: Any) -> Any:
    return lanes.dtype(lanes, types.int64), lambda _, builder, __, values: builder.extract_element(*values)


def _combine_lanes(builder: Any, vector: Any, combine: Any) -> Any:
    """Combine the lanes that are 4 apart, then 2, then 1, and return the first."""
    for apart in (4, 2, 1):
        order = ir.Constant(ir.VectorType(_INDEX, WIDTH), [lane ^ apart for lane in range(WIDTH)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, order))
    return builder.extract_element(vector, _INDEX(0))


@intrinsic
def least(_: Any, lanes: Any) -> Any:
    """Return the smallest of the lanes' values. No lane may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def lower(own: Any, other: Any) -> Any:
            return builder.select(_compare(builder, lanes, "<", other, own), other, own)

        return _combine_lanes(builder, values[0], lower)

    return lanes.dtype(lanes), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """Sum the lanes in a tree: those that are 4 apart, then 2, then 1."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        add = builder.fadd if lanes.dtype == types.float64 else builder.add
        return _combine_lanes(builder, values[0], add)

    return lanes.dtype(lanes), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    compares = not instruction[0].isalpha()

    @type_callable(operation)
    def typing(_: Any) -> Any:
        def result(a: Any, b: Any) -> Lanes | None:
            return None if not isinstance(a, Lanes) or a != b else Lanes(types.boolean) if compares else a

        return result

    @lower_builtin(operation, Lanes, Lanes)
    def emit(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        if compares:
            return _compare(builder, signature.args[0], instruction, *values)
        is_float = signature.args[0].dtype == types.float64
        return getattr(builder, f"f{instruction}" if is_float else instruction)(*values)


for _name, _sign in {"lt": "<", "le": "<=", "eq": "=="}.items():
    _define(getattr(operator, _name), _sign)
for _name in ("add", "sub", "mul", "and_", "or_"):
    _define(getattr(operator, _name), _name)
_define(operator.rshift, "ashr")
