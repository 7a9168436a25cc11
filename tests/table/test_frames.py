"""Equal data gives equal cells from every data frame library."""

import io
import subprocess
import sys
from datetime import date, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmd_table import NESTED_PLACEHOLDER, as_data_set, as_rows, get_categorical_columns, normalize_code
from svmd_table.errors import InvalidInput
from svmd_table.frames import format_period

TIMES = pd.to_datetime(["2024-03-04 01:00:00.123456789", None])
COLUMNS = {
    "duration": (pd.to_timedelta([1_500_000_001, None], unit="ns"), "1.500000001"),
    "seconds": (pd.to_timedelta([90, None], unit="s").as_unit("s"), "90"),
    "nanoseconds": (TIMES, "2024-03-04T01:00:00.123456"),
    "zoned": (TIMES.tz_localize("Europe/Paris"), "2024-03-04T01:00:00.123456+01:00"),
    "date": ([date(2024, 1, 2), None], "2024-01-02T00:00:00"),
    "time": ([time(1, 2), None], "01:02:00"),
    "period": (pd.PeriodIndex(["2024Q1", None], freq="Q"), "2024q1"),
    "category": (pd.Categorical([7, None]), "7"),
    "words": (pd.Categorical(["a", None]), "a"),
    "long category": (pd.Categorical([2**53 + 1, None]), "9007199254740993"),
    "long": (pd.array([2**53 + 1, None], "Int64"), "9007199254740993"),
    "unsigned": (pd.array([2**64 - 1, None], "UInt64"), "18446744073709551615"),
    "decimal": ([Decimal("1.50"), None], "1.5"),
    "boolean": (pd.array([True, None], "boolean"), "1"),
}
FRAME = pd.DataFrame({name: values for name, (values, _) in COLUMNS.items()})


def convert_via_parquet(frame):
    return pq.read_table(io.BytesIO(frame.to_parquet()))


CONVERTERS = {
    "pandas": lambda frame: frame,
    "records": lambda frame: frame.to_dict("records"),
    "lists": lambda frame: {name: list(values) for name, values in frame.items()},
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "batch": pa.RecordBatch.from_pandas,
    "parquet": convert_via_parquet,
}


@pytest.mark.parametrize("container", CONVERTERS)
@pytest.mark.parametrize("row_count", [1, 2], ids=["complete", "with a missing value"])
def test_every_container_gives_the_same_cells(container, row_count):
    table = as_rows(CONVERTERS[container](FRAME[:row_count]))
    cells = {name: list(map(normalize_code, column.tolist())) for name, column in table.columns.items()}
    assert cells == {name: [expected, ""][:row_count] for name, (_, expected) in COLUMNS.items()}


@pytest.mark.parametrize("container", CONVERTERS)
def test_every_container_keeps_nanoseconds_and_the_zone_name(container):
    table = as_rows(CONVERTERS[container](FRAME[["nanoseconds", "zoned"]]))
    assert [column.tolist() for column in table.columns.values()] == [
        ["2024-03-04 01:00:00.123456789", ""],
        ["2024-03-04 01:00:00.123456789+01:00[Europe/Paris]", ""],
    ]


KEY = UUID("12345678-9abc-def0-1234-56789abcdef0")
ARROW_COLUMNS = {
    "struct": (pa.array([{"x": 1.0, "y": 2.0}, None]), NESTED_PLACEHOLDER),
    "uuid": (pa.array([KEY.bytes, None], pa.uuid()), str(KEY)),
    "strings": (pa.array([["a", "b"], None]), NESTED_PLACEHOLDER),
    "booleans": (pa.array([[True, False], None], pa.list_(pa.bool_(), 2)), NESTED_PLACEHOLDER),
    "structs": (pa.array([[{"x": 1.0}], None]), NESTED_PLACEHOLDER),
    "map": (pa.array([[(1, 2)], None], pa.map_(pa.int64(), pa.int64())), NESTED_PLACEHOLDER),
    "binary": (pa.array([b"ab", None]), "ab"),
    "long decimal": (pa.array([Decimal(10**20 + 1), None]), "100000000000000000001"),
}
ARROW_CONVERTERS = {
    "arrow": lambda table: table,
    "arrow arrays": lambda table: {"x": table["x"]},
    "polars": pl.from_arrow,
    "polars series": lambda table: pl.from_arrow(table).to_dict(),
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "records": pa.Table.to_pylist,
}


@pytest.mark.parametrize("container", ARROW_CONVERTERS)
@pytest.mark.parametrize("row_count", [1, 2])
@pytest.mark.parametrize(("values", "expected"), ARROW_COLUMNS.values(), ids=ARROW_COLUMNS)
def test_every_container_gives_the_same_cells_for_arrow_types(values, expected, row_count, container):
    table = as_rows(ARROW_CONVERTERS[container](pa.table({"x": values[:row_count]})))
    assert table.columns["x"].tolist() == [expected, ""][:row_count]


def test_polars_128_bit_integers_are_exact():
    frame = pl.DataFrame({"x": pl.Series([10**20 + 1, None], dtype=pl.Int128)})
    assert as_rows(frame).columns["x"].tolist() == ["100000000000000000001", ""]


def test_a_pandas_index_is_not_a_column_of_an_arrow_table():
    frame = pd.concat([pd.DataFrame({"x": [1.5]})] * 2, keys=["yes", "no"])
    assert list(as_rows(pa.table(frame)).columns) == list(as_rows(frame).columns) == ["x"]


def test_parquet_needs_no_pandas(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "pandas.py").write_text("raise ImportError")
    script = (
        "import sys; import pyarrow.parquet as pq; from svmd_table import as_rows, normalize_code;"
        "table = as_rows(pq.ParquetFile(sys.argv[1]).read());"
        "print(*(normalize_code(column.tolist()[0]) for column in table.columns.values()))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "t.parquet"], cwd=tmp_path, text=True)
    assert output.split() == [expected for _, expected in COLUMNS.values()]


@pytest.mark.parametrize("container", ["pandas", "arrow", "parquet"])
def test_a_categorical_dtype_of_integers_is_recognized(container):
    assert get_categorical_columns(CONVERTERS[container](FRAME)) == ["category", "words", "long category"]


@given(
    st.integers(0, 3000),
    st.sampled_from(["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms", "us", "ns"]),
)
def test_a_period_is_formatted_as_in_pandas(steps, frequency):
    period = pd.Period("1968-02-03", frequency) + steps
    assert format_period(period.ordinal, period.freqstr) == str(period)


def test_numpy_time_scalars_are_converted():
    (wait, day) = as_rows([{"wait": np.timedelta64(2, "m"), "day": np.datetime64("2024-01-02")}]).columns.values()
    assert (wait.tolist(), normalize_code(day[0])) == ([120], "2024-01-02T00:00:00")


def test_a_masked_value_is_missing_in_a_table():
    masked = np.ma.array([1, 2], mask=[False, True])
    for table in ({"a": masked}, [{"a": value} for value in masked], masked.view([("a", masked.dtype)])):
        np.testing.assert_array_equal(as_rows(table).columns["a"], [1, np.nan])


def test_a_masked_value_is_rejected_in_a_matrix_in_y_and_in_sample_weight():
    X = np.ma.masked_equal([[1.0, 2.0], [3.0, -1.0]], -1)
    for rows in (X, list(X)):
        with pytest.raises(InvalidInput, match="masked value at row 1"):
            as_rows(rows)
    for row_arrays in ((X[:, 1], None, None), ([0, 1], X[:, 1], None)):
        with pytest.raises(InvalidInput, match="missing value at row 1"):
            as_data_set(X.data, *row_arrays)
    assert as_rows(X[:1]).tolist() == [[1, 2]]


def test_a_mapping_is_rejected_as_a_column():
    with pytest.raises(InvalidInput, match="'duration' is a mapping"):
        as_rows(FRAME.to_dict())
