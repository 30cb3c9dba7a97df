"""Compiling a function only as far as its compiled callers need it.

Numba optimises each function together with copies of all its callees, and makes machine code for them all.
So a function at depth five is optimised and translated six times, and only the last result ever runs.
"""

import gc
from typing import Any

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """The callers optimise the code, once it is linked into theirs."""

    def _finalize_final_module(self) -> None:
        """Keep the code for linking. Only the variables that Numba sets are given to the machine."""
        self._finalize_dynamic_globals()
        self._finalized = True
        code, variables = self._get_module_for_linking(), self._codegen._create_empty_module(self.name)
        for variable in code.global_variables:
            if variable.name.startswith("_ZN08NumbaEnv"):
                copy = ir.GlobalVariable(variables, ir.IntType(8).as_pointer(), variable.name)
                copy.linkage, copy.initializer = "common", copy.value_type(None)
        self._final_module = binding.parse_assembly(str(variables))
        super()._finalize_final_module()


class LinkingCompiler(Compiler):
    """A `pipeline_class` for a function that has no entry point of its own."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.state.library is None:
            self.state.library = _Library(self.state.targetctx.codegen(), "linked")
            self.state.library.enable_object_caching()

    def compile_extra(self, function: Any) -> Any:
        """Pause the garbage collector, which would scan the compiler's many objects again and again."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()
