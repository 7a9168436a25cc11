"""Vector columns: conversion from every container, and the wire format."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from svmd.v1 import data_pb2 as pb
from svmd.wire.rows import read_rows, write_rows
from svmd_table import NESTED_PLACEHOLDER, as_rows
from svmd_table.errors import InvalidInput

LISTS = [[1.0, 2.5], None, [3.0, -4.0]]
MATRIX = [[1.0, 2.5], [np.nan, np.nan], [3.0, -4.0]]


def to_message(X):
    message = pb.Rows()
    write_rows(message, as_rows(X))
    return message


@pytest.mark.parametrize(
    "X",
    [
        {"v": LISTS},
        {"v": np.array(MATRIX)},
        [{"v": vector} for vector in LISTS],
        pd.DataFrame({"v": [np.array(LISTS[0]), np.nan, tuple(LISTS[2])]}),
        pl.DataFrame({"v": LISTS}),
        pl.DataFrame({"v": LISTS}, schema={"v": pl.Array(pl.Float32, 2)}),
        pa.table({"v": LISTS}),
        pa.table({"v": pa.array(LISTS, pa.list_(pa.float32(), 2))}),
    ],
)
def test_every_container_gives_one_raw_buffer(X):
    message = to_message(X)
    assert message.table[0].vector_length == 2
    assert message.table[0].values.raw
    np.testing.assert_array_equal(read_rows(message).columns["v"], MATRIX)


def test_float32_stays_float32():
    assert len(to_message([{"v": np.ones(8, np.float32)}]).table[0].values.raw) == 32


def test_lists_in_record_messages_are_vectors():
    message = pb.Rows()
    for vector in LISTS:
        message.records.add().update({"v": vector})
    np.testing.assert_array_equal(read_rows(message).columns["v"], MATRIX)


def test_a_short_vector_is_padded_with_nan():
    np.testing.assert_array_equal(as_rows({"v": [[1], [2, 3]]}).columns["v"], [[1, np.nan], [2, 3]])


@pytest.mark.parametrize("cell", [["a"], [[1.0]], [[1], [1, 2]], [True], {"a": 1}])
def test_other_containers_are_not_vectors(cell):
    assert as_rows([{"v": cell}, {"v": [1.0]}]).columns["v"].tolist() == [NESTED_PLACEHOLDER, NESTED_PLACEHOLDER]


@pytest.mark.parametrize("length", [-1, 4])
def test_a_buffer_must_hold_whole_vectors(length):
    message = to_message({"v": LISTS})
    message.table[0].vector_length = length
    with pytest.raises(InvalidInput, match="'v' has vector_length"):
        read_rows(message)
