"""A multilabel target is rejected, with an error that says so."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from svmd.v1.data_pb2 import Chunk
from svmd.wire.rows import read_chunk
from svmd_table import as_data_set, convert_records_to_table
from svmd_table.errors import InvalidInput

X = np.eye(3)
TAGS = [["a"], ["a", "b"], []]
RECORDS = [{"size": index, "tags": tags} for index, tags in enumerate(TAGS)]


@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X, TAGS),
        (X, list(map(set, TAGS))),
        (X, ["a", ("a", "b"), None]),
        (X, [["a", "b"]] * 3),
        (X, np.eye(3, dtype=int)),
        (X, sparse.eye_array(3, format="csr")),
        (X, pd.DataFrame({"a": [0, 1, 1], "b": [1, 1, 0]})),
        (RECORDS, "tags"),
        (pd.DataFrame(RECORDS), "tags"),
        (pl.DataFrame(RECORDS), "tags"),
        (convert_records_to_table(RECORDS), "tags"),
    ],
)
def test_the_sdk_rejects_several_labels(rows, y):
    with pytest.raises(InvalidInput, match="several labels are not supported"):
        as_data_set(rows, y, None, None)


def test_the_api_rejects_several_labels():
    chunk = Chunk(rows={"count": 2, "width": 1, "values": {"numbers": [1, 2]}}, labels={"integers": [0, 1, 1, 0]})
    with pytest.raises(InvalidInput, match="several labels are not supported"):
        read_chunk(chunk)
