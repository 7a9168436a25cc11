"""Kills a server and its workers while they run jobs, then checks that no acknowledged job was lost or duplicated.

For a longer run: python -m tests.crashes 100
"""

import random
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from svmd.v1.job_pb2 import JOB_STATE_RUNNING
from svmd_solver import SVC
from tests.reference import make_blobs
from tests.servers import Server, wait_until

MODEL_NAMES = ("a", "b")
DATA_SETS = [make_blobs(200, 5, 3, 1.0), make_blobs(4000, 8, 3, 3.0), make_blobs(6000, 300, 3, 1.0)]


class CrashTestResult(NamedTuple):
    """The counts of one run. The counters' keys are "worker" and "server"."""

    job_count: int
    kills: Counter
    interruptions: Counter  # The kills that caused a job to be retried.


class LoadGenerator:
    """Submits jobs continuously, and records those that the server acknowledged."""

    def __init__(self, server):
        self.server = server
        self.stop_event = threading.Event()
        self.data_index_by_job_id = {}
        self.finished_jobs = []

    def submit_jobs(self, name):
        with self.server.connect(retry_for=300) as client:
            while not self.stop_event.is_set():
                data_index = len(self.data_index_by_job_id) % len(DATA_SETS)
                job = client.submit(name, *DATA_SETS[data_index])
                self.data_index_by_job_id[job.id] = data_index
                self.finished_jobs.append(list(job.watch())[-1])


def read_running_job_id(server):
    """Return the id of the running job, or None. This reads the database file, so the server may be down."""
    with closing(sqlite3.connect(server.data_directory / "svmd.db", timeout=30)) as database:
        row = database.execute("SELECT id FROM jobs WHERE state = ?", [JOB_STATE_RUNNING]).fetchone()
    return row[0] if row else None


def kill_server(server):
    """Kill and restart the server. Return the id of the job that it was running, or None."""
    server.stop(signal.SIGKILL)
    job_id = read_running_job_id(server)
    server.start()
    return job_id


def kill_workers(server):
    """Kill the server's workers. Return the id of the job that was running just before, or None."""
    workers = server.list_workers()
    job_id = read_running_job_id(server)
    for worker in workers:
        with suppress(psutil.Error):
            worker.kill()
    return job_id


def wait_for_job(server, job_id):
    """Return the job's final status."""
    with server.connect(retry_for=300) as client:
        return list(client.job(job_id).watch())[-1]


def wait_for_current_jobs(server):
    """Wait for the existing jobs, so that none is interrupted twice or attributed to the wrong kill."""
    with server.connect(retry_for=300) as client:
        for job in client.jobs(limit=len(MODEL_NAMES) * 2):
            list(client.job(job.id).watch())


def interrupt_jobs(server, interruption_count, rng):
    """Kill the workers and the server alternately, at random times, until enough kills have interrupted a job."""
    kills = Counter()
    interruptions = Counter()
    while interruptions.total() < interruption_count:
        assert kills.total() < 10 * interruption_count, "too few kills interrupted a job"
        target = "server" if interruptions.total() % 2 else "worker"
        wait_until(lambda: server.list_workers() and read_running_job_id(server), 180)
        time.sleep(rng.uniform(0, 0.3))
        wait_until(lambda: read_running_job_id(server))  # A kill between jobs would waste a restart.
        job_id = kill_server(server) if target == "server" else kill_workers(server)
        kills[target] += 1
        if job_id and wait_for_job(server, job_id).attempts > 1:
            interruptions[target] += 1
        wait_for_current_jobs(server)
    return kills, interruptions


def check_jobs_and_versions(client, load):
    """Assert that every acknowledged job succeeded, and published exactly one version, with the expected scores."""
    states = {job.id: job.state for job in client.jobs(limit=None)}
    assert states == dict.fromkeys(load.data_index_by_job_id, "succeeded")
    versions = [version for name in MODEL_NAMES for version in client.versions(name)]
    published = sorted((version.job_id, version.version) for version in versions)
    assert published == sorted((job.id, job.version) for job in load.finished_jobs)
    expected = [SVC().fit(X, y).decision_function(X[:20]) for X, y in DATA_SETS]
    for version in versions:
        data_index = load.data_index_by_job_id[version.job_id]
        X, _ = DATA_SETS[data_index]
        np.testing.assert_array_equal(client.decision_function(version.ref, X[:20]), expected[data_index])


def run_crash_test(data_dir, interruption_count, seed):
    """Keep a server training until `interruption_count` kills have each interrupted a job, then check its state."""
    with Server(data_dir, lease_seconds=1, workers=1) as server, ThreadPoolExecutor(len(MODEL_NAMES)) as pool:
        load = LoadGenerator(server)
        futures = [pool.submit(load.submit_jobs, name) for name in MODEL_NAMES]
        try:
            wait_until(lambda: len(load.finished_jobs) >= len(MODEL_NAMES), 180)
            kills, interruptions = interrupt_jobs(server, interruption_count, random.Random(seed))
        finally:
            load.stop_event.set()
        for future in futures:
            future.result()
        with server.connect() as client:
            check_jobs_and_versions(client, load)
    return CrashTestResult(job_count=len(load.data_index_by_job_id), kills=kills, interruptions=interruptions)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(run_crash_test(Path(temporary_directory) / "data", int(sys.argv[1]), seed=1))
