"""The memory limit of the model cache, and the eviction of deleted versions."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from svmd import NotFound, Unavailable
from svmd.v1 import service_pb2 as pb
from svmd.v1 import service_pb2_grpc
from svmd.wire.rows import write_rows
from svmd_server.registry import Store, versions
from svmd_server.serving import LoadedModel, ModelResolver, import_model_file
from svmd_server.serving.model_cache import ModelCache
from svmd_server.settings import Settings
from svmd_solver import SVC
from svmd_table import Table, to_text_column
from tests.local_training import train
from tests.reference import make_blobs
from tests.registries import Registry
from tests.servers import Server

MAX_RESPONSE_BYTES = 1 << 30


def test_cache_stays_within_its_capacity_and_versions_are_paginated(tmp_path):
    X, y = make_blobs(4000, 8, 2, 30.0)
    estimator = SVC().fit(X, y)
    with Server(tmp_path / "data", workers=0, model_cache_mb=8) as server, server.connect() as client:
        for ref in [client.import_model("many", estimator).ref for _ in range(8)] * 2:
            np.testing.assert_array_equal(client.predict(ref, X[:9]), estimator.predict(X[:9]))
        assert 0 < server.fetch_metric("svmd_cache_bytes") <= 8 << 20

        stub = service_pb2_grpc.SvmdServiceStub(server.open_channel())
        first_page = stub.ListVersions(pb.ListVersionsRequest(name="many", page_size=5))
        last_page = stub.ListVersions(
            pb.ListVersionsRequest(name="many", page_size=5, page_token=first_page.next_page_token)
        )
        assert [version.version for version in first_page.versions] == [1, 2, 3, 4, 5]
        assert [version.version for version in last_page.versions] == [6, 7, 8]
        assert not last_page.next_page_token

        client.delete("many")
        assert 'model="many"' not in server.fetch_metrics()


def create_wide_rows(row_count):
    return np.random.default_rng(0).normal(size=(row_count, 20_000))


def create_monitored_rows(row_count):
    return np.random.default_rng(0).normal(size=(row_count, 2000))


def create_long_texts(row_count):
    words = np.random.default_rng(0).integers(0, 10**6, (row_count, 3000))
    return Table({"note": to_text_column([" ".join(f"w{word}" for word in row) for row in words])})


def create_request(rows):
    request = pb.PredictRequest()
    write_rows(request.rows, rows)
    return request


@pytest.mark.parametrize(
    ("create_rows", "options"),
    [(create_wide_rows, {}), (create_monitored_rows, {}), (create_long_texts, {"text": ["note"]})],
)
def test_drift_buffers_stay_within_the_memory_estimate(create_rows, options):
    rows = create_rows(8)
    model = LoadedModel.from_bytes(train(rows, np.arange(8) % 2, algorithm="linear_svc", **options).model_file)
    request = create_request(rows[:1])
    model.score(model.decode_request(request, MAX_RESPONSE_BYTES))
    assert model.drift_monitor.compute_report().rows == 1  # This also compiles everything before tracing starts.

    tracemalloc.start()
    try:
        for _ in range(60):
            model.score(model.decode_request(request, MAX_RESPONSE_BYTES))
        gc.collect()
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes <= model.drift_monitor.max_bytes < model.memory_bytes
    assert model.drift_monitor.compute_report().rows == 61


def test_evicted_model_is_freed_immediately(tmp_path):
    store = Registry(data_dir=tmp_path).store
    X = create_wide_rows(30)
    model_file, version = import_model_file(SVC().fit(X, np.arange(30) % 2).to_bytes(), "svmd")
    version.name = "wide"
    for _ in range(2):
        with store.stage_blob(model_file, "model") as blob_key, store.database.write() as transaction:
            versions.publish_version(store, transaction, version, blob_key)
    cache = ModelCache(store, capacity_bytes=1, shared_directory=None)
    gc.disable()
    try:
        cache.get("wide", 1).decode_request(create_request(X[:1]), MAX_RESPONSE_BYTES)
        first_version = weakref.ref(cache.get("wide", 1))
        cache.get("wide", 2)
        assert first_version() is None
    finally:
        gc.enable()


def test_deletion_during_a_database_outage_is_applied_by_the_next_refresh(server, client, name, monkeypatch):
    for _ in range(2):
        client.train(name, *make_blobs(20))
    store = Store(Settings(data_dir=server.data_directory))
    # So that no other test's model is preloaded.
    resolver = ModelResolver(store, capacity_bytes=0, shared_directory=None)
    resolver.refresh()
    resolver.cache.capacity_bytes = 1 << 30
    assert resolver.get(f"{name}:1").number == 1
    client.delete(f"{name}:1")

    def raise_unavailable(*_):
        raise Unavailable("the database is unreachable")

    with monkeypatch.context() as patch:
        patch.setattr(versions, versions.list_version_numbers.__name__, raise_unavailable)
        with pytest.raises(Unavailable):
            resolver.refresh()
    resolver.refresh()
    with pytest.raises(NotFound):
        resolver.get(f"{name}:1")
