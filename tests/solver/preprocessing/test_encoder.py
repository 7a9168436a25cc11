"""Serialization of each column type, and the encoding of whole tables."""

from collections import Counter

import numpy as np
import pytest
from scipy import sparse

from svmd_solver import SVC
from svmd_solver.pipeline import Pipeline, serialize_pipeline
from svmd_solver.preprocessing import (
    CategoricalColumn,
    Encoder,
    IgnoredColumn,
    NumericColumn,
    PreprocessingMode,
    Preprocessor,
    fit_preprocessor,
)
from svmd_solver.preprocessing.date_categories import DateCategoriesColumn
from svmd_solver.preprocessing.preprocessor import deserialize_column, serialize_column
from svmd_table import Table, cells, to_text_column
from svmd_table.errors import InvalidInput
from tests.solver.preprocessing.fitting import encode_table, fit_table
from tests.tables import make_birds

TABLE = Table(
    {
        "color": to_text_column(["red", "blue", "red", "blue"]),
        "size": to_text_column(["1", "2", "6", "big"]),
        "day": to_text_column(["25/03/2024", "2024-03-25", "01/04/2024", "01/04/2024"]),
        "note": to_text_column(["a", "b", "c", "d"]),
    }
)
COLUMNS = [
    CategoricalColumn(name="color"),
    NumericColumn(name="size", lenient=True),
    DateCategoriesColumn(name="day", dates="day first"),
    IgnoredColumn(name="note", reason="listed in ignore"),
]
DAYS = ["2024-03-25T00:00:00", "2024-04-01T00:00:00"]
STORED = [
    {"name": "color", "kind": "categorical", "categories": ["blue", "red"], "exact": True, "parser_version": 2},
    {"name": "size", "kind": "numeric", "lenient": True, "fill": 2.0, "low": 1.0, "high": 6.0},
    {
        "name": "day",
        "kind": "categorical",
        "categories": DAYS,
        "dates": "day first",
        "exact": True,
        "parser_version": 2,
    },
    {"name": "note", "kind": "ignored", "reason": "listed in ignore"},
]


@pytest.mark.parametrize(("column", "stored"), list(zip(COLUMNS, STORED, strict=True)))
def test_a_column_is_stored_with_these_fields_in_this_order(column, stored):
    before = column.model_copy()
    fitted = column.fit(TABLE.columns[column.name]).column
    assert list(serialize_column(fitted).items()) == list(stored.items())
    assert deserialize_column(stored) == fitted
    assert type(deserialize_column(stored)) is type(column)
    assert column == before


@pytest.mark.parametrize("stored", [{"name": "x", "kind": "audio"}, {"name": "x", "kind": []}, {"name": "x"}, "x"])
def test_a_column_of_an_unknown_kind_is_rejected(stored):
    with pytest.raises(ValueError, match="a kind that this version of svmd does not support"):
        Preprocessor.model_validate({"columns": [stored]})


def test_numeric_features_come_first_and_drift_values_are_counted():
    encoder = Encoder(Preprocessor.model_validate({"columns": STORED}), 0)
    rows = Table(
        {
            "size": np.array([np.nan, 13]),
            "color": to_text_column(["red", "green"]),
            "day": to_text_column(["1 Apr 2024", ""]),
        }
    )
    drift = Counter()
    assert encoder.transform_without_matrix_scaler(rows, drift).tolist() == [[2, 0, 1, 0, 1], [13, 0, 0, 0, 0]]
    assert drift == {"gaps": 2, "out_of_range": 1, "unseen_categories": 1}


def test_many_categories_give_the_same_features_in_a_sparse_matrix():
    rng = np.random.default_rng(0)
    table = Table(
        {"size": rng.normal(size=900), "code": to_text_column([f"c{index}" for index in rng.integers(0, 200, 900)])}
    )
    preprocessor = fit_preprocessor(
        table, np.ones(900), "robust", [NumericColumn(name="size"), CategoricalColumn(name="code")]
    )
    preprocessor.weights = rng.random(Encoder(preprocessor, 0).width)
    large_batch = Encoder(preprocessor, 0)(table)
    small_batch = Encoder(preprocessor, 0)(table[:5])
    assert (sparse.issparse(large_batch), sparse.issparse(small_batch)) == (True, False)
    np.testing.assert_array_equal(large_batch[:5].toarray(), small_batch)


def test_a_pipeline_predicts_from_raw_rows_and_describes_its_columns():
    preprocessor = fit_preprocessor(TABLE, np.ones(4), "standard", COLUMNS)
    model = SVC(C=100).fit(Encoder(preprocessor, 0)(TABLE), [0, 1, 0, 1]).model_
    pipeline = Pipeline.from_bytes(serialize_pipeline(model, preprocessor))
    assert pipeline.predict(TABLE).y_pred.tolist() == [0, 1, 0, 1]
    with pytest.raises(InvalidInput, match="the model takes a table with the columns color, size, day,"):
        pipeline.predict(np.zeros((1, 5)))
    features = pipeline.preprocessor.describe()
    assert [feature.treatment for feature in features] == [
        "one-hot encoded, 2 categories",
        "missing and non-numeric values filled with 2, standardized",
        "one-hot encoded, 2 dates",
        "dropped: listed in ignore",
    ]
    assert [feature.fill for feature in features if feature.fill is not None] == [2.0]


def test_columns_and_categories_match_after_normalization():
    preprocessor = fit_table(make_birds().drop(columns="species"), PreprocessingMode.AUTOMATIC, "robust")
    expected = encode_table(preprocessor, [{"Mass": 3000.0, "bill": 40.0, "island": "Dream"}])[0]
    record = {"ISLAND_": "  dREAM.\u200b", "extra": "x", "Bill": "40", "mass": 3000}
    assert encode_table(preprocessor, [record]) == (expected, {})


def test_a_missing_column_or_a_non_numeric_cell_is_rejected():
    frame = make_birds().drop(columns="species")
    preprocessor = fit_table(frame)
    with pytest.raises(InvalidInput, match="needs the column 'bill'"):
        encode_table(preprocessor, frame.drop(columns="bill"))
    with pytest.raises(InvalidInput, match="has 'long' at row 0"):
        encode_table(preprocessor, frame.assign(bill="long"))


def test_names_in_another_case_are_matched_in_linear_time(monkeypatch):
    names = [f"Column {number}" for number in range(1000)]
    encoder = Encoder(Preprocessor(columns=[NumericColumn(name=name) for name in names]), len(names))
    calls = []
    monkeypatch.setattr(cells, cells.normalize_column_name.__name__, lambda name: calls.append(name) or name.lower())
    X = encoder(Table({name.upper(): np.array([index]) for index, name in enumerate(names)}))
    assert X.tolist() == [list(range(1000))]
    assert 0 < len(calls) <= 3 * len(names)
