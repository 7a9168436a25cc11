"""Resolves references such as "churn", "churn:3" and "churn@prod" to loaded versions, normally without any I/O."""

import ctypes
import multiprocessing
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

import structlog

from svmd_server.registry import PROD_ALIAS, Ref, Store, parse_ref, versions
from svmd_server.serving.loaded_model import LoadedModel
from svmd_server.serving.model_cache import ModelCache, VersionKey
from svmd_table.errors import DataLoss, NotFound, Unavailable

log = structlog.get_logger()
_NO_POINTERS = versions.VersionPointers(latest=None, aliases={})


class ChangeToken:
    """A number in shared memory, which a process replaces to tell the other processes that the registry has changed.

    It is random instead of a counter so that it needs no lock, which a process could hold when it crashes.
    """

    def __init__(self) -> None:
        self.shared = multiprocessing.RawValue(ctypes.c_uint64)

    def renew(self) -> None:
        self.shared.value = secrets.randbits(64)


def _resolve_mutable_refs(name: str, pointers: versions.VersionPointers | None) -> dict[str, VersionKey]:
    """Return the version for each of a model's mutable references: its bare name, ":latest" and its aliases."""
    if pointers is None or pointers.latest is None:
        return {}
    numbers = {"": pointers.aliases.get(PROD_ALIAS, pointers.latest), ":latest": pointers.latest}
    numbers |= {f"@{alias}": number for alias, number in pointers.aliases.items()}
    return {name + suffix: (name, number) for suffix, number in numbers.items()}


class ModelResolver:
    """One process's in-memory copy of the registry's references, which `refresh` updates.

    With several processes, `change_token` shows when another has seen a newer state. Until its next refresh, a stale
    process resolves each reference in the database, so that a prediction waits only for its own version to load.
    """

    def __init__(
        self, store: Store, capacity_bytes: int, shared_directory: Path | None, change_token: ChangeToken | None = None
    ) -> None:
        self._store = store
        self.cache = ModelCache(store, capacity_bytes, shared_directory)
        self._change_token = change_token
        self._token_at_last_refresh = 0
        self.refresh_requested = threading.Event()
        self._refresh_lock = threading.Lock()
        self._revision = 0  # The database's write counter at the last applied change.
        self._pointers: dict[str, versions.VersionPointers] = {}
        self._applied_deletion_counts: dict[str, int] = {}  # By model name.
        self._mutable_refs: dict[str, VersionKey] = {}

    def _is_stale(self) -> bool:
        return self._change_token is not None and self._change_token.shared.value != self._token_at_last_refresh

    def get_cached(self, ref: str) -> LoadedModel | None:
        """Return the version for `ref` without blocking, or None if it is not cached or this process is stale."""
        if self._is_stale():
            return None
        key = self._mutable_refs.get(ref)
        if key is None:
            parsed_ref = parse_ref(ref)
            key = (parsed_ref.name, parsed_ref.number or 0)
        if model := self.cache.models.get(key):
            model.last_used_time = time.monotonic()
        return model

    def get(self, ref: str) -> LoadedModel:
        """Return the version for `ref`, loading it if necessary."""
        if self._is_stale():
            self.refresh_requested.set()
            with suppress(Unavailable):  # During a database outage, cached versions are still served.
                version = versions.resolve_version(self._store.database.read, ref).version
                with suppress(NotFound, DataLoss):  # The version may just have been deleted.
                    return self.cache.get(version.name, version.version)
                self.refresh()
        if model := self.get_cached(ref):
            return model
        parsed_ref = parse_ref(ref)
        with suppress(NotFound, DataLoss):  # It may have been published, moved or deleted since the last refresh.
            return self._get_without_refresh(parsed_ref)
        self.refresh()
        return self._get_without_refresh(parsed_ref)

    def _get_without_refresh(self, ref: Ref) -> LoadedModel:
        return self.cache.get(ref.name, self._pointers.get(ref.name, _NO_POINTERS).resolve(ref))

    def refresh(self) -> None:
        """Apply the database's changes since the last refresh. A version is preloaded before references move to it."""
        with self._refresh_lock:
            initial_token = self._change_token.shared.value if self._change_token else 0
            initial_revision = self._revision
            try:
                self._apply_changes()
            finally:  # Also after a failure, or every prediction would wait for the unavailable database.
                self._token_at_last_refresh = initial_token
            if self._change_token and self._revision != initial_revision:
                self._change_token.renew()

    def _apply_changes(self) -> None:
        changed_pointers, revision = versions.read_changed_models(self._store.database, self._revision)
        outage: Unavailable | None = None
        for name, pointers in changed_pointers.items():
            try:
                self._update_refs(name, pointers)
            except Unavailable as error:
                outage = error
                if not self._revision:  # At startup every model has changed, and each would wait for its own timeout.
                    break
        if outage:
            raise outage
        self._revision = revision

    def _preload_versions(self, name: str, old_refs: dict[str, VersionKey], new_refs: dict[str, VersionKey]) -> None:
        """Load the new target of each moved reference, if its old target is in use or the cache is under half full."""
        for ref, key in new_refs.items():
            old_key = old_refs.get(ref)
            if old_key == key:
                continue
            is_in_use = old_key in self.cache.models and (ref != f"{name}:latest" or old_key == old_refs[name])
            if is_in_use or self.cache.used_bytes < self.cache.capacity_bytes / 2:
                _, number = key
                try:
                    self.cache.get(name, number)
                except (DataLoss, NotFound) as error:
                    log.error("version cannot be loaded", model=name, version=number, reason=error.reason)

    def _update_refs(self, name: str, pointers: versions.VersionPointers) -> None:
        """Move one model's references to the versions in `pointers`, and evict its deleted versions."""
        old_refs = _resolve_mutable_refs(name, self._pointers.get(name))
        new_refs = _resolve_mutable_refs(name, pointers)
        self._preload_versions(name, old_refs, new_refs)
        self.cache.record_registry_change()
        self._mutable_refs.update(new_refs)
        self._pointers[name] = pointers
        for ref in old_refs.keys() - new_refs.keys():
            del self._mutable_refs[ref]
        if not new_refs:
            del self._pointers[name]
        if self._applied_deletion_counts.get(name, 0) != pointers.deleted_count:
            self.cache.evict_deleted_versions(name)
            self._applied_deletion_counts[name] = pointers.deleted_count
