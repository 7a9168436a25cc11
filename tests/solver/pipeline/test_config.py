"""Inference of the task from a table's target, and parsing of regression targets that are text."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from svmd_solver.pipeline import TrainingConfig
from svmd_table import as_labels, to_text_column
from svmd_table.errors import InvalidInput
from tests.local_training import train

SIZES = np.linspace(1, 30, 75)
PRICES = (SIZES * 997).round()
FORMATTED_PRICES = [f"${price:,.0f}" for price in PRICES]


def parse_targets(labels):
    y = to_text_column(labels)
    return TrainingConfig().resolve(is_table=True, y=y).parse_targets(y).tolist()


@pytest.mark.parametrize("pattern", ["${:,.0f}", "{:.1f}%", "{:.0f} kg", "{:,.0f}", "{:.1f}"])
def test_many_numbers_as_text_are_a_regression_target(pattern):
    assert parse_targets(list(map(pattern.format, PRICES))) == PRICES.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        ["$9.99", "$19.99", "$29.99"] * 20,
        [f"{250 + index / 10:.1f}" for index in range(30)] * 4,
        [*map(str, range(30)), "other"] * 4,
        [f"{row}{seat}" for row in range(10) for seat in "ABC"] * 4,
        [*"ABCDE", *(f"{code:04}" for code in range(100, 300, 3))],
    ],
    ids=["price levels", "decimal codes", "codes and a word", "seats", "zero-padded codes"],
)
def test_codes_and_repeated_levels_are_classes(labels):
    assert parse_targets(labels) == labels


@pytest.mark.parametrize("cell", ["..", "#NULL!", "NA", "500 kg"])
@pytest.mark.parametrize("labels", [FORMATTED_PRICES, list(map(str, SIZES))], ids=["formatted", "unformatted"])
def test_missing_value_marker_or_other_unit_is_rejected(labels, cell):
    with pytest.raises(InvalidInput, match=f"y is numeric, but has '{re.escape(cell)}' at row 75"):
        parse_targets([*labels, *[cell] * 5])


def test_many_distinct_markers_do_not_turn_a_continuous_target_into_classes():
    with pytest.raises(InvalidInput, match="y is numeric, but has '<1' at row 75"):
        parse_targets([*map(str, SIZES), "<1", "<2", ">900", "#REF!", ".."])


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1.5, ".."], r"the text '\.\.' at row 1"), ([1, 2**63 + 1], "beyond int64 at row 1")],
)
def test_label_of_an_unsupported_type_is_located(labels, message):
    with pytest.raises(InvalidInput, match=message):
        as_labels(labels, "y")


@pytest.mark.parametrize(
    ("y", "keywords", "class_count"),
    [
        (np.arange(260) % 7 + 3, {}, 7),
        (np.arange(260) % 26 + 1, {}, 26),
        (np.arange(260) % 26 + 101, {}, 0),
        (np.arange(260) % 26 + 101, {"algorithm": "svc"}, 26),
        (np.arange(260) % 7 + 3, {"epsilon": 0.5}, 0),
        (np.arange(260) % 7 / 2, {}, 0),
    ],
)
def test_few_integers_and_class_codes_are_classes(y, keywords, class_count):
    info = train({"x": y + np.random.default_rng(0).normal(0, 0.1, 260)}, y, **keywords).info
    assert len(info.classes) == class_count
    assert any("if they are classes" in hint for hint in info.hints) == (not class_count and y.dtype == int)


def test_categorical_dtype_makes_a_target_classes():
    frame = pd.DataFrame({"size": SIZES, "code": pd.Categorical(np.arange(75) // 3 * 10)})
    for X, y in [(frame, "code"), (pa.table(frame), "code"), (frame[["size"]], frame.code.array)]:
        assert len(train(X, y, C=1).info.classes) == 25
    assert train(frame, "code", C=1, algorithm="svr").info.classes == []
