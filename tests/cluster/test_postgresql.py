"""PostgreSQL deployments: behind a connection pooler, with failovers, and shared with other applications."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
import sqlalchemy as sa

from svmd import Conflict, Unavailable
from svmd_server.limits import Limits
from svmd_server.registry import schema
from svmd_server.registry.database import Database
from tests.cluster.conftest import create_database
from tests.reference import make_blobs
from tests.registries import Registry
from tests.servers import find_free_port, wait_until

X, Y = make_blobs()


def run_sql(url, statement):
    """Execute `statement`, and return the first column of its result, if it has one."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return [row[0] for row in cursor] if cursor.description else None


def list_tables(url, schema_name):
    return run_sql(url, f"SELECT tablename FROM pg_tables WHERE schemaname = '{schema_name}'")


def open_registry(settings, url):
    return Registry(**{**settings, "database_url": url})


@pytest.fixture
def url(storage_urls):
    return storage_urls["database_url"]


@pytest.fixture(scope="module", params=["session", "transaction"])
def pooler_port(request, cluster):
    return cluster.start_pgbouncer(request.param)


@pytest.fixture
def pooled_url(cluster, url, pooler_port):
    return url.replace(f":{cluster.postgres_port}/", f":{pooler_port}/")


def test_a_replica_works_through_pgbouncer(cluster, storage_urls, pooled_url, name):
    replica = cluster.launch_replica(name, database_url=pooled_url, blob_url=storage_urls["blob_url"]).wait_ready()
    with replica.connect(retry_for=0) as client, ThreadPoolExecutor(4) as pool:
        # Each statement repeats often enough that psycopg would prepare it by default.
        trained = pool.map(lambda _: client.train(name, X, Y).version, range(12))
        assert sorted(trained) == list(range(1, 13))
        client.delete(name)
    assert replica.stop() == 0
    assert "unexpected error" not in replica.log.read_text()


def test_settings_do_not_leak_to_other_pgbouncer_clients(url, pooled_url):
    run_sql(url, "CREATE SCHEMA ml")
    database = Database(f"{pooled_url}?options=-csearch_path%3Dml")
    assert "versions" in list_tables(url, "ml")
    assert database.read(sa.text("SHOW idle_in_transaction_session_timeout")) == [("5s",)]
    database.engine.dispose()
    assert run_sql(pooled_url, "SHOW search_path") == ['"$user", public']
    assert run_sql(pooled_url, "SHOW statement_timeout") == ["0"]


@pytest.mark.parametrize(
    "query",
    [
        "options=-csearch_path%3Dml",
        "options=-c%20search_path%3Dml,public%20-c%20work_mem%3D8MB",
        "options=--search_path%3Dml",
        "search_path=ml",
    ],
)
def test_the_search_path_in_the_url_is_kept(registry_settings, url, query):
    run_sql(url, "CREATE SCHEMA ml")
    assert [open_registry(registry_settings, f"{url}?{query}").publish_version() for _ in range(2)] == [1, 2]
    assert "versions" in list_tables(url, "ml")
    assert list_tables(url, "public") == []


def test_the_other_options_in_the_url_are_kept(url):
    database = Database(f"{url}?options=-cwork_mem%3D7MB%20-csearch_path%3Dpublic")
    assert database.read(sa.text("SHOW work_mem")) == [("7MB",)]


@pytest.mark.parametrize("revision", ["ae1027a6acf", "1", "0"])
def test_another_applications_alembic_version_is_not_modified(registry_settings, url, revision):
    run_sql(url, f"CREATE TABLE alembic_version AS SELECT '{revision}'::text AS version_num")
    assert [Registry(**registry_settings).publish_version() for _ in range(2)] == [1, 2]
    assert run_sql(url, "SELECT version_num FROM alembic_version") == [revision]


@pytest.mark.parametrize("version_table", ["alembic_version", "svmd_version"], ids=["svmd 0.1", "svmd 0.2"])
def test_a_database_of_the_first_revision_is_migrated_with_its_rows(registry_settings, url, version_table):
    old = Registry(**registry_settings)
    assert old.publish_version() == 1
    queued_job = old.submit_job()
    run_sql(url, "ALTER TABLE requests DROP COLUMN fingerprint")
    run_sql(url, "ALTER TABLE jobs DROP COLUMN memory_estimate")
    run_sql(url, "UPDATE svmd_version SET version_num = '1'")
    if version_table != "svmd_version":
        run_sql(url, f"ALTER TABLE svmd_version RENAME TO {version_table}")
        run_sql(url, f"ALTER INDEX svmd_version_pkc RENAME TO {version_table}_pkc")

    new = Registry(**registry_settings)
    claim = new.claim_job()
    assert claim.id == queued_job.id
    assert claim.estimate.peak_bytes == Limits(new.settings).max_job_bytes  # A job without an estimate runs alone.
    new.finish_job(claim)
    assert new.publish_version() == 3
    assert run_sql(url, "SELECT version_num FROM svmd_version") == [schema.REVISION]


def test_database_from_a_newer_release_is_rejected(url):
    Database(url)
    run_sql(url, "UPDATE svmd_version SET version_num = '99'")
    with pytest.raises(Conflict, match="newer svmd"):
        Database(url)


def test_table_name_collision_suggests_search_path(url):
    run_sql(url, "CREATE TABLE jobs (title text)")
    with pytest.raises(Conflict, match=r'"jobs".*search_path'):
        Database(url)
    assert list_tables(url, "public") == ["jobs"]


def test_search_path_without_a_valid_schema_is_reported(url):
    with pytest.raises(Conflict, match="names no schema"):
        Database(f"{url}?search_path=missing")


def test_missing_create_privilege_is_reported_in_one_line(cluster, storage_urls, url, name):
    run_sql(url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE ROLE guest LOGIN")
    guest_url = url.replace("svmd@", "guest@")
    replica = cluster.launch_replica(name, database_url=guest_url, blob_url=storage_urls["blob_url"])
    assert replica.process.wait(120) != 0
    (line,) = replica.log.read_text().splitlines()
    assert "needs CREATE" in line


def can_write(database):
    with suppress(Unavailable), database.write():
        return True
    return False


def test_writes_recover_after_a_read_only_period(url):
    database = Database(url)
    admin_url, _, name = url.rpartition("/")
    run_sql(f"{admin_url}/postgres", f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    database.engine.dispose()  # A failover closes every connection, and the new ones stay read-only.
    assert database.read(sa.text("SELECT clock FROM state"))
    with pytest.raises(Unavailable, match="read-only"), database.write():
        pass
    run_sql(f"{admin_url}/postgres", f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert can_write(database)


def is_standby(port):
    with suppress(psycopg.OperationalError), psycopg.connect(f"postgresql://svmd@127.0.0.1:{port}/svmd") as connection:
        return connection.execute("SELECT pg_is_in_recovery()").fetchone()[0]
    return False


def test_writes_follow_a_failover_among_the_hosts_of_the_url(cluster):
    old_port = find_free_port()
    new_port = find_free_port()
    cluster.run_as_postgres(["initdb", "-U", "svmd", "-A", "trust", "-N", "old"])
    cluster.start_postgres("old", old_port)
    create_database(f"postgresql://svmd@127.0.0.1:{old_port}", "svmd")
    database = Database(f"postgresql://svmd@/svmd?host=127.0.0.1:{old_port}&host=127.0.0.1:{new_port}")
    source = ["-h", "127.0.0.1", "-p", old_port, "-U", "svmd"]
    cluster.run_as_postgres(["pg_basebackup", *source, "-D", "new", "--checkpoint=fast", "--no-sync"])

    cluster.stop("old", signal.SIGINT)
    (cluster.directory / "old" / "standby.signal").touch()  # It restarts as a standby, still first in the URL.
    cluster.start("old")
    assert wait_until(lambda: is_standby(old_port))
    assert not can_write(database)
    cluster.start_postgres("new", new_port)
    wait_until(lambda: can_write(database))
    for name in ("old", "new"):
        cluster.stop(name, signal.SIGQUIT)
