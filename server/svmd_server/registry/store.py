"""The database and the blob store together, and the garbage collection that keeps them consistent.

A blob's key is inserted into the `garbage` table before the blob is written, and removed by the transaction that first
references the blob. The transaction that drops the last reference inserts it again. Only keys in that table are ever
deleted, so a crash at any point neither loses nor leaks a blob.

A backup marks its destination as incomplete before it writes anything else, and removes the marker last. A `Store`
refuses to open a marked directory or database.
"""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import sqlalchemy as sa
import structlog

from svmd.v1.job_pb2 import JOB_STATE_RUNNING
from svmd_server.registry.blob_store import open_blob_store, sync_to_disk, write_atomically
from svmd_server.registry.database import Database, WriteTransaction, get_sqlite_url
from svmd_server.registry.schema import garbage, jobs
from svmd_server.settings import Settings
from svmd_table.errors import DataLoss, PermissionDenied, SvmdError, Unavailable

log = structlog.get_logger()
BLOB_DIRECTORY_NAME = "blobs"  # A subdirectory of the data directory.
_GRACE_PERIOD_SECONDS = 3600  # The time allowed for writing a blob and committing a reference to it.
_DUE_IMMEDIATELY = 0.0  # A time that is always in the past.
_COLLECTION_BATCH_SIZE = 500  # The number of blobs collected per write transaction.

_MARKER_FILE_NAME = "INCOMPLETE-BACKUP"
_MARKER_TABLE = sa.Table("svmd_incomplete_backup", sa.MetaData(), sa.Column("reason", sa.Text, nullable=False))
_UNFINISHED_REASON = "it has not finished; if it was interrupted, delete it and back up again"


class IncompleteBackupFile:
    """The marker of an incomplete backup in a data directory: a file that contains the reason."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._path = data_dir / _MARKER_FILE_NAME
        self.removal_instructions = f"delete the file {self._path}"

    def create(self) -> None:
        """Create the marker. A new directory is created atomically, with the marker already in it."""
        if self._data_dir.exists():
            self._path.touch(exist_ok=False)  # A second concurrent backup to this directory fails here.
        else:
            self._data_dir.parent.mkdir(parents=True, exist_ok=True)
            temporary_directory = Path(tempfile.mkdtemp(prefix=".svmd-", dir=self._data_dir.parent))
            (temporary_directory / _MARKER_FILE_NAME).touch()
            temporary_directory.rename(self._data_dir)
            sync_to_disk(self._data_dir.parent)
        sync_to_disk(self._data_dir)

    def set_reason(self, reason: str) -> None:
        write_atomically(self._path, f"{reason}\n".encode())

    def remove(self) -> None:
        self._path.unlink()
        sync_to_disk(self._data_dir)

    def raise_if_present(self) -> None:
        if self._path.exists():
            reason = self._path.read_text("utf-8").strip() or _UNFINISHED_REASON
            raise DataLoss(f"{self._data_dir} is an incomplete backup: {reason}")


class IncompleteBackupTable:
    """The marker of an incomplete backup in a shared database: a table whose only row contains the reason."""

    removal_instructions = f"run DROP TABLE {_MARKER_TABLE.name} in its database"

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self) -> None:
        with self._database.open_transaction() as connection:
            _MARKER_TABLE.create(connection)  # A second concurrent backup to this database fails here.
            connection.execute(_MARKER_TABLE.insert().values(reason=_UNFINISHED_REASON))

    def set_reason(self, reason: str) -> None:
        with self._database.open_transaction() as connection:
            connection.execute(_MARKER_TABLE.update().values(reason=reason))

    def remove(self) -> None:
        with self._database.open_transaction() as connection:
            _MARKER_TABLE.drop(connection)

    def raise_if_present(self) -> None:
        with self._database.open_transaction() as connection:
            if sa.inspect(connection).has_table(_MARKER_TABLE.name):
                reason = connection.scalar(sa.select(_MARKER_TABLE.c.reason))
                raise DataLoss(f"the database is an incomplete backup: {reason}")


class Store:
    """A server's persistent state: its database and its blob store."""

    def __init__(self, settings: Settings) -> None:
        IncompleteBackupFile(settings.data_dir).raise_if_present()
        settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
        url = settings.database_url
        self.database = Database(url.get_secret_value() if url else get_sqlite_url(settings.data_dir))
        IncompleteBackupTable(self.database).raise_if_present()
        self.blob_location = settings.blob_url or settings.data_dir.absolute() / BLOB_DIRECTORY_NAME
        self.blobs = open_blob_store(self.blob_location)
        sync_to_disk(settings.data_dir)

    def reserve_blob(self, transaction: WriteTransaction, key: str) -> None:
        """Start or restart the grace period of a blob that may be about to be written."""
        transaction.execute(garbage.delete().where(garbage.c.blob == key))
        transaction.execute(garbage.insert().values(blob=key, due=transaction.now + _GRACE_PERIOD_SECONDS))

    def commit_blob(self, transaction: WriteTransaction, key: str) -> None:
        """Exempt a reserved blob from collection. Call this in the transaction that references it."""
        statement = garbage.delete().where(garbage.c.blob == key, garbage.c.due > transaction.now)
        if not transaction.execute(statement).rowcount:
            raise Unavailable(f"storing the file timed out after {_GRACE_PERIOD_SECONDS} seconds")

    def discard_blobs(self, transaction: WriteTransaction, keys: list[str]) -> None:
        """Schedule blobs for collection. Call this in the transaction that drops the last reference to them."""
        if keys:
            transaction.execute(garbage.insert(), [{"blob": key, "due": _DUE_IMMEDIATELY} for key in keys])

    def cancel_reservation(self, key: str) -> None:
        """End the grace period of a reserved blob. This has no effect on a committed blob."""
        with suppress(SvmdError):
            has_key = garbage.c.blob == key
            if self.database.read(sa.select(garbage).where(has_key)):
                with self.database.write() as transaction:
                    transaction.execute(garbage.update().where(has_key).values(due=_DUE_IMMEDIATELY))

    @contextmanager
    def stage_blob(self, data: bytes | IO[bytes], suffix: str) -> Iterator[str]:
        """Write a blob and yield its key. The blob is collected unless the block calls `commit_blob`."""
        key = f"{uuid.uuid4().hex}.{suffix}"
        with self.database.write() as transaction:
            self.reserve_blob(transaction, key)
        try:
            self.blobs.put(key, data)
            yield key
        finally:
            self.cancel_reservation(key)

    def _list_collectable_blobs(self) -> list[str]:
        # A running job's model is never collected, however long its server was paused: the job may still publish it.
        leases = sa.select(jobs.c.lease).where(jobs.c.state == JOB_STATE_RUNNING, jobs.c.lease.is_not(None))
        query = sa.select(garbage.c.blob).where(garbage.c.due < self.database.now, garbage.c.blob.not_in(leases))
        return [row.blob for row in self.database.read(query.limit(_COLLECTION_BATCH_SIZE))]

    def collect_garbage(self) -> None:
        """Delete the blobs that are due. If deleting one is denied, it is retried after another grace period."""
        while keys := self._list_collectable_blobs():
            denied_keys = []
            for key in keys:
                try:
                    self.blobs.delete(key)
                except PermissionDenied as error:
                    log.warning("a file cannot be deleted", cause=str(error))
                    denied_keys.append(key)
            with self.database.write() as transaction:
                transaction.execute(garbage.delete().where(garbage.c.blob.in_(keys)))
                for key in denied_keys:
                    self.reserve_blob(transaction, key)
