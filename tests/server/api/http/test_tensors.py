"""Integers keep every digit on each route, and a tensor must be consistent with its datatype and shape."""

import json

import pytest

from svmd import InvalidInput
from svmd_server.api.http.requests import InferBody, build_infer_request, parse_body
from svmd_server.api.inference_protocol import RESPONSE_CLASSES, ModelInferRequest, read_tensor

LABELS = ["a", "b", "c"]


def train_on_ids(client, name, first_id):
    ids = [first_id + offset for offset in range(3)]
    table = {"id": list(map(str, ids)) * 10, "noise": [0, 1] * 15}
    client.train(name, table, LABELS * 10, categorical=["id"], C=10, kernel="linear")
    return ids


@pytest.mark.parametrize(
    ("datatype", "field", "first_id"),
    [("INT64", "int64_contents", 2**60), ("INT64", "int64_contents", -(2**63)), ("UINT64", "uint64_contents", 2**63)],
)
def test_64_bit_ids_are_exact_in_the_inference_protocol(server, client, name, datatype, field, first_id):
    ids = train_on_ids(client, name, first_id)
    for values in (ids, [*ids, None]):
        shape = [len(values)]
        inputs = [
            {"name": "id", "datatype": datatype, "shape": shape, "data": values},
            {"name": "noise", "datatype": "FP32", "shape": shape, "data": [0] * len(values)},
        ]
        _, response = server.request_json(f"/v2/models/{name}/infer", {"inputs": inputs})
        assert response["outputs"][0]["data"][:3] == LABELS

    inputs = [
        {"name": "id", "datatype": datatype, "shape": [3], "contents": {field: ids}},
        {"name": "noise", "datatype": "FP32", "shape": [3], "contents": {"fp32_contents": [0] * 3}},
    ]
    with server.open_channel() as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        response = RESPONSE_CLASSES["ModelInfer"].FromString(
            infer(ModelInferRequest(model_name=name, inputs=inputs).SerializeToString())
        )
    assert [label.decode() for label in response.outputs[0].contents.bytes_contents] == LABELS


@pytest.mark.parametrize("first_id", [2**53, 2**64 - 2, 89_014_103_211_118_510_720, -(2**63) - 5, 10**40])
def test_long_ids_are_exact_in_records(server, client, name, first_id):
    records = [{"id": value, "noise": 0} for value in train_on_ids(client, name, first_id)]
    assert server.request_json(f"/v1/models/{name}:predict", {"records": records})[1]["labels"] == LABELS
    assert server.request_json(f"/v1/models/{name}:predict", {"records": records[1:2]})[1]["labels"] == ["b"]


def decode_tensor(datatype, shape, data):
    body = {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data}]}
    request = build_infer_request(parse_body(InferBody, json.dumps(body).encode()), "model")
    return read_tensor(request.inputs[0], request.raw_input_contents[0])


@pytest.mark.parametrize(
    ("datatype", "data", "expected"),
    [
        ("FP32", [0.1, 2, 3, 4], [[0.1, 2], [3, 4]]),
        ("INT8", [[-128, 127], [1.0, 0]], [[-128, 127], [1, 0]]),
        ("BOOL", [[True, False], [1, 0]], [[1, 0], [1, 0]]),
        ("BYTES", [["a", None], ["é", ""]], [["a", ""], ["é", ""]]),
    ],
)
def test_data_is_flat_or_nested_as_the_shape(datatype, data, expected):
    assert decode_tensor(datatype, [2, 2], data).tolist() == expected


@pytest.mark.parametrize(
    ("datatype", "shape", "data", "message"),
    [
        ("FP128", [1], [1], "datatype.*'FP64'"),
        ("fp32", [1], [1], "datatype"),
        ("FP32", [2, 3], [[1, 2], [3, 4], [5, 6]], r"nested, but not as its shape \[2, 3\]"),
        ("FP32", [2, 2], [[1, 2, 3], [4]], "nested"),
        ("FP32", [4], [[1, 2], [3, 4]], "nested"),
        ("FP32", [2], [[1], [2]], "nested"),
        ("FP32", [2], [1, [2]], "nested"),
        ("FP32", [1, 2, 2], [[1, 2, 3, 4]], "nested"),
        ("BYTES", [1, 2], [["a"], ["b"]], "nested"),
        ("FP32", [2, 2], [1, 2, 3], "3 values"),
        ("FP32", [1], ["1.5"], "list of numbers"),
        ("BYTES", [1], [1], "list of strings"),
        ("INT32", [1], [1.5], "integers from"),
        ("UINT8", [2], [None, 256], "from 0 to 255"),
        ("INT64", [1], [2**63], "integers from"),
        ("INT64", [1], [2.0**60], "integers from"),
        ("BOOL", [1], [2], "from 0 to 1"),
    ],
)
def test_data_that_contradicts_its_datatype_or_shape_is_rejected(datatype, shape, data, message):
    with pytest.raises(InvalidInput, match=message):
        decode_tensor(datatype, shape, data)


def test_typed_contents_outside_their_datatype_are_rejected():
    tensor = {"name": "x", "datatype": "INT8", "shape": [1], "contents": {"int_contents": [300]}}
    with pytest.raises(InvalidInput, match="300"):
        read_tensor(ModelInferRequest(inputs=[tensor]).inputs[0], None)
