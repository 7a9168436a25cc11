"""Numba decorators with the options that all compiled code shares, and the types of its arguments.

Compiled code allocates no memory: callers pass in buffers. It can therefore run without Numba's reference counting,
whose atomic updates cause contention on arrays shared between threads, and slow down compilation.

| Decorator         | Callable from            | Sums may be reordered |
|-------------------|--------------------------|-----------------------|
| `nogil`           | Python and compiled code | no                    |
| `nogil_reducing`  | Python and compiled code | yes                   |
| `inner`           | compiled code            | no                    |
| `inline_always`   | compiled code            | as in its caller      |
| `inline_reducing` | compiled code            | yes                   |
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from svmd_solver.runtime.compile_cache import CheckedCache
from svmd_solver.runtime.numba_internals import (
    NOT_CALLED_FROM_PYTHON,
    WITHOUT_RUNTIME,
    CalleeCompiler,
    EntryPointCompiler,
    set_cache,
)

Array = NDArray[Any]
Matrix = Any  # A C-ordered float32 or float64 array, or a canonical SciPy CSR array of either dtype.

# Numba compiles a callee again for each integer literal that it is passed. This cast turns a literal into a variable.
as_variable: Callable[[int], int] = cast(Any, np.int64)

# The package's layers, lowest first. Each imports only earlier ones, so editing a later one recompiles nothing in it.
LAYERS = (
    *("errors", "runtime", "data", "kernels", "solvers", "options", "inputs", "models", "formats", "training"),
    *("preprocessing", "model_selection", "pipeline", "estimators"),
)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_OPTIONS = {"error_model": "numpy", **WITHOUT_RUNTIME}
_INNER_OPTIONS = _OPTIONS | NOT_CALLED_FROM_PYTHON | {"pipeline_class": CalleeCompiler}
_REORDER_SUMS = {"reassoc", "contract"}  # LLVM's fast-math flags.


def as_readonly(array: Array) -> Array:
    """Return a read-only view, so that Numba compiles one signature for both writable and read-only inputs."""
    view = array.view()
    view.flags.writeable = False
    return view


@cache
def _hash_layers(layer_count: int) -> str:
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for layer in LAYERS[:layer_count]:
        for path in sorted([*_PACKAGE_DIRECTORY.glob(f"{layer}.py"), *_PACKAGE_DIRECTORY.glob(f"{layer}/**/*.py")]):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def hash_sources(module_name: str) -> str:
    """Hash all the source that a function in this module of svmd_solver can compile in: its layer, and those below."""
    return _hash_layers(LAYERS.index(module_name.split(".")[1]) + 1)


def _compile_cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # Numba's cache does not detect edits to a callee or a constant in another file. It names its files after the
    # function, so a digest of the sources in that name invalidates them after any such edit or an upgrade.
    function.__qualname__ = f"{function.__name__}_{hash_sources(function.__module__)}"
    dispatcher = numba.njit(**_OPTIONS, **options, pipeline_class=EntryPointCompiler)(function)
    with suppress(RuntimeError):  # No directory is writable, so each process compiles the function.
        set_cache(dispatcher, CheckedCache(function))
    return cast(Function, dispatcher)


def nogil[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that releases the GIL, and cache its code on disk."""
    return _compile_cached(function, nogil=True)


def nogil_reducing[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile like `nogil`, and allow LLVM to reorder sums in order to vectorize them."""
    return _compile_cached(function, nogil=True, fastmath=_REORDER_SUMS)


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return cast(Function, numba.njit(**_INNER_OPTIONS, fastmath=False)(function))


def inline_always[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function at the level of Numba's IR, which avoids compiling its callees one more time."""
    return cast(Function, numba.njit(**_INNER_OPTIONS, inline="always")(function))


def inline_reducing[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a loop over one row, for which a call would cost as much as the loop. Sums may be reordered."""
    return cast(Function, numba.njit(**_INNER_OPTIONS, forceinline=True, fastmath=_REORDER_SUMS)(function))
