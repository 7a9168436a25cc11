"""Schema migrations, and data directories from older and newer releases."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from svmd_server.registry import schema
from svmd_server.registry.database import Database, get_sqlite_url
from tests.servers import Server

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_data_directory_from_a_newer_release_is_rejected_unmodified(tmp_path):
    shutil.copytree(FIXTURES / "format-1", tmp_path / "data")
    with closing(sqlite3.connect(tmp_path / "data" / "svmd.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '99'")

    def read_files():
        return {path: path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file()}

    before = read_files()
    server = Server(tmp_path / "data").launch()
    assert server.process.wait(60) == 5
    assert "newer svmd" in server.log.read_text()
    assert read_files() == before


def test_format_1_still_opens(tmp_path):
    shutil.copytree(FIXTURES / "format-1", tmp_path / "data")
    rows = [{"size": 1.0, "colour": "red"}, {"size": 950.0, "colour": "green"}]
    with Server(tmp_path / "data", workers=0) as server, server.connect() as client:
        assert client.import_model("file", FIXTURES / "format-1.svmd").classes == ["cherry", "melon"]
        for ref in ("fruit", "file"):
            np.testing.assert_allclose(client.predict_proba(ref, rows)[:, 1], [0.1068, 0.9207], atol=1e-3)
        assert (client.describe("fruit").version, client.describe("fruit").search.folds) == (2, 5)
        assert client.rollback("fruit").version == 1
        assert [job.state for job in client.jobs()] == ["succeeded"] * 2


def test_migrations_match_the_schema(tmp_path):
    with Database(get_sqlite_url(tmp_path)).engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (compare_metadata(context, schema.metadata), context.get_current_revision()) == ([], schema.REVISION)
