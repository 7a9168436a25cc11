"""A backup to PostgreSQL and S3 is either complete and verified, or cannot be served."""

import psycopg
import pytest

from svmd import Conflict, DataLoss
from svmd_server.registry import versions
from svmd_server.registry.backup import create_backup
from svmd_server.registry.blob_store import open_blob_store
from svmd_server.registry.database import Database
from svmd_server.registry.store import Store
from svmd_server.settings import Settings
from tests.registries import (
    RELEASED_VERSION_COUNT,
    Registry,
    copy_released_data_dir,
    get_model_path,
    run_interrupted_backup,
)


@pytest.fixture
def source(tmp_path):
    return copy_released_data_dir(tmp_path / "source")


@pytest.fixture
def destination(registry_settings):
    return Settings(**registry_settings)


def test_interrupted_backup_cannot_be_served(source, destination, storage_urls):
    flags = [f"--to-{name.replace('_', '-')}={value}" for name, value in storage_urls.items()]
    run_interrupted_backup(destination.data_dir, "--data-dir", source, *flags)
    with pytest.raises(DataLoss, match="incomplete backup"):
        Store(destination)


def test_intact_models_are_served_only_after_the_marker_is_dropped(source, destination, storage_urls):
    get_model_path(source, "svr").write_bytes(b"damaged")
    for attempt in (lambda: create_backup(source, destination), lambda: Store(destination)):
        with pytest.raises(DataLoss, match=r"svr:1;.*DROP TABLE svmd_incomplete_backup"):
            attempt()
    with psycopg.connect(storage_urls["database_url"]) as connection:
        connection.execute("DROP TABLE svmd_incomplete_backup")
    store = Store(destination)
    blob_key = versions.resolve_version(store.database.read, "svc").blob_key
    assert bytes(store.blobs.get(blob_key)) == get_model_path(source, "svc").read_bytes()


def test_non_empty_bucket_is_rejected_unmodified(source, destination, storage_urls):
    open_blob_store(destination.blob_url).put("notes.txt", b"someone else's")
    with pytest.raises(Conflict, match="not empty"):
        create_backup(source, destination)
    assert not Database(storage_urls["database_url"], migrate=False).has_tables()


def test_non_empty_database_is_rejected_and_remains_usable(source, destination, registry_settings, tmp_path):
    existing_settings = {
        **registry_settings,
        "data_dir": tmp_path / "replica",
        "blob_url": (tmp_path / "blobs").as_uri(),
    }
    Registry(**existing_settings).publish_version()
    with pytest.raises(Conflict, match="not empty"):
        create_backup(source, destination)
    assert open_blob_store(destination.blob_url).is_empty()
    assert Registry(**existing_settings).publish_version() == 2


def test_a_database_with_tables_but_no_models_is_accepted(source, destination, storage_urls):
    Database(storage_urls["database_url"])
    assert create_backup(source, destination) == RELEASED_VERSION_COUNT
    assert versions.list_version_numbers(Store(destination).database.read, "svr") == [1]
