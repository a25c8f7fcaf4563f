"""Kernels that work in parts, on numba's threads.

`numba.prange` compiles the body of its loop four times over, which takes seconds. So a kernel is
handed to the function behind it, `numba_parallel_for`, which each of numba's threading layers has.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lfno.core.dispatch import kernel
from lfno.core.threads import threads_for

_SIZE, _BYTES = cgutils.intp_t, cgutils.voidptr_t
_SIZES = _SIZE.as_pointer()
# A NumPy inner loop: (arrays, counts, steps, data).
_LOOP = ir.FunctionType(ir.VoidType(), [_SIZES, _SIZES, _SIZES, _BYTES])
# That loop and its arguments, then its inner axes, its number of arrays and the threads.
_PARALLEL_FOR = ir.FunctionType(ir.VoidType(), [_BYTES, *_LOOP.args, _SIZE, _SIZE, ir.IntType(32)])


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function(part, parts, ...)`, to be called from Python as `function(parts, ...)`.

    The result depends on the number of parts, and not on how many threads run them.
    """
    one_part = kernel()(function)

    def every_part(threads: int, parts: int, *arguments: Any) -> bool:
        return _spread(one_part, threads, parts, arguments)

    every_part.__module__ = function.__module__  # Its stored form goes by that module's source.
    every_part.__name__ = every_part.__qualname__ = f"{function.__name__}_in_parts"
    compiled = kernel()(every_part)

    @wraps(function)
    def run(parts: int, *arguments: Any) -> None:
        with threads_for(parts) as threads:
            if not compiled(threads, parts, *arguments):
                raise MemoryError  # Kernels check nothing, so only allocating can fail.

    return run


@intrinsic
def _spread(typing: Any, one_part: Any, threads: Any, parts: Any, arguments: Any) -> Any:
    """Call `one_part` for every part, and return whether all of the calls succeeded."""
    called = typing.resolve_function_type(one_part, (types.intp, types.intp, *arguments), {})
    job = types.Tuple([types.boolean, types.intp, arguments])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, threads, parts, arguments = values
        given = context.make_tuple(builder, job, [cgutils.true_bit, parts, arguments])
        shared = cgutils.alloca_once_value(builder, given)
        loop = _loop(context, builder.module, one_part.dispatcher.overloads[called.args], shared)
        # The loop's one array starts at address 0 and has steps of 1, so an address is a part.
        layout = [cgutils.alloca_once_value(builder, x) for x in (_SIZE(0), parts, _SIZE(1))]
        layout.append(builder.bitcast(shared, _BYTES))
        with builder.if_else(builder.icmp_signed(">", threads, _SIZE(1))) as (several, one):
            with several:
                pool = cgutils.get_or_insert_function(
                    builder.module, _PARALLEL_FOR, "numba_parallel_for"
                )
                counts = _SIZE(0), _SIZE(1), builder.trunc(threads, ir.IntType(32))
                builder.call(pool, [builder.bitcast(loop, _BYTES), *layout, *counts])
            with one:
                builder.call(loop, layout)
        return builder.extract_value(builder.load(shared), 0)

    return types.boolean(one_part, types.intp, types.intp, arguments), generate


def _loop(context: Any, module: ir.Module, compiled: Any, shared: Any) -> ir.Function:
    """Return a NumPy inner loop over parts, whose data is (succeeded, parts, arguments)."""
    loop = ir.Function(module, _LOOP, module.get_unique_name("over_parts"))
    loop.linkage = "internal"
    loop.attributes.add("noinline")  # Or the kernel would be optimised and emitted twice.
    builder = ir.IRBuilder(loop.append_basic_block())
    first, count = builder.load(loop.args[0]), builder.load(loop.args[1])
    job = builder.bitcast(loop.args[3], shared.type)
    _, parts, arguments = cgutils.unpack_tuple(builder, builder.load(job), 3)
    arguments = cgutils.unpack_tuple(builder, arguments, len(compiled.signature.args) - 2)
    context.add_linking_libs([compiled.library])
    with cgutils.for_range(builder, count) as each:
        given = [builder.add(first, each.index), parts, *arguments]
        status, _ = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, given
        )
        with builder.if_then(status.is_error):
            builder.store(cgutils.false_bit, cgutils.gep_inbounds(builder, job, 0, 0))
    builder.ret_void()
    return loop
