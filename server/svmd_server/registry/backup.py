"""Online backup of a data directory, to a new directory or to a cluster's database and blob store."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from svmd.v1.model_pb2 import Version
from svmd_results.report import format_list
from svmd_server.registry import schema
from svmd_server.registry.backends import BUSY_TIMEOUT_SECONDS, translate_sqlite_error
from svmd_server.registry.blob_store import (
    BlobStore,
    LocalBlobStore,
    is_empty_directory,
    open_blob_store,
    write_atomically,
)
from svmd_server.registry.database import SQLITE_FILE_NAME, Database, StatementRunner, get_sqlite_url
from svmd_server.registry.store import BLOB_DIRECTORY_NAME, IncompleteBackupFile, IncompleteBackupTable
from svmd_server.registry.versions import check_model_file
from svmd_server.settings import Settings
from svmd_table.errors import Conflict, DataLoss, NotFound

_MAX_SNAPSHOT_ATTEMPTS = 20
_MAX_LISTED_FILES = 20  # The number of damaged files that an error message lists.
_TOKEN_FILE_NAME = "token"
_DIGEST_BYTES = hashlib.sha256().digest_size

type _Snapshot = dict[sa.Table, list[Any]]  # The rows of every table at one point in time.


def _copy_sqlite_file(data_dir: Path, output_directory: Path) -> bool:
    """Copy the database with SQLite's online backup API, and return whether the copy passes its integrity check."""
    try:
        with (
            closing(sqlite3.connect(data_dir / SQLITE_FILE_NAME, timeout=BUSY_TIMEOUT_SECONDS)) as source,
            closing(sqlite3.connect(output_directory / SQLITE_FILE_NAME)) as copy,
        ):
            source.backup(copy)
            return copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    except sqlite3.Error as error:
        raise translate_sqlite_error(error) or error from None


def _take_snapshot(data_dir: Path) -> _Snapshot:
    """Verify and read the database of a data directory, whose server may be running."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        is_intact = _copy_sqlite_file(data_dir, Path(temporary_directory))
        copy = Database(get_sqlite_url(Path(temporary_directory)), migrate=False)
        try:
            if not is_intact or not copy.has_tables():  # SQLite treats a file truncated to 0 bytes as a new database.
                raise DataLoss(
                    f"{data_dir / SQLITE_FILE_NAME} is damaged; restore the data directory from an earlier backup"
                )
            copy.migrate()
            return {table: copy.read(sa.select(table)) for table in schema.metadata.sorted_tables}
        finally:
            copy.engine.dispose()


class _ReferencedBlob(NamedTuple):
    """A blob that a database row references."""

    key: str
    description: str  # Identifies the version or job in error messages.
    is_intact: Callable[[bytes], bool]


def _is_intact_model(version_info: bytes, data: bytes) -> bool:
    try:
        check_model_file(Version.FromString(version_info), data)
    except DataLoss:
        return False
    return True


def _is_intact_upload(data: bytes) -> bool:
    """Verify the SHA-256 checksum at the end of a stored upload."""
    body = memoryview(data)[:-_DIGEST_BYTES]
    return hashlib.sha256(body).digest() == data[-_DIGEST_BYTES:]


def _list_referenced_blobs(snapshot: _Snapshot) -> list[_ReferencedBlob]:
    """Return the snapshot's blobs. Uploads come first, because a busy server deletes them soonest."""
    uploads = [
        _ReferencedBlob(job.blob, f"the upload of job {job.id}", _is_intact_upload)
        for job in snapshot[schema.jobs]
        if job.blob
    ]
    models = [
        _ReferencedBlob(version.blob, f"{version.name}:{version.number}", partial(_is_intact_model, version.info))
        for version in snapshot[schema.versions]
    ]
    return uploads + models


class _BlobCopier:
    """Copies blobs that the server may be deleting concurrently, and verifies each source and copy."""

    def __init__(self, data_dir: Path, destination: BlobStore) -> None:
        self._data_dir = data_dir
        self._source = LocalBlobStore(data_dir / BLOB_DIRECTORY_NAME)
        self._destination = destination
        self._copied_keys: set[str] = set()
        self._missing_keys: set[str] = set()
        self._damaged_keys: set[str] = set()

    def _copy_blob(self, blob: _ReferencedBlob) -> None:
        try:
            data = self._source.read_bytes(blob.key)
        except DataLoss:
            self._missing_keys.add(blob.key)
            return
        if not blob.is_intact(data):
            self._damaged_keys.add(blob.key)  # It is still copied, because no better copy may exist.
        self._destination.put(blob.key, data)
        if self._destination.read_bytes(blob.key) != data:
            raise DataLoss(f"the copy of {blob.description} differs from its source; back up to another destination")
        self._copied_keys.add(blob.key)

    def copy_blobs(self, snapshot: _Snapshot) -> _Snapshot:
        """Copy the blobs of `snapshot`, or of a newer one if the server deletes some. Return the snapshot used."""
        for _ in range(_MAX_SNAPSHOT_ATTEMPTS):
            previously_missing_keys = set(self._missing_keys)
            blobs = _list_referenced_blobs(snapshot)
            for blob in blobs:
                if blob.key not in self._copied_keys and blob.key not in self._missing_keys:
                    self._copy_blob(blob)
            if self._missing_keys == previously_missing_keys:
                for key in self._copied_keys - {blob.key for blob in blobs}:
                    self._destination.delete(key)
                return snapshot
            # A missing blob was either deleted after the snapshot or, if a new snapshot still references it, lost.
            snapshot = _take_snapshot(self._data_dir)
        raise Conflict("files are being deleted faster than they can be copied; try again when the server is less busy")

    def list_lost_blobs(self, snapshot: _Snapshot) -> list[str]:
        """Return the descriptions of the snapshot's missing and damaged blobs."""
        lost_keys = self._missing_keys | self._damaged_keys
        return [blob.description for blob in _list_referenced_blobs(snapshot) if blob.key in lost_keys]


def _check_database_is_empty(execute: StatementRunner) -> None:
    """Raise `Conflict` if the database has ever held a model or a job."""
    for table in (schema.models, schema.jobs):
        if list(execute(sa.select(table).limit(1))):
            raise Conflict("the destination database is not empty: it contains models or jobs; use an empty one")


def _open_destination(settings: Settings) -> tuple[Database, BlobStore, IncompleteBackupFile | IncompleteBackupTable]:
    """Mark the destination as incomplete, and create its tables. A non-empty destination is rejected unmodified."""
    data_dir = settings.data_dir
    if data_dir.exists() and not (data_dir.is_dir() and is_empty_directory(data_dir)):
        raise Conflict(f"{data_dir} is not empty; use an empty or new directory")
    if not (settings.database_url and settings.blob_url):
        marker_file = IncompleteBackupFile(data_dir)
        marker_file.create()
        return Database(get_sqlite_url(data_dir)), LocalBlobStore(data_dir / BLOB_DIRECTORY_NAME), marker_file

    database = Database(settings.database_url.get_secret_value(), migrate=False)
    marker_table = IncompleteBackupTable(database)
    marker_table.raise_if_present()
    if database.has_tables():
        _check_database_is_empty(database.read)
    blobs = open_blob_store(settings.blob_url)
    if not blobs.is_empty():
        raise Conflict(f"{settings.blob_url} is not empty; use an empty bucket or a new prefix")
    marker_table.create()
    database.migrate()
    return database, blobs, marker_table


def _copy_rows(snapshot: _Snapshot, database: Database) -> None:
    with database.write() as transaction:
        _check_database_is_empty(transaction.execute)  # A replica that was already running may have added rows.
        for table, rows in snapshot.items():
            transaction.execute(table.delete())
            if rows:
                transaction.execute(table.insert(), [row._asdict() for row in rows])


def _copy_token(data_dir: Path, database: Database, output_directory: Path) -> None:
    """Copy the generated token. A data directory stores it in a file, and a cluster stores it in the database."""
    token_path = data_dir / _TOKEN_FILE_NAME
    if not token_path.exists():
        return
    if database.is_embedded:
        write_atomically(output_directory / _TOKEN_FILE_NAME, token_path.read_bytes(), mode=0o600)
    else:
        with database.write() as transaction:
            transaction.execute(schema.state.update().values(token=token_path.read_text().strip()))


def create_backup(data_dir: Path, destination: Settings) -> int:
    """Copy a consistent snapshot of a data directory, whose server may be running. Return the number of versions.

    The backup can be served only once it is complete and verified. If source files are missing or damaged, everything
    else is copied, the backup stays marked as incomplete, and `DataLoss` explains how to serve the rest.
    """
    IncompleteBackupFile(data_dir).raise_if_present()
    if not (data_dir / SQLITE_FILE_NAME).exists():
        raise NotFound(f"{data_dir} is not an svmd data directory; specify one with --data-dir")
    snapshot = _take_snapshot(data_dir)
    database, blobs, marker = _open_destination(destination)
    try:
        copier = _BlobCopier(data_dir, blobs)
        snapshot = copier.copy_blobs(snapshot)
        _copy_rows(snapshot, database)
        _copy_token(data_dir, database, destination.data_dir)
        if lost_blobs := copier.list_lost_blobs(snapshot):
            reason = (
                f"the source had a missing or damaged file for {format_list(lost_blobs, _MAX_LISTED_FILES)}; "
                f"everything else is copied and verified. To serve the rest, {marker.removal_instructions}"
            )
            marker.set_reason(reason)
            raise DataLoss(f"the backup is incomplete: {reason}")
        marker.remove()
    finally:
        database.engine.dispose()
    return len(snapshot[schema.versions])
