"""The fast path for one record must give the same results as the general path for tables."""

import gc
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmd.v1.data_pb2 import Rows
from svmd.wire.rows import read_record, write_record, write_rows
from svmd_solver import TableClassifier
from svmd_solver.pipeline import Pipeline
from svmd_table import as_rows, convert_records_to_table
from svmd_table.errors import InvalidInput
from tests.tables import make_support_requests

CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(-3, 3),
    st.sampled_from(["", "NA", "1", " Red ", "blue", "2024-03-05", "5 March 2024", "refund my invoice", 2**53 + 1]),
)
VALID_RECORD = {"body": "my parcel", "size": 0.5, "color": "red", "code": 2, "day": "2024-02-01"}


@pytest.fixture(scope="module", params=[{"ignore": "body"}, {"text": "body"}, {"text": "body", "C": 1}])
def pipeline(request):
    frame = make_support_requests().drop(columns="sender")
    frame = frame.assign(color=["red", "blue"] * 150, code=[1, 2, 3] * 100, day=["2024-01-01", "2024-03-03"] * 150)
    return Pipeline.from_bytes(TableClassifier(categorical="code", **request.param).fit(frame, "team").to_bytes())


def predict_or_get_error(pipeline, rows):
    drift = Counter()
    try:
        scores = pipeline.scorer.predict(pipeline.encode(rows, drift), scores=True).scores
    except InvalidInput as error:
        return type(error), error.row
    return scores.tolist(), +drift


@given(
    changes=st.dictionaries(st.sampled_from([*VALID_RECORD, "Size"]), CELLS),
    is_empty=st.booleans(),
    as_columns=st.booleans(),
)
def test_a_record_gives_the_same_result_as_a_table_of_one_row(pipeline, changes, is_empty, as_columns):
    cells = (dict.fromkeys(VALID_RECORD) if is_empty else VALID_RECORD) | changes
    message = Rows()
    if as_columns or not write_record(message, cells):
        message = Rows()
        write_rows(message, as_rows([cells]))
    record = read_record(message)
    assert record is not None or any(isinstance(cell, float) and abs(cell) >= 2**53 for cell in cells.values())
    for _ in range(2 if record else 0):  # The second iteration uses the category cache.
        assert predict_or_get_error(pipeline, record) == predict_or_get_error(
            pipeline, convert_records_to_table([cells])
        )


@pytest.mark.parametrize("rows", [[{"x": 1}, {"x": 2}], [{"x": [1.0]}], {"x": np.array([2**60])}, [[1.0]]])
def test_other_rows_do_not_take_the_record_path(rows):
    message = Rows()
    write_rows(message, as_rows(rows))
    assert read_record(message) is None


def test_cached_cells_stay_within_the_memory_that_the_model_declares(pipeline):
    def read_color(color):
        message = Rows()
        write_record(message, VALID_RECORD | {"color": color})
        pipeline.encode(read_record(message), Counter())

    read_color("red")
    tracemalloc.start(3)
    try:
        for index in range(200):
            read_color(f"unseen {index:090}")
        gc.collect()
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    # Elsewhere, calls into compiled code leave attribute names in the interpreter's own bounded cache.
    traces = snapshot.filter_traces([tracemalloc.Filter(True, "*/preprocessing/encoder.py", all_frames=True)]).traces
    assert 0 < sum(trace.size for trace in traces) <= pipeline.max_cache_bytes < 100_000
