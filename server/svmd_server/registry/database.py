"""Transactions, migrations, pagination and idempotent writes, on SQLite or PostgreSQL."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa
from google.protobuf.message import Message

from svmd_server.registry import schema
from svmd_server.registry.backends import Backend, PostgresqlBackend, SqliteBackend
from svmd_server.registry.names import check_id
from svmd_table.errors import Conflict, InvalidInput, StorageFull, Unavailable

SQLITE_FILE_NAME = "svmd.db"
_REQUEST_ID_TTL_SECONDS = 7 * 86400
_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000
_MAX_BIGINT_DIGITS = 18  # Every integer with this many digits fits in a BIGINT.
_FIRST_REVISION = "1"
_FIRST_REVISION_TABLES = {"aliases", "garbage", "jobs", "models", "moves", "requests", "state", "versions"}

# `Database.read`, or the `execute` method of a write transaction.
type StatementRunner = Callable[[Any], Iterable[Any]]


class Caller(NamedTuple):
    """The identity and permissions of a request's sender."""

    name: str  # The name of the token. It is empty if authentication is disabled.
    is_admin: bool
    can_read_training_data: bool = False  # This includes derived values, such as top-weighted terms and column medians.


class RequestIdentity(NamedTuple):
    """The idempotency key of a write request, and a digest of its content."""

    request_id: str  # Empty if the caller provided none.
    fingerprint: str | None  # None until the content has been read.

    @classmethod
    def from_message(cls, request: Any) -> RequestIdentity:
        """Return the identity of a unary request that has a `request_id` field."""
        return cls(request.request_id, hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest())


class WriteTransaction(NamedTuple):
    """An open write transaction."""

    connection: sa.Connection
    clock: int  # The logical clock: this transaction's position in the order of all writes.
    now: float  # The database's time at the start. Stored times use this, because replicas' clocks differ.

    def execute(self, statement: Any, parameters: list[dict[str, Any]] | None = None) -> Any:
        return self.connection.execute(statement, parameters)


def get_sqlite_url(data_dir: Path) -> sa.URL:
    return sa.URL.create("sqlite", database=str(data_dir / SQLITE_FILE_NAME))


def _build_request_key(response_type: type[Message], caller: Caller, request_id: str) -> str:
    return f"{response_type.__name__} {caller.name} {check_id(request_id, 'request_id')}"


def _is_unsigned_bigint(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MAX_BIGINT_DIGITS


def _retry_if_storage_full[Result](operation: Callable[[], Result]) -> Result:
    """Retry `operation` once after `StorageFull`, because that error makes the backend release its reserved space."""
    try:
        return operation()
    except StorageFull:
        return operation()


class Database:
    """The registry's SQL database. The constructor creates or upgrades the tables, unless `migrate` is false."""

    def __init__(self, url: sa.URL | str, migrate: bool = True) -> None:
        url = sa.make_url(url)
        self.is_embedded = url.get_backend_name() == "sqlite"
        self._backend: Backend = SqliteBackend(url) if self.is_embedded else PostgresqlBackend(url)
        self.engine = self._backend.engine
        self.now = self._backend.now  # A SQL expression for the database's current time.
        if migrate:
            _retry_if_storage_full(self.migrate)

    def _read_revision(self, connection: sa.Connection) -> str | None:
        """Return the revision of svmd's schema, or None if the database has no svmd tables."""
        table_names = set(sa.inspect(connection).get_table_names())
        if self._backend.version_table in table_names:
            return connection.scalar(sa.text(f"SELECT version_num FROM {self._backend.version_table}"))
        # svmd 0.1 recorded its revision in `alembic_version`, which is indistinguishable from another application's.
        return _FIRST_REVISION if table_names >= _FIRST_REVISION_TABLES else None

    def _upgrade_schema(self, connection: sa.Connection) -> None:
        from alembic import command  # Alembic is slow to import, and rarely needed.
        from alembic.config import Config

        config = Config(attributes={"connection": connection, "version_table": self._backend.version_table})
        config.set_main_option("script_location", "svmd_server.registry:migrations")
        self._backend.lock_schema(connection)  # If replicas start concurrently, only the first one migrates.
        if (revision := self._read_revision(connection)) is not None:
            command.stamp(config, revision)
        command.upgrade(config, "head")

    def migrate(self) -> None:
        """Create or upgrade the tables. Nothing is written if they are current, or from a newer svmd."""
        with self._backend.wrap_migration(), self.open_transaction() as connection:
            revision = self._read_revision(connection)
            if revision == schema.REVISION:
                return
            if revision is not None and not (revision.isdigit() and int(revision) < int(schema.REVISION)):
                raise Conflict(
                    f"the database has schema revision {revision}, from a newer svmd; "
                    f"this release supports revisions up to {schema.REVISION}"
                )
            self._upgrade_schema(connection)

    def has_tables(self) -> bool:
        """Return whether any release of svmd has created its tables in this database."""
        with self.open_transaction() as connection:
            return self._read_revision(connection) is not None

    @contextmanager
    def open_transaction(self) -> Iterator[sa.Connection]:
        """Open a transaction that translates driver errors to `SvmdError`. To modify registry rows, use `write`."""
        try:
            with self.engine.begin() as connection:
                self._backend.configure_transaction(connection)
                yield connection
        except sa.exc.TimeoutError:
            raise Unavailable("the database cannot be reached: the connection pool is exhausted") from None
        except sa.exc.DBAPIError as error:
            translated_error = self._backend.handle_error(error)
            if translated_error is None:
                raise
            raise translated_error from None

    def read(self, query: Any) -> list[Any]:
        with self.open_transaction() as connection:
            return list(connection.execute(query))

    def read_page(self, query: Any, sort_column: Any, request: Any, descending: bool = False) -> tuple[list[Any], str]:
        """Return the page that `request.page_size` and `request.page_token` select, and the next page's token."""
        page_size = min(request.page_size, _MAX_PAGE_SIZE) or _DEFAULT_PAGE_SIZE
        token = check_id(request.page_token, "page_token")
        is_numeric = sort_column.type.python_type is int
        if page_size < 0 or (is_numeric and token and not _is_unsigned_bigint(token)):
            raise InvalidInput("page_size must not be negative, and page_token must come from the previous response")
        if token:
            last_value = int(token) if is_numeric else token
            query = query.where(sort_column < last_value if descending else sort_column > last_value)
        rows = self.read(query.order_by(sort_column.desc() if descending else sort_column).limit(page_size + 1))
        next_token = str(getattr(rows[page_size - 1], sort_column.name)) if len(rows) > page_size else ""
        return rows[:page_size], next_token

    @contextmanager
    def write(self) -> Iterator[WriteTransaction]:
        """Open a write transaction, serialized with all others. It is durable once the block exits."""
        with self._backend.wrap_write(), self.open_transaction() as connection:
            connection.execute(schema.state.update().values(clock=schema.state.c.clock + 1))
            state = connection.execute(sa.select(schema.state.c.clock, self.now.label("now"))).one()
            yield WriteTransaction(connection=connection, clock=state.clock, now=state.now)

    def find_stored_response[Response: Message](
        self,
        response_type: type[Response],
        caller: Caller,
        identity: RequestIdentity,
        transaction: WriteTransaction | None = None,
    ) -> Response | None:
        """Return the response to an earlier attempt of this request, if any.

        Raises `Conflict` if a request with different content used the same request_id.
        """
        if not identity.request_id:
            return None
        key = _build_request_key(response_type, caller, identity.request_id)
        query = sa.select(schema.requests).where(schema.requests.c.id == key)
        rows = list(transaction.execute(query)) if transaction else self.read(query)
        if not rows:
            return None
        if identity.fingerprint and rows[0].fingerprint not in (None, identity.fingerprint):
            raise Conflict(
                f"request_id {identity.request_id!r} was already used with other data or options; use a new request_id"
            )
        return response_type.FromString(rows[0].reply)

    def _store_response(
        self, transaction: WriteTransaction, key: str, fingerprint: str | None, response: Message
    ) -> None:
        requests = schema.requests
        expires = transaction.now + _REQUEST_ID_TTL_SECONDS
        transaction.execute(requests.delete().where(requests.c.expires < transaction.now))
        transaction.execute(
            requests.insert().values(
                id=key, fingerprint=fingerprint, reply=response.SerializeToString(), expires=expires
            )
        )

    def run_idempotent[Response: Message](
        self,
        response_type: type[Response],
        caller: Caller,
        identity: RequestIdentity,
        operation: Callable[[WriteTransaction], Response],
    ) -> Response:
        """Run `operation` in a write transaction, or return the stored response if the request is a retry."""

        def run_transaction() -> Response:
            with self.write() as transaction:
                response = self.find_stored_response(response_type, caller, identity, transaction)
                if response is None:
                    response = operation(transaction)
                    if identity.request_id:
                        key = _build_request_key(response_type, caller, identity.request_id)
                        self._store_response(transaction, key, identity.fingerprint, response)
            return response

        return _retry_if_storage_full(run_transaction)
