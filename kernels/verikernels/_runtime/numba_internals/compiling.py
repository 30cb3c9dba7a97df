"""Numba's compiler, without the work that it repeats or that our functions do not need.

Numba finds the meaning of each `a[i]` or `x + y` by trying dozens of templates. It does so anew for every
occurrence, in every round of type inference, and once more when it generates code. Here it does so once.
indexing.py shortens the code that is generated, and linking.py the time that LLVM spends on it.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.types import BaseFunction
from numba.core.typing.templates import _OverloadFunctionTemplate
from numba.core.untyped_passes import InlineClosureLikes

from verikernels._runtime.numba_internals.indexing import ShortLowering
from verikernels._runtime.numba_internals.linking import LeanLibrary, Library, LinkedLibrary, RolledLibrary


class _CompilerWithLibrary(Compiler):
    library_class: type[Library]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.state.library is None:
            self.state.library = self.library_class(self.state.targetctx.codegen(), "verikernels")
            self.state.library.enable_object_caching()


class QuickCompiler(_CompilerWithLibrary):
    """The `pipeline_class` of our functions."""

    library_class = Library

    def define_pipelines(self) -> list[Any]:
        """Leave out the passes that inline closures and fuse array expressions. Our loops have neither."""
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (ShortLowering if step is NativeLowering else step, description)
            for step, description in pipeline.passes
            if step not in (InlineClosureLikes, NopythonRewrites)
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        with _shortcuts():
            return super().compile_extra(function)


class LinkingCompiler(QuickCompiler):
    """The `pipeline_class` of those that have no entry point of their own."""

    library_class = LinkedLibrary


class RolledCompiler(QuickCompiler):
    """The `pipeline_class` of those whose loops are not to be unrolled."""

    library_class = RolledLibrary


class LeanCompiler(QuickCompiler):
    """The `pipeline_class` of those whose body direct_lowering.py writes."""

    library_class = LeanLibrary


class _BuiltinCompiler(_CompilerWithLibrary):
    """The `pipeline_class` of Numba's own functions, such as `max` and `np.empty`, when ours call them."""

    library_class = LinkedLibrary


_resolve_call, _jit_decorator = BaseFunction.get_call_type, _OverloadFunctionTemplate._get_jit_decorator
_resolved: dict[object, tuple[Any, Any]] = {}
"""The signature and the implementation of each call that was resolved."""


def _resolve_call_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    # Numba's own functions inherit these options from their caller.
    flags = ConfigStack.top_or_none()
    options = flags and (flags.nrt, flags.error_model, *sorted(flags.fastmath.flags))
    key = function, context, tuple(arguments), tuple(dict(keywords).items()), options
    if key not in _resolved:
        signature = _resolve_call(function, context, arguments, keywords)
        _resolved[key] = signature, function.get_impl_key(signature)
    signature, implementation = _resolved[key]
    function._impl_keys[signature.args] = implementation
    return signature


def _linking_jit_decorator(template: Any) -> Callable[..., Any]:
    return partial(_jit_decorator(template), no_cfunc_wrapper=True, pipeline_class=_BuiltinCompiler)


@contextmanager
def _shortcuts() -> Iterator[None]:
    """Replace two of Numba's methods, and pause the garbage collector, which would scan its objects often.

    The lock keeps other threads from compiling meanwhile, so other people's functions compile as usual.
    """
    with global_compiler_lock:
        was_enabled = gc.isenabled()
        previous = BaseFunction.get_call_type, _OverloadFunctionTemplate._get_jit_decorator
        try:
            gc.disable()
            BaseFunction.get_call_type = _resolve_call_once  # type: ignore[method-assign, assignment]
            _OverloadFunctionTemplate._get_jit_decorator = _linking_jit_decorator
            yield
        finally:
            BaseFunction.get_call_type = previous[0]  # type: ignore[method-assign]
            _OverloadFunctionTemplate._get_jit_decorator = previous[1]
            if was_enabled:
                gc.enable()
