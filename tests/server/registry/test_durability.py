"""Durability across crashes, restarts, file corruption and failed writes."""

import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from svmd import DataLoss, JobFailed, StorageFull
from tests.crashes import run_crash_test
from tests.reference import make_blobs
from tests.server.slow_jobs import submit_slow_job
from tests.servers import COMMAND, Server, wait_until

X, Y = make_blobs()


def test_acknowledged_jobs_survive_server_and_worker_kills(tmp_path):
    result = run_crash_test(tmp_path / "data", interruption_count=4, seed=0)
    assert result.interruptions == {"worker": 2, "server": 2}


def test_restart_with_a_corrupted_model_and_restore_from_an_online_backup(tmp_path):
    with Server(tmp_path / "data") as server, server.connect(retry_for=120) as client:
        client.promote(client.train("good", X, Y).ref)
        expected = client.decision_function("good", X)
        (good_path,) = wait_until(lambda: len(server.list_blobs()) == 1 and server.list_blobs())
        client.train("bad", X, 1 - Y)
        job = submit_slow_job(client, "slow")
        subprocess.run([*COMMAND, "backup", tmp_path / "copy", "--data-dir", server.data_directory], check=True)
        workers = server.list_workers()

        assert server.stop() == 0
        assert not any(worker.is_running() for worker in workers)
        (bad_path,) = (path for path in server.list_blobs() if path.suffix == ".model" and path != good_path)
        bad_path.write_bytes(bad_path.read_bytes()[:-8] + bytes(8))
        server.start()
        np.testing.assert_array_equal(client.decision_function("good", X), expected)
        for call in (
            lambda: client.predict("bad", X),
            lambda: client.promote("bad"),
            lambda: client.export_model("bad", tmp_path / "x"),
        ):
            with pytest.raises(DataLoss, match=r"bad:1 .* checksum"):
                call()
        assert wait_until(lambda: job.status().state == "running")
        assert job.cancel().attempts == 1  # A graceful shutdown does not count as an attempt.
        client.delete("bad")
        wait_until(lambda: server.list_blobs() == [good_path])

    with Server(tmp_path / "copy", workers=0) as server, server.connect() as client:
        np.testing.assert_array_equal(client.decision_function("good@prod", X), expected)
        assert (client.predict("bad", X) == 1 - Y).mean() > 0.7
        assert not client.job(job.id).status().finished


@pytest.fixture(scope="module")
def single_worker_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("durability") / "data", lease_seconds=1, workers=1) as server:
        yield server


def find_worker(server):
    """Return the server's worker process, even if it is still starting, or None."""
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.Error):
            if "--multiprocessing-fork" in child.cmdline():
                return child
    return None


def test_job_fails_after_three_worker_deaths_without_affecting_others(single_worker_server):
    with single_worker_server.connect() as client:
        job = submit_slow_job(client, "killed")
        other_job = client.submit("other", X, Y)
        for attempt in (1, 2, 3):
            wait_until(lambda attempt=attempt: job.status().attempts == attempt)
            wait_until(lambda: find_worker(single_worker_server)).kill()
        with pytest.raises(JobFailed, match=r"3 times.*worker died"):
            job.wait()
        assert other_job.wait().version == 1


def test_suspended_and_resumed_server_keeps_its_attempt(single_worker_server):
    with single_worker_server.connect() as client:
        job = submit_slow_job(client, "slow")
        for _ in range(3):  # After each pause, lease renewal races with lease expiry.
            with single_worker_server.suspend():
                time.sleep(1.2)
            kkt_gap = job.status().kkt_gap
            wait_until(lambda kkt_gap=kkt_gap: job.status().kkt_gap != kkt_gap)
        assert job.cancel().attempts == 1


def test_failed_upload_write_leaves_the_registry_usable(tmp_path):
    # Writes beyond a few megabytes fail, as on a full disk.
    wrapper = ["sh", "-c", 'ulimit -f 8000 && exec "$@"', "sh"]
    with Server(tmp_path / "data", wrapper=wrapper, workers=1) as server, server.connect() as client:
        client.train("small", X, Y)
        for row_count in (30_000, 100_000):  # Spooled in memory, and on disk.
            with pytest.raises(StorageFull, match="disk is full"):
                client.train("large", *make_blobs(row_count, 40))
        assert client.train("small", X, Y).version == 2
        wait_until(lambda: len(server.list_blobs()) == 2)
