"""The server returns the library's evaluations, explanations and drift reports, and exports drift as metrics."""

from dataclasses import asdict

import numpy as np
import pytest
from sklearn import svm

from svmd import Conflict, InvalidInput
from svmd_solver.pipeline import Pipeline, explain
from svmd_table import as_rows
from tests.reference import make_blobs
from tests.solver.pipeline.helpers import check_drift, evaluate, make_customers
from tests.tables import make_birds, make_support_requests

X, Y = make_blobs(200, 4, 3, 1.5)
TEXT_TABLE = make_support_requests(100)


def assert_same_result(server_result, library_result, name):
    """Compare all fields. Only the server's result has a name and a version."""
    expected = asdict(library_result) | {"name": name, "version": 1}
    if expected.get("drift"):
        expected["drift"] |= {"name": name, "version": 1}
    np.testing.assert_equal(asdict(server_result), expected)


@pytest.mark.parametrize(
    ("rows", "y", "options", "positive"),
    [
        (X, Y, {"probability": True}, None),
        (X, Y > 0, {}, False),
        (X, X[:, 0], {"algorithm": "svr"}, None),
        (X, np.where(Y == 0, "fire", "ok"), {"algorithm": "one_class"}, "fire"),
        (TEXT_TABLE[["body", "size"]], TEXT_TABLE.team, {"text": "body"}, "login"),
    ],
    ids=["multiclass", "binary", "regression", "one_class", "text"],
)
def test_server_results_equal_the_library_results(client, name, tmp_path, rows, y, options, positive):
    client.train(name, rows, None if options.get("algorithm") == "one_class" else y, **options)
    pipeline = Pipeline.from_bytes(client.export_model(name, tmp_path / "model.svmd").read_bytes())
    arguments = {"sample_weight": np.linspace(0, 2, len(y)), "positive": positive}
    assert_same_result(client.evaluate(name, rows, y, **arguments), evaluate(pipeline, rows, y, **arguments), name)
    assert_same_result(client.explain(name, rows), explain(pipeline, as_rows(rows)), name)
    assert_same_result(client.drift(name, rows), check_drift(pipeline, rows), name)


def test_explain_over_http_and_error_row_numbers(client, server, name):
    table = make_birds(300)
    client.train(name, table, "species", C=1, gamma=0.1)
    expected = client.explain(name, table[1:3])
    _, response = server.request_json(f"/v1/models/{name}:explain", {"records": table[1:3].to_dict("records")})
    assert response["contributions"] == expected.contributions.tolist()
    assert response["rivals"] == expected.rivals.tolist()
    with pytest.raises(InvalidInput, match="row 299"):  # In the SDK's second request.
        client.explain(name, table.assign(Mass=[1] * 299 + ["heavy"]))


def test_drift_over_http(client, server, name):
    X, y = make_blobs(2000, 3)
    client.train(name, X, y)
    _, response = server.request_json(f"/v1/models/{name}:drift", {"rows": (X + np.array([0.5, 0, 0])).tolist()})
    assert response["drift"]["shifted"] == ["0"]


def test_model_without_a_summary_is_evaluated_but_not_explained(client, name):
    estimator = svm.SVC().fit(X, Y > 0)
    client.import_model(name, estimator)
    for method in (client.explain, client.drift):
        with pytest.raises(Conflict, match="needs retraining"):
            method(name, X)
    assert client.evaluate(name, X, estimator.predict(X)).drift is None


def test_summary_is_kept_by_export_and_import(client, name, tmp_path):
    client.train(name, X, Y)
    client.import_model(name, client.export_model(name, tmp_path / "model.svmd"))
    original, reimported = (client.explain(f"{name}:{version}", X[:9]).contributions for version in (1, 2))
    np.testing.assert_array_equal(original, reimported)


def test_drift_metrics_follow_recent_predictions(client, server, name):
    table = make_customers(2500, 0)[["minutes", "plan", "churned"]]
    client.train(name, table, "churned")

    def get_shifted_flag(column):
        return server.fetch_metric(f'svmd_column_shifted{{column="{column}",model="{name}",version="1"}}')

    for record in table.assign(minutes=table.minutes * 1.5)[:100].to_dict("records"):
        client.predict(name, [record])
    assert (get_shifted_flag("minutes"), get_shifted_flag("plan")) == (1, 0)
    assert server.fetch_metric(f'svmd_score_shift{{model="{name}",version="1"}}') > 0.2
    for _ in range(10):
        client.predict(name, table)
    assert get_shifted_flag("minutes") == 0


def test_drift_metrics_are_limited_to_50_columns(client, server, name):
    X, y = make_blobs(100, 300)
    client.train(name, X, y)
    client.predict(name, X)
    series = [
        line for line in server.fetch_metrics().splitlines() if line.startswith("svmd_column_shift{") and name in line
    ]
    assert len(series) == 50
