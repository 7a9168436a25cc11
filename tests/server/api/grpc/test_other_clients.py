"""Third-party gRPC clients: tritonclient, grpcurl and generated stubs."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from sklearn.datasets import load_iris
from tritonclient.grpc import service_pb2, service_pb2_grpc

from svmd.v1 import service_pb2 as pb
from svmd.v1.service_pb2_grpc import SvmdServiceStub
from tests.tables import make_support_requests

X, Y = load_iris(return_X_y=True)
API_DOCS = (Path(__file__).parents[4] / "docs" / "api.md").read_text()


def make_input(name, values):
    tensor = triton.InferInput(name, values.shape, triton.np_to_triton_dtype(values.dtype))
    return tensor.set_data_from_numpy(values)


@pytest.mark.parametrize("y", [Y, np.array(["a", "é", "c"])[Y], Y == 1])
def test_tritonclient_matches_the_sdk(server, client, name, y):
    client.set_alias(name, "canary", client.train(name, X, y, probability=True).version)
    expected = client.infer(name, X.astype("f"), scores=True, probabilities=True)
    triton_client = triton.InferenceServerClient(server.target)
    assert triton_client.is_server_live()
    assert triton_client.is_server_ready()
    assert triton_client.is_model_ready(name, "canary")
    assert not triton_client.is_model_ready(name, "2")
    assert triton_client.get_server_metadata().name == "svmd"
    result = triton_client.infer(name, [make_input("input", X.astype("f"))], request_id="7")
    labels = [label.decode() if isinstance(label, bytes) else label for label in result.as_numpy("label").tolist()]
    assert labels == expected.labels.tolist()
    assert (result.get_response().id, result.get_response().model_version) == ("7", "1")
    metadata = triton_client.get_model_metadata(name)
    assert metadata.inputs[0].shape == [-1, 4]
    for output in metadata.outputs[1:]:
        np.testing.assert_array_equal(result.as_numpy(output.name), getattr(expected, output.name))
        assert output.shape[1:] == list(result.as_numpy(output.name).shape[1:])
    with pytest.raises(triton.InferenceServerException, match="3 columns"):
        triton_client.infer(name, [make_input("input", X[:, :3])], outputs=[triton.InferRequestedOutput("label")])


def test_kserve_accepts_a_table_and_typed_contents(server, client, name):
    kinds = np.array(["Low", "high"], object)[Y % 2]
    client.train(name, {"length": X[:, 2], "kind": kinds}, Y)
    result = triton.InferenceServerClient(server.target).infer(
        name, [make_input("kind", kinds), make_input("length", X[:, 2:3])]
    )
    np.testing.assert_array_equal(result.as_numpy("label"), Y)
    request = service_pb2.ModelInferRequest(model_name=name, outputs=[{"name": "label"}])
    request.inputs.add(name="kind", datatype="BYTES", shape=[1], contents={"bytes_contents": [b"HIGH"]})
    request.inputs.add(name="length", datatype="INT32", shape=[1], contents={"int_contents": [4]})
    response = service_pb2_grpc.GRPCInferenceServiceStub(server.open_channel()).ModelInfer(request)
    assert response.outputs[0].contents.int64_contents == [1]


def test_kserve_accepts_text_and_vectors(server, client, name):
    table = {"body": make_support_requests().body.to_numpy(object), "v": np.random.default_rng(0).normal(size=(300, 5))}
    client.train(name, table, make_support_requests().team, text="body", C=1, kernel="linear")
    triton_client = triton.InferenceServerClient(server.target)
    inputs = triton_client.get_model_metadata(name).inputs
    assert {tensor.name: (tensor.datatype, tensor.shape) for tensor in inputs} == {
        "body": ("BYTES", [-1]),
        "v": ("FP64", [-1, 5]),
    }
    result = triton_client.infer(name, [make_input(*column) for column in table.items()])
    np.testing.assert_array_equal(result.as_numpy("probabilities"), client.predict_proba(name, table))


def test_errors_carry_a_reason_and_the_documented_retry_config_loads(server):
    (config,) = re.findall(r"```json\n(.*?)```", API_DOCS, re.DOTALL)
    channel = grpc.insecure_channel(server.target, [("grpc.service_config", config), ("grpc.enable_http_proxy", 0)])
    with pytest.raises(grpc.RpcError) as caught:
        SvmdServiceStub(channel).GetVersion(pb.GetVersionRequest(ref="é" * 50_000))
    info = error_details_pb2.ErrorInfo()
    rpc_status.from_call(caught.value).details[0].Unpack(info)
    assert (caught.value.code().name, info.reason) == ("INVALID_ARGUMENT", "INVALID_INPUT")


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_documented_grpcurl_examples(server):
    (script,) = re.findall(r"```sh\n(.*?)```", API_DOCS, re.DOTALL)
    script = script.replace("127.0.0.1:50051", server.target)
    output = subprocess.run(["sh", "-ec", script], check=True, capture_output=True, text=True).stdout
    assert "inference.GRPCInferenceService" in output
    assert json.loads(output[output.rindex("\n{") :])["labels"] == {"texts": ["small", "large"]}


def test_no_error_message_ends_in_a_space(server, client, name):
    """HTTP/2 forbids that in a header, and Node's client then gets no message at all."""
    spaces = "a" + " " * 300
    client.train(name, {f"{spaces}b": X[:, 0], f"{spaces}c": X[:, 1]}, Y)
    stub = SvmdServiceStub(server.open_channel())
    matrix_request = pb.PredictRequest(ref=name)
    matrix_request.rows.lists.add().extend([1, 2])
    calls = {
        "an echo of the input": lambda: stub.GetJob(pb.GetJobRequest(id="x ")),
        "a truncated message": lambda: stub.Predict(matrix_request),
    }
    for call in calls.values():
        with pytest.raises(grpc.RpcError) as caught:
            call()
        message = caught.value.details()
        assert message
        assert message == message.strip(" ") == rpc_status.from_call(caught.value).message
