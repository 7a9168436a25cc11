"""The database schema. A change here requires a migration; a test checks that the two match."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, LargeBinary, MetaData, Table, Text

REVISION = "2"  # The Alembic revision of the latest migration.
metadata = MetaData()

# A single row. Every write transaction first increments `clock`, a logical clock that serializes all writes.
state = Table("state", metadata, Column("clock", BigInteger, nullable=False), Column("token", Text))

models = Table(  # A row is kept after its versions are deleted, so that version numbers are never reused.
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_number", BigInteger, nullable=False),
    Column("latest", BigInteger),
    Column("version_count", BigInteger, nullable=False),
    Column("changed", BigInteger, nullable=False, index=True),  # The logical clock of the last change.
)
versions = Table(
    "versions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("blob", Text, nullable=False),
    Column("info", LargeBinary, nullable=False),  # A Version message, without its `search` field.
    Column("search", LargeBinary),  # A SearchReport message.
)
aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("previous", BigInteger),
)
moves = Table(
    "moves",
    metadata,
    Column("clock", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False, index=True),
    Column("alias", Text, nullable=False),
    Column("undoable", Boolean, nullable=False),
    Column("info", LargeBinary, nullable=False),  # An AliasMove message.
)
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("clock", BigInteger, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("state", BigInteger, nullable=False, index=True),  # A JobState.
    Column("spec", LargeBinary, nullable=False),  # A JobSpec message.
    Column("info", LargeBinary, nullable=False),  # A Job message.
    Column("blob", Text),  # The blob key of the upload. Null once the job has ended.
    Column("deadline", Double),
    Column("lease", Text),
    Column("lease_ends", Double),
    Column("memory_estimate", JSON),  # Null if svmd 0.2 or earlier queued the job.
    Index("ix_jobs_name_clock", "name", "clock"),
)
requests = Table(  # The responses to recent write requests, which make retries idempotent.
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("reply", LargeBinary, nullable=False),
    Column("expires", Double, nullable=False, index=True),
    Column("fingerprint", Text),  # A digest of the request's content. Null if svmd 0.2 or earlier handled it.
)
garbage = Table(  # Blobs that are no longer, or not yet, referenced by a row. No other blob is ever deleted.
    "garbage",
    metadata,
    Column("blob", Text, primary_key=True),
    Column("due", Double, nullable=False),  # The time after which the blob may be deleted.
)
