"""No acknowledged work is lost when components of a cluster fail."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from svmd import Client, NotFound, Unavailable
from svmd_server.api.auth import Authenticator
from svmd_server.registry.database import Database
from svmd_server.settings import Settings
from svmd_solver import SVC
from tests.reference import make_blobs
from tests.servers import COMMAND, Server, wait_until

X, Y = make_blobs()
LARGE_DATA = make_blobs(30_000, 8, spread=8.0)  # The fit takes one or two seconds.


def get_served_version(client, ref):
    try:
        return client.infer(ref, X[:1]).version
    except NotFound:
        return None


@pytest.fixture
def cluster_client(replicas):
    with Client(",".join(replica.target for replica in replicas), retry_for=120) as client:
        yield client


@contextmanager
def predict_continuously(target, ref):
    """Predict continuously and without retries during the block. Any error fails the test."""
    stop = threading.Event()

    def predict_until_stopped(client):
        while not stop.is_set():
            client.predict(ref, X[:1])

    with Client(target, retry_for=0) as client, ThreadPoolExecutor(1) as pool:
        wait_until(lambda: all(get_served_version(client, ref) for _ in range(4)))
        future = pool.submit(predict_until_stopped, client)
        try:
            yield
        finally:
            stop.set()
        future.result()


def test_changes_propagate_between_replicas(replicas, name):
    writer, reader = (replica.connect() for replica in replicas)
    for change, version in [
        (lambda: writer.train(name, X, Y), 1),
        (lambda: writer.train(name, X, Y), 2),
        (lambda: writer.promote(f"{name}:1"), 1),
        (lambda: (writer.remove_alias(name, "prod"), writer.delete(name)), None),
    ]:
        change()
        assert wait_until(lambda version=version: get_served_version(reader, name) == version)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_job_survives_replica_failure_and_is_published_once(replicas, cluster_client, name, signal_number):
    cluster_client.train(f"{name}-live", X, Y)
    job = cluster_client.submit(name, *LARGE_DATA)
    next(status for status in job.watch() if status.stage == "training")
    (owner,) = (
        replica for replica in replicas if f'"job": "{job.id}", "event": "job started"' in replica.log.read_text()
    )
    (other,) = set(replicas) - {owner}
    target = cluster_client.target if signal_number == signal.SIGKILL else other.target
    with predict_continuously(target, f"{name}-live"):
        owner.process.send_signal(signal_number)
        assert other.connect().job(job.id).wait().version == 1
    if signal_number == signal.SIGKILL:
        owner.start()
    else:
        owner.process.send_signal(signal.SIGCONT)
    assert owner.connect().train(name, X, Y).version == 2
    assert (job.status().attempts, len(cluster_client.versions(name))) == (2, 2)


def test_search_survives_dask_worker_failure(cluster, cluster_client, name):
    grid = {"C": [1, 2], "gamma": [0.001, 0.002, 0.004, 0.008]}
    rows, y = LARGE_DATA[0][:9000], LARGE_DATA[1][:9000]
    job = cluster_client.submit(name, rows, y, search={"grid": grid})
    assert not next(status for status in job.watch() if status.done).finished
    cluster.stop("worker-1")
    version = job.wait()
    cluster.start("worker-1")
    local = SVC(**version.search.best.options).fit(rows, y)
    np.testing.assert_allclose(cluster_client.decision_function(name, rows), local.decision_function(rows), atol=1e-3)


@pytest.mark.parametrize(("service", "signal_number"), [("postgres", signal.SIGQUIT), ("seaweedfs", signal.SIGKILL)])
def test_loaded_models_are_served_during_a_storage_outage(
    cluster, replicas, cluster_client, name, service, signal_number
):
    cluster_client.train(name, X, Y)
    job = cluster_client.submit(f"{name}-long", *LARGE_DATA)
    with predict_continuously(cluster_client.target, name):
        cluster.stop(service, signal_number)
        with pytest.raises(Unavailable, match="cannot be reached"):
            replicas[0].connect(retry_for=0).train(name, X, Y)
        cluster.start(service)
        assert job.wait().version == 1
        assert cluster_client.train(name, X, Y).version == 2


def test_data_directory_is_migrated_to_a_cluster(cluster, tmp_path):
    with Server(tmp_path / "data", workers=0) as standalone, standalone.connect() as client:
        client.promote(client.import_model("m", SVC().fit(X, Y)).ref)
    settings = cluster.create_storage("moved")
    flags = [f"--to-{name.replace('_', '-')}={value}" for name, value in settings.items()]
    subprocess.run(
        [*COMMAND, "backup", tmp_path / "new", "--data-dir", standalone.data_directory, *flags],
        check=True,
        env=cluster.env,
    )
    with cluster.launch_replica("moved", workers=0, **settings).wait_ready().connect() as client:
        np.testing.assert_array_equal(client.predict("m@prod", X), SVC().fit(X, Y).predict(X))


def test_replicas_share_a_generated_token(cluster, tmp_path):
    database = Database(cluster.create_storage("tokens")["database_url"])
    for name in "ab":
        (tmp_path / name).mkdir()
        Authenticator(Settings(host="0.0.0.0", data_dir=tmp_path / name), database)
    assert (tmp_path / "a" / "token").read_text() == (tmp_path / "b" / "token").read_text() != ""
