"""A large JSON body is decoded in a worker process and scored in parts, with the results of a single call."""

import asyncio
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import tritonclient.http as triton

from svmd import InvalidInput, Unavailable
from svmd_server.api.http.json_workers import JsonWorkerPool
from svmd_server.api.http.requests import RowsBody, split_body
from tests.reference import make_blobs
from tests.server.api.http.worker_tasks import exit_process, get_process_id
from tests.tables import make_support_requests

X, Y = make_blobs(90, 4, 3)
ROW_COUNT = 30_000
MATRIX = np.resize(X, (ROW_COUNT, 4))
RECORDS = [{"size": row[0], "kind": "abc"[label]} for row, label in zip(X.tolist(), Y, strict=True)]


def post_large_body(server, path, body):
    data = json.dumps(body).encode()
    assert len(data) > 1 << 20
    return server.request_json(path, data)


def test_records_match_the_sdk_and_have_drift_counts(server, client, name):
    client.train(name, RECORDS, np.array(["x", "y", "z"])[Y], C=1, kernel="rbf", gamma=1)
    records = [{"size": None, "kind": "a"}, *RECORDS * 400, {"kind": "b"}]
    status, response = post_large_body(server, f"/v1/models/{name}:predict", {"records": records, "scores": True})
    expected = client.infer(name, records, scores=True)
    assert (status, response["labels"]) == (200, expected.labels.tolist())
    assert response["scores"] == expected.scores.tolist()
    assert response["drift"]["gaps"] == 2
    _, response = post_large_body(server, f"/v1/models/{name}:drift", {"records": records})
    assert response["drift"]["rows"] == len(records)


def test_explained_words_have_their_row_indices_in_the_whole_body(server, client, name):
    table = make_support_requests()
    client.train(name, table, "team", C=1, kernel="linear")
    records = [record | {"padding": "x" * 30_000} for record in table.drop(columns="team")[:40].to_dict("records")]
    _, response = post_large_body(server, f"/v1/models/{name}:explain", {"records": records})
    _, expected = server.request_json(
        f"/v1/models/{name}:explain", {"records": [record | {"padding": ""} for record in records]}
    )
    assert response == expected
    assert response["words"][-1]["row"] == 39


def test_tensors_match_the_sdk(server, client, name):
    client.train(name, X, Y, probability=True)
    tensor = {"name": "input", "datatype": "FP64", "shape": MATRIX.shape, "data": MATRIX.tolist()}
    _, response = post_large_body(server, f"/v2/models/{name}/infer", {"inputs": [tensor], "id": "7"})
    outputs = {output["name"]: np.reshape(output["data"], output["shape"]) for output in response["outputs"]}
    assert response["id"] == "7"
    np.testing.assert_array_equal(outputs["label"], client.predict(name, MATRIX))
    np.testing.assert_array_equal(outputs["probabilities"], client.predict_proba(name, MATRIX))


def test_binary_tensors_match_the_sdk(server, client, name):
    client.train(name, RECORDS, Y, C=1, kernel="rbf", gamma=1)
    sizes = np.resize(X[:, 0], 100_000)
    table = {"size": sizes, "kind": np.resize(np.array(["a", "b", "é"], object), len(sizes))}
    inputs = [
        triton.InferInput(key, [len(sizes)], triton.np_to_triton_dtype(values.dtype)).set_data_from_numpy(values)
        for key, values in table.items()
    ]
    with triton.InferenceServerClient(f"127.0.0.1:{server.settings['http_port']}") as triton_client:
        result = triton_client.infer(name, inputs)
    np.testing.assert_array_equal(result.as_numpy("probabilities"), client.predict_proba(name, table))


def test_a_one_dimensional_input_is_one_row_of_a_matrix(server, client, name):
    wide, labels = make_blobs(10, 70_000)
    client.train(name, wide, labels)
    tensor = {"name": "input", "datatype": "FP64", "shape": [70_000], "data": wide[0].tolist()}
    _, response = post_large_body(server, f"/v2/models/{name}/infer", {"inputs": [tensor]})
    assert response["outputs"][0]["data"] == client.predict(name, wide[:1]).tolist()


def test_an_error_has_its_row_index_in_the_whole_body(server, client, name):
    client.train(name, RECORDS, Y, C=1, kernel="rbf", gamma=1)
    records = [*RECORDS * 400, {"size": "large", "kind": "a"}]
    status, response = post_large_body(server, f"/v1/models/{name}:predict", {"records": records})
    assert (status, response["row"], response["column"]) == (400, 36_000, "size")
    assert "row 36000" in response["error"]


def test_a_worker_reports_errors_and_is_replaced_if_it_dies():
    async def run_tasks():
        pool = JsonWorkerPool()
        with pytest.raises(InvalidInput, match="row 1") as caught:
            await pool.run_task(partial(split_body, RowsBody, False), [b'{"rows": [[1], ', b"[1, 2]]}"])
        assert caught.value.row == 1
        with pytest.raises(Unavailable, match="exit code 3"):
            await pool.run_task(exit_process, [])
        assert await pool.run_task(get_process_id, []) != [os.getpid()]

    asyncio.run(run_tasks())


def test_a_worker_does_not_import_the_solver():
    modules = ", ".join(f"svmd_server.api.http.{name}" for name in ("json_workers", "requests", "responses"))
    code = f"import sys, {modules}; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
