"""Peak memory against the admission estimate. Linux only."""

from unittest.mock import patch

from benchmarks.serving import run_server
from benchmarks.timing import print_header, print_row
from svmd import LimitExceeded
from svmd_server.limits import MB, Limits
from svmd_server.settings import Settings
from tests.server import job_memory
from tests.servers import wait_until

_MEMORY_BYTES = 4096 * MB
_TARGET_FRACTION = 0.99  # Of the job limit.
# Each kind of data, and two row counts from which its estimate is extrapolated.
_CASES = {
    "wide dense, 20,000 columns, RBF": (job_memory.create_wide_dense, 100, 200),
    "tall dense, 28 columns, RBF": (job_memory.create_tall_dense, 100_000, 200_000),
    "sparse, 50 values a row, linear": (job_memory.create_sparse, 100_000, 200_000),
    "raw table, 15 columns": (job_memory.create_table, 50_000, 100_000),
    "text, 25 words a row": (job_memory.create_text, 20_000, 30_000),
}


def _get_estimate_bytes(server, client, X, y, options):
    job = client.submit("probe", X, y, **options)
    job.cancel()
    return job_memory.read_estimate(server, job.id).min_peak_bytes


def _find_max_row_count(server, client, case, limit_bytes):
    """The row count whose estimate is just under the limit, by linear extrapolation."""
    create_data, *row_counts = case
    first, second = (_get_estimate_bytes(server, client, *create_data(row_count)) for row_count in row_counts)
    bytes_per_row = (second - first) / (row_counts[1] - row_counts[0])
    return int(row_counts[1] + (_TARGET_FRACTION * limit_bytes - second) / bytes_per_row)


def _measure_largest_job(server, client, create_data, row_count):
    """The estimate is not exactly linear, so a refused job is tried again with fewer rows."""
    while True:
        try:
            return row_count, job_memory.measure_job(server, client, *create_data(row_count))
        except LimitExceeded:
            row_count = int(0.97 * row_count)


def measure_peak_memory():
    """The largest job of each kind that a server admits with its default limits for 4 GiB."""
    with patch("svmd_server.limits.get_memory_limit", return_value=_MEMORY_BYTES):
        limits = Limits(Settings())
    settings = {
        "max_job_mb": limits.max_job_bytes / MB,
        "model_cache_mb": limits.model_cache_bytes / MB,
        "lease_seconds": 60,
    }
    with run_server(workers=0, **settings) as (server, client):
        row_counts = {
            name: _find_max_row_count(server, client, case, limits.max_job_bytes) for name, case in _CASES.items()
        }
    print_header("job", "rows", "estimate, MB", "reserved, MB", "worker's peak, MB", "server's peak, MB", "in all, MB")
    with run_server(workers=1, **settings) as (server, client):
        wait_until(server.list_workers, 600)
        for name, (create_data, small_row_count, _) in _CASES.items():
            job_memory.measure_job(server, client, *create_data(small_row_count // 20))  # It compiles.
            row_count, memory = _measure_largest_job(server, client, create_data, row_counts[name])
            estimate = memory.estimate
            total = memory.idle + max(memory.worker_peak, memory.server_peak)  # The two peaks come one after another.
            sizes = [
                estimate.min_peak_bytes,
                min(estimate.peak_bytes, limits.max_job_bytes),
                memory.worker_peak,
                memory.server_peak,
            ]
            print_row(name, f"{row_count:,}", *(f"{size / MB:,.0f}" for size in [*sizes, total]))
