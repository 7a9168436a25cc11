"""Fuzzing of every RPC, by mutating a few fields of a valid request. None may cause an internal error."""

import grpc
import numpy as np
import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.struct_pb2 import ListValue, Struct, Value
from hypothesis import given, seed
from hypothesis import strategies as st
from sklearn import svm

from svmd._estimators import serialize_estimator
from svmd.v1 import model_pb2, service_pb2
from svmd.wire.errors import REASON_KEY
from svmd_server.api.grpc import AUTHENTICATED_SERVICES
from svmd_solver import SVC
from tests.reference import make_blobs

METHODS = {method.name: method for service in AUTHENTICATED_SERVICES for method in service.methods}
X, Y = make_blobs(12, 2)
MATRIX = {"count": 12, "width": 2, "values": {"dtype": 2, "raw": X.tobytes()}}
SPARSE = MATRIX | {"row_starts": {"integers": range(0, 25, 2)}, "column_indices": {"integers": [0, 1] * 12}}
TABLE = {"table": [{"name": "a", "values": {"numbers": X[:, 0]}}, {"name": "b", "values": {"texts": list("xyz") * 4}}]}
MODEL_INPUTS = [
    ("fuzz", MATRIX),
    ("fuzz", SPARSE),
    ("fuzz-table", TABLE),
    ("fuzz", {"lists": [ListValue(values=[{"number_value": 1}, {"number_value": 2}])]}),
    ("fuzz-table", {"records": [Struct(fields={"a": Value(number_value=1), "b": Value(string_value="x")})]}),
]
LABELS = {"integers": Y}
TENSOR = {"name": "a", "datatype": "FP64", "shape": [1, 2], "contents": {"fp64_contents": [1, 2]}}
SPECS = [
    {},
    {"options": {"probability": True, "scale": "standard"}},
    {"like": "fuzz"},
    {"search": {"grid": {"C": ListValue(values=[{"number_value": 2}])}, "folds": 2}},
]
VALID_REQUESTS = {
    "Predict": [{"ref": ref, "rows": rows, "scores": True} for ref, rows in MODEL_INPUTS],
    "Explain": [{"ref": ref, "rows": rows} for ref, rows in MODEL_INPUTS],
    "CheckDrift": [{"ref": ref, "rows": rows} for ref, rows in MODEL_INPUTS],
    "Evaluate": [{"ref": ref, "chunk": {"rows": rows, "labels": LABELS}} for ref, rows in MODEL_INPUTS[:3]]
    + [{"ref": ref, "chunk": {"rows": rows, "labels": {"integers": [1]}}} for ref, rows in MODEL_INPUTS[3:]],
    "Train": [
        {"spec": {"name": "fuzzed", **spec}, "chunk": {"rows": rows, "labels": LABELS}}
        for _, rows in MODEL_INPUTS[:3]
        for spec in SPECS
    ],
    "ModelInfer": [
        {"model_name": "fuzz", "inputs": [TENSOR]},
        {
            "model_name": "fuzz-table",
            "inputs": [TENSOR | {"shape": [2]}, {"name": "b", "datatype": "BYTES", "shape": [2]}],
            "raw_input_contents": [bytes(16), bytes(8)],
        },
    ],
    "SetAlias": [{"ref": "fuzz:1", "alias": "a"}],
    "Delete": [{"ref": "fuzzed", "keep": 1}],
    "ImportModel": [{"name": "fuzzed", "data": SVC().fit(X, Y).to_bytes()}],
    "Rollback": [{"name": "fuzz-moved"}],
}
JOB_ID_METHODS = ("GetJob", "WatchJob", "CancelJob")  # Any mutation of their only field is invalid.
FUZZ_STRINGS = [
    "",
    "fuzz",
    "a",
    "b",
    "../x",
    "\0",
    "é" * 5000,
    "-1",
    "²",
    "linear",
    "precomputed",
    "poly",
    "svr",
    "nu_svc",
    "one_class",
    "linear_svc",
    "ovo",
    "ovr",
    "libsvm",
    "arrays",
    "minmax",
    "balanced",
    "roc_auc",
    "f1",
    "BYTES",
    "FP16",
    "BOOL",
    "C",
    "gamma",
    "scale",
]
FUZZ_VALUES = {
    Field.CPPTYPE_STRING: FUZZ_STRINGS,
    Field.CPPTYPE_BOOL: [True, False],
    Field.CPPTYPE_ENUM: range(8),
    Field.CPPTYPE_DOUBLE: [0, -1, 0.5, 1e-300, 1e30, 1e300, np.inf, np.nan],
    Field.CPPTYPE_FLOAT: [0, np.inf],
    Field.CPPTYPE_INT32: [0, -1, 1, 3, 2**31 - 1],
    Field.CPPTYPE_INT64: [0, -1, 1, 2, 24, 2**40, 2**63 - 1, -(2**63)],
}


def _is_repeated(field):
    """Older releases of protobuf have only `label`, and newer ones only `is_repeated`."""
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == Field.LABEL_REPEATED


def _mutate(message, draw, depth=0):
    set_fields = [field for field, _ in message.ListFields()]
    if not (fields := set_fields * 3 + list(message.DESCRIPTOR.fields)):
        return
    field = draw(st.sampled_from(fields))
    container = getattr(message, field.name)
    is_map = field.message_type and field.message_type.GetOptions().map_entry
    if depth > 5 or draw(st.integers(0, 9)) == 0:
        message.ClearField(field.name)
    elif is_map and field.message_type.fields[1].message_type:
        _mutate(container[draw(st.sampled_from([*sorted(container), *FUZZ_STRINGS]))], draw, depth + 1)
    elif is_map:
        container[draw(st.sampled_from(FUZZ_STRINGS))] = draw(st.sampled_from(FUZZ_STRINGS))
    elif field.message_type:
        _mutate(
            (container[0] if container and draw(st.booleans()) else container.add())
            if _is_repeated(field)
            else container,
            draw,
            depth + 1,
        )
    else:
        value = draw(
            st.binary(max_size=24)
            if field.type == Field.TYPE_BYTES
            else st.sampled_from(FUZZ_VALUES.get(field.cpp_type, [0, 9]))
        )
        if not _is_repeated(field):
            setattr(message, field.name, value)
        elif container and draw(st.booleans()):
            container[0] = value
        else:
            container.append(value)


@pytest.fixture(scope="module")
def call(server):
    with server.connect() as client, server.open_channel() as channel:
        client.train("fuzz", X, Y, probability=True)
        client.train("fuzz-table", {"a": X[:, 0], "b": list("xyz") * 4}, Y)
        client.train("fuzzed", X, Y)

        def send(name, *messages):
            """Return whether the request was accepted and, if it created a job, whether the job succeeded."""
            stream = channel.stream_stream(f"/{METHODS[name].containing_service.full_name}/{name}")(
                iter(messages), timeout=120
            )
            try:
                responses = list(stream)
            except grpc.RpcError as error:
                assert dict(error.trailing_metadata()).get(REASON_KEY, "INTERNAL") != "INTERNAL", (
                    server.log.read_text()[-2500:]
                )
                return False
            if name == "Train":
                status = list(client.job(service_pb2.TrainResponse.FromString(responses[0]).job.id).watch(120))[-1]
                assert status.error_reason not in ("INTERNAL", "JOB_FAILED"), server.log.read_text()[-2500:]
                return status.state == "succeeded"
            return True

        yield send


def _prepare_valid_requests(client, name):
    """Return the fields of valid requests to the method `name`, and create the state that they need."""
    if name in JOB_ID_METHODS:
        return [{"id": client.describe("fuzz:1").job_id}]
    if name == "Rollback":
        for _ in range(3):
            client.promote(client.train("fuzz-moved", X, Y).ref)
    if name == "Train":  # The version that `like` refers to takes a matrix, so it cannot be used with a table.
        return [
            fields
            for fields in VALID_REQUESTS[name]
            if "like" not in fields["spec"] or fields["chunk"]["rows"] is not TABLE
        ]
    fields = METHODS[name].input_type.fields_by_name
    return VALID_REQUESTS.get(name, [{field: "fuzz" for field in ("ref", "name") if field in fields}])


@pytest.mark.parametrize("name", METHODS)
def test_mutated_requests(call, client, name):
    request_class = message_factory.GetMessageClass(METHODS[name].input_type)
    valid = _prepare_valid_requests(client, name)
    for fields in valid:
        assert call(name, request_class(**fields).SerializeToString()), fields
    accepted = []

    @given(data=st.data())
    def send_mutated_request(data):
        request = request_class(**data.draw(st.sampled_from(VALID_REQUESTS.get(name, valid))))
        for _ in range(data.draw(st.integers(1, 3))):
            _mutate(request, data.draw)
        if name != "Delete" or not request.ref.startswith("fuzz") or request.ref == "fuzzed":
            accepted.append(call(name, request.SerializeToString()))

    send_mutated_request()
    if name not in JOB_ID_METHODS:
        for retry_seed in range(5):  # For some methods, few mutations are valid, so one run may generate none.
            if not any(accepted):
                seed(retry_seed)(send_mutated_request)()
        assert any(accepted), "every mutated request was rejected, so only validation was tested"


@pytest.mark.parametrize("name", METHODS)
def test_malformed_bytes_and_empty_streams_are_rejected(call, name):
    assert not call(name, b"\xff\xff\xff")
    if METHODS[name].client_streaming:
        assert not call(name)


def _import_model(call, file_format, data):
    return call(
        "ImportModel", service_pb2.ImportModelRequest(name="fuzzed", format=file_format, data=data).SerializeToString()
    )


def test_a_model_file_with_a_changed_byte_is_rejected(call):
    original = SVC().fit(X, Y).to_bytes()
    assert _import_model(call, "svmd", original)

    @given(index=st.integers(0, len(original) - 1), bit_mask=st.integers(1, 255))
    def import_mutated_file(index, bit_mask):
        mutated = bytearray(original)
        mutated[index] ^= bit_mask
        is_padding_change = bytes([original[index], mutated[index]]).isspace()  # In the file's JSON header.
        assert not _import_model(call, "svmd", bytes(mutated)) or is_padding_change

    import_mutated_file()


def test_mutated_estimator_arrays(call):
    originals = [serialize_estimator(estimator.fit(X, Y)) for estimator in (svm.SVC(), svm.LinearSVC(), svm.SVR())]
    assert all(_import_model(call, "arrays", original) for original in originals)
    outcomes = set()

    @given(data=st.data())
    def import_mutated_arrays(data):
        message = model_pb2.FittedArrays.FromString(data.draw(st.sampled_from(originals)))
        _mutate(message, data.draw)
        outcomes.add(_import_model(call, "arrays", message.SerializeToString()))

    import_mutated_arrays()
    assert outcomes == {True, False}
