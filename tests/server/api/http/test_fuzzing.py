"""Fuzzing of every HTTP route, by mutating one part of a valid request. None may cause an internal error."""

import copy
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmd_server.api.http.routes import ROUTES
from tests.reference import make_blobs

X, Y = make_blobs(40, 2)
TABLE = {"a": X[:, 0], "b": list("wxyz") * 10, "v": X}
RECORD = {"a": 1.5, "b": "x", "v": [1, 2]}
ROWS_BODIES = [
    ("matrix", {"rows": [[1, 2], [3, 4]]}),
    ("table", {"records": [RECORD]}),
    ("table", {"records": [RECORD] * 2}),
]
TENSORS = [
    {"name": "a", "datatype": "FP64", "shape": [1], "data": [1.5]},
    {"name": "b", "datatype": "BYTES", "shape": [1], "data": ["x"]},
    {"name": "v", "datatype": "INT32", "shape": [1, 2], "data": [[1, 2]]},
]
INFER_BODIES = [
    ("matrix", {"inputs": TENSORS[2:], "outputs": [{"name": "label"}]}),
    ("table", {"inputs": TENSORS, "id": "7"}),
]
DEEPLY_NESTED = [[]]
for _ in range(200):
    DEEPLY_NESTED = [DEEPLY_NESTED]
SCALARS = st.sampled_from(
    [None, True, 0, -1, 2**63, 10**30, 1e308, 0.5, "", "a", "BYTES", "\0", "\ud800", "é" * 5000, DEEPLY_NESTED]
)
KEYS = st.sampled_from(["a", "b", "", "rows", "records", "scores", "shape", "parameters", "binary_data_size"])
FUZZ_VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=4
)
NAMES = st.sampled_from(["", "..", "a/b", "\0", "é" * 300, "x:1:2", "x@", "0", "9" * 30, "²", b"\xff"])


def mutate(value, draw):
    if isinstance(value, dict) and value and draw(st.integers(0, 9)):
        key = draw(st.sampled_from(sorted(value)) | st.sampled_from(sorted(value)) | KEYS)
        return value | {key: mutate(value.get(key), draw)}
    if isinstance(value, list) and value and draw(st.integers(0, 4)):
        value = copy.copy(value)
        index = draw(st.integers(0, len(value) - 1))
        value[index] = mutate(value[index], draw)
        return value
    return draw(FUZZ_VALUES)


@pytest.fixture(scope="module")
def send(server):
    with server.connect() as client:
        client.train("http-matrix", X, Y)
        client.train("http-table", TABLE, Y)

    def send_request(route, name, version, body, query=""):
        path = route.path.format(ref=quote(name, ""), name=quote(name, ""), version=quote(version, ""))
        status, response = server.request_json(path + query, body)
        assert status < 500, (response, server.log.read_text()[-2500:])
        assert status == 200 or "reason" in response or response == {"ready": False}
        return status

    return send_request


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.path)
def test_mutated_requests(send, route):
    valid = (INFER_BODIES if route.rpc_name == "ModelInfer" else ROWS_BODIES) if route.body_class else [("table", None)]
    for model, body in valid:
        assert send(route, f"http-{model}", "1", body) == 200
    body_statuses = set()

    @given(data=st.data())
    def send_mutated_request(data):
        model, body = data.draw(st.sampled_from(valid))
        if body and data.draw(st.integers(0, 9)):
            body_statuses.add(send(route, f"http-{model}", "1", mutate(body, data.draw)))
        else:
            query = f"?{data.draw(st.sampled_from(['page_size', 'page_token']))}={quote(data.draw(NAMES))}"
            name = data.draw(NAMES | st.just("http-table"))
            status = send(route, name, data.draw(NAMES), body, query)
            if "{" in route.path and name not in ("http-table", "", ".."):  # The last two change the path's structure.
                assert status in (400, 404)

    send_mutated_request()
    if route.body_class:
        assert body_statuses >= {200, 400}, "the mutations must include both valid and invalid bodies"
