"""Explanations of predictions by column and by word."""

import numpy as np
import pytest
from scipy import sparse

from svmd_solver import LinearSVC
from svmd_solver.pipeline import explain
from svmd_table import as_rows
from svmd_table.errors import InvalidInput
from tests.local_training import train
from tests.reference import make_blobs
from tests.tables import TOPICS, make_birds, make_loans, make_support_requests

X, Y = make_blobs(600, 4, 3, 1.5)


@pytest.mark.parametrize(
    ("rows", "y", "options"),
    [
        (X, Y > 0, {"scale": "standard"}),
        (sparse.csr_array(X * (X > 1)), Y > 0, {}),
        (sparse.csr_array(X * (X > 1)), Y > 0, {"algorithm": "linear_svc"}),
        (X, X[:, 0] * X[:, 1], {"algorithm": "svr", "max_support_vectors": 20}),
        (X, X[:, 0], {"algorithm": "svr", "epsilon": 1e6}),
        (X, None, {"algorithm": "one_class"}),
        (make_loans(), "status", {}),
    ],
)
def test_base_and_contributions_sum_to_the_score(rows, y, options):
    model = train(rows, y, **options)
    result = explain(model.pipeline, as_rows(rows))
    np.testing.assert_allclose(result.base + result.contributions.sum(axis=1), result.scores)
    np.testing.assert_allclose(result.scores, model.decision_function(rows), atol=1e-3)
    np.testing.assert_array_equal(result.labels, model.predict(rows))
    single_row_result = explain(model.pipeline, as_rows(rows[300:301]))
    np.testing.assert_array_equal(single_row_result.contributions, result.contributions[300:301])
    assert result.rivals is None


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_multiclass_score_is_the_margin_over_the_runner_up(multiclass):
    model = train(X, Y, multiclass=multiclass)
    result = explain(model.pipeline, X)
    scores = model.decision_function(X)
    np.testing.assert_array_equal(result.rivals, scores.argsort()[:, -2])
    if multiclass == "ovr":
        expected = np.diff(np.sort(scores))[:, -1]
    else:
        pair_indices = result.labels + result.rivals - 1
        pair_margins = model.pipeline.predict(X, scores=True, pair_margins=True).scores[np.arange(600), pair_indices]
        expected = pair_margins * np.sign(result.rivals - result.labels)
    np.testing.assert_allclose(result.scores, expected, atol=1e-3)


def test_linear_model_contributions_are_exact():
    model = train(X, Y > 0, algorithm="linear_svc")
    expected = (X - X.mean(axis=0)) * LinearSVC().fit(X, Y > 0).coef_
    np.testing.assert_allclose(explain(model.pipeline, X).contributions, expected, atol=1e-9)


def test_table_is_explained_by_its_input_columns():
    table = make_birds(300)
    model = train(table, "species")
    result = explain(model.pipeline, as_rows(table))
    assert result.columns == ["Mass", "bill", "island"]
    np.testing.assert_array_equal(result.labels, model.predict(table))
    with pytest.raises(InvalidInput, match="row 299"):
        explain(model.pipeline, as_rows(table.assign(Mass=[1] * 299 + ["heavy"])))


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}])
def test_text_is_explained_only_by_words_that_it_contains(options):
    model = train(make_support_requests()[["body", "size", "team"]], "team", text=["body"], **options)
    bodies = ["Please, my PARCEL is with the courier", "zzz", ""]
    result = explain(model.pipeline, as_rows({"body": bodies, "size": [0.0] * 3}))
    (words,) = result.words[0].values()
    assert result.labels[0] == "delivery"
    assert next(iter(words)) in TOPICS["delivery"]
    assert all(word in bodies[0].lower().replace(",", "") for word in words)
    assert result.words[1:] == [{}, {}]
    assert result.contributions[2, result.columns.index("body")] == 0


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_rare_features_of_the_training_matrix_are_not_disclosed(convert):
    X, y = make_blobs(300, 400, density=0.02)
    contributions = explain(train(convert(X), y).pipeline, as_rows(convert(np.eye(1, 400)))).contributions
    assert np.flatnonzero(np.abs(contributions) > 1e-12).tolist() == [0]
