"""A numba dispatcher that compiles a tree of kernels in a third of the time.

numba optimises every function and turns it into machine code, and then does both again inside
each caller, up to the one that Python calls. Here that one alone is optimised and emitted.
"""

import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class Kernel(CPUDispatcher):
    """A compiled function. Other kernels see its `callee` in its place."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        options = {"nopython": True, "no_cfunc_wrapper": True} | options
        super().__init__(function, targetoptions=options, pipeline_class=_EntryCompiler)
        linked = options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        self.callee = _Callee(function, targetoptions=linked, pipeline_class=_CalleeCompiler)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.callee)


class _Callee(CPUDispatcher):
    """Compiles to LLVM's code alone, for a caller to link in."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile once more for each constant that a caller passes.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def add_overload(self, cres: Any) -> None:
        """With no machine code to stand for a signature, its description does."""
        self.targetctx.insert_user_function(cres.fndesc, cres.fndesc, [cres.library])
        self.overloads[tuple(cres.signature.args)] = cres._replace(entry_point=cres.fndesc)


class _CalleeCompiler(Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class _EntryCompiler(Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()  # It would walk all of torch's objects many times.
        try:
            return super().compile_extra(func)
        finally:
            if was_collecting:
                gc.enable()


class _Library(JITCodeLibrary):
    """Runs LLVM's whole pipeline once, where numba runs most of it twice."""

    def _optimize_functions(self, module: Any) -> None:
        """Tidy up just enough for needless counting of references to be found."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        # Our loops are short or already in lanes, so copies of their bodies gain nothing.
        tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _CalleeLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
