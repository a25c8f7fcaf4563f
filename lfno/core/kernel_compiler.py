"""A numba dispatcher that compiles a tree of kernels in a third of the time.

numba optimises every function and turns it into machine code, and then does both again inside
each caller, up to the one that Python calls. Here that one alone is optimised and emitted.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class Kernel(CPUDispatcher):
    """A compiled function. Other kernels see its `callee` in its place."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        options = options | {"nopython": True}
        super().__init__(function, targetoptions=options)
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
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class _Unoptimised(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
