"""Optimising a function's LLVM code only as far as it is needed.

Numba optimises each function together with copies of all its callees, and makes machine code for them all.
So a function at depth five is optimised and translated six times, and only the last result ever runs.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary


class Library(JITCodeLibrary):
    """The code of one function and its callees."""

    _first_level = 3
    """How far the function is optimised before its callees are linked in."""

    def _optimize_functions(self, module: Any) -> None:
        """As Numba does, but without setting up the passes for functions that are only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=self._first_level)
                passes.run(function, builder)


class RolledLibrary(Library):
    """Code that has no reference counts to prune, and whose loops gain nothing from unrolling."""

    _first_level = 1

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization, tuning.loop_unrolling = True, False, False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class LeanLibrary(Library):
    """The long code that direct_lowering.py writes. More than one light round of optimising gains little."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class LinkedLibrary(Library):
    """The code of a function that has no entry point of its own."""

    _first_level = 1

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
