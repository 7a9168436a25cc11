"""The rules that infer a column's type, and the precedence of the types that the user specifies."""

import numpy as np
import pytest

from svmd_solver.preprocessing import (
    CategoricalColumn,
    ColumnChoices,
    IgnoredColumn,
    NumericColumn,
    PreprocessingMode,
    choose_columns,
)
from svmd_solver.preprocessing.date_categories import DateCategoriesColumn
from svmd_solver.preprocessing.type_inference import infer_column
from svmd_table import NESTED_PLACEHOLDER, NumberFormat, Table, to_text_column
from svmd_table.errors import InvalidInput
from tests.solver.preprocessing.fitting import encode_table, fit_table


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("x", np.full(4, np.nan), "all values are missing"),
        ("x", np.array([3, 3, np.nan]), "constant value"),
        ("Unnamed: 0", np.array([0, 1, 0, 1]), "row index of a data frame"),
        ("x", np.arange(1, 6), "likely a row number or an ID"),
        ("x", np.arange(130, 100, -1), "likely a row number or an ID"),
        ("user_id", np.array([70, 3, 912]), "likely a row number or an ID"),
        ("x", to_text_column([NESTED_PLACEHOLDER, NESTED_PLACEHOLDER, "a"]), "contains lists or records"),
        ("x", to_text_column([f"R-{number}" for number in range(30)]), "most values are unique, like IDs"),
        ("id", to_text_column(["a", "b", "c"]), "most values are unique, like IDs"),
        ("x", to_text_column(["a", "a"]), "constant value"),
    ],
)
def test_an_uninformative_column_is_dropped(name, cells, reason):
    assert infer_column(name, cells, PreprocessingMode.MANUAL) == IgnoredColumn(name=name, reason=reason)


@pytest.mark.parametrize(
    ("cells", "column_type"),
    [
        (np.arange(1, 5), NumericColumn),
        (np.arange(40) + 0.5, NumericColumn),
        (to_text_column(["1.5", "", "2"]), NumericColumn),
        (to_text_column(["a", "b", "c"]), CategoricalColumn),
        (to_text_column(["a", "a", ""]), CategoricalColumn),
        (to_text_column(["1", "2", "many", "many"]), CategoricalColumn),
    ],
)
def test_other_columns_are_numeric_or_categorical(cells, column_type):
    assert infer_column("x", cells, PreprocessingMode.MANUAL) == column_type(name="x")


@pytest.mark.parametrize(
    ("cells", "word"),
    [
        (["1", "2", "oops"], "oops"),
        ([*map(str, range(11)), *["lots"] * 20], "lots"),
        ([*(f"{number}%" for number in range(11)), "lots"], "lots"),
    ],
)
def test_text_in_a_numeric_column_is_rejected(cells, word):
    with pytest.raises(InvalidInput, match=f"is numeric, but has '{word}'"):
        infer_column("x", to_text_column(cells), PreprocessingMode.MANUAL)


def test_a_specified_type_overrides_inference_and_date_categories_are_still_detected():
    table = Table({"Row": np.arange(6), "day": to_text_column(["25/03/2024", "01/04/2024"] * 3)})
    assert choose_columns(table, ColumnChoices(numeric=["row"], categorical=["day"]), PreprocessingMode.MANUAL) == [
        NumericColumn(name="Row", lenient=True, number_format=NumberFormat()),
        DateCategoriesColumn(name="day", dates="day first"),
    ]
    with pytest.raises(InvalidInput, match="two different types"):
        choose_columns(table, ColumnChoices(numeric=["Row"], ignore=["Row"]), PreprocessingMode.MANUAL)
    with pytest.raises(InvalidInput, match="all columns were dropped"):
        choose_columns(table, ColumnChoices(ignore=["day"]), PreprocessingMode.MANUAL)


CUSTOMER_IDS = np.arange(120) % 30 * 7
SENTENCES = to_text_column([f"the parcel with number {number} has not come yet" for number in range(40)])
NAMES = to_text_column([f"Ada{'abcdefgh'[number % 8]} Lovelace{'abcde'[number // 8]}" for number in range(40)])


@pytest.mark.parametrize(
    ("name", "cells", "kinds"),
    [
        ("x", np.array([3, 3, np.nan]), "ignored numeric numeric"),
        ("x", np.array([3, 3]), "ignored ignored numeric"),
        ("x", to_text_column(["OK", "OK"]), "ignored ignored categorical"),
        ("x", np.arange(1960, 2020), "numeric numeric ignored"),
        ("fiscal_week", np.arange(1, 53), "numeric numeric ignored"),
        ("customer_id", CUSTOMER_IDS, "numeric categorical numeric"),
        ("customers", CUSTOMER_IDS, "numeric numeric numeric"),
        ("x", to_text_column([f"2024-03-{day:02} 10:00" for day in range(1, 32)]), "time time time"),
        ("x", SENTENCES, "text text ignored"),
        ("x", NAMES, "ignored ignored ignored"),
        ("x", np.ones((3, 4)), "vector vector vector"),
    ],
)
def test_inferred_type_in_manual_automatic_and_one_class_mode(name, cells, kinds):
    assert [infer_column(name, cells, mode).kind for mode in PreprocessingMode] == kinds.split()


def test_unique_long_integers_are_ids_unless_float64_distinguishes_them():
    assert "like IDs" in infer_column("x", 2**60 + np.arange(40), PreprocessingMode.MANUAL).reason
    nanoseconds = 2**60 + np.append(np.arange(40) * 10**9, 1)
    assert infer_column("x", nanoseconds, PreprocessingMode.MANUAL).kind == "numeric"


def test_a_nested_column_is_dropped_and_a_nested_cell_in_a_used_column_is_rejected():
    records = [{"size": row / 2, "meta": {"seen": [row]}} for row in range(20)]
    preprocessor = fit_table(records, PreprocessingMode.AUTOMATIC)
    assert preprocessor.describe()[1].treatment == "dropped: contains lists or records"
    assert encode_table(preprocessor, [{"size": 1, "tags": ["a"]}]) == ([[1]], {})
    with pytest.raises(InvalidInput, match="'size' has a list or a mapping at row 1"):
        encode_table(preprocessor, [{"size": 1}, {"size": [1]}])
    records[3]["size"] = [1.5]
    with pytest.raises(InvalidInput, match="'size' has a list or a mapping at row 3"):
        fit_table(records, PreprocessingMode.AUTOMATIC)
