"""The HTTP routes return the same results as gRPC, and match the OpenAPI document."""

import numpy as np
import pytest
import tritonclient.http as triton
from jsonschema import validate
from openapi_spec_validator import validate as validate_document
from sklearn.datasets import load_iris

X, Y = load_iris(return_X_y=True)
RECORDS = [{"length": row[2], "kind": ["low", "high"][label % 2]} for row, label in zip(X.tolist(), Y, strict=True)]


@pytest.fixture(scope="module")
def matrix_model(server):
    """Return the name of a model that takes a matrix, and has no probabilities."""
    with server.connect() as client:
        return client.train("routes-matrix", X, Y).name


@pytest.fixture(scope="module")
def table_model(server):
    with server.connect() as client:
        return client.train("routes-table", RECORDS, Y, tags={"by": "me"}).name


@pytest.mark.parametrize("row_count", [1, 3, 30_000])
@pytest.mark.parametrize("y", [Y, np.array(["a", "é", "c"])[Y], Y == 1])
def test_matrix_predictions_match_the_sdk(server, client, name, y, row_count):
    client.train(name, X, y, probability=True)
    X_test = np.resize(X, (row_count, 4))
    status, response = server.request_json(
        f"/v1/models/{name}:1:predict", {"rows": X_test.tolist(), "scores": True, "probabilities": True}
    )
    expected = client.infer(name, X_test, scores=True, probabilities=True)
    assert (status, response["version"], response["classes"]) == (200, 1, sorted(set(y.tolist())))
    for field in ("labels", "scores", "probabilities"):
        assert response[field] == getattr(expected, field).tolist()


def test_record_predictions_match_the_sdk(server, client, table_model):
    name = table_model
    client.set_alias(name, "canary", 1)
    for records in ([{"length": None, "kind": "new", "extra": [1, {}]}], RECORDS[:1], RECORDS):
        _, response = server.request_json(
            f"/v1/models/{name}@canary:predict", {"records": records, "probabilities": True}
        )
        assert response["probabilities"] == client.predict_proba(name, records).tolist()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        ({"records": [{"é": float("nan")}]}, "send null"),
        ({"rows": [[1, 2, 3, -float("inf")]]}, "Infinity at line 1 column 22"),
        (b"[[1, 2, 3, 4]]", "must be an object"),
        ({"instances": [[1]]}, "'instances'"),
        ({"records": [{}]}, "no columns"),
        ({"rows": []}, "not empty"),
        ({"rows": [[1, 2, 3, 4]], "scores": "no"}, "'scores'"),
        ({"rows": [[1, 2, 3, 4], [1, 2]]}, "row 1"),
        ({"rows": [[1, 2, 3, 4], [1, 2, "3", None]]}, "row 1"),
        ({"rows": [1, 2, 3, 4]}, "list of numbers"),
        ({"rows": [[1, 2, 3]]}, "3 columns"),
        ({"records": [{"a": 1}]}, "takes a matrix"),
        ({"rows": [[1, 2, 3, 4]], "probabilities": True}, "no probabilities"),
    ],
)
def test_invalid_input_reports_its_cause(server, matrix_model, body, cause):
    status, response = server.request_json(f"/v1/models/{matrix_model}:predict", body)
    assert (status, response["reason"]) == (400, "INVALID_INPUT")
    assert cause in response["error"]


def test_an_error_has_its_row_column_and_status(server, table_model):
    predict_path = f"/v1/models/{table_model}:predict"
    _, response = server.request_json(predict_path, {"records": [RECORDS[0], {"length": "long", "kind": "low"}]})
    assert (response["row"], response["column"]) == (1, "length")
    assert server.request_json(predict_path)[0] == 405
    for path in ("/v1/models/absent", "/v1/jobs", "/"):
        status, response = server.request_json(path)
        assert (status, response["reason"]) == (404, "NOT_FOUND")


def test_responses_match_the_openapi_document(server, table_model):
    _, document = server.request_json("/openapi.json")
    validate_document(document)
    responses = {}
    for path, methods in document["paths"].items():
        if not path.endswith("infer"):
            body = {"records": RECORDS[:30]} if "post" in methods else None
            status, responses[path] = server.request_json(
                path.format(ref=table_model, name=table_model, version=1), body
            )
            (operation,) = methods.values()
            assert status == 200
            validate(responses[path], operation["responses"]["200"]["content"]["application/json"]["schema"])
    description = responses["/v1/models/{ref}"]
    assert (description["version"], description["classes"], description["tags"]["by"]) == (1, [0, 1, 2], "me")
    assert [feature["name"] for feature in description["features"]] == ["length", "kind"]
    assert responses["/v1/models/{name}/versions"]["versions"][0]["rows"] == 150


def test_lists_are_paginated(server, client, name):
    for _ in range(2):
        client.train(name, X, Y)
    _, first = server.request_json(f"/v1/models/{name}/versions?page_size=1")
    _, second = server.request_json(f"/v1/models/{name}/versions?page_token={first['next_page_token']}")
    assert [version["version"] for version in first["versions"] + second["versions"]] == [1, 2]


@pytest.mark.parametrize("binary", [False, True])
def test_tritonclient_matches_the_sdk(server, client, name, binary):
    table = {"length": X[:, 2].astype("f"), "kind": np.array(["low", "é"], object)[Y % 2]}
    client.train(name, table, Y == 1, C=1, kernel="rbf", gamma=1)
    triton_client = triton.InferenceServerClient(f"127.0.0.1:{server.settings['http_port']}")
    assert triton_client.is_server_ready()
    assert triton_client.is_model_ready(name, "1")
    assert not triton_client.is_model_ready(name, "2")
    assert [tensor["name"] for tensor in triton_client.get_model_metadata(name)["inputs"]] == list(table)
    inputs = [triton.InferInput(key, [150], triton.np_to_triton_dtype(cells.dtype)) for key, cells in table.items()]
    result = triton_client.infer(name, [tensor.set_data_from_numpy(table[tensor.name()], binary) for tensor in inputs])
    np.testing.assert_array_equal(result.as_numpy("label"), client.predict(name, table))
    np.testing.assert_array_equal(result.as_numpy("probabilities"), client.predict_proba(name, table))
