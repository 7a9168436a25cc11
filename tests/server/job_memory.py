"""Synthetic data sets of any size, and measurement of a job's peak memory on a server. It requires Linux."""

import re
import string
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from svmd_server.jobs.messages import MemoryEstimate
from svmd_server.registry import Store, jobs_table
from svmd_server.settings import Settings


def create_labels(row_count):
    return np.arange(row_count) % 2


def create_wide_dense(row_count):
    """Create pure noise, so that every row becomes a support vector."""
    return np.random.default_rng(0).standard_normal((row_count, 20_000)), create_labels(row_count), {}


def create_tall_dense(row_count):
    X = np.random.default_rng(0).standard_normal((row_count, 28))
    y = create_labels(row_count)
    X[:, 0] += 30 * y
    return X, y, {}


def create_sparse(row_count):
    """Create a matrix of 500,000 columns, with 50 nonzero values per row."""
    rng = np.random.default_rng(0)
    y = create_labels(row_count)
    indices = np.arange(50, dtype=np.int32) * 10_000 + rng.integers(0, 10_000, (row_count, 50), np.int32)
    indices[:, 0] = y
    values = rng.random((row_count, 50)) / 10
    values[:, 0] = 1
    indptr = np.arange(row_count + 1, dtype=np.int32) * 50
    X = sparse.csr_array((values.ravel(), indices.ravel(), indptr), (row_count, 500_000))
    return X, y, {"algorithm": "linear_svc"}


def create_table(row_count):
    """Create 10 numeric columns, and 5 categorical columns with 10 categories each."""
    rng = np.random.default_rng(0)
    y = create_labels(row_count)
    columns = {f"number {index}": rng.standard_normal(row_count) for index in range(10)}
    columns["number 0"] += 20 * y
    categories = np.array([f"kind-{letter}" for letter in "abcdefghij"], object)
    columns |= {f"category {index}": rng.choice(categories, row_count) for index in range(5)}
    return columns, y, {}


def create_words(rng, word_count):
    letters = list(string.ascii_lowercase)
    return np.array(["".join(rng.choice(letters, 3 + index % 6)) for index in range(word_count)], object)


def create_text(row_count):
    """Create texts of 25 words, from a long-tailed vocabulary of 30,000."""
    rng = np.random.default_rng(0)
    words = create_words(rng, 30_000)
    y = create_labels(row_count)
    indices = (len(words) ** rng.random((row_count, 25))).astype(int)
    indices[:, 0] = 20_000 + y
    return {"note": [" ".join(row) for row in words[indices].tolist()]}, y, {}


def create_intents(row_count):
    """Create texts of 10 words, from a long-tailed vocabulary of 2,000, in 77 classes."""
    rng = np.random.default_rng(0)
    words = create_words(rng, 2000)
    y = np.arange(row_count) % 77
    indices = (len(words) ** rng.random((row_count, 10))).astype(int)
    indices[:, 0] = 1000 + y
    return {"note": [" ".join(row) for row in words[indices].tolist()]}, np.char.add("intent-", y.astype(str)), {}


class JobMemory(NamedTuple):
    """Sizes in bytes. A peak is the increase in resident memory, including mapped files, over the idle size."""

    estimate: MemoryEstimate
    worker_peak: int
    server_peak: int
    idle: int  # The sum for both processes.


def read_status_bytes(pid, field_name):
    return int(re.search(rf"{field_name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def read_estimate(server, job_id):
    database = Store(Settings(data_dir=server.data_directory)).database
    (row,) = database.read(jobs_table.select().where(jobs_table.c.id == job_id))
    database.engine.dispose()
    return MemoryEstimate(**row.memory_estimate)


def measure_job(server, client, X, y, options):
    """Train on a server that has one worker, predict with the model, and delete it."""
    (worker,) = server.list_workers()
    pids = [worker.pid, server.process.pid]
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # It resets VmHWM, the peak of VmRSS.
    idle_sizes = [read_status_bytes(pid, "VmRSS") for pid in pids]
    job = client.submit("measured", X, y, **options)
    job.wait()
    client.predict("measured", {name: cells[:1] for name, cells in X.items()} if isinstance(X, dict) else X[:1])
    peaks = [read_status_bytes(pid, "VmHWM") - idle for pid, idle in zip(pids, idle_sizes, strict=True)]
    client.delete("measured")
    return JobMemory(read_estimate(server, job.id), *peaks, idle=sum(idle_sizes))
