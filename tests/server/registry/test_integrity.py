"""Loading, promotion and backup check that a model file is the one that its version was published with."""

import hashlib
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

from svmd import DataLoss
from svmd.v1.model_pb2 import Version
from svmd_server.registry import check_model_file, schema
from svmd_server.registry.backup import create_backup
from svmd_server.registry.store import Store
from svmd_server.settings import Settings
from tests.reference import make_blobs
from tests.registries import get_model_path
from tests.servers import Server

FIXTURES = Path(__file__).parents[2] / "fixtures"
X, Y = make_blobs()


@pytest.mark.parametrize("release", ["format-1", "stored-1/data", "stored-2/data"])
def test_version_without_a_digest_accepts_only_its_original_file(tmp_path, release):
    store = Store(Settings(data_dir=shutil.copytree(FIXTURES / release, tmp_path / "data")))
    rows = store.database.read(schema.versions.select())
    stored = [(Version.FromString(row.info), store.blobs.read_bytes(row.blob)) for row in rows]
    assert len(stored) >= 2
    for (version, original_file), (_, other_file) in itertools.product(stored, repeat=2):
        assert not version.file_digest
        version.size_bytes = len(other_file)  # Files of equal size must be distinguished too.
        if other_file == original_file:
            check_model_file(version, other_file)
        else:
            with pytest.raises(DataLoss, match="damaged or was replaced"):
                check_model_file(version, other_file)


def test_a_replaced_or_emptied_file_is_not_loaded_promoted_or_backed_up(tmp_path):
    with Server(tmp_path / "data", workers=1) as server, server.connect() as client:
        version = client.train("swapped", X, Y)
        client.train("other", X, 1 - Y)
        client.train("emptied", X, Y)
        swapped_path, other_path = (get_model_path(server.data_directory, name) for name in ("swapped", "other"))
        assert version.file_digest == hashlib.sha256(swapped_path.read_bytes()).hexdigest()
        assert client.import_model("imported", swapped_path).file_digest == version.file_digest
        expected = client.predict("emptied", X)
        shutil.copyfile(other_path, swapped_path)
        get_model_path(server.data_directory, "emptied").write_bytes(b"")

        for name in ("swapped", "emptied"):
            with pytest.raises(DataLoss, match=f"{name}:1 .* damaged or was replaced"):
                client.promote(name)
            with pytest.raises(DataLoss, match=f"{name}:1 cannot be exported"):
                client.export_model(name, tmp_path / "exported.svmd")
            np.testing.assert_array_equal(client.predict(name, X), expected)  # The model is still cached.
        with pytest.raises(DataLoss, match="file for swapped:1, emptied:1;"):
            create_backup(server.data_directory, Settings(data_dir=tmp_path / "copy"))

        server.stop()
        server.settings["workers"] = 0
        server.start()
        with pytest.raises(DataLoss, match=r"swapped:1 .* damaged or was replaced"):
            client.predict("swapped", X)


def test_digest_distinguishes_files_with_identical_metadata():
    version = Version(size_bytes=4, file_digest=hashlib.sha256(b"file").hexdigest())
    check_model_file(version, b"file")
    with pytest.raises(DataLoss, match="file_digest"):
        check_model_file(version, b"fila")
