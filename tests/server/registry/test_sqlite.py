"""Portability of the data directory: SQLite 3.34, and macOS."""

import errno
import fcntl
import os
import subprocess
import sys

import psutil
import pytest
import sqlalchemy as sa

from svmd.v1.service_pb2 import DeleteRequest
from svmd_server.registry import versions
from svmd_server.registry.blob_store import open_blob_store
from svmd_server.registry.database import Database, get_sqlite_url
from tests.reference import make_blobs
from tests.registries import ADMIN, Registry
from tests.servers import COMMAND, Server

F_FULLFSYNC = 51  # Its value on macOS.


def test_no_statement_uses_a_returning_clause(tmp_path):
    registry = Registry(data_dir=tmp_path)
    statements = []
    sa.event.listen(registry.store.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert [registry.publish_version(), registry.publish_version()] == [1, 2]
    versions.delete_versions(registry.store, DeleteRequest(ref="m"), ADMIN)
    registry.store.collect_garbage()
    assert statements
    assert not [statement for statement in statements if "RETURNING" in statement]


@pytest.fixture
def old_sqlite_env():
    """Return the environment variables that make a Python process use SQLite 3.34."""
    if "OLDEST_SQLITE" not in os.environ:
        pytest.skip("needs OLDEST_SQLITE to name the libsqlite3.so of SQLite 3.34")
    # The default SQLite is loaded second, for the newer symbols that Python links to but svmd never calls.
    default_libraries = [region.path for region in psutil.Process().memory_maps() if "libsqlite3" in region.path]
    if not default_libraries:
        pytest.skip("needs a Python that links SQLite dynamically")
    variables = os.environ | {"LD_PRELOAD": " ".join([os.environ["OLDEST_SQLITE"], *default_libraries])}
    command = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(command, env=variables).startswith(b"3.34.")
    return variables


def test_a_server_works_on_sqlite_3_34(tmp_path, old_sqlite_env):
    with Server(tmp_path / "data", old_sqlite_env, workers=1) as server, server.connect() as client:
        for _ in range(3):
            client.promote(client.train("m", *make_blobs()).ref)
        client.delete("m:1")
        assert client.rollback("m").version == 2
        subprocess.run(
            [*COMMAND, "backup", tmp_path / "copy", "--data-dir", server.data_directory], check=True, env=old_sqlite_env
        )


def test_fullfsync_pragma_is_enabled(tmp_path):
    assert Database(get_sqlite_url(tmp_path)).read(sa.text("PRAGMA fullfsync")) == [(1,)]


@pytest.mark.parametrize("supported", [True, False])
def test_blob_and_its_directory_are_flushed_on_macos(tmp_path, monkeypatch, supported):
    flushed = []

    def record_full_sync(descriptor, command):
        if not supported:
            raise OSError(errno.ENOTSUP, "not supported on a network share")
        flushed.append((command, os.fstat(descriptor).st_ino))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", record_full_sync)
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(("fsync", os.fstat(descriptor).st_ino)))
    open_blob_store(tmp_path).put("key", b"data")
    expected_call = F_FULLFSYNC if supported else "fsync"
    assert flushed == [(expected_call, (tmp_path / "key").stat().st_ino), (expected_call, tmp_path.stat().st_ino)]
