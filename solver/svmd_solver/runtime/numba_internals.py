"""Every use of an undocumented part of Numba, apart from cache subclasses. Check these before allowing a newer Numba.

Two mechanisms here reduce compile time:

* Numba optimizes a function three times and generates its machine code, and repeats all that for each caller that the
  function is linked into. With the compiler classes below, a function that only compiled code calls stays unoptimized
  until the entry point that Python calls has linked all its callees. The entry point is then optimized once, as a
  whole, which also removes unused arguments.
* Linking a large callee into its caller still takes seconds. A call by address costs no compile time, and one caller
  can call any function with the same argument types.
"""

import gc
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

__all__ = ["FunctionCache", "IndexDataCacheFile", "cgutils", "trailing_zeros"]

# Options of `numba.njit` that disable reference counting and unused wrappers.
WITHOUT_RUNTIME: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
NOT_CALLED_FROM_PYTHON: dict[str, Any] = {"no_cpython_wrapper": True}

_addresses: dict[tuple[Any, bytes], int] = {}


def get_target_features() -> list[str]:
    """Return the instruction sets that Numba compiles for, such as "+avx2". NUMBA_CPU_FEATURES overrides them."""
    return list(cpu_target.target_context.codegen().magic_tuple()[2].split(","))


def set_cache(dispatcher: Any, cache: Any) -> None:
    """Do what `dispatcher.enable_caching()` does, but with the given cache object."""
    dispatcher._cache = cache


def get_function_address(function: Any, *args: Any) -> int:
    """Return the address of `function`, compiled for the types of `args`. The function must return None."""
    key = function, compute_fingerprint(args)
    if key not in _addresses:
        argument_types = tuple(map(numba.typeof, args))
        function.compile(argument_types)
        compiled = function.overloads[argument_types]
        _addresses[key] = int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
    return _addresses[key]


@intrinsic
def call_by_address(_: Any, address: Any, args: Any) -> Any:
    """Call the function at `address` with a tuple of arguments, of the types passed to `get_function_address`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        convention = context.call_conv
        function = builder.inttoptr(values[0], convention.get_function_type(types.none, args.types).as_pointer())
        unpacked = cgutils.unpack_tuple(builder, values[1])
        status, _ = convention.call_function(builder, function, types.none, args.types, unpacked)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(address, args), emit


class _EntryPointLibrary(JITCodeLibrary):
    """The LLVM library of a function that Python calls, including its callees."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:  # Numba gives callees this linkage.
                function.linkage = Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _NullCodegen:
    """A stub for Numba's code generator, which would otherwise write into a callee's nonexistent machine code."""

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _CalleeLibrary(_EntryPointLibrary):
    """The LLVM library of a function that is only linked into other functions."""

    codegen = _NullCodegen()

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class EntryPointCompiler(Compiler):
    """The compiler for a function that Python calls."""

    library_class: type[_EntryPointLibrary] = _EntryPointLibrary

    def compile_extra(self, func: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        was_gc_enabled = gc.isenabled()
        gc.disable()  # Compilation creates millions of objects, and few of them are garbage.
        try:
            return super().compile_extra(func)
        finally:
            if was_gc_enabled:
                gc.enable()


class CalleeCompiler(EntryPointCompiler):
    """The compiler for a function that only compiled code calls."""

    library_class = _CalleeLibrary
