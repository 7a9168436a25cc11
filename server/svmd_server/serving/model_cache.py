"""A least-recently-used cache of loaded model versions, whose arrays the server's processes can share."""

import ctypes
import gc
import mmap
import os
import pickle
import threading
import time
import weakref
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

from svmd.v1.model_pb2 import Version
from svmd_server.failures import RESTORE_ADVICE
from svmd_server.metrics import MODEL_LOADS
from svmd_server.registry import Store, check_model_file, versions
from svmd_server.serving.loaded_model import LoadedModel
from svmd_solver.errors import ModelFileError
from svmd_table.errors import DataLoss

VersionKey = tuple[str, int]  # A model name and a version number.

_MIN_TRIM_BYTES = 16 << 20  # `trim_heap` is too slow to call for less freed memory than this.
_ALIGNMENT_BYTES = 64  # A cache line, and the widest SIMD vector.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim_heap() -> None:
    """Return freed memory to the operating system, which glibc does only on request. This scans the whole heap."""
    if _malloc_trim:
        _malloc_trim(0)


def _copy_to_shared_memory[T](value: T, path: Path) -> T:
    """Return a copy of `value` whose arrays are memory-mapped from `path`, or `value` itself if that fails.

    The first process to call this creates the file. It holds only the arrays' bytes, so no pickle is read from disk.
    """
    buffers: list[pickle.PickleBuffer] = []
    pickle_without_arrays = pickle.dumps(value, 5, buffer_callback=buffers.append)
    contents = bytearray()
    spans = []
    for buffer in buffers:
        contents += bytes(-len(contents) % _ALIGNMENT_BYTES)
        spans.append(slice(len(contents), len(contents) + buffer.raw().nbytes))
        contents += buffer.raw()
    temporary_path = path.with_suffix(f".{os.getpid()}")
    try:
        temporary_path.write_bytes(contents)
        with suppress(FileExistsError):
            os.link(temporary_path, path)
        with path.open("rb") as file:  # Copy-on-write, because Numba would recompile for read-only arrays.
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError:
        return value
    finally:
        temporary_path.unlink(missing_ok=True)
    weakref.finalize(mapping, path.unlink, missing_ok=True)
    view = memoryview(mapping)
    return pickle.loads(pickle_without_arrays, buffers=[view[span] for span in spans]) if contents == view else value


class ModelCache:
    """Loads versions on demand, and evicts the least recently used to stay within `capacity_bytes`.

    With a `shared_directory`, the versions' arrays are kept in files there, which all of a server's processes map.
    """

    def __init__(self, store: Store, capacity_bytes: int, shared_directory: Path | None) -> None:
        self._store = store
        self._shared_directory = shared_directory
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.models: dict[VersionKey, LoadedModel] = {}
        self._pending_loads: dict[VersionKey, Future[LoadedModel]] = {}
        self._lock = threading.Lock()
        self._bytes_freed_since_trim = 0
        self._change_count = 0

    def get(self, name: str, number: int) -> LoadedModel:
        """Return a warmed-up version, loading it if necessary. Concurrent calls for one version share one load."""
        key = (name, number)
        future = Future[LoadedModel]()
        with self._lock:
            if model := self.models.get(key):
                return model
            pending_load = self._pending_loads.setdefault(key, future)
            initial_change_count = self._change_count
        if pending_load is not future:
            return pending_load.result()
        try:
            model = self._load_version(name, number)
            self._insert(model)
            self._release_freed_memory()
            if initial_change_count != self._change_count:  # The version may have been deleted during the load.
                self.evict_deleted_versions(name)
            future.set_result(model)
            return model
        except BaseException as error:
            future.set_exception(error)
            raise
        finally:
            del self._pending_loads[key]

    def load_and_verify(self, name: str, number: int) -> LoadedModel:
        """Return a version as `get` does, but verify its stored file even if it is cached, since a restart needs it."""
        if (name, number) in self.models:
            self._read_verified_file(name, number)
        return self.get(name, number)

    def get_overflow_bytes(self) -> int:
        """Return the memory used beyond `capacity_bytes`, which is positive only for a single large version."""
        return max(0, self.used_bytes - self.capacity_bytes)

    def record_registry_change(self) -> None:
        """Make each load in progress check that its version still exists when it completes."""
        self._change_count += 1

    def evict_deleted_versions(self, name: str) -> None:
        """Evict the versions of a model that are no longer in the database."""
        cached_numbers = {number for model_name, number in list(self.models) if model_name == name}
        if not cached_numbers:
            return
        deleted_numbers = cached_numbers - set(versions.list_version_numbers(self._store.database.read, name))
        with self._lock:
            for number in deleted_numbers:
                if (name, number) in self.models:
                    self._evict((name, number))
        self._release_freed_memory()

    def _read_verified_file(self, name: str, number: int) -> tuple[str, bytes]:
        """Return the blob key and the contents of a version's model file."""
        row = versions.read_version_row(self._store.database.read, name, number)
        try:
            data = self._store.blobs.read_bytes(row.blob)
            check_model_file(Version.FromString(row.info), data)
        except DataLoss as error:  # Its message already says how to recover.
            raise DataLoss(f"{name}:{number} cannot be loaded: {error}") from None
        return row.blob, data

    def _load_version(self, name: str, number: int) -> LoadedModel:
        blob_key, data = self._read_verified_file(name, number)
        try:
            model = LoadedModel.from_bytes(data, name, number)
        except ModelFileError as error:
            raise DataLoss(f"{name}:{number} cannot be loaded: {error}; {RESTORE_ADVICE}") from None
        del data  # Free it before the scorer allocates its copies of the arrays.
        model.pipeline.warm_up()
        if self._shared_directory:
            model.pipeline.relocate_arrays(partial(_copy_to_shared_memory, path=self._shared_directory / blob_key))
        MODEL_LOADS.inc()
        return model

    def _insert(self, model: LoadedModel) -> None:
        """Add a version and evict others as needed. The new version stays even if it alone exceeds the capacity."""
        model.last_used_time = time.monotonic()
        with self._lock:
            self.models[model.name, model.number] = model
            self.used_bytes += model.memory_bytes
            if self.used_bytes <= self.capacity_bytes:
                return
            for candidate in sorted(self.models.values(), key=attrgetter("last_used_time")):
                if self.used_bytes > self.capacity_bytes and candidate is not model:
                    self._evict((candidate.name, candidate.number))

    def _evict(self, key: VersionKey) -> None:
        """Remove a version. The caller must hold the lock."""
        byte_count = self.models.pop(key).memory_bytes
        self.used_bytes -= byte_count
        self._bytes_freed_since_trim += byte_count

    def _release_freed_memory(self) -> None:
        if self._bytes_freed_since_trim > _MIN_TRIM_BYTES:
            self._bytes_freed_since_trim = 0
            gc.collect()  # Finished requests leave reference cycles that keep their model alive.
            trim_heap()
