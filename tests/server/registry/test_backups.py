"""A backup is either complete and verified, or cannot be served."""

import re
import subprocess

import pytest

from svmd import Conflict, DataLoss
from svmd_server.registry import schema
from svmd_server.registry.backup import create_backup
from svmd_server.registry.blob_store import LocalBlobStore
from svmd_server.registry.store import Store
from svmd_server.settings import Settings
from tests.registries import (
    ADMIN,
    RELEASED_VERSION_COUNT,
    Registry,
    copy_released_data_dir,
    get_model_path,
    run_interrupted_backup,
)
from tests.servers import COMMAND, Server
from tests.stored import cases

CORRUPTIONS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(path.read_bytes()[:-60] + b"?" * 60),
    "missing": lambda path: path.unlink(),
}


@pytest.fixture
def source(tmp_path):
    return copy_released_data_dir(tmp_path / "source")


@pytest.fixture
def destination(tmp_path):
    return Settings(data_dir=tmp_path / "copy")


def read_blobs(data_dir):
    return {path.name: path.read_bytes() for path in (data_dir / "blobs").iterdir()}


def assert_cannot_be_served(settings):
    with pytest.raises(DataLoss, match="incomplete backup"):
        Store(settings)


def test_complete_backup_has_every_row_and_file(source, destination):
    (source / "token").write_text("a-generated-token\n")
    assert create_backup(source, destination) == RELEASED_VERSION_COUNT
    original = Store(Settings(data_dir=source)).database
    for table in schema.metadata.sorted_tables:
        assert Store(destination).database.read(table.select()) == original.read(table.select())
    assert read_blobs(destination.data_dir) == read_blobs(source)
    assert (destination.data_dir / "token").stat().st_mode & 0o777 == 0o600


def test_interrupted_backup_cannot_be_served_or_copied(source, destination, tmp_path):
    run_interrupted_backup(destination.data_dir, "--data-dir", source)
    assert_cannot_be_served(destination)
    with pytest.raises(DataLoss, match="incomplete backup"):
        create_backup(destination.data_dir, Settings(data_dir=tmp_path / "second"))


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_model_is_reported_and_backup_cannot_be_served(source, destination, corruption):
    CORRUPTIONS[corruption](get_model_path(source, "svr"))
    with pytest.raises(DataLoss, match="file for svr:1;"):
        create_backup(source, destination)
    assert_cannot_be_served(destination)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_upload_is_reported_and_backup_cannot_be_served(source, destination, corruption):
    (upload,) = source.glob("blobs/*.upload")
    CORRUPTIONS[corruption](upload)
    with pytest.raises(DataLoss, match="the upload of job"):
        create_backup(source, destination)
    assert_cannot_be_served(destination)


@pytest.mark.parametrize("kept_bytes", [0, 50, 20_000])
def test_a_truncated_database_is_not_backed_up(source, destination, kept_bytes):
    database = source / "svmd.db"
    database.write_bytes(database.read_bytes()[:kept_bytes])
    with pytest.raises(DataLoss, match="damaged"):
        create_backup(source, destination)
    assert not destination.data_dir.exists()


def test_intact_models_are_served_after_the_marker_is_removed(source, destination):
    CORRUPTIONS["truncated"](get_model_path(source, "svr"))
    backup = subprocess.run(
        [*COMMAND, "backup", destination.data_dir, "--data-dir", source], capture_output=True, text=True
    )
    assert backup.returncode == 1
    assert re.search(r"delete\s+the\s+file", backup.stderr)
    (destination.data_dir / "INCOMPLETE-BACKUP").unlink()
    rows = cases.MODELS["svc"][-1]
    with Server(destination.data_dir, workers=0) as server, server.connect() as client:
        assert len(client.predict("svc", rows)) == len(rows)
        with pytest.raises(DataLoss, match="svr:1"):
            client.predict("svr", rows)


def test_corruption_at_the_destination_is_detected(source, destination, monkeypatch):
    put = LocalBlobStore.put
    monkeypatch.setattr(LocalBlobStore, "put", lambda store, key, data: put(store, key, data[:-1]))
    with pytest.raises(DataLoss, match="differs from its source"):
        create_backup(source, destination)
    assert_cannot_be_served(destination)


def test_concurrently_deleted_blob_is_not_reported_as_lost(source, destination, monkeypatch):
    registry = Registry(data_dir=source)
    job = registry.submit_job()
    get = LocalBlobStore.get

    def get_after_cancelling(store, key):
        registry.queue.cancel_job(job.id, ADMIN)
        registry.store.collect_garbage()
        return get(store, key)

    monkeypatch.setattr(LocalBlobStore, "get", get_after_cancelling)
    assert create_backup(source, destination) == RELEASED_VERSION_COUNT
    assert read_blobs(destination.data_dir) == read_blobs(source)


@pytest.mark.parametrize("entry", ["notes.txt", ".hidden", "svmd.db", "blobs/stray.model"])
def test_non_empty_destination_is_rejected_unmodified(source, destination, entry):
    path = destination.data_dir / entry
    path.parent.mkdir(parents=True)
    path.touch()
    before = set(destination.data_dir.rglob("*"))
    with pytest.raises(Conflict, match="not empty"):
        create_backup(source, destination)
    assert set(destination.data_dir.rglob("*")) == before


def test_directory_with_only_lost_and_found_counts_as_empty(source, destination):
    (destination.data_dir / "lost+found").mkdir(parents=True)
    assert create_backup(source, destination) == RELEASED_VERSION_COUNT
