"""A job's memory estimate is an upper bound on the measured memory to fit, save and load its model."""

import sys

import numpy as np
import pytest

from svmd.v1.job_pb2 import ColumnChoices
from svmd_server.jobs.memory_estimate import TableProfile
from svmd_solver.preprocessing import TextColumn
from svmd_table import Table, to_text_column
from tests.server import job_memory
from tests.servers import Server, wait_until


@pytest.fixture(scope="module")
def single_worker_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("memory") / "data", workers=1, lease_seconds=60) as server:
        wait_until(server.list_workers, 600)
        yield server


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("create_data", "row_count"),
    [
        (job_memory.create_wide_dense, 400),
        (job_memory.create_tall_dense, 300_000),
        (job_memory.create_sparse, 100_000),
        (job_memory.create_table, 50_000),
        (job_memory.create_text, 15_000),
        (job_memory.create_intents, 10_000),
    ],
)
def test_the_estimate_covers_the_peak(single_worker_server, create_data, row_count):
    with single_worker_server.connect() as client:
        job_memory.measure_job(single_worker_server, client, *create_data(row_count // 20))  # Warm up the JIT cache.
        X, y, options = create_data(row_count)
        options = options if options else {"cache_size": 1}  # A kernel cache is reserved in addition to the estimate.
        memory = job_memory.measure_job(single_worker_server, client, X, y, options)
    assert max(memory.worker_peak, memory.server_peak) <= memory.estimate.peak_bytes
    assert memory.estimate.min_peak_bytes <= 3 * memory.worker_peak


def estimate_column_size(cells, **choices):
    profile = TableProfile()
    for chunk in np.array_split(to_text_column(cells), 7):
        profile.add_chunk(Table({"column": chunk}))
    return profile.estimate_encoded_size(ColumnChoices(**choices), is_piecewise_linear=True)


def test_category_names_with_spaces_are_not_counted_as_text_or_times():
    rng = np.random.default_rng(0)
    names = [f"North {word.title()} County" for word in job_memory.create_words(rng, 50)]
    size = estimate_column_size(rng.choice(names, 10_000).tolist())
    assert (size.term_values, size.feature_count) == (0, 51)


@pytest.mark.parametrize("create_data", [job_memory.create_text, job_memory.create_intents])
def test_the_vocabulary_is_extrapolated_from_a_sample(create_data):
    cells = create_data(10_000)[0]["note"]
    vocabulary_size = (
        TextColumn.from_cells("note", to_text_column(cells)).fit(to_text_column(cells)).column.count_sparse_features()
    )
    assert vocabulary_size <= estimate_column_size(cells).vocabulary_size <= 2 * vocabulary_size


@pytest.mark.parametrize("cell", ["", " ", "NA"])
def test_a_text_column_without_words_has_no_vocabulary(cell):
    assert estimate_column_size([cell] * 10, text=["column"]).vocabulary_size == 0


def test_budgeted_job_is_admitted_for_categories_that_look_like_text_in_the_sample(client, name):
    words = job_memory.create_words(np.random.default_rng(0), 4001)
    towns = [f"North {word.title()}" for word in words]
    x = np.random.default_rng(0).normal(size=3 * len(towns))
    assert estimate_column_size(towns * 3).term_values
    job = client.submit(name, {"town": towns * 3, "x": x}, x > 0, max_support_vectors=20)
    assert job.wait().budgeted
