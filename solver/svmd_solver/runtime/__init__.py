"""The runtime of compiled code: Numba's options and cache, threads, and resource limits. SIMD is in `runtime.simd`."""

from svmd_solver.runtime.compile_cache import on_first_compilation
from svmd_solver.runtime.jit import (
    Array,
    Matrix,
    as_readonly,
    as_variable,
    inline_always,
    inline_reducing,
    inner,
    nogil,
    nogil_reducing,
)
from svmd_solver.runtime.numba_internals import call_by_address, get_function_address, trailing_zeros
from svmd_solver.runtime.resources import (
    MemoryShare,
    compute_cache_bytes,
    count_available_threads,
    get_memory_limit,
    read_cpu_quota,
    use_memory_share,
)
from svmd_solver.runtime.threads import (
    ThreadLocal,
    ThreadPool,
    claim_chunk,
    close_pass,
    enter_pass,
    leave_pass,
    limit_blas_threads,
    new_work_counters,
    open_pass,
    stop_workers,
    wait_for_pass,
)

__all__ = [
    "Array",
    "Matrix",
    "MemoryShare",
    "ThreadLocal",
    "ThreadPool",
    "as_readonly",
    "as_variable",
    "call_by_address",
    "claim_chunk",
    "close_pass",
    "compute_cache_bytes",
    "count_available_threads",
    "enter_pass",
    "get_function_address",
    "get_memory_limit",
    "inline_always",
    "inline_reducing",
    "inner",
    "leave_pass",
    "limit_blas_threads",
    "new_work_counters",
    "nogil",
    "nogil_reducing",
    "on_first_compilation",
    "open_pass",
    "read_cpu_quota",
    "stop_workers",
    "trailing_zeros",
    "use_memory_share",
    "wait_for_pass",
]
