"""The database backends: SQLite for a standalone server, and PostgreSQL for replicas."""

import fcntl
import os
import re
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Protocol

import sqlalchemy as sa

from svmd_server.failures import DISK_FULL_MESSAGE
from svmd_table.errors import Conflict, DataLoss, PermissionDenied, StorageFull, SvmdError, Unavailable


class Backend(Protocol):
    """The behavior that differs between SQLite and PostgreSQL."""

    engine: sa.Engine
    now: sa.ColumnElement[float]  # A SQL expression for the database's current time, in seconds since the Unix epoch.
    version_table: str  # The table in which Alembic records the schema revision.

    def configure_transaction(self, connection: sa.Connection) -> None:
        """Apply settings to a transaction that has just begun."""
        return

    def lock_schema(self, connection: sa.Connection) -> None:
        """Block other servers from migrating until this transaction ends."""

    def wrap_migration(self) -> AbstractContextManager[None]:
        """Return the context for the migration at startup. It frees space on a full disk, if possible."""
        return nullcontext()

    def wrap_write(self) -> AbstractContextManager[None]:
        """Return the context for one write transaction. It frees space on a full disk, if possible."""
        return nullcontext()

    def handle_error(self, error: sa.exc.DBAPIError) -> SvmdError | None:
        """Prepare to recover from a driver error, and return the error for the caller, or None for a bug in svmd."""


def get_first_line(error: BaseException | None) -> str:
    """Return a driver's error message without its detail lines."""
    return str(error).partition("\n")[0]


# SQLite

BUSY_TIMEOUT_SECONDS = 30  # The maximum wait for another process's write lock.
_UNIX_EPOCH_JULIAN_DAY = 2440587.5
_PRAGMAS = (
    "synchronous=FULL",
    "fullfsync=ON",  # On macOS, fsync does not flush the drive's cache. This setting also applies to checkpoints.
    "secure_delete=FAST",  # Some builds overwrite each freed page, which needs as much disk space as was deleted.
)
# SQLite reports an exceeded quota or file size limit as a failed write.
_SQLITE_NO_SPACE_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_SQLITE_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CORRUPT_INDEX, sqlite3.SQLITE_NOTADB)
_RESERVE_BYTES = 2 << 20  # 500 SQLite pages. Deleting a version modifies about ten.


def translate_sqlite_error(error: BaseException | None) -> SvmdError | None:
    """Return the error to raise in place of a SQLite error, or None if it indicates a bug in svmd."""
    code = getattr(error, "sqlite_errorcode", None)
    if code in _SQLITE_NO_SPACE_CODES:
        return StorageFull(DISK_FULL_MESSAGE)
    if code in _SQLITE_CORRUPTION_CODES:
        return DataLoss(f"the database is damaged ({get_first_line(error)}); restore the data directory from a backup")
    if isinstance(error, sqlite3.OperationalError):
        return Unavailable(f"the database cannot be reached: {get_first_line(error)}")
    return None


def _set_pragmas(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _grow_reserve_file(file: IO[bytes]) -> None:
    """Extend the file to `_RESERVE_BYTES`, or as far as the free space allows."""
    missing_bytes = _RESERVE_BYTES - file.seek(0, os.SEEK_END)
    if missing_bytes > 0:
        with suppress(OSError):
            file.write(os.urandom(missing_bytes))  # Zeros would occupy no space on a compressing file system.


class _DiskReserve:
    """A file that reserves disk space for the database, because even a deletion has to write to it."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "reserve"

    @contextmanager
    def _open_locked(self) -> Iterator[IO[bytes]]:
        """Open the file with an exclusive lock against the server's other processes."""
        with self._path.open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file

    def is_needed(self) -> bool:
        """Return whether the disk is so full that a write might fail."""
        return shutil.disk_usage(self._path.parent).free < _RESERVE_BYTES

    def fill(self) -> None:
        """Allocate as much of the reserve as the free space allows."""
        with suppress(OSError):
            if not self._path.exists() or self._path.stat().st_size < _RESERVE_BYTES:
                with self._open_locked() as file:
                    _grow_reserve_file(file)

    @contextmanager
    def release_temporarily(self) -> Iterator[None]:
        """Free the space inside the block, then reallocate what remains before an upload can use it."""
        if not os.access(self._path, os.W_OK):
            yield
            return
        with self._open_locked() as file:
            file.truncate(0)
            with suppress(OSError):
                os.fsync(file.fileno())  # A journaling file system reuses the space only after this.
            try:
                yield
            finally:
                _grow_reserve_file(file)


class SqliteBackend(Backend):
    """The `Backend` for a database file in the data directory. It supports SQLite 3.34 and later."""

    version_table = "alembic_version"  # No other application shares the file.

    def __init__(self, url: sa.URL) -> None:
        self.engine = sa.create_engine(
            url, connect_args={"timeout": BUSY_TIMEOUT_SECONDS}, max_overflow=20, hide_parameters=True
        )
        sa.event.listen(self.engine, "connect", _set_pragmas)
        self.now: sa.ColumnElement[float] = sa.literal_column(
            f"((julianday('now') - {_UNIX_EPOCH_JULIAN_DAY}) * 86400)", sa.Double
        )
        self._reserve = _DiskReserve(Path(url.database or "").parent)
        self._write_lock = threading.Lock()  # Threads wait on this lock instead of in SQLite's sleep-and-retry loop.
        self._hit_storage_full = False  # The only indication of a quota, which the disk's free space does not show.

    def lock_schema(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def _is_low_on_space(self) -> bool:
        return self._hit_storage_full or self._reserve.is_needed()

    @contextmanager
    def wrap_migration(self) -> Iterator[None]:
        with self._reserve.release_temporarily() if self._is_low_on_space() else nullcontext():
            yield
        self._reserve.fill()

    @contextmanager
    def wrap_write(self) -> Iterator[None]:
        with self._write_lock:
            if self._is_low_on_space():
                with self._reserve.release_temporarily():
                    self._restart_write_ahead_log()
                    yield
                self._hit_storage_full = False
            else:
                self._reserve.fill()
                yield

    def _restart_write_ahead_log(self) -> None:
        """Make the next write reuse the write-ahead log from its start instead of extending it."""
        with suppress(sqlite3.Error, sa.exc.DBAPIError), closing(self.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(RESTART)")

    def handle_error(self, error: sa.exc.DBAPIError) -> SvmdError | None:
        translated_error = translate_sqlite_error(error.orig)
        if isinstance(translated_error, StorageFull):
            self._hit_storage_full = True
        return translated_error


# PostgreSQL

_MIGRATION_LOCK_ID = 0x73766D64  # "svmd" in ASCII.
_CONNECTION_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "5000"}  # In seconds and milliseconds.
# A replica that hangs in a write transaction must not block the others.
_TIMEOUTS = {"idle_in_transaction_session_timeout": "5s", "statement_timeout": "30s"}
# This matches within libpq's `options` parameter, where a backslash escapes a space.
_SEARCH_PATH_OPTION = re.compile(r"(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)")

# SQLSTATE codes, from appendix A of the PostgreSQL manual.
_READ_ONLY_TRANSACTION = "25006"
_INVALID_SCHEMA_NAME = "3F000"
_INSUFFICIENT_PRIVILEGE = "42501"
_DUPLICATE_TABLE = "42P07"
_DISK_FULL = "53100"


def _extract_search_path(url: sa.URL) -> tuple[sa.URL, str | None]:
    """Return the URL without its search path, and the path from `search_path=...` or `options=-csearch_path=...`."""
    options = " ".join(url.normalized_query.get("options", ()))
    paths = [re.sub(r"\\(.)", r"\1", escaped) for escaped in _SEARCH_PATH_OPTION.findall(options)]
    paths.extend(url.normalized_query.get("search_path", ()))
    url = url.difference_update_query(["options", "search_path"])
    if other_options := _SEARCH_PATH_OPTION.sub("", options).strip():
        url = url.update_query_dict({"options": other_options})
    return url, paths[-1] if paths else None


def _has_multiple_hosts(url: sa.URL) -> bool:
    hosts = url.normalized_query.get("host") or [url.host or ""]
    return "," in ",".join(hosts)


def _build_connect_args(url: sa.URL) -> dict[str, Any]:
    """Return svmd's defaults for the connection parameters that `url` does not set."""
    defaults = dict(_CONNECTION_DEFAULTS)
    if _has_multiple_hosts(url):
        defaults["target_session_attrs"] = "read-write"  # Otherwise libpq would accept a standby.
    connect_args = {name: value for name, value in defaults.items() if name not in url.query}
    return {**connect_args, "prepare_threshold": None}


class PostgresqlBackend(Backend):
    """The `Backend` for a PostgreSQL database, which may be shared with other applications, or behind PgBouncer.

    A connection pooler rejects startup parameters, and may give each transaction a different connection. So svmd keeps
    no session state: settings and locks last for one transaction, and there are no prepared statements.
    """

    version_table = "svmd_version"  # Another application may use Alembic's default table name.

    def __init__(self, url: sa.URL) -> None:
        url, search_path = _extract_search_path(url.set(drivername="postgresql+psycopg"))
        self.engine = sa.create_engine(
            url, connect_args=_build_connect_args(url), pool_pre_ping=True, max_overflow=20, hide_parameters=True
        )
        self.now: sa.ColumnElement[float] = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
        settings = dict(_TIMEOUTS)
        if search_path is not None:
            settings["search_path"] = search_path
        is_local = sa.true()
        self._settings_statement = sa.select(
            *(sa.func.set_config(name, value, is_local) for name, value in settings.items())
        )

    def configure_transaction(self, connection: sa.Connection) -> None:
        connection.execute(self._settings_statement)

    def lock_schema(self, connection: sa.Connection) -> None:
        # Alembic loads its scripts inside the transaction, which may be slow on a busy machine.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '25s'")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})")

    def handle_error(self, error: sa.exc.DBAPIError) -> SvmdError | None:
        sqlstate = getattr(error.orig, "sqlstate", None)
        cause = get_first_line(error.orig)
        if sqlstate == _READ_ONLY_TRANSACTION:
            self.engine.dispose()  # Pooled connections would stay on the demoted server. New ones find the primary.
            return Unavailable("the database is read-only, possibly because of a failover")
        if sqlstate == _DISK_FULL:
            return StorageFull("the database's disk is full; free some space on it")
        if sqlstate == _INSUFFICIENT_PRIVILEGE:
            return PermissionDenied(
                f"database error: {cause}; svmd's role needs CREATE on its schema to create its tables, "
                "and permission to read and write them"
            )
        if sqlstate == _INVALID_SCHEMA_NAME:
            return Conflict("the database's search_path names no schema that svmd's role may use; create or grant one")
        if sqlstate == _DUPLICATE_TABLE:
            return Conflict(f"database error: {cause}; give svmd its own schema, with ?search_path= in the URL")
        if isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.InternalError):
            return Unavailable(f"the database cannot be reached: {cause}")
        return None
