"""The table estimators name invalid or ambiguous arguments."""

import pandas as pd
import pytest

from svmd_server import load_model
from svmd_solver import TableClassifier, TableRegressor
from svmd_table.errors import InvalidInput

X = pd.DataFrame({"size": [1.5, 2.5, 3.5, 4.5], "color": ["red", "blue", "red", "blue"]})
Y = [0, 0, 1, 1]


@pytest.mark.parametrize("rows", [X["color"], ["red", "blue"], [[1, 2], [3]], "rows.csv", None])
def test_input_that_is_not_a_table_is_rejected(rows):
    with pytest.raises(InvalidInput, match="takes a table: a data frame"):
        TableClassifier().fit(rows, Y)
    with pytest.raises(InvalidInput, match="takes a table: a data frame"):
        TableClassifier().fit(X, Y).predict(rows)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"ignore": 3}, Y, "no column '3'; it has size, color"),
        ({"time": 3}, Y, "time is 3, but must be the name of one column"),
        ({"search": {"grid": [1]}}, Y, r"grid is \[1\], but must be a dict"),
        ({}, "label", "no column of that name; it has size, color"),
        ({}, pd.cut(X["size"], 2), "convert values such as Interval"),
    ],
)
def test_invalid_argument_is_named(parameters, y, message):
    with pytest.raises(InvalidInput, match=message):
        TableClassifier(**parameters).fit(X, y)


@pytest.mark.parametrize("estimator_type", [TableClassifier, TableRegressor])
def test_score_requires_y(estimator_type):
    with pytest.raises(InvalidInput, match="score requires y"):
        estimator_type().fit(X, Y).score(X, None)


def test_array_for_a_model_with_named_columns_warns_of_their_order():
    classifier = TableClassifier(C=1).fit(X, Y)
    with pytest.warns(UserWarning, match="columns are taken to be size, color"):
        assert classifier.predict(X.to_numpy()).tolist() == classifier.predict(X).tolist()


def test_loaded_model_without_probabilities_has_no_predict_proba(tmp_path):
    path = tmp_path / "model.svmd"
    path.write_bytes(TableClassifier(probability=False).fit(X, Y).to_bytes())
    assert not hasattr(load_model(path), "predict_proba")
