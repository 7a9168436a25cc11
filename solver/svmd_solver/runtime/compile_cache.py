"""The on-disk cache of compiled code: checksums, precompiled code, and a notification when compilation starts.

Numba does not validate its cache files: a truncated file raises an error at every start, and corrupt machine code is
executed. Here every file ends with a checksum. A corrupt file counts as a cache miss, and is replaced.

SVMD_PRECOMPILED may name a directory of code compiled ahead of time by scripts/precompile.py, as in the Docker image.
Numba's cache is specific to one CPU model, so a process that uses this directory compiles for the best of a few generic
targets that its CPU supports.
"""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding
import numba
from numba.core import event

from svmd_solver.runtime.numba_internals import FunctionCache, IndexDataCacheFile

PRECOMPILED_VARIABLE = "SVMD_PRECOMPILED"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")


class Target(NamedTuple):
    """A family of CPUs, as an LLVM CPU name and feature list."""

    cpu_name: str
    features: tuple[str, ...]

    def to_environment(self) -> dict[str, str]:
        features = ",".join(f"+{feature}" for feature in self.features)
        return {"NUMBA_CPU_NAME": self.cpu_name, "NUMBA_CPU_FEATURES": features}


TARGETS = {  # In order of preference.
    "avx512-popcount": Target("x86-64-v4", (*_AVX512, "avx512vpopcntdq")),
    "avx512": Target("x86-64-v4", _AVX512),
    "avx2": Target("x86-64-v3", _AVX2),
}


def _select_target() -> Path | None:
    """Configure Numba for the best precompiled target, and return that target's directory, if there is one.

    A target that conflicts with the user's NUMBA_CPU_NAME or NUMBA_CPU_FEATURES is skipped.
    """
    if not os.environ.get(PRECOMPILED_VARIABLE):
        return None
    host_features = llvmlite.binding.get_host_cpu_features()
    for name, target in TARGETS.items():
        directory = Path(os.environ[PRECOMPILED_VARIABLE], name)
        settings = target.to_environment()
        is_allowed = all(os.environ.get(variable, value) == value for variable, value in settings.items())
        if is_allowed and directory.is_dir() and all(host_features.get(feature) for feature in target.features):
            os.environ.update(settings)
            numba.config.reload_config()
            return directory
    return None


_PRECOMPILED_DIRECTORY = _select_target()  # This must run before anything is compiled.


def _has_valid_checksum(path: str) -> bool:
    """Return whether the file is readable and ends with the checksum of its preceding bytes."""
    try:
        stored = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(stored[:-_CHECKSUM_BYTES]).digest() == stored[-_CHECKSUM_BYTES:]


class _CheckedFiles(IndexDataCacheFile):
    """The index and data files of one function. Each is a pickle, so unpickling ignores the trailing checksum."""

    precompiled: _CheckedFiles | None = None  # A read-only cache that is searched first.

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        contents = io.BytesIO()
        yield contents
        with super()._open_for_write(filepath) as file:
            file.write(contents.getvalue())
            file.write(hashlib.sha256(contents.getvalue()).digest())

    def _load_index(self) -> Any:
        return super()._load_index() if _has_valid_checksum(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _has_valid_checksum(self._data_path(name)) else None

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # If the disk is full, the only effect is that the next process compiles again.
            super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        if self.precompiled and (data := self.precompiled.load(key)):
            return data
        entry = super().load(key)
        if entry is None:
            return None
        # Two processes that compile concurrently may use the same file name for different argument types.
        stored_key, data = entry
        return data if stored_key == key else None


class CheckedCache(FunctionCache):
    """The cache of one function. Like Numba's, its constructor raises RuntimeError if no directory is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = self._open_files(self.cache_path)
        self._cache_file.precompiled = self._open_files(str(_PRECOMPILED_DIRECTORY)) if _PRECOMPILED_DIRECTORY else None

    def _open_files(self, directory: str) -> _CheckedFiles:
        stamp = self._impl.locator.get_source_stamp()
        return _CheckedFiles(cache_path=directory, filename_base=self._impl.filename_base, source_stamp=stamp)

    def list_signatures(self, directory: Path) -> list[Any]:
        """Return the argument types for which `directory` has compiled code of this function, for any CPU."""
        return [signature for signature, *_ in self._open_files(str(directory))._load_index()]


class _CompilationListener(event.Listener):
    def __init__(self) -> None:
        self.callback: Callable[[], object] | None = None

    def on_start(self, start_event: Any) -> None:
        is_solver_function = start_event.data["dispatcher"].py_func.__module__.startswith("svmd_solver.")
        if is_solver_function and (callback := self.callback):
            self.callback = None
            callback()

    def on_end(self, end_event: Any) -> None:
        pass


_listener = _CompilationListener()
event.register("numba:compile", _listener)


def on_first_compilation(callback: Callable[[], object]) -> None:
    """Register `callback` to be called once, when the solver next compiles code that is not in the cache.

    A program can use this to tell its user why a first run is slow. A later registration replaces this one.
    """
    _listener.callback = callback
