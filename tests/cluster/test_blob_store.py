"""The S3 blob store on a slow or stalled network, and with insufficient permissions."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from svmd import DataLoss, PermissionDenied, Unavailable
from svmd_server.registry import blob_store
from svmd_server.registry.blob_store import open_blob_store
from svmd_solver import SVC
from tests.cluster.proxy import run_throttling_proxy
from tests.reference import make_blobs

X, Y = make_blobs()
DATA = os.urandom(4 << 20)
MULTIPART_DATA = DATA * 3


@pytest.fixture
def blob_url(storage_urls):
    return storage_urls["blob_url"]


def test_a_download_and_an_upload_may_take_over_30_seconds(cluster, blob_url, monkeypatch):
    direct = open_blob_store(blob_url)
    direct.put("down", DATA)
    with (
        run_throttling_proxy(cluster.s3_port, bytes_per_second=len(DATA) / 31) as endpoint,
        ThreadPoolExecutor(1) as pool,
    ):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        slow = open_blob_store(blob_url)
        upload = pool.submit(slow.put, "up", DATA)
        assert bytes(slow.get("down")) == DATA
        upload.result()
    assert bytes(direct.get("up")) == DATA


@pytest.mark.parametrize("stall_after_bytes", [0, 100_000], ids=["immediately", "midway"])
def test_stalled_transfer_times_out(cluster, blob_url, monkeypatch, stall_after_bytes):
    open_blob_store(blob_url).put("down", DATA)
    monkeypatch.setattr(blob_store, "STALL_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(blob_store, "UPLOAD_SECONDS_PER_MEBIBYTE", 0.01)
    with run_throttling_proxy(cluster.s3_port, stall_after_bytes=stall_after_bytes) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        stalled = open_blob_store(blob_url)
        with pytest.raises(Unavailable):
            stalled.put("up", DATA)
        with pytest.raises(Unavailable):
            stalled.put("up", MULTIPART_DATA)
        with pytest.raises(Unavailable):
            stalled.get("down")


def create_credentials(cluster, actions):
    """Create a SeaweedFS user who may perform only `actions`, and return its keys as environment variables."""
    user = secrets.token_hex(8)
    secret = secrets.token_hex()
    cluster.run_weed_shell(
        f"s3.configure -user {user} -access_key {user} -secret_key {secret} -actions {actions} -apply"
    )
    return {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": secret}


@pytest.mark.parametrize("data", [DATA, MULTIPART_DATA], ids=["single part", "multipart"])
def test_denied_upload_names_the_required_permission(cluster, blob_url, monkeypatch, data):
    for variable, value in create_credentials(cluster, "Read").items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(PermissionDenied, match="s3:PutObject"):
        open_blob_store(blob_url).put("up", data)


def test_replica_without_read_permission_starts_and_fails_only_the_affected_requests(cluster, storage_urls, name):
    first = cluster.launch_replica(f"{name}-first", workers=0, **storage_urls).wait_ready()
    with first.connect() as client:
        client.import_model("stored", SVC().fit(X, Y))
        job = client.submit("waiting", X, Y)
    first.stop()

    replica = cluster.launch_replica(name, create_credentials(cluster, "Write"), **storage_urls).wait_ready()
    with replica.connect(retry_for=0) as client:
        with pytest.raises(DataLoss, match=r"stored:1 .*s3:GetObject.*s3:ListBucket$"):
            client.predict("stored", X)
        with pytest.raises(DataLoss, match="s3:GetObject"):
            client.job(job.id).wait()
        assert client.job(job.id).status().attempts == 1
    replica.stop()


def test_job_without_write_permission_fails_without_retries(cluster, storage_urls, name):
    first = cluster.launch_replica(f"{name}-first", workers=0, **storage_urls).wait_ready()
    with first.connect() as client:
        job = client.submit("waiting", X, Y)
        replica = cluster.launch_replica(name, create_credentials(cluster, "Read"), **storage_urls).wait_ready()
        with pytest.raises(PermissionDenied, match="s3:PutObject"):
            job.wait()
        assert job.status().attempts == 1
    first.stop()
    replica.stop()
