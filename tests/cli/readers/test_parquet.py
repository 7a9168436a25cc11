"""A Parquet file is read with the same cell values that were written."""

import io
import json
import uuid
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from svmd import InvalidInput
from svmd_cli.readers.dataset import ReadOptions
from svmd_table import as_rows
from tests.cli.readers.options import build_read_options

FRAME = pd.concat({label: pd.DataFrame({"x": [1.5, 2.5], "label": label}) for label in "ab"})
NAMED_INDEX_FRAME = FRAME.rename_axis(["source", "id"])
UUIDS = [uuid.UUID(int=2**127 + 1), None]
TIMES = [datetime(9999, 12, 31), datetime(2024, 3, 4, 5, 6, 7)]
SPARK_VECTORS = [
    {"type": 1, "values": [1.0, 2.0, 3.0]},
    {"type": 0, "size": 3, "indices": [2], "values": [5.0]},
    {"type": 0, "size": 3, "indices": [], "values": []},
    None,
]


def write_parquet(columns, **options):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def get_cells(table):
    return {name: column.tolist() for name, column in table.columns.items()}


@pytest.mark.parametrize("frame", [FRAME, NAMED_INDEX_FRAME, FRAME.reset_index(drop=True).iloc[[3, 0, 1]]])
def test_a_pandas_index_is_not_a_feature(read_content, frame):
    assert get_cells(read_content(frame.to_parquet()).rows) == get_cells(as_rows(frame.drop(columns="label")))


def test_an_index_level_is_read_if_a_flag_or_the_model_names_it(read_content):
    content = NAMED_INDEX_FRAME.to_parquet()
    assert read_content(content, label="source").labels.tolist() == ["a", "a", "b", "b"]
    assert list(read_content(content, ReadOptions(is_training=True, referenced_columns=("id",))).rows.columns) == [
        "x",
        "id",
    ]
    options = build_read_options(["x", "__index_level_0__"], "label", model_format=2)
    assert list(read_content(FRAME.to_parquet(), options).rows.columns) == ["x", "__index_level_0__"]


@pytest.mark.parametrize("store_schema", [True, False])
def test_uuids_are_read_as_text(read_content, store_schema):
    ids = pa.array([UUIDS[0].bytes, None], pa.uuid())
    content = write_parquet({"id": ids, "label": [0, 1]}, store_schema=store_schema)
    assert get_cells(read_content(content).rows) == get_cells(as_rows({"id": UUIDS}))


def test_int96_times_do_not_overflow(read_content):
    content = write_parquet({"until": TIMES, "label": [0, 1]}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert get_cells(read_content(content).rows) == get_cells(as_rows({"until": TIMES}))


def test_a_model_of_format_2_receives_its_training_representation(read_content):
    columns = {"id": pa.array([b"0123456789abcdef", None], pa.uuid()), "until": TIMES}
    content = write_parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    cells = get_cells(read_content(content, build_read_options(list(columns), "label", model_format=2)).rows)
    assert (cells["id"][0], cells["until"][0][:4]) == ("0123456789abcdef", "1816")


def write_json_lines(columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


@pytest.mark.parametrize("write_file", [write_parquet, write_json_lines])
def test_spark_ml_vectors_are_vectors(read_content, write_file):
    dataset = read_content(write_file({"features": SPARK_VECTORS, "label": [0, 1, 0, 1]}))
    np.testing.assert_array_equal(dataset.rows.columns["features"], [[1, 2, 3], [0, 0, 5], [0, 0, 0], [np.nan] * 3])


@pytest.mark.parametrize(
    ("fields", "message"), [({"size": 2**30}, 'write.format."libsvm"'), ({"indices": [3]}, "invalid .* in row 1")]
)
def test_an_invalid_spark_ml_vector_is_rejected(read_content, fields, message):
    with pytest.raises(InvalidInput, match=message):
        read_content(write_parquet({"features": [SPARK_VECTORS[1] | fields], "label": [0]}))


@pytest.mark.parametrize(
    "write_file", [write_parquet, write_json_lines, lambda columns: pd.DataFrame(columns).to_csv(index=False)]
)
@pytest.mark.parametrize("labels", [[["news", "sport"], ["news"]], [[0, 2], [1]]])
def test_lists_are_rejected_as_labels(read_content, write_file, labels):
    content = write_file({"x": [1.5, 2.5], "label": labels})
    with pytest.raises(InvalidInput, match=r"'label' contains lists.*several labels are not supported"):
        read_content(content)
    assert list(read_content(content, build_read_options(["x"], "label")).rows.columns) == ["x"]
