"""Shorter LLVM code, above all for reading and writing one element of an array.

For each `a[i, j]`, Numba copies the array's description to the stack, and reads its shape and strides back
twice. In numerical loops that is a third of all the code, which LLVM must read only to optimise it away.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.np.arrayobj import fix_integer_index, load_item, store_item


class _Lower(Lower):
    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        pointer = self._element(array, index, signature)
        if pointer is None:
            return super().lower_getitem(result, expression, array, index, signature)
        found = load_item(self.context, self.builder, signature.args[0], pointer)
        return self.context.cast(self.builder, found, signature.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        pointer = self._element(array, index, signature)
        if pointer is None:
            return super().lower_setitem(array, index, value, signature)
        kind, _, value_kind = signature.args
        stored = self.context.cast(self.builder, self._cast_var(value, value_kind), value_kind, kind.dtype)
        return store_item(self.context, self.builder, kind, stored, pointer)

    def _element(self, array: Any, index: Any, signature: Any) -> Any:
        """Return the address of one number in a contiguous array, or None for any other kind of indexing."""
        context, builder, (kind, index_kind, *_) = self.context, self.builder, signature.args
        is_tuple = isinstance(index_kind, types.BaseTuple)
        axes = [*index_kind] if is_tuple else [index_kind]
        is_plain = type(self.typeof(array.name)) is types.Array and kind.layout == "C"
        if not is_plain or not isinstance(kind.dtype, types.Number) or context.enable_boundscheck:
            return None
        if not 0 < kind.ndim == len(axes) or not all(isinstance(axis, types.Integer) for axis in axes):
            return None

        model, fields = context.data_model_manager[kind], self.loadvar(array.name)
        given = self._cast_var(index, index_kind)
        shape = cgutils.unpack_tuple(builder, model.get(builder, fields, "shape"))
        places = cgutils.unpack_tuple(builder, given, len(axes)) if is_tuple else [given]
        places = [
            fix_integer_index(context, builder, *each) for each in zip(axes, places, shape, strict=True)
        ]
        data = model.get(builder, fields, "data")
        return cgutils.get_item_pointer2(context, builder, data, shape, None, "C", places)

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        """Numba asks LLVM for each variable's size, which only a debugger needs."""
        if self.context.enable_debuginfo:
            return super().alloca_lltype(name, lltype, datamodel)
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def delvar(self, name: str) -> None:
        """Without reference counts, the end of a variable's life needs no code."""
        if self.context.enable_nrt:
            super().delvar(name)


@register_pass(mutates_CFG=True, analysis_only=False)
class ShortLowering(NativeLowering):
    """The compiler pass that generates LLVM code."""

    _name = "verikernels_lowering"
    lowering_class = _Lower
